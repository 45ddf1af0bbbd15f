"""Keep each group of rows on one side of the splits that a model makes for itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from skdtm._wrappers import layers, parameters, steps_before, transformers
from skdtm.exceptions import DataError, listing
from skdtm.study.plan._candidates import Candidate, grids, traits
from skdtm.study.plan._cohort import Cohort
from skdtm.study.plan._splits import Fold, stratified_folds

PATIENT = "skdtm_patient"

# These copy or drop whole rows, and never look at a column.
_BLIND_SAMPLERS = {"RandomOverSampler", "RandomUnderSampler"}
# Any of these can make an exactly fitted model hold rows out.
_SPLIT_SETTINGS = {"image", "loss", "nonlinear", "threshold", "validation_fraction"}
_EVIDENCE = {
    "group": "the same group",
    "id": "the same ID",
    "scan": "identical scans",
    "values": "identical values, too detailed for chance",
}


@dataclass
class _Route:
    """How a model's layers learn the groups. Each wrapper closes some of the ways.

    One layer may be given ready-made `folds`. The estimator may be given a `column`
    of X, or be reached by metadata routing. The `blind` split without being told.
    """

    folds: Any = None
    column: Any = None
    routed: bool = False
    blind: list[Any] = field(default_factory=list)


def fit_by_patient(
    model: Any,
    X: pd.DataFrame,
    y: np.ndarray,
    groups: np.ndarray,
    strata: np.ndarray,
    seed: int,
) -> Any:
    """Fit `model`, and tell the groups to each of its splits."""
    route = _route(model)
    if route.folds is not None:
        route.folds.set_params(cv=_folds(route.folds, X, y, groups, strata, seed))
    if route.column is not None:
        route.column.set_params(group=PATIENT)
        X = X.assign(**{PATIENT: groups})
    if not route.routed:
        return model.fit(X, y)
    with config_context(enable_metadata_routing=True):
        return model.fit(X, y, groups=groups)


def refuse_blind_splits(
    models: Sequence[Candidate], folds: Sequence[Fold], cohort: Cohort
) -> None:
    """Refuse a model whose own split could part training rows that belong together."""
    trained = np.unique(np.concatenate([fold.train for fold in folds]))
    if not (linked := _linked_rows(cohort, trained)):
        return
    for model in models:
        for layer in _route(clone(model.estimator)).blind:
            remedy = (
                "Make it the outermost search, with the Pipeline inside it."
                if "cv" in parameters(layer)
                else "Give it a sampler as its sampler=. Or keep the groups in X, pass "
                "them through the Pipeline unchanged, and name them in its group=."
            )
            raise DataError(
                f"Some rows belong together: {linked}. In model {model.name!r}, the "
                f"steps around {type(layer).__name__} hide that from its own split, "
                f"which would have a group on both sides. {remedy}"
            )


def _linked_rows(cohort: Cohort, rows: np.ndarray) -> str:
    """Name those of the rows that are linked, by each kind of evidence."""
    who, found = cohort.who.iloc[rows], []
    names = "row " + who["row"].astype(str)
    names = names.mask(who["named"], names + " (" + who["id"].map(str) + ")")
    for kind, key in cohort.links.items():
        shared = pd.Series(key[rows]).duplicated(keep=False).to_numpy()
        sets = names[shared].groupby(key[rows][shared])
        if shared.any():
            first = [" and ".join(same[:3]) for _, same in sets]
            found.append(f"{listing(first, 3)} have {_EVIDENCE[kind]}")
    return "; ".join(found)


def _route(model: Any) -> _Route:
    route, searched = _Route(), False
    for layer in layers(model):
        own, steps = parameters(layer), steps_before(model, layer)
        same_rows = len(transformers(steps)) == len(steps)
        same_columns = all(type(step).__name__ in _BLIND_SAMPLERS for step in steps)
        ungrouped = own.get("group", "") is None
        if "cv" in own:
            if same_rows and not searched:
                route.folds = layer
            else:
                route.blind.append(layer)
            searched = True
        elif ungrouped and same_columns:
            route.column = layer
        elif same_rows and _request_groups(model, layer):
            route.routed = True
            break
        elif ungrouped and _may_split(model, layer):
            route.blind.append(layer)
    return route


def _may_split(model: Any, layer: Any) -> bool:
    """Tell whether an estimator holds rows out, under any setting that is searched."""
    own, kind = parameters(layer), traits(layer)
    tried = {
        key.split("__")[-1] for *_, grid in grids(model) for g in grid for key in g
    }
    if kind is None or tried & _SPLIT_SETTINGS or own.get("threshold") == "gmean":
        return True
    if not own["validation_fraction"]:
        return False
    if kind.has_network or own["image"] is not None:
        return True
    return layer.describe(np.zeros((1, 1))).has_network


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
