"""Describe a cohort in aggregate, and spot columns that give the outcome away."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from skdtm.exceptions import DataError
from skdtm.preprocessing import Column, record_numbers
from skdtm.study.plan._cohort import KEPT, NO_OUTCOME, NO_SCAN
from skdtm.study.plan._outcomes import Classes, Outcome, Survival
from skdtm.study.results._privacy import MIN_GROUP, hidden_cells, too_few

OTHER = "(other levels)"
MAX_DESCRIBED = 30
_MAX_LEVELS = 12
_GIVES_AWAY = 0.8


def readable(X: pd.DataFrame) -> pd.DataFrame:
    """Keep the numbers and categories; drop IDs, dates, paths and free text."""
    columns: dict[Any, Any] = {}
    for name, series in X.drop(columns=record_numbers(X)).items():
        if series.dtype.kind in "biuf":
            columns[name] = series.to_numpy(float, na_value=np.nan)
            continue
        with suppress(DataError, TypeError):
            column = Column(series)
            if levels := column.learn_levels(np.ones(len(X))):
                codes = np.nan_to_num(column.as_codes(levels), nan=-1).astype(int)
                columns[name] = pd.Categorical.from_codes(codes, pd.Index(levels))
            else:
                columns[name] = column.as_numbers()
    return pd.DataFrame(columns, pd.RangeIndex(len(X)))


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


def telltale_columns(
    table: pd.DataFrame, outcome: Outcome, y: np.ndarray
) -> pd.DataFrame:
    """List the columns that alone explain nearly all of the outcome, or of a cut.

    Each column is cut into bins, one of them for missing values. `explained` is the
    adjusted R² of the bins' means.
    """
    targets = [t - t.mean() for t in _aspects(outcome, y)]
    n, found = len(y), []
    n_bins = int(np.clip(n // 10, 2, 100))
    for name, column in table.items():
        values = column
        if column.dtype != "category" and column.nunique() > n_bins:
            values = (column.rank() - 1) * n_bins // n
        bins = pd.factorize(values, use_na_sentinel=False)[0]
        sizes = np.bincount(bins)
        if targets and len(sizes) <= n / 3:
            share = max(
                (np.bincount(bins, t) ** 2 / sizes).sum() / (t @ t) for t in targets
            )
            explained = 1 - (1 - share) * (n - 1) / (n - len(sizes))
            if explained >= _GIVES_AWAY:
                found.append((name, explained))
    return pd.DataFrame(found, columns=["column", "explained"])


def _aspects(outcome: Outcome, y: np.ndarray) -> list[np.ndarray]:
    """List the sides of an outcome that a leaking column could give away."""
    if isinstance(outcome, Classes):
        codes, places = outcome.codes(y), range(len(outcome.labels))
        sides = [codes == k for k in places]
        sides += [codes > k for k in places] if outcome.kind == "ordinal" else []
    elif isinstance(outcome, Survival):
        sides = [y["event"], rankdata(y["time"])]
    else:
        sides = [rankdata(y)]
    # With a handful of patients on one side, some column matches them by chance.
    usable = [s for s in sides if len(s) - np.unique_counts(s).counts.max() >= 10]
    return [side.astype(float) for side in usable]
