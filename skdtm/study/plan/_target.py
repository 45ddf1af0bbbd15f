"""Read the user's y: which rows have an outcome, and of what kind it is."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from skdtm._targets import is_survival, survival_target
from skdtm._wrappers import final_estimator, parameters
from skdtm.exceptions import DataError, listing
from skdtm.io import from_polars, is_missing, is_number, tidy
from skdtm.metrics import evaluation_times, even_cut
from skdtm.preprocessing import check_labels, declared_order, describe_cell
from skdtm.study.plan._candidates import traits
from skdtm.study.plan._outcomes import Classes, Number, Outcome, Survival

MAX_CLASSES = 50


def as_columns(y: Any) -> pd.DataFrame:
    """Return y as one column, or as `time` and `event`, with NaN where missing."""
    y = from_polars(y)
    if is_survival(y):
        flag_last = sorted(y.dtype.names, key=lambda name: y.dtype[name].kind == "b")
        y = pd.DataFrame(y)[flag_last].set_axis(["time", "event"], axis=1)
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if isinstance(y, pd.DataFrame) and set(y.columns) == {"time", "event"}:
        table = y[["time", "event"]].copy()
    elif np.ndim(y) == 1:
        name = getattr(y, "name", None)
        table = pd.Series(y).to_frame("outcome" if name is None else str(name))
    else:
        raise DataError(
            "y must be one column, the result of survival_target(time, event), or a "
            "DataFrame with the columns time and event."
        )
    for name, column in table.items():
        if column.dtype.kind == "O":
            text = [cell for cell in column.unique() if isinstance(cell, str)]
            blank = [cell for cell in text if is_missing(tidy(cell))]
            table[name] = column.mask(column.isin(blank))
    return table


def read_outcome(
    table: pd.DataFrame,
    models: Sequence[Any],
    inside: np.ndarray,
    ordinal: bool | None,
    cut: Any,
) -> tuple[Outcome, np.ndarray]:
    """Decide the outcome's kind, and return it with the y that models are given.

    `table` has no missing cell. Default cuts depend only on the rows `inside`.
    """
    name, column = str(table.columns[0]), table.iloc[:, 0]
    finals = [final_estimator(model) for model in models]
    classifiers = [is_classifier(model) for model in models]
    if any(classifiers):
        if not all(classifiers) or table.shape[1] > 1:
            raise DataError(
                "Classifiers need class labels, and cannot share a study with "
                "regressors or survival times. Evaluate them separately."
            )
        return _classes(column, finals, inside, ordinal, cut)
    if table.shape[1] == 2:
        y = survival_target(table["time"], table["event"])
        return _survival("survival", y[inside], cut), y
    if _predicting("survival", finals):
        y = survival_target(column, np.ones(len(column)))
        return _survival(name, y[inside], cut), y
    if cut is not None:
        raise DataError("cut applies only to ordinal and survival outcomes.")
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if not np.isfinite(numbers).all():
        cell = describe_cell(column, int(np.isfinite(numbers).argmin()))
        raise DataError(f"{cell}, but regressors need a number. Correct the cell.")
    return Number(name), numbers


def _classes(
    column: pd.Series,
    finals: Sequence[Any],
    inside: np.ndarray,
    ordinal: bool | None,
    cut: Any,
) -> tuple[Classes, np.ndarray]:
    order = _declared_order(column, finals)
    if order is None and all(
        isinstance(cell, str) and is_number(tidy(cell)) for cell in column.unique()
    ):
        column = column.astype(float)
    y = check_labels(column, column.index)
    # A missing cell will have turned a column of whole numbers into floats.
    y = y.astype(int) if y.dtype.kind == "f" else y
    labels = sorted(pd.unique(y).tolist())
    if not 2 <= len(pd.unique(y[inside])) <= len(labels) <= MAX_CLASSES:
        raise DataError(
            f"A study needs from 2 to {MAX_CLASSES} classes, but {column.name!r} has "
            f"{listing(sorted(pd.unique(y[inside])))} among the patients kept."
        )
    if order is not None:
        if unknown := [label for label in labels if label not in order]:
            raise DataError(
                f"y holds {listing(map(repr, unknown))}, which classes= lacks. List "
                "every class, or make those cells empty."
            )
        labels.sort(key=order.index)
    if ordinal is None:
        ranked = bool(_predicting("ordinal", finals))
        ordinal = ranked or order is not None or cut is not None

    name = str(column.name)
    if len(labels) == 2 or not ordinal:
        if cut is not None:
            raise DataError("cut applies only to ordinal and survival outcomes.")
        return Classes(name, labels, None), y
    if order is None and isinstance(labels[0], str):
        raise DataError(
            f"The order of the classes {listing(labels)} is unknown. Give it, from "
            "lowest to highest, as classes=[...] of the model."
        )
    if cut is None:
        codes = Classes(name, labels, None).codes(y[inside])
        return Classes(name, labels, even_cut(codes, len(labels))), y
    cut = str(cut) if isinstance(labels[0], str) else cut
    if cut not in labels[:-1]:
        raise DataError(
            f"cut={cut!r} must be the last class below the event, one of "
            f"{listing(map(repr, labels[:-1]))}."
        )
    return Classes(name, labels, labels.index(cut)), y


def _predicting(outcome: str, finals: Sequence[Any]) -> list[Any]:
    return [f for f in finals if (kind := traits(f)) and kind.outcome == outcome]


def _declared_order(column: pd.Series, finals: Sequence[Any]) -> list[Any] | None:
    given = [parameters(final)["classes"] for final in _predicting("ordinal", finals)]
    orders = [list(order) for order in given if order is not None]
    if any(order != orders[0] for order in orders):
        raise DataError("The models give different orders in classes=. Use one order.")
    declared = declared_order(column)
    if orders and declared:
        shared = [label for label in declared if label in orders[0]]
        if shared != [label for label in orders[0] if label in shared]:
            raise DataError(
                f"y is ordered {listing(declared)}, but classes= gives "
                f"{listing(orders[0])}. Use one order."
            )
    return orders[0] if orders else declared


def _survival(name: str, y: np.ndarray, cut: Any) -> Survival:
    first, last = y["time"][y["event"]].min(), y["time"].max()
    if cut is None:
        cut = float(f"{np.median(y['time'][y['event']]):.2g}")
        cut = cut if first <= cut < last else first
    if not isinstance(cut, Real) or not first <= cut < last:
        raise DataError(
            f"cut={cut!r} must be a time from the first event ({first:g}) to before "
            f"the end of follow-up ({last:g})."
        )
    # Rounded, since each time names a column.
    times = {f"{time:.3g}": float(f"{time:.3g}") for time in evaluation_times(y, 20)}
    times[f"{cut:g}"] = float(cut)
    return Survival(name, sorted(times.values()), float(cut))
