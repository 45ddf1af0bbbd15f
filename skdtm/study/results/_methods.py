"""Record how a study was made, for the report's Methods."""

import inspect
import re
from collections.abc import Mapping
from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from skdtm import __version__
from skdtm._wrappers import is_estimator, parameters
from skdtm.exceptions import listing
from skdtm.study.plan._candidates import Candidate
from skdtm.study.plan._plan import Plan

# Set by the study itself, or without effect on results.
_UNREPORTED = {"verbose", "n_jobs", "cross_fit", "n_imputations", "classes", "device"}
_WORD = re.compile(r"[\w +-]{1,40}")
_LIBRARIES = ["torch", "scikit-learn", "numpy", "scipy", "pandas"]


def study_settings(plan: Plan, cv: Any, n_resamples: int) -> dict[str, Any]:
    """Note the design, and the versions on which predictions depend."""
    splitter = type(cv).__name__ if hasattr(cv, "split") else "a given list"
    return {
        "splitter": None if isinstance(cv, Integral) else splitter,
        "linked_by": list(plan.cohort.links),
        "n_resamples": n_resamples,
        "seed": plan.seed,
        "versions": {"skdtm": __version__}
        | {name: version(name) for name in _LIBRARIES},
    }


def model_record(candidate: Candidate) -> dict[str, Any]:
    """Note a model's part in the study, its columns and its settings."""
    return {
        "role": candidate.role,
        "baseline": candidate.baseline and candidate.baseline.name,
        "same_model": candidate.same,
        "columns": candidate.columns if candidate.reads_table else candidate.scans,
        "scans": candidate.scans,
        "settings": _settings(candidate.estimator),
    }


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
