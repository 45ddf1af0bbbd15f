"""How far predicted survival probabilities and times are from the truth."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.stats import spearmanr

from skdtm._targets import check_survival
from skdtm.exceptions import DataError
from skdtm.metrics._kaplan_meier import censoring_weights
from skdtm.metrics._survival_checks import (
    check_horizons,
    check_predictions,
    check_probabilities,
)

__all__ = ["brats_metrics", "brier_scores", "integrated_brier_score"]


def brier_scores(
    y: ArrayLike,
    survival: ArrayLike,
    times: ArrayLike,
    *,
    y_train: ArrayLike | None = None,
) -> pd.Series:
    """Compute the Brier score at each horizon, weighted for censoring.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Plain times, or a target made by :func:`skdtm.survival_target`.
    survival : array-like of shape (n_samples, n_times)
        Predicted probabilities of surviving beyond `times`.
    times : float or array-like of shape (n_times,)
        Horizons before the end of follow-up.
    y_train : array-like, optional
        The target from which censoring is estimated; `y` by default.

    Returns
    -------
    Series
        The score, indexed by horizon: 0 is perfect, and always predicting one half
        gives 0.25.

    References
    ----------
    Graf et al., Statistics in Medicine 18:2529 (1999).
    """
    scores = brier_terms(y, survival, times, y_train).mean(axis=0)
    return pd.Series(scores, pd.Index(check_horizons(times), name="time"), name="brier")


def brier_terms(
    y: ArrayLike,
    survival: ArrayLike,
    times: ArrayLike,
    y_train: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Return each patient's weighted squared error at each horizon."""
    time, event = check_survival(y, require_event=False)
    horizons = check_horizons(times, time)
    survival = check_probabilities(survival, len(time), len(horizons))
    # A patient's weight is that of the horizon while alive, then that of the death.
    last_seen = np.minimum(time, horizons.max())
    weight = censoring_weights(
        y if y_train is None else y_train, np.append(horizons, last_seen)
    )
    at_horizon, at_death = np.split(weight, [len(horizons)])
    alive = time[:, None] > horizons
    terms = np.where(alive, at_horizon, (event * at_death)[:, None])
    error = survival - alive
    terms *= np.square(error, out=error)
    return terms


def integrated_brier_score(
    y: ArrayLike,
    survival: ArrayLike,
    times: ArrayLike,
    *,
    y_train: ArrayLike | None = None,
) -> float:
    """Average the Brier score over a span of time, by the trapezoidal rule.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Plain times, or a target made by :func:`skdtm.survival_target`.
    survival : array-like of shape (n_samples, n_times)
        Predicted probabilities of surviving beyond `times`.
    times : array-like of shape (n_times,)
        Two or more distinct horizons before the end of follow-up.
    y_train : array-like, optional
        The target from which censoring is estimated; `y` by default.

    Returns
    -------
    float
        The mean score; lower is better.
    """
    scores = brier_terms(y, survival, times, y_train).mean(axis=0)
    horizons = check_horizons(times)
    order, span = horizons.argsort(), np.ptp(horizons)
    if span == 0:
        raise DataError(
            "Integration needs two distinct times. For one, use brier_scores."
        )
    return float(np.trapezoid(scores[order], horizons[order]) / span)


def brats_metrics(y: ArrayLike, predicted: ArrayLike) -> pd.Series:
    """Compute the figures of the BraTS survival challenge.

    Survival is short below 300 days, mid from 300 to 450 inclusive, and long above
    450. These figures need the true time, so censored patients are left out and
    counted; with many of them, the rest are biased toward short survival.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Plain times in days, or a target made by :func:`skdtm.survival_target`.
    predicted : array-like of shape (n_samples,)
        Predicted times in days.

    Returns
    -------
    Series
        ``accuracy`` over the three classes; ``mse``, ``median_se`` and ``std_se``
        (the sample SD) of the squared error; ``spearman``; for each true class
        ``n_<class>`` and ``correct_<class>``; and ``n_censored``.
    """
    time, event = check_survival(y)
    predicted = check_predictions(predicted, "predicted", time.shape)[event]
    time = time[event]
    squared = pd.Series((predicted - time) ** 2)
    true_class = _brats_class(time)
    correct = true_class == _brats_class(predicted)
    figures = {
        "accuracy": correct.mean(),
        "mse": squared.mean(),
        "median_se": squared.median(),
        "std_se": squared.std(),
        "spearman": spearmanr(time, predicted).statistic,
    }
    for code, name in enumerate(["short", "mid", "long"]):
        figures[f"n_{name}"] = (true_class == code).sum()
        figures[f"correct_{name}"] = correct[true_class == code].sum()
    return pd.Series({**figures, "n_censored": (~event).sum()}, name="brats")


def _brats_class(days: NDArray[np.float64]) -> NDArray[np.int_]:
    return (days >= 300).astype(int) + (days > 450)
