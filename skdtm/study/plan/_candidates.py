"""The models of a study: the user's, and the baselines that they must beat."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skdtm._wrappers import (
    all_estimators,
    final_estimator,
    is_estimator,
    is_ours,
    layers,
    parameters,
    set_known,
    steps_before,
)
from skdtm.exceptions import DataError
from skdtm.study.plan._outcomes import Classes, Outcome

if TYPE_CHECKING:
    from skdtm.models import Description

_SCAN_SETTINGS = {
    "image",
    "image_shape",
    "image_term",
    "normalize",
    "align",
    "mask",
    "augment",
    "backbone",
    "conv",
}
_READING = ("image_shape", "normalize", "align")
_GRIDS = ("param_grid", "param_distributions")


@dataclass(eq=False)
class Candidate:
    """An unfitted model, and the columns of X that it is given.

    The `role` is "model" for the user's own, "twin" for one of those without its
    scans, "scans_only" for one without its table, "regression" for a plain model of
    the table, "null", or a key of `simpler`, which holds the simpler explanations of
    its score. `same` says whether the `baseline` is this very model without its scans.
    `n_imputations` is the model's own setting, which its folds go without.
    """

    name: str
    estimator: Any
    columns: list[str]
    scans: list[str]
    role: str = "model"
    baseline: "Candidate | None" = None
    same: bool = False
    n_imputations: int | None = None
    simpler: "dict[str, Candidate]" = field(default_factory=dict)

    @property
    def final(self) -> Any:
        """The estimator inside any wrappers."""
        return final_estimator(self.estimator)

    @property
    def images(self) -> list[str]:
        """Its scan columns but for a brain mask, which patients may well share."""
        return [c for c in self.scans if c != parameters(self.final).get("mask")]

    @property
    def predictors(self) -> list[str]:
        """Its columns but for the confounders, which only training reads."""
        confounders = _confounders(self.estimator, self.columns)
        return [c for c in self.columns if c not in confounders]

    @property
    def reading(self) -> dict[str, Any]:
        """How it reads its images, under X's names rather than a Pipeline's."""

        def in_X(key: Any) -> Any:
            return max(_named_columns(key, self.images), key=len, default=key)

        own, found = parameters(self.final), dict[str, Any](image=self.images)
        for name in _READING:
            found[name] = given = own[name]
            if isinstance(given, Mapping):
                found[name] = {in_X(key): value for key, value in given.items()}
        return found

    def describe_scans(self, X: pd.DataFrame) -> "Description | None":
        """Say how it reads its scans; None if it has none, or is not skdtm's.

        A Pipeline may rename the columns, so this asks a model of the scans alone.
        """
        if not (self.images and is_ours(self.final)):
            return None
        own = parameters(self.final)
        if "image" not in own:
            return None
        reader = type(self.final)().set_params(
            **self.reading,
            backbone=own["backbone"],
            mask=own["mask"] if own["mask"] in self.scans else None,
        )
        return reader.describe(X[self.scans])

    @property
    def reads_table(self) -> bool:
        """False if a first step picks out nothing but the scans and patient IDs."""
        first = next(iter(steps_before(self.estimator)), None)
        if not (isinstance(first, ColumnTransformer) and first.remainder == "drop"):
            return True
        others = {*self.scans, parameters(self.final).get("group")}
        picks = [chosen for _, step, chosen in first.transformers if step != "drop"]
        return any(callable(c) or not others.issuperset(np.ravel(c)) for c in picks)


def traits(estimator: Any) -> "Description | None":
    """Describe a default model of this kind; None if it is not skdtm's.

    The estimator itself cannot say, as a Pipeline may have yet to make its columns.
    """
    if not is_ours(estimator):
        return None
    return type(estimator)().describe(np.zeros((1, 1)))


def named_models(models: Any) -> dict[str, Any]:
    """Check the user's models, and return unfitted copies by name."""
    if hasattr(models, "fit"):
        models = {type(final_estimator(models)).__name__: models}
    if not isinstance(models, Mapping) or not models:
        raise TypeError("models must be an estimator, or a dict of them by name.")
    named = {str(name): clone(model) for name, model in models.items()}
    for name, model in named.items():
        if any(isinstance(layer, FrozenEstimator) for layer in layers(model)):
            raise DataError(
                f"Model {name!r} is frozen, so it may have seen the held-out patients. "
                "Pass the estimator itself, or score it with skdtm.metrics."
            )
        if is_classifier(model) and not hasattr(model, "predict_proba"):
            raise DataError(
                f"Model {name!r} gives no probabilities. Wrap it in "
                "sklearn.calibration.CalibratedClassifierCV."
            )
    return named


def user_candidate(
    name: str,
    model: Any,
    X: pd.DataFrame,
    scans: Sequence[str],
    ids: Collection[str],
    sites: Collection[str],
) -> Candidate:
    """Give a model the table, and the scans and ID columns that it names.

    It gets the site only as a confounder, which is no feature.
    """
    final = final_estimator(model)
    if is_ours(final) and not steps_before(model):
        # Positions would shift once columns are withheld.
        set_known(final, image=final.describe(X).scans or None)
    named = _named_columns(model, [*scans, *ids])
    withheld = [column for column in [*scans, *ids] if column not in named]
    spared = [*ids, *_confounders(model, list(sites))]
    withheld += [column for column in sites if column not in spared]
    searched = [key for *_, grid in grids(model) for part in grid for key in part]
    if _named_columns(model, list(sites)) and any(
        key.endswith("confounders") for key in searched
    ):
        raise DataError(
            f"Model {name!r} searches over its confounders, so the site could become "
            "a feature. Give evaluate a model for each choice."
        )
    _forget(model, withheld, name)
    columns = [column for column in X.columns if column not in withheld]
    if not columns:
        raise DataError(
            f"Model {name!r} names no scan column, and X has no others. Set its image=."
        )
    return Candidate(name, model, columns, [c for c in scans if c in named])


