"""Describe a cohort in aggregate, and spot columns that give the outcome away."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from skdtm.exceptions import DataError
from skdtm.preprocessing._column import Column
from skdtm.study._cohort import KEPT, NO_OUTCOME, NO_SCAN
from skdtm.study._outcomes import Classes, Outcome, Survival

# A summary of fewer patients than this would come close to showing them.
MIN_GROUP = 5
MAX_DESCRIBED = 30
_MAX_LEVELS = 12
_GIVES_AWAY = 0.8


def readable(X: pd.DataFrame) -> pd.DataFrame:
    """Keep the numbers and categories; drop IDs, dates, paths and free text."""
    columns: dict[Any, Any] = {}
    for name, series in X.items():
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


def describe(table: pd.DataFrame, status: np.ndarray) -> pd.DataFrame:
    """Summarise each column among those analysed and among those left out.

    A row is one group's figures for a number, or for one level of a category. Its
    `smd` is the standardised mean difference from those analysed.
    """
    rows = []
    groups = {name: status == name for name in (KEPT, NO_SCAN, NO_OUTCOME)}
    for name, column in table.iloc[:, :MAX_DESCRIBED].items():
        for level, values in _terms(as_levels(column)):
            kept = values[groups[KEPT]].dropna()
            for group, members in groups.items():
                if not members.any():
                    continue
                known = values[members].dropna()
                row = {"column": name, "level": level, "group": group}
                row |= {"n": len(known), "missing": members.sum() - len(known)}
                if len(known) >= MIN_GROUP:
                    row |= _figures(known, kept, is_level=level is not None)
                rows.append(row)
    figures = ["count", "median", "q1", "q3", "smd"]
    return pd.DataFrame(
        rows, columns=["column", "level", "group", "n", "missing", *figures]
    )


def _terms(column: pd.Series) -> Iterable[tuple[str | None, pd.Series]]:
    if column.dtype != "category":
        return [(None, column)]
    common = column.value_counts().index[:_MAX_LEVELS]
    if set(common) == {"0", "1"}:
        common = common.drop("0")
    return [
        (level, (column == level).astype(float).where(column.notna()))
        for level in column.cat.categories
        if level in common
    ]


def _figures(values: pd.Series, kept: pd.Series, is_level: bool) -> dict[str, float]:
    spread = np.sqrt((values.var() + kept.var()) / 2)
    smd = (values.mean() - kept.mean()) / spread if spread > 0 else np.nan
    if is_level:
        return {"count": values.sum(), "smd": smd}
    q1, median, q3 = values.quantile([0.25, 0.5, 0.75])
    return {"median": median, "q1": q1, "q3": q3, "smd": smd}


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
