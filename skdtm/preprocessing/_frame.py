"""The gate through which X enters every estimator."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from skdtm.exceptions import DataError, listing
from skdtm.io import from_polars, is_number, scan_column, tidy


def as_frame(
    estimator: BaseEstimator, X: Any, reset: bool, optional: Collection[str] = ()
) -> pd.DataFrame:
    """Turn X into a table with the columns, in order, that `fit` saw.

    Parameters
    ----------
    estimator : estimator
        Its `n_features_in_` and `feature_names_in_` are set or checked. The
        cells that its `missing_codes_` lists by column become missing.
    X : DataFrame, dict of columns or array-like
        Unnamed columns become x0, x1, ... Only a DataFrame may have none. An
        array of shape (n, [channels,] x, y, z) becomes scan columns image0, ...
    reset : bool
        True in `fit`. Otherwise named columns may come in any order, and those
        that `fit` did not see are dropped.
    optional : collection of str, default=()
        Columns that may be absent after `fit`, such as patient IDs. They come
        back filled with missing values.

    Returns
    -------
    DataFrame
        Shares memory with X, and keeps its index.
    """
    frame = _with_known_columns(estimator, _table(estimator, X), reset, optional)
    codes = getattr(estimator, "missing_codes_", None)
    return without_codes(frame, codes) if codes else frame


def _with_known_columns(
    estimator: BaseEstimator,
    frame: pd.DataFrame,
    reset: bool,
    optional: Collection[str],
) -> pd.DataFrame:
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise DataError(f"X has several columns named {listing(repeated)}: keep one.")
    if len(frame) == 0:
        raise DataError("X has no rows: at least one patient is needed.")
    if reset and frame.columns.empty:  # the null model
        estimator.n_features_in_ = 0
        estimator.feature_names_in_ = np.array([], dtype=object)
        return frame

    named = frame.columns.inferred_type == "string" or frame.columns.empty
    known = None if reset else getattr(estimator, "feature_names_in_", None)
    if known is not None and named:
        expected = pd.Index(known)
        if frame.columns.equals(expected):
            return frame
        if expected[~expected.isin(frame.columns)].isin(optional).all():
            return frame.reindex(columns=expected)

    if named and frame.columns.dtype == object:
        frame = frame.rename(columns=str)  # scikit-learn overlooks numpy.str_ names
    validate_data(estimator, frame, reset=reset, skip_check_array=True)
    names = getattr(estimator, "feature_names_in_", None)
    if names is None:
        return frame.set_axis([f"x{j}" for j in range(frame.shape[1])], axis=1)
    return frame if named else frame.set_axis(names, axis=1)


def without_codes(
    frame: pd.DataFrame, codes: Mapping[str, Sequence[str]]
) -> pd.DataFrame:
    """Blank the cells that hold a code; names and words match in any letter case."""
    frame = frame.copy(deep=False)
    names = frame.columns.map(_key)
    for name, own in codes.items():
        keys = set(map(_key, own))
        for column in [name] if name in frame else frame.columns[names == _key(name)]:
            # As text, since in float32 99.9 is another number.
            found = [_key(cell) in keys for cell in frame[column].astype(str)]
            frame[column] = frame[column].mask(np.array(found))
    return frame


def _key(cell: object) -> float | str:
    text = tidy(str(cell))
    return float(text) if is_number(text) else text.casefold()


def _table(estimator: BaseEstimator, X: Any) -> pd.DataFrame:
    X = from_polars(X)
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, str | os.PathLike):
        raise DataError(f"X must be a table. Read {X} with read_cohort first.")
    if isinstance(X, pd.Series):
        raise DataError(
            "X is a Series, which could be one column or one patient. Keep it a "
            "table, with X[['age']] or X.iloc[[0]]."
        )
    if sparse.issparse(X):
        return _from_array(estimator, X)
    if not (hasattr(X, "__len__") or hasattr(X, "__array__")):
        raise DataError(
            f"X must be a DataFrame or an array, not {type(X).__name__}. Collect the "
            "patients into one table."
        )
    if isinstance(X, Mapping):
        return _from_columns(X)
    if hasattr(X, "columns"):  # a table of yet another library
        return pd.DataFrame({name: np.asarray(X[name]) for name in X.columns})
    if isinstance(X, list) and X and all(isinstance(row, Mapping) for row in X):
        return pd.DataFrame(X)
    if getattr(getattr(X, "dtype", None), "names", None):
        return _from_columns({name: X[name] for name in X.dtype.names})
    return _from_array(estimator, X)


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    cells = {name: from_polars(column) for name, column in columns.items()}
    indexes = [c.index for c in cells.values() if isinstance(c, pd.Series)]
    # pandas would sort the rows, and y goes by position.
    if not all(index.equals(indexes[0]) for index in indexes):
        raise DataError("The Series in X have different indexes. Join them first.")
    try:
        return pd.DataFrame(cells)
    except (ValueError, TypeError) as error:
        raise DataError(
            f"X is a dict, but no table ({error}). Give each name a list with one "
            "value for each patient, as in {'age': [61]}, and scans as paths or "
            "through skdtm.io.scan_column."
        ) from None


def _from_array(estimator: BaseEstimator, X: Any) -> pd.DataFrame:
    if not sparse.issparse(X):
        try:
            array = np.asarray(X)
        except ValueError:
            raise DataError(
                "The rows of X differ in size. Give each the same columns, with None "
                "for a missing value, and scans of different sizes as paths."
            ) from None
        # NumPy turns the numbers in a mixed list into text.
        X = np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
        if X.ndim in (4, 5):
            return _from_scans(X)
        if X.ndim < 2:
            raise DataError(
                f"X has shape {X.shape}, but needs (patients, columns). Reshape your "
                "data, or pass a DataFrame."
            )
        if X.ndim != 2:
            raise DataError(
                f"X has shape {X.shape}, but scans need (patients, x, y, z) or "
                "(patients, channels, x, y, z). For single slices pass X[..., None]."
            )
    X = check_array(
        X,
        dtype=None,
        ensure_all_finite=False,
        ensure_min_samples=0,
        estimator=estimator,
        input_name="X",
    )
    return pd.DataFrame(X, copy=False).infer_objects()


def _from_scans(array: np.ndarray) -> pd.DataFrame:
    channels = [array] if array.ndim == 4 else array.swapaxes(0, 1)
    return pd.DataFrame(
        {f"image{c}": scan_column(scans) for c, scans in enumerate(channels)}
    )
