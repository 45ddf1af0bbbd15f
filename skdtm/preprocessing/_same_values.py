"""Find rows whose numbers agree in more detail than chance can explain.

Chance is measured on the table itself, by how well its columns tell the other rows
apart. Rows are always taken in the order of their hashes, never in the table's.
"""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

# The number of chance matches that a whole table may be expected to hold.
_CHANCE = 1e-3
# A column with fewer values is a category or an item of a scale, and no evidence.
_MIN_VALUES = 6
# Values that more rows share on average describe a hospital or a category.
_MAX_ROWS = 6
# The share of the columns in which the rows of one patient agree.
_AGREEMENT = 2 / 3
_MAX_COLUMNS = 64
_N_BANDS = 4
_N_NEIGHBOURS = 96


def same_values(frame: pd.DataFrame) -> list[np.ndarray]:
    """Return keys, one number or NaN per row, that the rows of one patient share."""
    numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
    with np.errstate(over="ignore"):
        # Single precision drops the rounding noise that a transformer gives copies.
        table = frame.iloc[:, numeric].to_numpy(np.float32, na_value=np.nan).T
    table = _detailed(table)
    if len(table) < 2:
        return []
    hashes = _hashes(table)
    steady = _steady(hashes)
    choices = [np.ones_like(steady)] if steady.any() else []
    if 2 <= steady.sum() < len(steady):
        choices.append(steady)
    keys = (_beyond_chance(table[columns], hashes[columns]) for columns in choices)
    return [key for key in keys if key is not None]


def _detailed(table: np.ndarray) -> np.ndarray:
    """Keep the columns with the most values, of those in which any value repeats."""
    ordered = np.sort(table, axis=1)
    n_values = 1 + np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1)
    usable = np.flatnonzero((n_values >= _MIN_VALUES) & (n_values < table.shape[1]))
    table = table[usable[np.argsort(-n_values[usable], kind="stable")[:_MAX_COLUMNS]]]
    # Equal numbers get equal bits: there are two zeros and many NaNs.
    return np.where(np.isfinite(table), table + np.float32(0), np.float32(np.nan))


def _hashes(table: np.ndarray) -> np.ndarray:
    """Hash each cell, so that a sum over columns is a hash of those cells of a row."""
    hashes = table.view(np.uint32).astype(np.uint64)
    hashes += np.arange(len(table), dtype=np.uint64)[:, None] << np.uint64(32)
    for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes *= np.uint64(odd)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _steady(hashes: np.ndarray) -> np.ndarray:
    """Mark the columns in which nearly equal rows agree: not the number of a visit."""
    order = np.argsort(hashes.sum(axis=0))
    agreed = []
    # A few columns that vary leave at least one band in which such rows are equal.
    for start in range(min(_N_BANDS, len(hashes))):
        band = hashes[start::_N_BANDS].sum(axis=0)[order]
        place = np.argsort(band, kind="stable")
        tied = np.flatnonzero(band[place[1:]] == band[place[:-1]])
        same = hashes[:, order[place[tied]]] == hashes[:, order[place[tied + 1]]]
        agreed.append(same[:, same.mean(axis=0) >= _AGREEMENT])
    pairs = np.hstack(agreed)
    return pairs.all(axis=1) & bool(pairs.size)


def _beyond_chance(table: np.ndarray, hashes: np.ndarray) -> np.ndarray | None:
    """Label the rows that are equal in all these columns, unless by chance."""
    _, first, labels, sizes = np.unique(
        hashes.sum(axis=0), return_index=True, return_inverse=True, return_counts=True
    )
    if not len(labels) / _MAX_ROWS <= len(first) < len(labels):
        return None
    table = table[:, first]
    linked = (sizes > 1) & (_chance_matches(table, hashes[:, first]) < _CHANCE)
    if linked.any():
        linked &= ~_fillers(table, sizes)
    if not linked.any() or _on_lattice(table, linked):
        return None
    return np.where(linked[labels], labels, np.nan)


def _chance_matches(table: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Count the pairs of rows that would be equal by chance, were all like this one.

    Columns are gathered into sets that each tell nearly all of the distinct rows
    apart. How often a set fails is counted, so its columns may be correlated.
    """
    n_rows = table.shape[1]
    expected = np.full(n_rows, n_rows**2 / 2)
    key, rate = np.zeros(n_rows, np.uint64), np.ones(n_rows)
    for column in hashes[_unrelated(table)]:
        key += column
        labels = pd.factorize(key)[0]
        others = np.bincount(labels)[labels] - 1
        rate = np.minimum(np.maximum(others, others.mean() + 2 / n_rows) / n_rows, 1)
        if np.mean(others > 0) < 0.1:
            expected *= rate
            key[:], rate[:] = 0, 1
    return expected * rate


def _unrelated(table: np.ndarray) -> np.ndarray:
    """Mark one of each family of columns in the same order, such as age and its log."""
    ranks = np.argsort(np.argsort(table[:, :256], axis=1, kind="stable"), axis=1)
    return ~np.tril(np.abs(np.corrcoef(ranks)) > 0.995, -1).any(axis=1)


def _fillers(table: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Mark the distinct rows that stand for "not measured"."""
    n_rows = table.shape[1]
    ordered = np.sort(table, axis=1)
    n_known = np.count_nonzero(~np.isnan(table), axis=1)[:, None]
    mean = np.nansum(table, axis=1, dtype=float, keepdims=True) / n_known
    blank = np.isnan(table) | (table == 0)
    last = np.take_along_axis(ordered, n_known - 1, axis=1)
    kinds = [table == ordered[:, :1], table == last]
    # A mean or median may have been taken over more patients than are here.
    margin = n_known * min(0.5 / np.sqrt(n_rows), 0.05) + 0.5
    for centre in ((n_known - 1) / 2, (table < mean).sum(axis=1, keepdims=True)):
        ends = np.clip(centre + margin * [-1, 1], 0, n_known - 1).astype(int)
        low, high = np.take_along_axis(ordered, ends, axis=1).T[..., None]
        kinds.append((low <= table) & (table <= high))
    filled = np.any([(blank | kind).mean(axis=0) > 0.7 for kind in kinds], axis=0)
    # However it was transformed, a filler stands out once many patients have it.
    return filled | (sizes > 4 * np.sort(sizes)[-2])


def _on_lattice(table: np.ndarray, repeated: np.ndarray) -> bool:
    """Tell coarse columns that were mixed, as by PCA: steps between rows recur."""
    points = np.nan_to_num(table[:8].T.astype(float))
    tolerance = 4 * np.finfo(np.float32).eps * np.abs(points).max(axis=0)
    centre = np.median(points[repeated], axis=0)
    distance = np.square((points - centre) / (points.std(axis=0) + 1e-30)).sum(axis=1)
    near = points[np.argsort(distance, kind="stable")[:_N_NEIGHBOURS]]
    near = np.unique(near, axis=0) / (tolerance + 1e-30)
    a, b = np.triu_indices(len(near), 1)
    steps = KDTree(near[b] - near[a])
    return bool(steps.count_neighbors(steps, 1, p=np.inf) > steps.n)
