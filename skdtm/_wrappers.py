"""Reach the estimator inside Pipelines, searches and other wrappers."""

from collections.abc import Iterator
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def unwrap(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the fitted estimator that makes the predictions, and its input for X.

    Pipelines and searches forward only the methods that scikit-learn knows.
    """
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator, X)
    if isinstance(model, Pipeline):
        for step in transformers(model):
            X = step.transform(X)
        return unwrap(model[-1], X)
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_, X)
    return model, X


def transformers(pipeline: Pipeline) -> list[Any]:
    """List the steps that change X at prediction; samplers act only in training."""
    return [
        step
        for _, step in pipeline.steps[:-1]
        if step not in (None, "passthrough") and not hasattr(step, "fit_resample")
    ]


def layers(model: Any) -> list[Any]:
    """List an unfitted model's wrappers from the outermost, then its estimator."""
    inner = model[-1] if isinstance(model, Pipeline) else vars(model).get("estimator")
    return [model, *layers(inner)] if hasattr(inner, "fit") else [model]


def parameters(estimator: Any) -> dict[str, Any]:
    """Return an estimator's own parameters, without those of its parts."""
    return estimator.get_params(deep=False)


def set_known(estimator: Any, **values: Any) -> Any:
    """Set those of the parameters that the estimator has."""
    known = parameters(estimator)
    return estimator.set_params(**{k: v for k, v in values.items() if k in known})


def fitted_parts(model: Any) -> Iterator[Any]:
    """Yield, from the outermost, each estimator that was fitted on named columns.

    Unlike `layers`, this reaches the fitted copies in ensembles and calibrators.
    """
    if isinstance(model, list | tuple):
        for item in model:
            yield from fitted_parts(item)
    elif hasattr(type(model), "get_params") or hasattr(type(model), "predict_proba"):
        if hasattr(model, "feature_names_in_"):
            yield model
        yield from fitted_parts(list(vars(model).values()))
