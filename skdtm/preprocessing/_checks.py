"""Checks that the outcome and the named columns fit the table."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skdtm._targets import is_survival
from skdtm.exceptions import DataError, listing
from skdtm.io import from_polars, is_missing, level_key, tidy


def require_target(owner: str, frame: pd.DataFrame, y: Any) -> Any:
    """Return y, refusing one that is absent or belongs to other rows than X."""
    if y is None:
        raise DataError(f"{owner} requires y to be passed, but the target y is None.")
    given, y = type(y).__name__, from_polars(y)
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    y = y if hasattr(y, "__len__") else np.asarray(y)
    if isinstance(y, str | Mapping | Set) or getattr(y, "ndim", 1) == 0 or issparse(y):
        raise DataError(
            f"y must hold one outcome for each row of X, but is a {given}. Pass a "
            "column, such as cohort['mrs'], or survival_target(time, event)."
        )
    _check_length(frame, y, "y")
    check_same_order(frame, y)
    return y


def _check_length(frame: pd.DataFrame, values: Any, name: str) -> None:
    if len(values) != len(frame):
        raise DataError(
            f"X and {name} have inconsistent numbers of samples: {len(frame)} and "
            f"{len(values)} rows. Take both from one table."
        )


def check_groups(frame: pd.DataFrame, groups: Any) -> np.ndarray:
    """Return the patient of each row, refusing anything else."""
    if np.ndim(groups) != 1:
        raise DataError(
            "groups must hold one patient ID for each row. To name a column of X, set "
            "the estimator's `group`."
        )
    _check_length(frame, groups, "groups")
    check_same_order(frame, groups, "groups")
    return np.asarray(groups)


def require_columns(frame: pd.DataFrame, names: Sequence[str]) -> None:
    """Refuse parameters that name columns which X lacks."""
    if absent := [name for name in names if name not in frame.columns]:
        raise DataError(
            f"X has no column {listing(map(repr, absent))}; it has "
            f"{listing(frame.columns)}. Check the name, and in a Pipeline keep the "
            "columns' names with set_output(transform='pandas') and a "
            "ColumnTransformer's verbose_feature_names_out=False."
        )


def check_same_order(frame: pd.DataFrame, y: Any, name: str = "y") -> None:
    """Refuse a Series that holds the same named patients as X, but in another order."""
    if not isinstance(y, pd.Series) or frame.index.dtype.kind in "iu":
        return  # Pipeline steps renumber rows, so numbers identify nobody.
    if not y.index.equals(frame.index) and y.index.isin(frame.index).all():
        row = int(np.argmax(y.index != frame.index))
        raise DataError(
            f"X and {name} list the patients in different orders: {frame.index[row]} "
            f"would get the value of {y.index[row]}. Pass {name}.loc[X.index]."
        )


def declared_order(y: Any) -> list[Any] | None:
    """Return the levels of an ordered categorical outcome, lowest first, else None.

    Levels that no row holds are listed too.
    """
    if hasattr(y, "columns") and len(y.columns) == 1:
        y = y[y.columns[0]]
    dtype = getattr(from_polars(y), "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return list(dtype.categories.tolist())
    return None


def one_column(y: Any) -> np.ndarray:
    """Return y as a flat array, refusing several outcomes at once."""
    array = np.asarray(y)
    if array.shape[1:] not in [(), (1,)]:
        raise DataError(
            f"y should be a 1d array, but has shape {array.shape}. Pass one column of "
            "outcomes, or survival_target(time, event) to a survival model."
        )
    return column_or_1d(array, warn=True)


def check_labels(y: Any, index: pd.Index) -> np.ndarray:
    """Return y as an array of labels, refusing missing and misspelt ones."""
    if is_survival(y):
        raise DataError(
            "y is a survival target, but a classifier needs classes. Use "
            "SurvivalCNNRegressor, which allows for censoring."
        )
    labels = one_column(y)
    missing = pd.isna(labels)
    text = [x for x in pd.unique(labels[~missing]) if isinstance(x, str)]
    missing |= pd.Series(labels).isin([x for x in text if is_missing(tidy(x))])
    if missing.any():
        raise DataError(
            f"The outcome y is missing (NaN) for {listing(index[missing])}. Leave "
            "these patients out, for instance with cohort.dropna(subset=[outcome])."
        )
    if not text and labels.dtype == object and not isinstance(y, np.ndarray):
        labels = np.array(labels.tolist())  # nullable numbers and booleans
    if text and len(text) < len(pd.unique(labels)):
        raise DataError(
            f"The outcome y mixes numbers with the text {listing(map(repr, text))}. "
            "Correct those cells."
        )
    spellings = pd.Series(text).groupby([level_key(tidy(x)) for x in text]).agg(list)
    for variants in spellings:
        if len(variants) > 1:
            raise DataError(
                f"The outcome y spells one class as {listing(map(repr, variants))}. "
                "Choose one spelling; read_cohort does so when it reads a file."
            )
    if labels.dtype.kind == "f":
        if (bad := np.isinf(labels)).any():
            raise DataError(f"The outcome y holds infinity for {listing(index[bad])}.")
        if (bad := labels % 1 != 0).any():
            raise DataError(
                f"Unknown label type: y is continuous, with {labels[bad][0]:g} for "
                f"{index[bad][0]}, but a classifier needs classes. Cut it, as in "
                "y > 2, or write grades such as 0.5 as whole numbers or words."
            )
    check_classification_targets(labels)
    return labels
