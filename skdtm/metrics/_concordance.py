"""How well risk scores rank censored survival times."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from skdtm._targets import check_survival
from skdtm._validation import check_sample_weight
from skdtm.exceptions import DataError
from skdtm.metrics._kaplan_meier import censoring_weights
from skdtm.metrics._survival_checks import check_horizons, check_predictions

__all__ = ["concordance_index", "time_dependent_auc", "uno_concordance_index"]

# Risks this close are tied, as in scikit-survival.
_TIE = 1e-8


def concordance_index(
    y: ArrayLike, risk: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Compute Harrell's C, in O(n log n) time.

    Two patients are comparable if one had the event before the other's event, or
    no later than the other's censoring. C is the share of such pairs in which the
    earlier patient has the higher risk. Risks within 1e-8 count one half.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Plain times, or a target made by :func:`skdtm.survival_target`.
    risk : array-like of shape (n_samples,)
        Higher for patients expected to have the event sooner.
    sample_weight : array-like of shape (n_samples,), optional
        How many times each row counts.

    Returns
    -------
    float
        1 for a perfect ranking, 0.5 for chance.

    Examples
    --------
    >>> from skdtm.metrics import concordance_index
    >>> round(concordance_index([100, 200, 300], risk=[0.9, 0.1, 0.2]), 3)
    0.667
    """
    time, event = check_survival(y)
    weight = check_sample_weight(sample_weight, time, ensure_non_negative=True)
    return _concordance(time, event, risk, weight, weight)


def uno_concordance_index(
    y: ArrayLike,
    risk: ArrayLike,
    *,
    y_train: ArrayLike | None = None,
    tau: float | None = None,
) -> float:
    """Compute Uno's C, which does not drift with the amount of censoring.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Plain times, or a target made by :func:`skdtm.survival_target`.
    risk : array-like of shape (n_samples,)
        Higher for patients expected to have the event sooner.
    y_train : array-like, optional
        The target from which censoring is estimated; `y` by default.
    tau : float, optional
        Count only events before this time. Late events carry large weights, so a
        horizon with enough patients still followed gives a steadier figure.

    Returns
    -------
    float
        1 for a perfect ranking, 0.5 for chance.

    References
    ----------
    Uno et al., Statistics in Medicine 30:1105 (2011).
    """
    time, event = check_survival(y)
    counted = event if tau is None else event & (time < tau)
    weight = np.zeros(len(time))
    weight[counted] = censoring_weights(
        y if y_train is None else y_train, time[counted]
    )
    return _concordance(time, event, risk, weight**2, np.ones(len(time)))


def time_dependent_auc(
    y: ArrayLike, risk: ArrayLike, times: ArrayLike, *, y_train: ArrayLike | None = None
) -> pd.Series:
    """Compute the cumulative/dynamic AUC at each horizon.

    Cases had the event by the horizon, and are weighted by the inverse probability
    of being uncensored. Controls were followed beyond it.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Plain times, or a target made by :func:`skdtm.survival_target`.
    risk : array-like of shape (n_samples,) or (n_samples, n_times)
        Higher for patients expected to have the event sooner.
    times : float or array-like of shape (n_times,)
        Horizons, from the first event to before the end of follow-up.
    y_train : array-like, optional
        The target from which censoring is estimated; `y` by default.

    Returns
    -------
    Series
        The AUC, indexed by horizon.
    """
    time, event = check_survival(y)
    horizons = check_horizons(times, time)
    if horizons.min() < time[event].min():
        raise DataError(
            f"No event had happened by time {horizons.min():g}, so there is no AUC "
            f"there. The first is at {time[event].min():g}."
        )
    counted = event & (time <= horizons.max())
    weight = censoring_weights(y if y_train is None else y_train, time[counted])
    case_time = time[counted]

    def aucs_of(score: NDArray, horizons: NDArray) -> Iterator[float]:
        order = score.argsort()
        below, not_above = _tie_ranks(score[order], score[counted])
        ranked_time = time[order]
        for horizon in horizons:
            controls = _running_sum(ranked_time > horizon)
            cases = weight * (case_time <= horizon)
            wins = cases @ (controls[below] + controls[not_above]) / 2
            yield wins / (cases.sum() * controls[-1])

    if np.ndim(risk) == 1:
        aucs = list(aucs_of(check_predictions(risk, "risk", time.shape), horizons))
    else:
        risks = check_predictions(risk, "risk", (len(time), len(horizons)))
        aucs = [next(aucs_of(risks[:, j], horizons[[j]])) for j in range(len(horizons))]
    return pd.Series(aucs, index=pd.Index(horizons, name="time"), name="auc")


