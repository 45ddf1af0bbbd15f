"""Find the pooling windows whose result is already known.

A window repeats the one before it where a scan does not change along its first axis.
And one that sees only zeros repeats any such window at that place in an earlier scan.
"""

import numba
import numpy as np
from numpy import ndarray, uint8

from skdtm.nn.fast._lanes import kernel

_SAME, _BLANK = uint8(1), uint8(2)


def mark(voxels: ndarray, wanted: bool) -> ndarray:
    """Mark the repeating and the blank voxels of 2D or 3D scans, if that is `wanted`.

    The marks have the shape (n, x, y, z), without the channels.
    """
    marks = np.zeros_like(voxels[:, 0], uint8, order="C")
    if wanted:
        marks += _BLANK * (voxels == 0).all(axis=1)
        marks[:, 1:] += (voxels[:, :, 1:] == voxels[:, :, :-1]).all(axis=1)
    return marks.reshape(*marks.shape[:3], -1)


@kernel
def find_repeats(marks: ndarray, ends: ndarray) -> tuple[ndarray, ndarray]:
    """Mark a block's windows, and give the output that each repeats, or else zero."""
    n, x, y, z = marks.shape
    along_x = _halve(marks.reshape(n, x, y * z), _BLANK)
    x = along_x.shape[1]
    # The rim beside a scan repeats itself; that at its ends differs from the scan.
    along_y = _halve(along_x.reshape(n * x, y, z), uint8(_BLANK | _SAME))
    y = along_y.shape[1]
    shared = _halve(along_y.reshape(n * x * y, z, 1), uint8(_BLANK | _SAME))
    z = shared.shape[1]

    flat, origins = shared.reshape(-1), np.zeros_like(ends)
    blank = np.zeros_like(ends[: x * y * z])
    for first in range(0, len(ends), len(blank)):
        for place in range(len(blank)):
            window = first + place
            if flat[window] & _BLANK:
                origins[window], blank[place] = blank[place], ends[window]
            if flat[window] & _SAME:
                origins[window] = ends[window - y * z]
    return shared.reshape(n, x, y, z), origins


@numba.njit
def _halve(marks: ndarray, rim: np.uint8) -> ndarray:
    """Keep the marks that all voxels of a window have, along the middle axis."""
    lines, size, width = marks.shape
    shared = np.full((lines, (size + 1) // 2, width), _BLANK | _SAME, uint8)
    # A window reads four voxels. Only the first axis has a rim that does not repeat,
    # and there a fifth voxel counts: the window before starts two voxels earlier.
    back = 1 if rim & _SAME else 2
    for line in range(lines):
        for window in range(shared.shape[1]):
            for i in range(2 * window - back, 2 * window + 3):
                spared = _BLANK if i < 2 * window - 1 else uint8(0)
                for k in range(width):
                    own = marks[line, i, k] if 0 <= i < size else rim
                    shared[line, window, k] &= own | spared
    return shared
