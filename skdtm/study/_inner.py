"""Keep each patient on one side of the splits that a model makes for itself."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from skdtm._wrappers import layers
from skdtm.exceptions import DataError
from skdtm.study._splits import stratified_folds

PATIENT = "skdtm_patient"

# These copy or drop whole rows, and never look at a column.
_BLIND_SAMPLERS = {"RandomOverSampler", "RandomUnderSampler"}


def fit_by_patient(
    model: Any,
    X: pd.DataFrame,
    y: np.ndarray,
    groups: np.ndarray,
    strata: np.ndarray,
    seed: int,
) -> Any:
    """Fit `model`, or refuse if one of its splits cannot be told the patients.

    There are three ways to tell it: ready-made folds, a column of X, and an
    argument of `fit`. Each wrapper on the way to the estimator closes some of them.
    """
    stack = layers(model)
    by_folds = by_column = by_argument = True
    prefix, params, blind = "", {}, []
    for layer, inner in zip(stack, [*stack[1:], None], strict=True):
        if isinstance(layer, Pipeline):
            for _, step in layer.steps[:-1]:
                by_column &= type(step).__name__ in _BLIND_SAMPLERS
                if hasattr(step, "fit_resample"):
                    by_folds = by_argument = False
            prefix += f"{layer.steps[-1][0]}__"
        elif hasattr(layer, "cv"):
            if by_folds:
                layer.cv = _folds(layer, X, y, groups, strata, seed)
            else:
                blind.append(layer)
            by_folds = False
            # A search keeps `groups` for itself, but hands on `step__groups`.
            by_argument &= hasattr(layer, "refit") and isinstance(inner, Pipeline)
        elif by_column and getattr(layer, "group", "") is None:
            layer.group, X = PATIENT, X.assign(**{PATIENT: groups})
        elif by_argument and has_fit_parameter(layer, "groups"):
            params[f"{prefix}groups"] = groups
            break
        elif getattr(layer, "group", "") is None:
            blind.append(layer)
    if blind and len(np.unique(groups)) < len(groups):
        raise DataError(_unreachable(blind[0]))
    return model.fit(X, y, **params)


def _folds(
    layer: Any, X: Any, y: np.ndarray, groups: np.ndarray, strata: np.ndarray, seed: int
) -> Any:
    cv = layer.cv
    if cv is None or isinstance(cv, Integral):
        return stratified_folds(strata, groups, int(cv or 5), 1, seed)
    folds = list(cv.split(X, y, groups) if hasattr(cv, "split") else cv)
    if any(np.isin(groups[a], groups[b]).any() for a, b in folds):
        raise DataError(
            f"The {type(cv).__name__} inside {type(layer).__name__} puts a patient on "
            "both sides of a split. Give that cv as a number."
        )
    return folds


def _unreachable(layer: Any) -> str:
    remedy = (
        "Make it the outermost search, with the Pipeline inside it."
        if hasattr(layer, "cv")
        else "Keep the IDs in X, pass them through the Pipeline unchanged, and name "
        "that column in its group=."
    )
    return (
        f"Patients have several rows, but the steps around {type(layer).__name__} hide "
        f"them from its own split, which would have a patient on both sides. {remedy}"
    )
