"""The compiled loops of one convolution block, a pooling window at a time.

Volumes are flat, channels last, inside a rim of zeros. A vector may overhang the
channels that it is meant for; its spare lanes then meet zeros, or are dropped.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import ndarray, uintp

from skdtm.nn.fast._lanes import LANES, add, add_product, kernel, pool, registers

_RUN = 64  # windows whose input stays in the cache while each filter visits it
_NO_CHANGE = 1e-7  # as in shap's rule for max pooling


class Windows(NamedTuple):
    """Where a block reads and writes, as positions in flat volumes."""

    starts: ndarray  # of each window's input
    ends: ndarray  # of its output
    inside: ndarray  # a bit for each of its corners that lies in the scan
    corners: tuple[int, ...]  # the window's voxels, from its start
    rows: tuple[int, ...]  # the kernel's rows of three voxels, from a corner
    span: int  # the numbers in such a row
    filters: int


@numba.njit(inline="always")
def convolve_window(
    at: Windows, window: int, f: int, volume: ndarray, weight: ndarray, bias: ndarray
) -> Any:
    """Give each corner's response to the filters from `f` on."""
    corners, rows, inside = at.corners, at.rows, at.inside[window]
    sums = registers(corners)
    # Where a scan ends halfway through a window, the kernel's last third meets the rim.
    # Corners 1, 2 and 4 lie one voxel on, from the last axis to the first.
    span = at.span if inside >> 1 & 1 else at.span // 3 * 2
    for row in range(len(rows)):
        if (row % 3 == 2 and not inside >> 2 & 1) or (row > 5 and not inside >> 4 & 1):
            continue
        first = at.starts[window] + rows[row]
        w = (f * len(rows) + row * LANES) * at.span
        for x in range(first, first + span):
            for c in range(len(corners)):
                add_product(sums, c * LANES, volume, x + corners[c], weight, w)
            w += LANES
    for c in range(len(corners)):
        # The bias ends in minus infinity, which keeps a corner from winning.
        add(sums, c * LANES, bias, f if inside >> c & 1 else len(bias) - LANES)
    return sums


@kernel
def forward(
    at: Windows,
    origins: ndarray,
    volume: ndarray,
    weight: ndarray,
    bias: ndarray,
    output: ndarray,
    places: ndarray,
) -> None:
    """Write each window's maxima and their corners; or copy those at its origin."""
    for window, end in enumerate(at.ends):
        origin = origins[window]
        if origin:
            for f in range(at.filters):
                output[uintp(end + f)] = output[uintp(origin + f)]
            continue
        for f in range(0, at.filters, LANES):
            sums = convolve_window(at, window, f, volume, weight, bias)
            pool(output, end + f, places, window * at.filters + f, sums, 0, at.corners)


@kernel
def backward(
    at: Windows,
    origins: ndarray,
    volume: ndarray,
    weight: ndarray,
    output: ndarray,
    places: ndarray,
    d_output: ndarray,
    d_volume: ndarray,
    d_weight: ndarray,
    d_bias: ndarray,
) -> None:
    """Add to each gradient that is not empty, using up `d_output`.

    Only a maximum above zero passes anything back: about one voxel in sixteen.
    Positions are unsigned, or numba would test each for counting from the end.
    """
    starts, ends, _, corners, rows, span, filters = at
    for window in range(len(ends) - 1, -1, -1):
        origin = origins[window]
        if origin:
            for f in range(filters):
                d_output[uintp(origin + f)] += d_output[uintp(ends[window] + f)]

    computed, offsets = np.flatnonzero(origins == 0), np.array(corners)
    sources, factors = np.empty(_RUN, np.intp), np.empty(_RUN, np.float32)
    for run in range(0, len(computed), _RUN):
        w = 0
        for f in range(filters):
            n = 0
            for i in range(run, min(run + _RUN, len(computed))):
                window = computed[uintp(i)]
                place = places[uintp(window * filters + f)]
                end = uintp(ends[uintp(window)] + f)
                sources[uintp(n)] = starts[uintp(window)] + offsets[place]
                factors[uintp(n)] = d_output[end]
                n += output[end] != 0  # else the next overwrites it, without a branch
            d_bias[f] += _total(factors, n)
            for x in range(0, span, LANES):
                if len(d_weight):
                    _gather(d_weight, w, volume, x, rows, sources, factors, n)
                if len(d_volume):
                    _scatter(weight, w, d_volume, x, rows, sources, factors, n)
                w += len(rows) * LANES


@numba.njit(inline="always")
def _total(factors: ndarray, n: int) -> Any:
    total = np.float32(0)
    for i in range(n):
        total += factors[i]
    return total


@numba.njit(inline="always")
def _gather(
    d_weight: Any,
    w: int,
    volume: Any,
    x: int,
    rows: Any,
    sources: Any,
    factors: Any,
    n: int,
) -> None:
    """Add the input around each maximum, times its factor, to a filter's gradient."""
    sums = registers(rows)
    for i in range(n):
        first = sources[i] + x
        for r in range(len(rows)):
            add_product(sums, r * LANES, factors, i, volume, first + rows[r])
    for r in range(len(rows)):
        add(d_weight, w + r * LANES, sums, r * LANES)


@numba.njit(inline="always")
def _scatter(
    weight: Any,
    w: int,
    d_volume: Any,
    x: int,
    rows: Any,
    sources: Any,
    factors: Any,
    n: int,
) -> None:
    """Add a filter, times each maximum's factor, to the gradient around that."""
    held = registers(rows)
    for r in range(len(rows)):
        add(held, r * LANES, weight, w + r * LANES)
    for i in range(n):
        first = sources[i] + x
        for r in range(len(rows)):
            add_product(d_volume, first + rows[r], factors, i, held, r * LANES)


@kernel
def contrast(
    at: Windows,
    volumes: tuple[ndarray, ndarray],
    weight: ndarray,
    bias: ndarray,
    outputs: tuple[ndarray, ndarray],
    places: ndarray,
    factors: ndarray,
) -> None:
    """Run a reference and a scan, and write DeepLIFT's places and factors."""
    (reference, scan), (before, after) = volumes, outputs
    scans_places = np.empty(LANES, np.uint8)
    changes = np.empty(len(at.corners) * LANES, np.float32)
    for window, end in enumerate(at.ends):
        for f in range(0, at.filters, LANES):
            mark = window * at.filters + f
            old = convolve_window(at, window, f, reference, weight, bias)
            pool(before, end + f, places, mark, old, 0, at.corners)
            new = convolve_window(at, window, f, scan, weight, bias)
            pool(after, end + f, scans_places, 0, new, 0, at.corners)
            for k in range(len(at.corners) * LANES):
                changes[k] = old[k] - new[k]
            for lane in range(min(LANES, at.filters - f)):
                i, j = uintp(end + f + lane), uintp(mark + lane)
                places[j] = scans_places[lane] if after[i] >= before[i] else places[j]
                change = changes[uintp(places[j] * LANES + lane)]
                ratio = (before[i] - after[i]) / change
                factors[i] = ratio if abs(change) >= _NO_CHANGE else 0
