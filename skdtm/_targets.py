"""Survival outcomes: times, some of which may be censored."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import column_or_1d

from skdtm.exceptions import DataError, listing

_CONVENTION = (
    "event is True or 1 where the event (such as death) was observed, and False "
    "or 0 where the patient was censored"
)


def survival_target(time: ArrayLike, event: ArrayLike) -> NDArray[np.void]:
    """Join follow-up times and event indicators into one target, `y`.

    Parameters
    ----------
    time : array-like of shape (n_samples,)
        Time to the event or to the end of follow-up, zero or more, in any one
        unit. Time differences (``timedelta``) are converted to days.
    event : array-like of shape (n_samples,)
        True or 1 where the event was observed, False or 0 where the patient was
        censored. If both arguments are Series, they must share their index.

    Returns
    -------
    ndarray of shape (n_samples,)
        A structured array with the fields ``event`` and ``time``, in the order of
        the rows given. scikit-survival uses the same format.

    Examples
    --------
    >>> from skdtm import survival_target
    >>> y = survival_target(time=[312, 402, 95], event=[1, 0, 1])
    >>> y["event"]
    array([ True, False,  True])
    """
    times, events = _series(time, "time"), _series(event, "event")
    if len(times) != len(events):
        raise DataError(f"time has {len(times)} rows, but event has {len(events)}.")
    if isinstance(time, pd.Series) and isinstance(event, pd.Series):
        if not time.index.equals(event.index):
            raise DataError(
                "time and event have different indexes, so their rows may not be "
                "the same patients. Take both from one table."
            )
    elif isinstance(event, pd.Series):
        times.index = event.index
    else:
        events.index = times.index
    y = join_survival(_checked_times(times), _checked_events(events))
    _require_event(y["event"])
    return y


def join_survival(
    time: NDArray[np.float64], event: NDArray[np.bool_]
) -> NDArray[np.void]:
    """Pack times and event indicators that are already checked."""
    y = np.empty(len(time), dtype=[("event", bool), ("time", np.float64)])
    y["time"], y["event"] = time, event
    return y


def is_survival(y: object) -> bool:
    """Tell whether `y` is a structured array of event indicators and times."""
    names = getattr(getattr(y, "dtype", None), "names", None)
    return names is not None and len(names) == 2


def check_survival(
    y: ArrayLike, *, index: pd.Index | None = None, require_event: bool = True
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the times and event indicators of a survival target.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Plain times, all observed, or a structured array of one boolean field and
        one field of times, whatever their names and order.
    index : pandas.Index, optional
        Row labels for error messages, where `y` has none of its own.
    require_event : bool, default=True
        Whether to refuse a target in which every patient is censored.

    Returns
    -------
    time : ndarray of shape (n_samples,)
        Finite times, zero or more.
    event : ndarray of shape (n_samples,)
        True where the event was observed.
    """
    if is_survival(y):
        records = _flat(np.asarray(y), "y")
        fields = [records[name] for name in records.dtype.names or ()]
        flags = [field.dtype == bool for field in fields]
        if sum(flags) != 1:
            raise DataError(
                "A structured y needs one boolean field and one field of times, but "
                f"has {records.dtype}. Build it with survival_target(time, event)."
            )
        event, times = fields[flags.index(True)], fields[flags.index(False)]
        column = _series(times, "y")
    else:
        column = _series(y, "y")
        event = np.ones(len(column), dtype=bool)
    if index is not None and not isinstance(y, pd.Series) and len(index) == len(column):
        column.index = index
    time = _checked_times(column)
    if require_event:
        _require_event(event)
    return time, np.array(event)


def time_range(
    time: NDArray[np.float64], event: NDArray[np.bool_]
) -> tuple[float, float]:
    """Return the span that the data describe: first event to end of follow-up.

    An event at time zero moves the start to the smallest positive time.
    """
    first = max(time[event].min(), time[time > 0].min(initial=np.inf))
    if first >= time.max():
        raise DataError(
            "A survival model needs two different positive times, and an event before "
            f"the later one, but y (n_samples={len(time)}) has the times "
            f"{listing(np.unique(time))}, and events only at "
            f"{listing(np.unique(time[event]))}."
        )
    return float(first), float(time.max())


def _series(values: ArrayLike, name: str) -> pd.Series:
    if isinstance(values, pd.Series):
        return values.copy(deep=False)
    if values is None:
        raise DataError(f"This requires {name} to be passed, but the target y is None.")
    return pd.Series(_flat(np.asarray(values), name))


def _flat(array: np.ndarray, name: str) -> np.ndarray:
    if array.ndim == 0 or array.shape[1:] not in [(), (1,)]:
        raise DataError(
            f"{name} should be a 1d array, but has shape {array.shape}. Join times "
            "and event indicators with survival_target(time, event)."
        )
    if array.ndim == 2 and not array.dtype.names:
        return column_or_1d(array, warn=True)
    return array.ravel()


def _checked_times(column: pd.Series) -> NDArray[np.float64]:
    if column.dtype.kind in "bM":
        raise DataError(
            f"Survival times must be durations, not values of type {column.dtype}. "
            "The order is survival_target(time, event); for dates, subtract the "
            "date on which follow-up began."
        )
    if column.dtype.kind == "c":
        raise DataError("Complex data not supported as survival times.")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds() / 86400
    time = _numbers(column)
    missing = column.isna().to_numpy()
    if missing.any():
        raise DataError(
            "The survival time is missing (NaN) in row "
            f"{listing(column.index[missing])}. Drop such rows, or give the time of "
            "last contact as censored."
        )
    bad = ~np.isfinite(time) | (time < 0)
    if bad.any():
        raise DataError(
            "A survival time must be a finite number, not negative, but found "
            f"{_cells(column[bad])}. Mark censoring with survival_target(time, event)."
        )
    return time


def _checked_events(column: pd.Series) -> NDArray[np.bool_]:
    event = _numbers(column)
    bad = ~np.isin(event, (0, 1))
    if bad.any():
        raise DataError(
            f"Cannot read the event indicator {_cells(column[bad])}: {_CONVENTION}. "
            "Pass a comparison, such as status == 'dead'."
        )
    return event == 1


def _require_event(event: NDArray[np.bool_]) -> None:
    if not event.any():
        raise DataError(
            f"None of the {len(event)} patients has an observed event: {_CONVENTION}. "
            "If your column marks censoring instead, pass its negation."
        )


def _numbers(column: pd.Series) -> NDArray[np.float64]:
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)


def _cells(column: pd.Series) -> str:
    return listing((f"{value!r} in row {row}" for row, value in column.items()), 5)
