"""Teach a fitted estimator or Pipeline more, keeping what its first fit settled."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing


def addressed(estimator: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Address plain keywords to a Pipeline's last step, unless they are routed."""
    if get_config()["enable_metadata_routing"] or not isinstance(estimator, Pipeline):
        return params
    name, last = estimator.steps[-1]
    plain = addressed(last, {k: v for k, v in params.items() if "__" not in k})
    named = {k: v for k, v in params.items() if "__" in k}
    return named | {f"{name}__{key}": value for key, value in plain.items()}


def in_order(labels: np.ndarray, order: list[Any] | None) -> Any:
    """Give labels back the order that was declared for them, if any."""
    if order is None:
        return labels
    return pd.Series(labels).astype(pd.CategoricalDtype(order, ordered=True))


def update(estimator: Any, X: Any, y: Any, repeats: np.ndarray, **params: Any) -> None:
    """Go on training in place, on the earlier rows followed by any new ones.

    Row i trains `repeats[i]` times. Transformers stay as they are. A network of
    skdtm is fine-tuned; any other last step is fitted again.
    """
    if isinstance(estimator, Pipeline):
        _update_pipeline(estimator, X, y, repeats, params)
    elif hasattr(estimator, "fine_tune"):
        estimator.fine_tune(X, y, repeats=repeats, **params)
    else:
        X, y, params = repeat_rows(estimator, X, y, repeats, params)
        estimator.fit(X, y, **params)


def repeat_rows(
    estimator: Any, X: Any, y: Any, repeats: np.ndarray, params: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    """Copy the rows as `repeats` says, but use all rather than lose a class."""
    if is_classifier(estimator) and not np.isin(y, y[repeats > 0]).all():
        repeats = np.maximum(repeats, 1)
    rows = np.repeat(np.arange(len(y)), repeats)
    X = X if hasattr(X, "shape") or isinstance(X, list) else np.asarray(X)
    params = {
        name: _safe_indexing(value, rows) if np.shape(value)[:1] == (len(y),) else value
        for name, value in params.items()
    }
    return _safe_indexing(X, rows), _safe_indexing(y, rows), params


def _update_pipeline(
    pipeline: Pipeline, X: Any, y: Any, repeats: np.ndarray, params: dict[str, Any]
) -> None:
    name, last = pipeline.steps[-1]
    params = {
        key.removeprefix(f"{name}__"): value
        for key, value in params.items()
        if key.startswith(f"{name}__") or "__" not in key
    }
    resamples = any(hasattr(step, "fit_resample") for _, step in pipeline.steps)
    if resamples:
        X, y, params = repeat_rows(last, X, y, repeats, params)
    for _, step in pipeline.steps[:-1]:
        if hasattr(step, "fit_resample"):
            X, y = step.fit_resample(X, y)
        elif hasattr(step, "transform"):
            X = step.transform(X)
    if resamples:
        # A sampler reorders the rows, so a network that went on training could
        # validate on patients it has learned from.
        pipeline.steps[-1] = name, clone(last).fit(X, y, **params)
    else:
        update(last, X, y, repeats, **params)
