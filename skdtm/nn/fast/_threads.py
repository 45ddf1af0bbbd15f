"""Use every core, and get the same bits whatever their number.

torch splits a sum between its threads, so the rounding depends on how many there
are, and training magnifies the difference. Here the caller cuts the work into
pieces by its shape alone, and each piece runs on a single thread.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_reserved_threads = ContextVar("reserved_threads", default=1)


@contextmanager
def one_thread() -> Iterator[None]:
    """Run torch on one thread, keeping the others for `spread`.

    This also makes `spread` faster, since torch's idle threads spin on the cores.
    """
    threads = torch.get_num_threads()
    if threads == 1:  # setting the count, even to the same, empties oneDNN's cache
        yield
        return
    token = _reserved_threads.set(threads)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        _reserved_threads.reset(token)


def spread(
    work: Callable[[Piece], Result], pieces: Sequence[Piece]
) -> Iterator[Result]:
    """Yield ``work(piece)`` in order, each computed on one thread, with no graph."""
    inference = torch.is_inference_mode_enabled()

    def run(piece: Piece) -> Result:
        # These modes belong to a thread, and the workers must not differ in them.
        with (
            torch.inference_mode(inference),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            return work(piece)

    own = torch.get_num_threads()
    threads = max(own, _reserved_threads.get())
    if threads == 1 or own == len(pieces) == 1:
        return map(run, pieces)
    return _pool(threads, os.getpid()).map(run, pieces)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Start the workers of this process; a forked child inherits none."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="skdtm")
    everyone = Barrier(threads)

    def pin(_: int) -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(1)
        everyone.wait()

    own = torch.get_num_threads()
    list(pool.map(pin, range(threads)))
    torch.set_num_threads(own)  # the latest call also sets the count of new threads
    return pool
