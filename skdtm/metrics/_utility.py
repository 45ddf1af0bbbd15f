"""What acting on a prediction is worth."""

import numpy as np
from numpy.typing import ArrayLike

from skdtm.exceptions import DataError
from skdtm.metrics._auc import check_binary

__all__ = ["net_benefit"]


def net_benefit(y: ArrayLike, risk: ArrayLike, thresholds: ArrayLike) -> np.ndarray:
    """Compute the net benefit of treating those whose risk reaches a threshold.

    At threshold t, a false positive costs t / (1 - t) true positives.

    Parameters
    ----------
    y : array-like of shape (n,)
        Two labels. The event is the later, as declared or else as sorted.
    risk : array-like of shape (n,)
        Predicted probability of the event.
    thresholds : array-like of shape (n_thresholds,)
        Risks from 0 up to, but not including, 1.

    Returns
    -------
    ndarray of shape (n_thresholds,)
        Net true positives per patient.
    """
    event, (values,) = check_binary(y, risk)
    levels = np.asarray(thresholds, dtype=float)
    if not ((levels >= 0) & (levels < 1)).all():
        raise DataError("thresholds must be at least 0 and below 1.")
    true, false = (
        side.sum() - np.searchsorted(np.sort(values[side]), levels)
        for side in (event, ~event)
    )
    return (true - false * levels / (1 - levels)) / len(event)
