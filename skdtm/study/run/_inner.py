"""Keep each group of rows on one side of the splits that a model makes for itself."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from skdtm._wrappers import layers, parameters
from skdtm.exceptions import DataError
from skdtm.study.plan._splits import stratified_folds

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
    """Fit `model`, or refuse if one of its splits cannot be told the groups.

    There are three ways to tell it: ready-made folds, a column of X, and metadata
    routing. Each wrapper on the way to the estimator closes some of them.
    """
    by_folds = by_column = by_routing = True
    routed, blind = False, []
    for layer in layers(model):
        if isinstance(layer, Pipeline):
            for _, step in layer.steps[:-1]:
                by_column &= type(step).__name__ in _BLIND_SAMPLERS
                if hasattr(step, "fit_resample"):
                    by_folds = by_routing = False
        elif "cv" in parameters(layer):
            if by_folds:
                layer.set_params(cv=_folds(layer, X, y, groups, strata, seed))
            else:
                blind.append(layer)
            by_folds = False
        elif by_column and parameters(layer).get("group", "") is None:
            layer.set_params(group=PATIENT)
            X = X.assign(**{PATIENT: groups})
        elif routed := by_routing and _request_groups(model, layer):
            break
        elif parameters(layer).get("group", "") is None:
            blind.append(layer)
    if blind and len(np.unique(groups)) < len(groups):
        raise DataError(_unreachable(blind[0]))
    if not routed:
        return model.fit(X, y)
    with config_context(enable_metadata_routing=True):
        return model.fit(X, y, groups=groups)


def _request_groups(model: Any, layer: Any) -> bool:
    """Have a layer ask for the groups; tell whether its wrappers will hand them on."""
    if not has_fit_parameter(layer, "groups"):
        return False
    with config_context(enable_metadata_routing=True):
        layer.set_fit_request(groups=True)
        return bool(get_routing_for_object(model).consumes("fit", ["groups"]))


def _folds(
    layer: Any, X: Any, y: np.ndarray, groups: np.ndarray, strata: np.ndarray, seed: int
) -> Any:
    cv = parameters(layer)["cv"]
    if cv is None or isinstance(cv, Integral):
        return stratified_folds(strata, groups, int(cv or 5), 1, seed)
    folds = list(cv.split(X, y, groups) if hasattr(cv, "split") else cv)
    if any(np.isin(groups[a], groups[b]).any() for a, b in folds):
        raise DataError(
            f"The {type(cv).__name__} inside {type(layer).__name__} puts a group on "
            "both sides of a split. Give that cv as a number."
        )
    return folds


def _unreachable(layer: Any) -> str:
    remedy = (
        "Make it the outermost search, with the Pipeline inside it."
        if "cv" in parameters(layer)
        else "Give it a sampler as its sampler=. Or keep the groups in X, pass them "
        "through the Pipeline unchanged, and name that column in its group=."
    )
    return (
        f"Some rows belong together, but the steps around {type(layer).__name__} hide "
        f"that from its own split, which would have a group on both sides. {remedy}"
    )
