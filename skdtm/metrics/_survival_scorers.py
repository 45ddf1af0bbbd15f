"""Scorers and a splitter for cross-validating with a censored target."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_regressor
from sklearn.model_selection import (
    BaseCrossValidator,
    StratifiedGroupKFold,
    StratifiedKFold,
)

from skdtm._targets import check_survival
from skdtm._wrappers import unwrap
from skdtm.metrics._concordance import concordance_index, uno_concordance_index
from skdtm.metrics._survival_errors import integrated_brier_score

__all__ = [
    "EventStratifiedKFold",
    "concordance_scorer",
    "neg_integrated_brier_scorer",
    "uno_concordance_scorer",
]


def concordance_scorer(estimator: Any, X: Any, y: ArrayLike) -> float:
    """Score by Harrell's C; pass this function as ``scoring``.

    Parameters
    ----------
    estimator : regressor
        A fitted model whose ``predict`` gives survival times.
    X : DataFrame or array-like
        The patients.
    y : array-like of shape (n_samples,)
        Plain times, or a target made by :func:`skdtm.survival_target`.

    Returns
    -------
    float
        Higher is better.
    """
    return concordance_index(y, _risk(estimator, X))


def uno_concordance_scorer(estimator: Any, X: Any, y: ArrayLike) -> float:
    """Score by Uno's C, up to the 90th percentile of follow-up in `y`.

    Parameters
    ----------
    estimator : regressor
        A fitted model whose ``predict`` gives survival times.
    X : DataFrame or array-like
        The patients.
    y : array-like of shape (n_samples,)
        Their outcomes, from which censoring is also estimated.

    Returns
    -------
    float
        Higher is better.
    """
    return uno_concordance_index(y, _risk(estimator, X), tau=evaluation_times(y)[-1])


def neg_integrated_brier_scorer(estimator: Any, X: Any, y: ArrayLike) -> float:
    """Score by minus the Brier score, over the middle 80% of follow-up in `y`.

    Parameters
    ----------
    estimator : estimator
        A fitted model with ``predict_survival_function(X, times)``, or a Pipeline
        or search around one.
    X : DataFrame or array-like
        The patients.
    y : array-like of shape (n_samples,)
        Their outcomes, from which censoring is also estimated.

    Returns
    -------
    float
        Higher is better.
    """
    times = evaluation_times(y)
    model, inputs = unwrap(estimator, X)
    survival = model.predict_survival_function(inputs, times)
    return -integrated_brier_score(y, survival, times)


def evaluation_times(y: ArrayLike, n_times: int = 50) -> NDArray[np.float64]:
    """Space horizons evenly from the 10th to the 90th percentile of follow-up."""
    time, _ = check_survival(y, require_event=False)
    start, end = np.quantile(time, [0.1, 0.9])
    earlier = time[time < time.max()]
    # Where a study ends on a fixed day, either percentile may be that very day.
    if end > earlier.max(initial=0):
        start, end = np.quantile(earlier, [0.1, 1]) if len(earlier) else (0, 0)
    return np.linspace(start, end, n_times)


def _risk(estimator: Any, X: Any) -> NDArray[np.float64]:
    if not is_regressor(estimator):
        raise TypeError(
            f"{type(estimator).__name__} is not a regressor, so its predictions may "
            "not be times. For risks, call concordance_index(y, risk) directly."
        )
    return -estimator.predict(X)


class EventStratifiedKFold(BaseCrossValidator):
    """K folds with equal shares of observed events.

    If `split` is given `groups`, all the rows of a patient stay in one fold.

    Parameters
    ----------
    n_splits : int, default=5
        Number of folds.
    shuffle : bool, default=False
        Whether to shuffle the patients first.
    random_state : int, RandomState instance or None, default=None
        Seed of the shuffle.
    """

    __metadata_request__split = {"groups": True}

    def __init__(
        self, n_splits: int = 5, *, shuffle: bool = False, random_state: Any = None
    ) -> None:
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state

    def split(
        self, X: Any, y: ArrayLike, groups: ArrayLike | None = None
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """Yield the training and test rows of each fold.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients.
        y : array-like of shape (n_samples,)
            Plain times, or a target made by :func:`skdtm.survival_target`.
        groups : array-like of shape (n_samples,), optional
            The patient behind each row.

        Returns
        -------
        iterator of (train, test)
            Row positions.
        """
        kind = StratifiedKFold if groups is None else StratifiedGroupKFold
        folds = kind(
            self.n_splits, shuffle=self.shuffle, random_state=self.random_state
        )
        return folds.split(X, check_survival(y)[1], groups)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : object
            Ignored.

        Returns
        -------
        int
            `n_splits`.
        """
        return self.n_splits
