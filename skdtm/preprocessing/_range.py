"""The range within which a column's numbers are believable."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

Limits = dict[str, list[float]]

_FEWEST, _MANY, _STEP = 10, 100, 1.5
_CODES = (99, 999, 9999, 88, 888, 8888, 777, 997, 998, -9, -99, -999, -9999)


def learn_limits(
    numbers: pd.DataFrame, genes: Sequence[str] = (), robust: bool = False
) -> Limits:
    """Give each column that varies a lower and an upper limit.

    They lie at least six standard deviations from the mean, and half as far again as
    any value. They move in steps of that size, so that neither tells a patient's
    value. `robust` limits pass over a few odd values, which then fall outside them.
    The number of `genes` does not widen the limits of the other columns.
    """
    is_gene = numbers.columns.isin(genes)
    blocks = numbers.loc[:, ~is_gene], numbers.loc[:, is_gene]
    return _block_limits(blocks[0], robust) | _block_limits(blocks[1], robust)


def _block_limits(numbers: pd.DataFrame, robust: bool) -> Limits:
    values = numbers.to_numpy(dtype=float).T
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    used = counts >= _FEWEST
    if not used.any():
        return {}
    values, counts = values[used], counts[used]
    if robust:
        values = _without_outliers(values, counts)
    mean, sd = np.nanmean(values, axis=1), np.nanstd(values, axis=1)
    # Among many columns, some long tail is always longer in the next patient.
    margin = _STEP * max(len(values) / 10, 1) ** 0.5
    least, lowest = 6 * (1 + 5 / counts) * sd, np.nanmin(values, axis=1)
    varies = sd > 1e-12 * np.abs(mean)
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = np.array([mean - lowest, np.nanmax(values, axis=1) - mean])
        steps = np.ceil(np.emath.logn(_STEP, np.maximum(margin * reach / least, 1)))
    below, above = least * _STEP**steps
    # Codes for a missing value, such as -9, are often negative.
    positive = (lowest >= 0) & (counts >= _MANY) & (margin == _STEP)
    low = np.where(positive, np.maximum(mean - below, -sd), mean - below)
    limits = np.column_stack([low, mean + above])[varies].tolist()
    return dict(zip(numbers.columns[used][varies], limits, strict=True))


def pool_limits(first: Limits, second: Limits) -> Limits:
    """Widen limits to hold a second cohort."""
    return {
        name: [min(both := limits + first.get(name, [])), max(both)]
        for name, limits in (first | second).items()
    }


def beyond_limits(
    numbers: pd.DataFrame,
    limits: Mapping[str, Sequence[float]],
    genes: Sequence[str] = (),
) -> Iterator[tuple[int, str, str]]:
    """Yield the position, the column and a description of each value beyond them.

    A single gene may well be switched on, so `genes` count only if one in fifty is
    beyond its limits, and then as one.
    """
    names = [name for name in numbers.columns if name in limits]
    values = numbers[names].to_numpy(dtype=float)
    low, high = np.reshape([limits[name] for name in names], (-1, 2)).T
    beyond, is_gene = (values < low) | (values > high), pd.Index(names).isin(genes)
    for row in np.flatnonzero(beyond.any(axis=1)).tolist():
        found = np.flatnonzero(beyond[row] & ~is_gene).tolist()
        odd_genes = np.flatnonzero(beyond[row] & is_gene).tolist()
        for j in found + (odd_genes[:1] if 50 * len(odd_genes) >= sum(is_gene) else []):
            side = "above" if values[row, j] > high[j] else "below"
            reason = f"is {values[row, j]:g}, far {side} the cohort's values"
            if is_gene[j] and len(odd_genes) > 1:
                reason += f", one of {len(odd_genes)} such genes"
            yield row, names[j], reason


def _without_outliers(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Blank the outermost fiftieth, or two values, where a wide gap sets them apart."""
    kept = values.copy()
    for row, count in zip(kept, counts, strict=True):
        ordered, tail = np.sort(row)[:count], max(count // 50, 2)
        if ordered[tail] == ordered[-tail - 1]:
            continue  # a rare event, whose few values are all that varies
        first, last = tail, count - tail - 1
        while last < count - 1 and _is_near(
            ordered[last + 1], ordered[last], ordered[tail]
        ):
            last += 1
        while first and _is_near(
            ordered[first - 1], ordered[first], ordered[-tail - 1]
        ):
            first -= 1
        row[(row < ordered[first]) | (row > ordered[last])] = np.nan
    return kept


def _is_near(value: float, end: float, other_end: float) -> bool:
    return abs(value - end) <= abs(end - other_end)


def missing_code(values: np.ndarray) -> float | None:
    """Find a code such as 999 that patients share, far from a column's other values."""
    others = values[np.isfinite(values) & ~np.isin(values, _CODES)]
    if len(others) < _FEWEST or (low := others.min()) == (high := others.max()):
        return None
    for code in _CODES:
        gap = max(code - high, low - code)
        if gap > high - low and np.count_nonzero(values == code) > 1:
            return code
    return None
