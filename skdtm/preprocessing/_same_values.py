"""Find rows whose values agree in more detail than chance can explain.

Chance is measured on the table itself, by how well its columns tell the other rows
apart. Rows are always taken in the order of their hashes, never in the table's.
"""

from typing import Any

import numpy as np
import pandas as pd

# A numeric column with this many values is detailed; other columns are coarse.
_MIN_VALUES = 6
# Text with more values may name a slide or a file, and is ignored.
_MAX_LEVELS = 20
# Values that more rows share on average describe a hospital or a category.
_MAX_ROWS = 6
# No hospital is described by this many detailed columns.
_WIDE = 32
_MAX_COLUMNS = 64
_N_BANDS = 4
_N_NEIGHBOURS = 96


def same_values(frame: pd.DataFrame) -> list[np.ndarray]:
    """Return keys, one number or NaN per row, that the rows of one patient share."""
    detailed, coarse = _columns(frame)
    if not len(detailed):
        return []
    hashes = _hashes(np.vstack([detailed, coarse]))
    fine = hashes[: len(detailed)]
    found = [(_with_coarse(detailed, hashes), 0)] if len(coarse) else []
    if len(detailed) > 1:
        steady = _steady(fine)
        choices = [steady] if 2 <= steady.sum() < len(steady) else []
        for used in [*choices, np.ones_like(steady)]:
            found.append((_in_detail(detailed[used], fine[used]), used.sum()))
    return [
        key
        for key, width in found
        if key is not None and (width >= _WIDE or _alike(hashes, key))
    ]


