"""Judge, from a model's first fold, whether processes would do the others sooner."""

import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import joblib
import psutil
import torch

from skdtm._training import prediction_device
from skdtm._wrappers import all_estimators, parameters
from skdtm.models import NetworkEstimator
from skdtm.study.plan._candidates import Candidate
from skdtm.study.run._fingerprint import UnpinnedError, fingerprint

_IMPORT_SECONDS = 4  # what a new process spends on torch and the rest
_IDLE_SECONDS = 20  # then it gives its memory back
_MEMORY_SHARE = 0.75  # of what is free


@dataclass
class Cost:
    """What a fold took: seconds on the clock and on all cores, and peak bytes."""

    wall: float = 0.0
    cpu: float = 0.0
    memory: int = 0


@contextmanager
def measured() -> Iterator[Cost]:
    """Fill in the cost of the block."""
    cost, process, done = Cost(), psutil.Process(), threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            cost.memory = max(cost.memory, process.memory_info().rss)

    cost.memory = process.memory_info().rss
    threading.Thread(target=watch, daemon=True).start()
    wall, cpu = time.monotonic(), time.process_time()
    try:
        yield cost
    finally:
        done.set()
    cost.wall, cost.cpu = time.monotonic() - wall, time.process_time() - cpu


def can_move(candidate: Candidate, explainer: object) -> bool:
    """Tell whether another process, with fewer threads, would do the same work.

    The user's own code may have side effects, and a module of theirs rounds by the
    number of threads. A GPU is not to be shared, and frozen features are cached here.
    """
    try:
        fingerprint([candidate.estimator, explainer])
    except UnpinnedError:
        return False
    for part in all_estimators(candidate.estimator):
        given = parameters(part)
        backbone = given.get("backbone")
        if given.get("callbacks") or given.get("n_jobs") not in (None, 1):
            return False
        ours = backbone in ("vit", "cnn")
        if isinstance(backbone, torch.nn.Module | str | Path) and not ours:
            return False
        if isinstance(part, NetworkEstimator):
            if prediction_device(part.device).type != "cpu":
                return False
        elif str(given.get("device")).startswith(("cuda", "gpu")):
            return False
    return torch.get_default_dtype() == torch.float32


def processes(workers: int) -> joblib.parallel_config:
    """Share the cores among new processes, or ones that stand in the same folder."""
    return joblib.parallel_config(
        "loky",
        inner_max_num_threads=_cores() // workers,
        initializer=os.chdir,
        initargs=(Path.cwd(),),
        idle_worker_timeout=_IDLE_SECONDS,
    )


def _cores() -> int:
    """Count the cores that we may use; torch's count follows OMP_NUM_THREADS."""
    return min(torch.get_num_threads(), joblib.cpu_count())


def count_workers(costs: Sequence[Cost], reading: float) -> int:
    """Choose how many folds to fit at once; each process repeats the `reading`."""
    if len(costs) < 2:
        return 1
    room = _MEMORY_SHARE * _free_memory() / max(cost.memory for cost in costs)

    def seconds(workers: int) -> float:
        threads = _cores() // workers
        each = sum(max(cost.wall, cost.cpu / threads) for cost in costs) / len(costs)
        start = _IMPORT_SECONDS + reading / threads
        return start + each * math.ceil(len(costs) / workers)

    best = min(range(2, min(_cores(), int(room)) + 1), key=seconds, default=1)
    return best if seconds(best) < 0.9 * sum(cost.wall for cost in costs) else 1


def _free_memory() -> int:
    """Count the free bytes, also under the limit of a container or a cluster's job."""
    free, root = [psutil.virtual_memory().available], Path("/sys/fs/cgroup")
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().split("::/")[-1].strip())
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # no limit reads "max"
                limit = int((root / group / "memory.max").read_text())
                free.append(limit - psutil.Process().memory_info().rss)
    return min(free)
