"""A scorer for cross-validating with rare classes."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length, column_or_1d

__all__ = ["neg_log_loss_scorer"]


def neg_log_loss_scorer(estimator: Any, X: Any, y: ArrayLike) -> float:
    """Score by the mean log probability; pass this function as ``scoring``.

    It equals scikit-learn's ``"neg_log_loss"``, which fails when a class is absent
    from either side of a split. A class that training lacked gets the share of half
    a patient of `y`, the same for every model.

    Parameters
    ----------
    estimator : classifier
        A fitted model with ``predict_proba``.
    X : DataFrame or array-like
        The patients.
    y : array-like of shape (n_samples,)
        Their classes.

    Returns
    -------
    float
        Higher is better.
    """
    proba = estimator.predict_proba(X)
    codes = pd.Index(estimator.classes_).get_indexer(column_or_1d(y))
    check_consistent_length(proba, codes)
    own = np.where(codes < 0, 0.5 / len(codes), proba[np.arange(len(codes)), codes])
    return float(np.log(own.clip(np.finfo(float).eps)).mean())