def _columns(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return detailed and coarse columns as rows, those with the most values first."""
    kinds = np.array([dtype.kind for dtype in frame.dtypes], dtype=str)
    numbers = frame.iloc[:, np.isin(kinds, list("biuf"))]
    with np.errstate(over="ignore"):
        # Single precision drops the rounding noise that a transformer gives copies.
        table = numbers.to_numpy(np.float32, na_value=np.nan).T
    ordered = np.sort(_canonical(table), axis=1)
    n_values = 1 + np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1)
    order = np.argsort(-n_values, kind="stable")
    order = order[(n_values[order] > 1) & (n_values[order] < len(frame))]
    many = n_values[order] >= _MIN_VALUES
    detailed, coarse = (
        _canonical(table[order[x][:_MAX_COLUMNS]]) for x in (many, ~many)
    )
    for _, column in frame.iloc[:, np.flatnonzero(kinds == "O")[:_MAX_COLUMNS]].items():
        if pd.api.types.infer_dtype(column) in ("string", "categorical", "boolean"):
            codes, levels = pd.factorize(column, sort=True)
            if 1 < len(levels) <= _MAX_LEVELS:
                coarse = np.vstack([coarse, codes], dtype=np.float32)
    return detailed, coarse


def _canonical(table: np.ndarray) -> np.ndarray:
    """Give equal numbers equal bits: there are two zeros and many NaNs."""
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


def _alike(hashes: np.ndarray, key: np.ndarray) -> bool:
    """Tell a patient's rows from a small hospital's, which differ in many columns."""
    rows = np.argsort(key)[: np.count_nonzero(~np.isnan(key))]
    tied = np.flatnonzero(key[rows[1:]] == key[rows[:-1]])
    varies = (hashes[:, rows[tied]] != hashes[:, rows[tied + 1]]).any(axis=1)
    return bool(varies.sum() <= max(2, len(hashes) / 5))


def _distinct(hashes: np.ndarray, n_detailed: int) -> Any:
    """Find the distinct rows; None if none repeats, or if too many do."""
    rows = hashes.sum(axis=0)
    n_distinct = 1 + np.count_nonzero(np.diff(np.sort(rows)))
    # However wide, a handful of rows that repeat all the time are categories.
    most = max(_MAX_ROWS, n_distinct if n_detailed >= _WIDE else 0)
    few = len(rows) / most <= n_distinct < len(rows)
    return np.unique_all(rows) if few else None


def _with_coarse(table: np.ndarray, hashes: np.ndarray) -> np.ndarray | None:
    """Label rows equal in all columns, if detailed and coarse ones rarely both are.

    Coarse columns count as one, since the items of a scale go closely together.
    """
    if (rows := _distinct(hashes, len(table))) is None:
        return None
    halves = [part.sum(axis=0)[rows.indices] for part in np.split(hashes, [len(table)])]
    expected = len(rows.counts) ** 2 / 2 * _rate(halves[0]) * _rate(halves[1])
    linked = rows.counts > 1
    if all(map(_equal_pairs, halves)):
        # Chance may account for a hundredth of the matches that are accepted.
        ordered = np.sort(expected[linked])
        accepted = ordered[ordered < np.arange(1, len(ordered) + 1) / 100]
        linked &= expected <= accepted.max(initial=0)
    else:  # a half that parts all the distinct rows may simply determine the other
        linked &= expected < _allowed(linked)
    if linked.any() and len(table) > 1:
        linked &= ~_fillers(table[:, rows.indices], rows.counts)
    return _labels(rows, linked) if linked.any() else None


def _in_detail(table: np.ndarray, hashes: np.ndarray) -> np.ndarray | None:
    """Label the rows that are equal in all these columns, unless by chance."""
    if (rows := _distinct(hashes, len(table))) is None:
        return None
    table, linked = table[:, rows.indices], rows.counts > 1
    hashes = hashes[_unrelated(table)][:, rows.indices]
    linked &= _chance_matches(hashes) < _allowed(linked)
    if linked.any():
        linked &= ~_fillers(table, rows.counts)
    if not linked.any() or _derived(hashes) or _on_lattice(table, linked):
        return None
    return _labels(rows, linked)


def _allowed(repeated: np.ndarray) -> float:
    """Bound the matches expected by chance: a thousandth of those seen, and 0.01."""
    return min(repeated.sum() / 1000, 0.01)


def _labels(rows: Any, linked: np.ndarray) -> np.ndarray:
    return np.where(linked[rows.inverse_indices], rows.inverse_indices, np.nan)


def _chance_matches(hashes: np.ndarray) -> np.ndarray:
    """Count the pairs of rows that would be equal by chance, were all like this one.

    Columns are gathered into sets that each tell nearly all of the distinct rows
    apart. How often a set fails is counted, so its columns may be correlated.
    """
    n_rows = hashes.shape[1]
    expected = np.full(n_rows, n_rows**2 / 2)
    key = np.zeros(n_rows, np.uint64)
    for column in hashes:
        key += column
        if pd.Index(key).duplicated(keep=False).mean() < 0.1:
            expected *= _rate(key)
            key = np.zeros_like(key)
    return expected * _rate(key)


def _rate(key: np.ndarray) -> np.ndarray:
    """Give the share of rows that have each row's key, and at least the average."""
    labels = pd.factorize(key)[0]
    others = np.bincount(labels)[labels] - 1
    return np.maximum(others, others.mean() + 2 / len(key)) / len(key)


def _unrelated(table: np.ndarray) -> np.ndarray:
    """Mark one of each family of columns in the same order, such as age and its log."""
    ranks = np.argsort(np.argsort(table[:, :256], axis=1, kind="stable"), axis=1)
    return np.tril(np.abs(np.corrcoef(ranks)) > 0.995, -1).sum(axis=1) == 0


def _fillers(table: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Mark the distinct rows that stand for "not measured"."""
    n_rows, wide = table.shape[1], len(table) >= _WIDE
    ordered = np.sort(table, axis=1)
    n_known = np.count_nonzero(~np.isnan(table), axis=1)[:, None]
    mean = np.nansum(table, axis=1, dtype=float, keepdims=True) / n_known
    blank = np.isnan(table) | (table == 0)
    last = np.take_along_axis(ordered, n_known - 1, axis=1)
    kinds = [table == ordered[:, :1], table == last]
    # A mean or median may have been taken over more patients than are here.
    reach = min(0.5 / np.sqrt(n_rows), 0.05) * (3 if wide else 1)
    # But among many repeated rows of few columns, some lie near the centre by chance.
    reach = min(reach, (0.01 / (sizes > 1).sum()) ** (1 / len(table)) / 2)
    margin = n_known * reach + 0.5
    for centre in ((n_known - 1) / 2, (table < mean).sum(axis=1, keepdims=True)):
        ends = np.clip(centre + margin * [-1, 1], 0, n_known - 1).astype(int)
        low, high = np.take_along_axis(ordered, ends, axis=1).T[..., None]
        kinds.append((low <= table) & (table <= high))
    filled = np.any([(blank | kind).mean(axis=0) > 0.7 for kind in kinds], axis=0)
    # However transformed, a scale's floor and ceiling stand out by their frequency.
    return filled if wide else filled | (sizes > 4 * np.sort(sizes)[-3])


def _derived(hashes: np.ndarray) -> bool:
    """Tell columns computed from a few coarse ones, such as interactions.

    The last of those few then parts all distinct rows, though chance would leave some.
    """
    n_rows = hashes.shape[1]
    key = np.zeros(n_rows, np.uint64)
    all_pairs = tied = n_rows * (n_rows - 1) // 2
    for column in hashes[::-1]:
        key += column
        before, tied = tied, _equal_pairs(key)
        if not tied:
            return before / all_pairs * _equal_pairs(column) > 6
    return False


def _equal_pairs(values: np.ndarray) -> int:
    sizes = np.unique_counts(values).counts
    return int(sizes @ (sizes - 1)) // 2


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