def prepare(candidate: Candidate, outcome: Outcome, seed: int) -> None:
    """Seed a model, and spare it the work that a fold does not need."""
    final = candidate.final
    candidate.n_imputations = parameters(final).get("n_imputations")
    for part in all_estimators(candidate.estimator):
        given = parameters(part)
        if given.get("random_state", seed) is None:
            part.set_params(random_state=seed)
        if "cv" in given:
            part.set_params(cv=seeded_splitter(given["cv"], seed))
        if is_ours(part):
            set_known(part, verbose=0, cross_fit=0, n_imputations=0)
    unordered = parameters(final).get("classes", ()) is None
    if unordered and isinstance(outcome, Classes) and outcome.kind != "nominal":
        final.set_params(classes=outcome.labels)


def seeded_splitter(cv: Any, seed: int) -> Any:
    """Return a splitter that shuffles alike in every run, as resuming needs."""
    if getattr(cv, "shuffle", True) and getattr(cv, "random_state", seed) is None:
        cv = copy(cv)
        cv.random_state = seed
    return cv


def single_job(estimator: Any) -> None:
    """Stop a model from starting workers of its own, beside those of the folds."""
    for part in all_estimators(estimator):
        if parameters(part).get("n_jobs") is not None:
            part.set_params(n_jobs=1)


def twin_of(model: Candidate, features: list[str], null: Candidate) -> Candidate | None:
    """Return the same model without its scans; None if it cannot do without them."""
    estimator = stripped(model.estimator, _SCAN_SETTINGS)
    _forget(estimator, model.scans, model.name)
    if _named_columns(estimator, model.scans):
        return None
    if not features:
        return null
    if not model.reads_table:
        return None
    columns = [column for column in model.columns if column not in model.scans]
    return Candidate(
        f"{model.name} without scans", estimator, columns, [], "twin", null
    )


def grids(model: Any) -> Iterator[tuple[Any, str, Sequence[Mapping[str, Any]]]]:
    """Yield each search around a model, the name of its grid, and that as a list."""
    for layer in layers(model):
        for key, grid in parameters(layer).items():
            if key in _GRIDS:
                yield layer, key, [grid] if isinstance(grid, Mapping) else grid


def stripped(model: Any, settings: set[str]) -> Any:
    """Copy a model with these settings at their defaults, and in no search's grid."""

    def stays(key: str) -> bool:
        *owners, name = key.split("__")
        return settings.isdisjoint([name, *{"augment"}.intersection(owners[-1:])])

    estimator = clone(model)
    final = final_estimator(estimator)
    if is_ours(final):
        defaults = parameters(type(final)())
        final.set_params(**{k: defaults[k] for k in settings & defaults.keys()})
    for search, key, grid in grids(estimator):
        parts = [{k: v for k, v in part.items() if stays(k)} for part in grid]
        search.set_params(**{key: parts if parts[1:] else parts[0]})
    return estimator


def _forget(model: Any, columns: Collection[str], name: str) -> None:
    """Strike columns that a model will not be given from its ColumnTransformers."""
    if not columns:
        return
    first = next(iter(steps_before(model)), None)
    for part in all_estimators(model):
        if not isinstance(part, ColumnTransformer):
            continue
        kept = []
        for label, step, chosen in part.transformers:
            listed = [chosen] if np.ndim(chosen) == 0 else list(chosen)
            if part is first and any(isinstance(c, Integral | slice) for c in listed):
                raise DataError(
                    f"Model {name!r} picks columns by position, but a study withholds "
                    "scans and IDs from some models. Pick them by name."
                )
            left = [column for column in listed if column not in columns]
            kept.append((label, step, chosen if len(left) == len(listed) else left))
        part.set_params(transformers=kept)


def _confounders(model: Any, columns: Sequence[str]) -> list[str]:
    given = parameters(final_estimator(model)).get("confounders")
    return [] if given is None else _named_columns(np.ravel(given).tolist(), columns)


def _named_columns(model: Any, columns: Sequence[str]) -> list[str]:
    """Find the columns that a model's settings mention, perhaps with a prefix."""
    words = set(_words(model))
    return [c for c in columns if any(f"__{w}".endswith(f"__{c}") for w in words)]


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        return
    parts: Any = ()
    if isinstance(value, Pipeline):
        parts = [step for _, step in value.steps]
    elif isinstance(value, ColumnTransformer):
        parts = [part[1:] for part in value.transformers if part[1] != "drop"]
    elif is_estimator(value):
        parts = parameters(value).values()
    elif isinstance(value, Mapping):
        parts = value.values()
    elif isinstance(value, list | tuple | pd.Index):
        parts = value
    for part in parts:
        yield from _words(part)
