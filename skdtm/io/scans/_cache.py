"""A bounded store of arrays: in memory first, then in a private temporary file."""

import os
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import IO

import numpy as np


class ArrayCache:
    """Keep float32 arrays by key; the least recently used spill to disk.

    The spill file has no name, so nobody else can open it and the system removes
    it even when the process is killed. It is written as a ring: once it is full,
    the oldest arrays are overwritten.

    Parameters
    ----------
    memory_bytes, disk_bytes : int
        The bounds. At most half of the disk's free space is taken.
    """

    def __init__(self, memory_bytes: int, disk_bytes: int) -> None:
        self.memory_bytes = memory_bytes
        self.disk_bytes = disk_bytes
        self.clear()

    def clear(self) -> None:
        """Forget every array."""
        self._lock = threading.Lock()
        self._memory: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._held = 0
        self._spilled: OrderedDict[Hashable, tuple[int, tuple[int, ...]]] = (
            OrderedDict()
        )
        self._file: IO[bytes] | None = None
        self._capacity = 0
        self._written = 0

    def get(self, key: Hashable) -> np.ndarray | None:
        """Return the array kept under `key`, or None."""
        with self._lock:
            if key in self._memory:
                self._memory.move_to_end(key)
                return self._memory[key]
            if self._file is None or key not in self._spilled:
                return None
            position, shape = self._spilled[key]
            self._file.seek(position % self._capacity)
            return np.fromfile(self._file, np.float32, np.prod(shape)).reshape(shape)

    def put(self, key: Hashable, array: np.ndarray) -> None:
        """Keep an array, which becomes read-only."""
        array.flags.writeable = False
        with self._lock:
            if key in self._memory:
                return
            self._memory[key] = array
            self._held += array.nbytes
            while self._held > self.memory_bytes:
                oldest, evicted = self._memory.popitem(last=False)
                self._held -= evicted.nbytes
                # On a full disk the scan is decoded again when it is needed.
                with suppress(OSError):
                    self._spill(oldest, evicted)

    def _spill(self, key: Hashable, array: np.ndarray) -> None:
        if array.nbytes > self.disk_bytes or not array.size:
            return
        if self._file is None:
            free = shutil.disk_usage(tempfile.gettempdir()).free
            self._capacity = min(self.disk_bytes, free // 2)
            self._file = tempfile.TemporaryFile(buffering=0, prefix="skdtm-")  # noqa: SIM115
        if array.nbytes > self._capacity or key in self._spilled:
            return
        start = self._written
        if start % self._capacity + array.nbytes > self._capacity:
            start += -start % self._capacity
        self._written = start + array.nbytes
        while self._spilled:
            position, _ = next(iter(self._spilled.values()))
            if position >= self._written - self._capacity:
                break
            self._spilled.popitem(last=False)
        self._file.seek(start % self._capacity)
        array.tofile(self._file)
        self._spilled[key] = start, array.shape


def _bound(variable: str, default: float) -> int:
    return int(float(os.environ.get(variable, default)) * 2**30)


_MEMORY = _bound("SKDTM_CACHE_GB", 2)

# Scans on a model's grid, and scans as decoded, for when another grid may follow.
RESAMPLED = ArrayCache(_MEMORY * 3 // 4, _bound("SKDTM_SPILL_GB", 64))
DECODED = ArrayCache(_MEMORY // 4, 0)


def clear_cache() -> None:
    """Forget every cached scan."""
    RESAMPLED.clear()
    DECODED.clear()


# A forked child would share the spill file, and its position, with its parent.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=clear_cache)