def weighted_concordance(
    time: NDArray, event: NDArray, risk: ArrayLike, earlier: NDArray, later: NDArray
) -> NDArray:
    """Return C for each row of weights, or NaN if it has no comparable pair."""
    wins, pairs = _pair_totals(time, event, risk, earlier, later)
    return np.divide(wins, pairs, out=np.full(len(pairs), np.nan), where=pairs > 0)


def _concordance(
    time: NDArray, event: NDArray, risk: ArrayLike, earlier: NDArray, later: NDArray
) -> float:
    (value,) = weighted_concordance(time, event, risk, earlier[None], later[None])
    if np.isnan(value):
        raise DataError(
            "No two patients are comparable: the C-index needs an event that "
            "precedes another patient's event or censoring."
        )
    return float(value)


def _pair_totals(
    time: NDArray, event: NDArray, risk: ArrayLike, earlier: NDArray, later: NDArray
) -> tuple[NDArray, NDArray]:
    """Sum the concordant and the comparable pairs, for each row of weights.

    A pair weighs the `earlier` of its first patient times the `later` of its second.
    """
    score = check_predictions(risk, "risk", time.shape)
    # With events ahead of censoring at equal times, each event is comparable with
    # exactly the patients who follow the last event at its time.
    order = np.lexsort((~event, time))
    time, score, later = time[order], score[order], later[:, order]
    events = np.flatnonzero(event[order])
    start = events[np.searchsorted(time[events], time[events], side="right") - 1] + 1
    levels, rank = np.unique(score, return_inverse=True)
    limits = np.stack(_tie_ranks(levels, score[events]))
    wins = _sum_below(rank, later, start, limits).mean(axis=1)
    totals = _running_sum(later)
    pairs = totals[:, -1:] - totals[:, start]
    earlier = earlier[:, order[events]]
    return np.vecdot(earlier, wins), np.vecdot(earlier, pairs)


def _tie_ranks(ordered: NDArray, values: NDArray) -> tuple[NDArray, NDArray]:
    """Count the entries of `ordered` below each value, without and with ties."""
    return (
        np.searchsorted(ordered, values - _TIE, side="left"),
        np.searchsorted(ordered, values + _TIE, side="right"),
    )


def _sum_below(
    rank: NDArray, weight: NDArray, start: NDArray, limit: NDArray
) -> NDArray:
    """Sum the weights from `start` on whose rank is below `limit`, for many queries.

    This walks a wavelet matrix. Each bit, from the highest, splits the ranks stably
    into zeros and ones, and each query's range follows the bit of its limit.
    """
    total = np.zeros((len(weight), *limit.shape))
    low, high = np.broadcast_to(start, limit.shape), np.full_like(limit, len(rank))
    for bit in reversed(range(len(rank).bit_length())):
        is_zero, is_one = (rank >> bit) & 1 == 0, (limit >> bit) & 1 == 1
        sums = _running_sum(weight * is_zero)
        total += is_one * (sums[:, high] - sums[:, low])
        zeros = _running_sum(is_zero)
        low = np.where(is_one, zeros[-1] + low - zeros[low], zeros[low])
        high = np.where(is_one, zeros[-1] + high - zeros[high], zeros[high])
        order = np.argsort(~is_zero, kind="stable")
        rank, weight = rank[order], weight[:, order]
    return total


def _running_sum(values: NDArray) -> NDArray:
    """Sum the first 0, 1, ... n entries along the last axis."""
    sums = values.cumsum(axis=-1)
    return np.concatenate([np.zeros_like(sums[..., :1]), sums], axis=-1)
