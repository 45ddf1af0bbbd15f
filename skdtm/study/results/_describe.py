"""Describe a cohort in aggregate."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from skdtm.study._privacy import MIN_GROUP, hidden_cells, too_few
from skdtm.study.plan._cohort import KEPT, NO_OUTCOME, NO_SCAN

OTHER = "(other levels)"
MAX_DESCRIBED = 30
_MAX_LEVELS = 12


def as_levels(column: pd.Series, most: int = 2) -> pd.Series:
    """Turn a column with at most `most` different numbers into categories."""
    if column.dtype == "category" or column.nunique() > most:
        return column
    return column.astype("category").cat.rename_categories("{:.15g}".format)


def describe(
    table: pd.DataFrame, status: np.ndarray, patients: np.ndarray
) -> pd.DataFrame:
    """Summarise each column among those analysed and among those left out.

    A row is one group's figures for a number, or for one level of a category. Its
    `smd` is the standardised mean difference from those analysed. What rests on too
    few patients is NaN. So is a count that would give it away by subtraction, for
    which `at_most` stands in.
    """
    rows = []
    groups = {g: status == g for g in (KEPT, NO_SCAN, NO_OUTCOME) if g in status}
    for name, column in table.iloc[:, :MAX_DESCRIBED].items():
        column = _without_rare_levels(as_levels(column), patients)
        summarise = _counts if column.dtype == "category" else _quartiles
        found = [list(summarise(column[at], patients[at])) for at in groups.values()]
        levels = [row["level"] for row in found[0]]
        for same in zip(*found, strict=True):
            if same[0]["level"] != "0" or set(levels) != {"0", "1"}:
                rows += [
                    {"column": name, "group": group, **row, "smd": _smd(row, same[0])}
                    for group, row in zip(groups, same, strict=True)
                ]
    figures = ["n", "missing", "count", "at_most", "median", "q1", "q3", "smd"]
    return pd.DataFrame(rows, columns=["column", "level", "group", *figures])


def _without_rare_levels(column: pd.Series, patients: np.ndarray) -> pd.Series:
    """Merge the levels of few patients, and those beyond the commonest."""
    if column.dtype != "category":
        return column
    sizes = pd.Series(patients).groupby(column.to_numpy()).nunique()
    common = sizes[sizes >= MIN_GROUP].nlargest(_MAX_LEVELS).index.difference([OTHER])
    named = [level for level in column.cat.categories if level in common]
    merged = column.astype(object).where(column.isin(named) | column.isna(), OTHER)
    return merged.astype(
        pd.CategoricalDtype(named + [OTHER] * (len(named) < len(sizes)))
    )


def _counts(column: pd.Series, patients: np.ndarray) -> Iterator[dict[str, Any]]:
    levels, codes = column.cat.categories, column.cat.codes.to_numpy()
    cells = [patients[codes == code] for code in [*range(len(levels)), -1]]
    hidden, last = hidden_cells(cells, spared=len(levels)), len(levels)
    sizes = {"n": (codes >= 0).sum(), "missing": len(cells[last])}
    if last in hidden or too_few(patients):
        sizes = {}
    if not len(levels):
        yield {"level": None, **sizes}
    for code, level in enumerate(levels):
        row: dict[str, Any] = {"level": level, **sizes}
        if code not in hidden and not too_few(patients):
            row["count"] = len(cells[code])
            share = pd.Series(codes[codes >= 0] == code)
            row |= {"mean": share.mean(), "variance": share.var()}
        elif code in hidden and not too_few(cells[code]):
            row["at_most"] = sum(len(cells[i]) for i in hidden)
        yield row


def _quartiles(column: pd.Series, patients: np.ndarray) -> Iterator[dict[str, Any]]:
    row: dict[str, Any] = {"level": None}
    known = column.notna().to_numpy()
    if not hidden_cells([patients[known], patients[~known]]):
        row |= {"n": known.sum(), "missing": (~known).sum()}
    if known.any() and not too_few(patients[known]):
        q1, median, q3 = column.quantile([0.25, 0.5, 0.75])
        row |= {"median": median, "q1": q1, "q3": q3}
        row |= {"mean": column.mean(), "variance": column.var()}
    yield row


def _smd(row: dict[str, Any], kept: dict[str, Any]) -> float:
    spread = np.sqrt((row.get("variance", np.nan) + kept.get("variance", np.nan)) / 2)
    # Its further digits would give hidden counts away.
    return round((row["mean"] - kept["mean"]) / spread, 2) if spread > 0 else np.nan
