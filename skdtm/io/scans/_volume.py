"""A decoded scan, cropped to what is not background, and what its values are."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import xxhash

Values = Literal["blank", "binary", "probability", "labels", "intensity"]

MAX_LABEL = 32

# Spline interpolation, as in a warp to standard space, overshoots 0 and 1.
OVERSHOOT = 0.3


@dataclass(frozen=True)
class Content:
    """The sort and range of a scan's values, and a hash of them."""

    values: Values
    low: float
    high: float
    digest: str


@dataclass(frozen=True, eq=False)
class Volume:
    """A scan of `shape` that is `background`, plus `core` from index `start` on.

    Brains fill a fifth of their files and lesions far less, so working on the
    core alone saves most of the time.
    """

    core: np.ndarray
    start: tuple[int, ...]
    shape: tuple[int, ...]
    background: float = 0.0

    @classmethod
    def of(
        cls, voxels: np.ndarray, slope: float = 1.0, intercept: float = 0.0
    ) -> "Volume":
        """Crop and scale stored voxels; those that are not finite count as zero."""
        corners = voxels[np.ix_(*[[0, -1]] * 3)].ravel()
        level = np.sort(corners)[3]
        box = bounding_box(voxels, level)
        with np.errstate(over="ignore"):
            core = voxels[box].astype(np.float32, order="F")
            background = np.float32(level)
        if (slope, intercept) != (1, 0):
            core = core * np.float32(slope) + np.float32(intercept)
            background = background * np.float32(slope) + np.float32(intercept)
        if voxels.dtype.kind == "f" and not (finite := np.isfinite(core)).all():
            core[~finite] = 0
        if not np.isfinite(background):
            background = np.float32(0)
        if background:
            core -= background
        if intercept and voxels.dtype.kind != "f" and abs(background) < abs(slope) / 2:
            background = np.float32(0)  # as near to zero as scaled integers can get
        return cls(core, tuple(s.start for s in box), voxels.shape, float(background))

    @property
    def box(self) -> tuple[slice, ...]:
        """Where the core lies in the scan."""
        return tuple(
            slice(start, start + side)
            for start, side in zip(self.start, self.core.shape, strict=True)
        )

    def dense(self) -> np.ndarray:
        """Return every voxel."""
        voxels = np.full(self.shape, self.background, np.float32, order="F")
        voxels[self.box] += self.core
        return voxels

    def content(self) -> Content:
        """Describe the values."""
        flat = self.core.ravel(order="F")
        low = float(flat.min(initial=0)) + self.background
        high = float(flat.max(initial=0)) + self.background
        digest = xxhash.xxh3_128(flat.data)
        digest.update(repr((self.start, self.core.shape, self.shape, low)).encode())
        return Content(self._sort(flat, low, high), low, high, digest.hexdigest())

    def _sort(self, flat: np.ndarray, low: float, high: float) -> Values:
        if low == high:
            return "blank"
        # A sample rules out most intensity scans without a pass over every voxel.
        parts = flat[::97], flat
        if low == 0 and all(self._is_binary(part, high) for part in parts):
            return "binary"
        if low >= -0.01 and high <= 1.01:
            return "probability"
        if -OVERSHOOT <= low < 0 and high <= 1 + OVERSHOOT and self.background == 0:
            return "probability"
        whole = (np.abs(part - np.rint(part)).max() < 0.02 for part in parts)
        return (
            "labels" if low == 0 and high <= MAX_LABEL and all(whole) else "intensity"
        )

    def _is_binary(self, part: np.ndarray, high: float) -> bool:
        values = part + np.float32(self.background) if self.background else part
        if high == 255:
            # JPEG and resizing blur the edges of a mask that is saved as a picture.
            inside = np.count_nonzero(values > 0.9 * high)
            return bool(np.count_nonzero(values > 0.1 * high) <= 1.5 * inside)
        return bool(np.count_nonzero(values) == np.count_nonzero(values == high))


def span(flags: np.ndarray | np.bool_) -> slice:
    """Return the slice from the first true flag to the last."""
    found = np.flatnonzero(flags).tolist()
    return slice(found[0], found[-1] + 1) if found else slice(0, 0)


def bounding_box(voxels: np.ndarray, level: float) -> tuple[slice, ...]:
    """Return the smallest box outside which all voxels are `level`, even NaN."""
    # NumPy is many times faster forwards through memory, and slowest axis first.
    backwards = tuple(axis for axis in range(3) if voxels.strides[axis] < 0)
    forwards = np.flip(voxels, backwards)
    empty = np.isnan(forwards) if np.isnan(level) else forwards == level
    box = [slice(None)] * 3
    for axis in np.argsort(empty.strides)[::-1]:
        others = tuple(other for other in range(3) if other != axis)
        box[axis] = span(~empty[tuple(box)].all(axis=others))
        if not box[axis].stop:
            return (slice(0, 0),) * 3
    for axis in backwards:
        side = voxels.shape[axis]
        box[axis] = slice(side - box[axis].stop, side - box[axis].start)
    return tuple(box)
