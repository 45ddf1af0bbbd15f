"""Product-limit estimates of the survival and censoring distributions."""

from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.stats import norm

from skdtm._targets import check_survival
from skdtm._validation import Interval, validate_params
from skdtm.exceptions import DataError

__all__ = ["kaplan_meier"]


@validate_params(
    {"confidence": [Interval(Real, 0, 1, closed="neither")]},
    prefer_skip_nested_validation=True,
)
def kaplan_meier(y: ArrayLike, *, confidence: float = 0.95) -> pd.DataFrame:
    """Estimate the survival function of a cohort.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Plain times, or a target made by :func:`skdtm.survival_target`.
    confidence : float, default=0.95
        Level of the pointwise interval (Greenwood's variance, log-log scale).

    Returns
    -------
    DataFrame
        One row for each distinct time, with ``at_risk``, ``events``, ``censored``,
        ``survival``, ``ci_low`` and ``ci_high``.
    """
    steps, *counts = _risk_sets(y)
    table = pd.DataFrame(
        np.transpose(counts),
        pd.Index(steps, name="time"),
        ["at_risk", "events", "censored"],
    )
    at_risk, events = table["at_risk"], table["events"]
    survival = (1 - events / at_risk).cumprod()
    greenwood = (events / at_risk / (at_risk - events)).cumsum()
    with np.errstate(divide="ignore"):
        spread = np.sqrt(greenwood) / -np.log(survival)
    power = np.exp(norm.ppf((1 + confidence) / 2) * spread.fillna(0))
    return table.assign(
        survival=survival, ci_low=survival**power, ci_high=survival ** (1 / power)
    )


def step_values(steps: ArrayLike, heights: ArrayLike, times: ArrayLike) -> NDArray:
    """Evaluate a right-continuous step function that starts at one."""
    return np.append(1.0, heights)[np.searchsorted(steps, times, side="right")]


def censoring_weights(y: ArrayLike, times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return one over the probability of being still uncensored after `times`."""
    steps, at_risk, events, censored = _risk_sets(y)
    if (times > steps[-1]).any():
        raise DataError(
            f"Censoring is unknown at time {times.max():g}, since follow-up in y_train "
            f"ends at {steps[-1]:g}. Choose an earlier horizon (tau or times)."
        )
    # At a tied time the events come first, so they are not at risk of censoring.
    hazard = censored / np.maximum(at_risk - events, 1)
    uncensored = step_values(steps, (1 - hazard).cumprod(), times)
    return np.divide(1, uncensored, out=np.zeros(len(times)), where=uncensored > 0)


def _risk_sets(y: ArrayLike) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the distinct times, and the numbers at risk, dead and censored at each."""
    time, event = check_survival(y, require_event=False)
    steps, position, count = np.unique(time, return_inverse=True, return_counts=True)
    events = np.bincount(position[event], minlength=len(steps))
    return steps, count[::-1].cumsum()[::-1], events, count - events
