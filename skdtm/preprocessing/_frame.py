"""The gate through which X enters every estimator."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from skdtm.exceptions import DataError, listing
from skdtm.io._scan_cells import scan_column


def as_frame(
    estimator: BaseEstimator, X: Any, reset: bool, optional: Collection[str] = ()
) -> pd.DataFrame:
    """Turn X into a table with the columns, in order, that `fit` saw.

    Parameters
    ----------
    estimator : estimator
        Its `n_features_in_` and `feature_names_in_` are set or checked.
    X : DataFrame or array-like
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
    frame = X if isinstance(X, pd.DataFrame) else _from_array(estimator, X)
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


def _from_array(estimator: BaseEstimator, X: Any) -> pd.DataFrame:
    if hasattr(X, "columns"):  # a table of another library, such as Polars
        return pd.DataFrame({name: np.asarray(X[name]) for name in X.columns})
    if not sparse.issparse(X):
        array = np.asarray(X)
        # NumPy turns the numbers in a mixed list into text.
        X = np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
        if X.ndim in (4, 5):
            return _from_scans(X)
        if X.ndim == 3:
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
