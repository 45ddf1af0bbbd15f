"""Checks of what survival metrics and plots are given."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skdtm.exceptions import DataError, listing


def check_predictions(
    values: ArrayLike, name: str, shape: tuple[int, ...]
) -> NDArray[np.float64]:
    """Return `values` as finite numbers of the expected shape."""
    array = np.asarray(values, dtype=np.float64)
    if array.shape != shape:
        raise DataError(f"{name} has shape {array.shape}, but {shape} was expected.")
    if not np.isfinite(array).all():
        rows = np.unique(np.nonzero(~np.isfinite(array))[0])
        raise DataError(f"{name} is missing or infinite at position {listing(rows)}.")
    return array


def check_probabilities(
    survival: ArrayLike, n_samples: int, n_times: int
) -> NDArray[np.float64]:
    """Return survival probabilities as a matrix of patients by times."""
    if np.ndim(survival) == 1 and n_times == 1:
        survival = np.asarray(survival)[:, None]
    array = check_predictions(survival, "survival", (n_samples, n_times))
    if array.min(initial=0) < 0 or array.max(initial=1) > 1:
        raise DataError(
            "survival must hold probabilities between 0 and 1, as given by "
            "predict_survival_function(X, times)."
        )
    return array


def check_horizons(
    times: ArrayLike, follow_up: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """Return `times` as a vector; with `follow_up`, they must end before it does."""
    horizons = np.atleast_1d(times)
    if horizons.dtype.kind == "m":  # days, as in survival_target
        horizons = horizons / np.timedelta64(1, "D")
    horizons = horizons.astype(np.float64)
    if horizons.ndim != 1 or not len(horizons) or not (horizons >= 0).all():
        raise DataError(f"times must be numbers, zero or more, but is {times!r}.")
    if follow_up is not None and horizons.max() >= follow_up.max():
        raise DataError(
            f"No patient was followed beyond time {horizons.max():g}. Choose times "
            f"below {follow_up.max():g}, in the unit of y."
        )
    return horizons
