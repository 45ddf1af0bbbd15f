"""Record how a study was made, for the report's Methods."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from skdtm import __version__
from skdtm._wrappers import is_estimator, layers, parameters, steps_before
from skdtm.exceptions import listing
from skdtm.io import conversion, has_no_scan
from skdtm.models import NetworkEstimator
from skdtm.study.plan._candidates import Candidate, grids
from skdtm.study.plan._outcomes import Classes
from skdtm.study.plan._plan import Plan
from skdtm.study.plan._sites import site_title
from skdtm.study.plan._splits import Fold

# Set by the study itself, or without effect on results.
_UNREPORTED = {"verbose", "n_jobs", "cross_fit", "n_imputations", "classes", "device"}
_WORD = re.compile(r"[\w +-]{1,40}")
_MAX_LISTED = 12
_LIBRARIES = ["torch", "scikit-learn", "numpy", "scipy", "pandas"]


def study_settings(plan: Plan, cv: Any, n_resamples: int, site: Any) -> dict[str, Any]:
    """Note the design."""
    splitter = type(cv).__name__ if hasattr(cv, "split") else "a given list"
    numbered = cv is None or isinstance(cv, Integral)
    if cv is None and site is not None:
        splitter = "site"
    return {
        "splitter": splitter if splitter == "site" or not numbered else None,
        "site": None if site is None else site_title(site),
        "linked_by": list(plan.cohort.links),
        "n_resamples": n_resamples,
        "seed": plan.seed,
    }


def versions(records: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Give the version of each library on which these models' predictions depend."""
    names = list(_LIBRARIES)
    for facts in (record["facts"] for record in records):
        parts = [facts["estimator"], *facts["steps"]]
        used = {
            "dcm2niix": "dicom" in facts["converted"],
            "SimpleITK": facts["scans"] and facts["parameters"].get("align"),
            "transformers": facts["frozen"] == "dinov2",
            "xgboost": any(part.startswith("XGB") for part in parts),
        }
        names += filter(used.get, used)
    found = {"skdtm": __version__}
    for name in names:
        with suppress(PackageNotFoundError):  # it came under another name
            found[name] = version(name)
    return found


def fold_settings(plan: Plan, folds: Sequence[Fold]) -> dict[str, Any]:
    """Count the folds that lacked a class, and tell whether they held out sites."""
    absent, sites = 0, plan.cohort.who.get("site")
    if isinstance(plan.outcome, Classes):
        n_classes = len(plan.outcome.labels)
        absent = sum(len(set(plan.y[fold.train])) < n_classes for fold in folds)
    apart = sites is not None and all(
        not fold.outside and set(sites[fold.test]).isdisjoint(sites[fold.train])
        for fold in folds
    )
    return {"n_folds": len(folds), "absent_class_folds": absent, "site_folds": apart}


def model_record(
    candidate: Candidate, folds: Sequence[Mapping[str, Any]], plan: Plan
) -> dict[str, Any]:
    """Note a model's part in the study, its columns, its settings and its fits."""
    return {
        "role": candidate.role,
        "baseline": candidate.baseline and candidate.baseline.name,
        "same_model": candidate.same,
        "columns": candidate.predictors if candidate.reads_table else candidate.scans,
        "scans": candidate.scans,
        "settings": _settings(candidate.estimator),
        "simpler": [each.name for each in candidate.simpler.values()],
        "facts": _design(candidate, plan) | _training(folds),
    }


def _design(candidate: Candidate, plan: Plan) -> dict[str, Any]:
    final, X = candidate.final, plan.cohort.X[plan.cohort.inside]
    own = {name: _plain(value) for name, value in parameters(final).items()}
    own.pop("classes", None)  # which may be rare
    if "n_imputations" in own:
        own["n_imputations"] = candidate.n_imputations
    backbone = None
    if candidate.images and isinstance(final, NetworkEstimator):
        given = parameters(final).get("backbone")
        named = isinstance(given, str) and given in ("fixed", "dinov2", "vit", "cnn")
        backbone = given if named else "cnn"
        if not (named or given is None or isinstance(given, list | tuple)):
            backbone = "custom"
    table = X[candidate.columns].drop(columns=candidate.scans)
    wrappers = layers(candidate.estimator)[:-1]
    return {
        "estimator": type(final).__name__,
        "steps": [type(step).__name__ for step in steps_before(candidate.estimator)],
        "wrappers": [type(x).__name__ for x in wrappers if not isinstance(x, Pipeline)],
        "tuned": sorted(
            {key for *_, grid in grids(candidate.estimator) for g in grid for key in g}
        ),
        "backbone": backbone,
        "parameters": own,
        "imputed": table.columns[table.isna().any()].tolist(),
        "n_imputations": candidate.n_imputations,
        "lacking": {c: int(X[c].map(has_no_scan).sum()) for c in candidate.images},
        "converted": sorted(
            {how for c in candidate.images for how in map(conversion, X[c]) if how}
        ),
    }


def _training(folds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    fitted = [fold["fitted"] for fold in folds if fold["fitted"]]
    runs = [fold["history"].groupby("member").size() for fold in folds]
    epochs, first = pd.concat(runs), fitted[0] if fitted else {}
    return {
        "has_network": len(epochs) > 0,
        "frozen": first.get("frozen"),
        "filters": first.get("filters", []),
        "epochs": int(epochs.median()) if len(epochs) else None,
        "scans": first.get("scans", {}),
        "thresholds": [t for fit in fitted if (t := fit["threshold"]) is not None],
        "penalised": sorted({block for fit in fitted for block in fit["penalised"]}),
    }


def _plain(value: Any) -> Any:
    """Keep numbers, short words and lists of those; of all else, only describe it."""
    if isinstance(value, list | tuple) and len(value) <= _MAX_LISTED:
        return list(map(_plain, value))
    if value is None or isinstance(value, int | float | np.number):
        return value
    return (
        value if isinstance(value, str) and _WORD.fullmatch(value) else _settings(value)
    )


def _default(name: str, declared: Mapping[str, inspect.Parameter]) -> str | None:
    if "__" in name:  # a nested setting is listed only once it is set
        return None
    return _settings(getattr(declared.get(name), "default", None))


def _settings(value: Any) -> str:
    """Write a model's own settings, without any that could be a path or data."""
    if isinstance(value, Pipeline):
        return " → ".join(_settings(step) for _, step in value.steps)
    if is_estimator(value):
        defaults = inspect.signature(type(value)).parameters
        changed = [
            f"{name}={text}"
            for name, setting in parameters(value).items()
            if name not in _UNREPORTED
            and (text := _settings(setting)) != _default(name, defaults)
        ]
        return f"{type(value).__name__}({', '.join(changed)})"
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, dict):
        pairs = (f"{_settings(k)}: {_settings(v)}" for k, v in value.items())
        return "{" + listing(pairs) + "}"
    if isinstance(value, list | tuple):
        return f"[{listing(map(_settings, value))}]"
    if isinstance(value, str):
        return repr(value) if _WORD.fullmatch(value) else "<text>"
    plain = value is None or isinstance(value, int | np.number)
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value) if plain else f"<{type(value).__name__}>"
