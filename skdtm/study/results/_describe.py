"""Describe a cohort in aggregate."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from skdtm._wrappers import is_ours, parameters, steps_before
from skdtm.models import GeneInputs
from skdtm.study._privacy import MIN_GROUP, hidden_cells, too_few
from skdtm.study.plan._candidates import Candidate
from skdtm.study.plan._columns import as_levels

OTHER = "(other levels)"
MAX_DESCRIBED = 30
_MAX_LEVELS = 12


def gene_columns(models: Iterable[Candidate], X: pd.DataFrame) -> list[str]:
    """Name the columns that some model takes as genes, which describe no cohort."""
    found: list[str] = []
    for model in models:
        # A Pipeline's steps may make columns that X does not have.
        if model.role != "model" or steps_before(model.estimator):
            continue
        genes = parameters(model.final).get("genes") if is_ours(model.final) else None
        if genes is not None:
            table = X[model.columns].drop(columns=model.scans)
            found += GeneInputs(table, genes, None).columns
    return list(dict.fromkeys(found))


def describe(
    table: pd.DataFrame,
    groups: Mapping[str, np.ndarray],
    patients: np.ndarray,
    of_a_whole: bool = False,
) -> pd.DataFrame:
    """Summarise each column within each group of rows.

    A row is one group's figures for a number, or for one level of a category. Its
    `smd` is the standardised mean difference from the first group. What rests on too
    few patients is NaN. So is a count that would give it away by subtraction, for
    which `at_most` stands in. Where the groups are parts `of_a_whole` that is shown
    too, a count that is hidden anywhere is hidden in every part.
    """
    rows = []
    for name, column in table.items() if groups else ():
        column = _without_rare_levels(as_levels(column), patients)
        summarise = _counts if column.dtype == "category" else _quartiles
        parts = [(column[at], patients[at]) for at in groups.values()]
        hidden = [_hidden(*part) for part in parts]
        if of_a_whole:
            whole = np.any(list(groups.values()), axis=0)
            hidden = [_hidden(column[whole], patients[whole]).union(*hidden)] * len(
                parts
            )
        found = [list(summarise(*p, h)) for p, h in zip(parts, hidden, strict=True)]
        levels = [row["level"] for row in found[0]]
        for same in zip(*found, strict=True):
            if same[0]["level"] != "0" or set(levels) != {"0", "1"}:
                rows += [
                    {"column": name, "group": group, **row, "smd": _smd(row, same[0])}
                    for group, row in zip(groups, same, strict=True)
                ]
    figures = ["n", "missing", "count", "at_most", "median", "q1", "q3", "smd"]
    return pd.DataFrame(rows, columns=["column", "level", "group", *figures])


def outcome_groups(sides: pd.Series, patients: np.ndarray) -> dict[str, np.ndarray]:
    """Mark the rows on each side of the outcome, merging sides of too few patients."""
    groups = {str(side): np.asarray(sides == side) for side in sides.cat.categories}
    groups = {side: rows for side, rows in groups.items() if rows.any()}
    if small := hidden_cells([patients[rows] for rows in groups.values()]):
        merged = [groups.pop(side) for side in np.array(list(groups))[small]]
        groups[OTHER] = np.any(merged, axis=0)
    return groups if len(groups) > 1 else {}


def flow(groups: Mapping[str, np.ndarray], patients: np.ndarray) -> pd.DataFrame:
    """Count the rows and the patients at each step from those given to the outcome."""
    counts = [(step, at.sum(), len(set(patients[at]))) for step, at in groups.items()]
    return pd.DataFrame(counts, columns=["step", "rows", "patients"])


def _cells(column: pd.Series, patients: np.ndarray) -> list[np.ndarray]:
    """List the patients of each level, or with a number, and last those without."""
    if column.dtype != "category":
        return [patients[column.notna()], patients[column.isna()]]
    codes = column.cat.codes.to_numpy()
    return [patients[codes == k] for k in [*range(len(column.cat.categories)), -1]]


def _hidden(column: pd.Series, patients: np.ndarray) -> set[int]:
    cells = _cells(column, patients)
    return set(hidden_cells(cells, spared=len(cells) - 1))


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


def _counts(
    column: pd.Series, patients: np.ndarray, hidden: set[int]
) -> Iterator[dict[str, Any]]:
    levels, codes = column.cat.categories, column.cat.codes.to_numpy()
    cells, last = _cells(column, patients), len(levels)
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
        elif code in hidden and len(cells[code]) and not too_few(cells[code]):
            row["at_most"] = sum(len(cells[i]) for i in hidden)
        yield row


def _quartiles(
    column: pd.Series, patients: np.ndarray, hidden: set[int]
) -> Iterator[dict[str, Any]]:
    row: dict[str, Any] = {"level": None}
    known = column.notna().to_numpy()
    if not hidden:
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
