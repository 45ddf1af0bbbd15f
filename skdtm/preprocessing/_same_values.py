"""Find rows whose numbers agree in more detail than chance can explain.

Chance is measured on the table itself, by how well its columns tell the other rows
apart. Rows are always taken in the order of their hashes, never in the table's.
"""

from itertools import combinations

import numpy as np
import pandas as pd

# The share of the matches that chance may account for, and never over 0.01 of one.
_CHANCE = 1e-3
# A column with fewer values is a category or an item of a scale, and no evidence.
_MIN_VALUES = 6
# Values that more rows share on average describe a hospital or a category.
_MAX_ROWS = 6
# No hospital is described by this many detailed columns.
_WIDE = 32
_MAX_COLUMNS = 64
_N_BANDS = 4
_N_NEIGHBOURS = 96


def same_values(frame: pd.DataFrame) -> list[np.ndarray]:
    """Return keys, one number or NaN per row, that the rows of one patient share."""
    numeric = [dtype.kind in "biuf" for dtype in frame.dtypes]
    with np.errstate(over="ignore"):
        # Single precision drops the rounding noise that a transformer gives copies.
        whole = frame.iloc[:, numeric].to_numpy(np.float32, na_value=np.nan).T
    table = _detailed(whole)
    if len(table) < 2:
        return []
    hashes = _hashes(table)
    steady = _steady(hashes)
    if steady.sum() < 2:
        steady[:] = True
    keys = []
    for columns in [steady] if steady.all() else [steady, np.ones_like(steady)]:
        key = _beyond_chance(table[columns], hashes[columns])
        if key is not None and (columns.sum() >= _WIDE or _alike(whole, key)):
            keys.append(key)
    return keys


def _detailed(table: np.ndarray) -> np.ndarray:
    """Keep the columns with the most values, of those in which any value repeats."""
    ordered = np.sort(np.where(np.isinf(table), np.nan, table), axis=1)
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
    steady = np.ones(len(hashes), bool)
    # A few columns that vary leave at least one band in which such rows are equal.
    for start in range(min(_N_BANDS, len(hashes))):
        band = hashes[start::_N_BANDS].sum(axis=0)
        rows = np.flatnonzero(pd.Index(band).duplicated(keep=False))
        rows = rows[np.lexsort([hashes[:, rows].sum(axis=0), band[rows]])]
        tied = np.flatnonzero(band[rows[1:]] == band[rows[:-1]])
        same = hashes[:, rows[tied]] == hashes[:, rows[tied + 1]]
        steady &= same[:, same.mean(axis=0) >= 0.6].all(axis=1)
    return steady


def _alike(table: np.ndarray, key: np.ndarray) -> bool:
    """Tell a patient's rows from a small hospital's, which differ in many columns."""
    rows = np.argsort(key)[: np.count_nonzero(~np.isnan(key))]
    tied = np.flatnonzero(key[rows[1:]] == key[rows[:-1]])
    a, b = np.nan_to_num(table[:, rows[tied]]), np.nan_to_num(table[:, rows[tied + 1]])
    return bool((a != b).any(axis=1).sum() <= max(2, len(table) / 5))


def _beyond_chance(table: np.ndarray, hashes: np.ndarray) -> np.ndarray | None:
    """Label the rows that are equal in all these columns, unless by chance."""
    rows = hashes.sum(axis=0)
    n_distinct = 1 + np.count_nonzero(np.diff(np.sort(rows)))
    if not len(rows) / _MAX_ROWS <= n_distinct < len(rows):
        return None
    _, first, labels, sizes = np.unique(
        rows, return_index=True, return_inverse=True, return_counts=True
    )
    table, linked = table[:, first], sizes > 1
    hashes = hashes[_unrelated(table)][:, first]
    linked &= _chance_matches(hashes) < _CHANCE * min(linked.sum(), 10)
    if linked.any():
        linked &= ~_fillers(table, sizes)
    if not linked.any() or _derived(hashes) or _on_lattice(table, linked):
        return None
    return np.where(linked[labels], labels, np.nan)


def _chance_matches(hashes: np.ndarray) -> np.ndarray:
    """Count the pairs of rows that would be equal by chance, were all like this one.

    Columns are gathered into sets that each tell nearly all of the distinct rows
    apart. How often a set fails is counted, so its columns may be correlated.
    """
    n_rows = hashes.shape[1]
    expected = np.full(n_rows, n_rows**2 / 2)
    key, rate = np.zeros(n_rows, np.uint64), np.ones(n_rows)
    for column in hashes:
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
    reach = min(0.5 / np.sqrt(n_rows), 0.05) * (3 if len(table) >= _WIDE else 1)
    margin = n_known * reach + 0.5
    for centre in ((n_known - 1) / 2, (table < mean).sum(axis=1, keepdims=True)):
        ends = np.clip(centre + margin * [-1, 1], 0, n_known - 1).astype(int)
        low, high = np.take_along_axis(ordered, ends, axis=1).T[..., None]
        kinds.append((low <= table) & (table <= high))
    filled = np.any([(blank | kind).mean(axis=0) > 0.7 for kind in kinds], axis=0)
    # However transformed, a scale's floor and ceiling stand out by their frequency.
    return filled | (sizes > 4 * np.sort(sizes)[-3])


def _derived(hashes: np.ndarray) -> bool:
    """Tell columns computed from a few coarse ones, such as interactions.

    Distinct rows then never agree in those few, although by chance they should.
    """
    n_rows, coarsest = hashes.shape[1], hashes[-10:]
    n_pairs = n_rows * (n_rows - 1) / 2
    counts = (np.unique(column, return_counts=True)[1] for column in coarsest)
    rates = np.array([sizes @ (sizes - 1) / 2 / n_pairs for sizes in counts])
    return any(
        n_pairs * rates[list(few)].prod() > 6
        and np.diff(np.sort(coarsest[list(few)].sum(axis=0))).all()
        for size in (2, 3)
        for few in combinations(np.flatnonzero(rates), size)
    )


def _on_lattice(table: np.ndarray, repeated: np.ndarray) -> bool:
    """Tell coarse columns that were mixed, as by PCA: steps between rows recur."""
    points = np.nan_to_num(table[:8].T.astype(float))
    centre = np.median(points[repeated], axis=0)
    distance = np.square((points - centre) / (points.std(axis=0) + 1e-30)).sum(axis=1)
    near = points[np.argsort(distance, kind="stable")[:_N_NEIGHBOURS]]
    # In these units, rounding moves a step by less than one.
    near /= 4 * np.finfo(np.float32).eps * np.abs(points).max(axis=0) + 1e-30
    near = near[np.argsort(near[:, 0], kind="stable")]
    a, b = np.triu_indices(len(near), 1)
    steps = near[b] - near[a]
    # A step along one column, between patients who lack the others, shows no mixing.
    steps = steps[(np.abs(steps[:, :2]) > 1).all(axis=1)]
    steps = steps[np.argsort(steps[:, 0], kind="stable")]
    return bool((np.abs(np.diff(steps, axis=0)) < 1).all(axis=1).sum() > 2)
