"""SHAP values of voxels and table columns together."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from skdtm.explain._base import (
    MAX_BATCH,
    Attribution,
    BaseExplainer,
    Inputs,
    predict,
    scans_per_batch,
    vary,
)
from skdtm.explain._paths import Shares, deep_shares, integrated_shares

if TYPE_CHECKING:
    from skdtm.models import ModelView

TOLERANCE = 1e-3


class DeepSHAP(BaseExplainer):
    """Share a prediction out among the voxels and the table's columns.

    Values are in the output's units: probability, or time for a survival model.
    A patient's map and features add up to the prediction less the base value,
    which is the mean output for the background. The terms of a categorical column
    are added together, and so are the channels of a voxel. Any other input, such as
    a fusion model's genes, stays the patient's own and counts towards the base value.

    The values come from shap's ``DeepExplainer``. Where they do not add up to
    within 0.1%, as with attention or layer normalisation, integrated gradients
    take over. ``details`` gives each patient's ``method``, ``base_value`` and
    relative ``residual``.

    Parameters
    ----------
    model : estimator
        An skdtm estimator, or a Pipeline that ends in one.
    background : DataFrame or array, default=None
        Reference patients, with the columns of X; time grows with their number.
        By default one blank patient, whose scan is 0 after normalisation and whose
        encoded columns are 0, which is their training mean where they are standardised.
    target : label or str, default=None
        The class or ordinal cut whose probability is shared out, as in `Occlusion`.

    Attributes
    ----------
    model_ : estimator
        What `fit` trained. Without `fit`, `model` itself is explained.

    Examples
    --------
    >>> from skdtm import DTMClassifier
    >>> from skdtm.datasets import make_stroke_cohort
    >>> from skdtm.explain import DeepSHAP
    >>> frame = make_stroke_cohort(40, shape=(12, 14, 8), random_state=0).frame
    >>> X, y = frame[["dwi", "age", "sex"]], frame["poor_outcome"]
    >>> model = DTMClassifier(image="dwi", max_epochs=2, random_state=0).fit(X, y)
    >>> list(DeepSHAP(model, background=X[10:15]).explain(X[:2]).features)
    ['age', 'sex']
    """

    _needs_scans = False
    _parameter_constraints = {
        **BaseExplainer._parameter_constraints,
        "background": ["array-like", None],
    }

    def __init__(
        self, model: Any, *, background: Any = None, target: Any = None
    ) -> None:
        self.model = model
        self.background = background
        self.target = target

    def _feature_names(self, view: ModelView) -> list[Any]:
        return list(dict.fromkeys(view.columns))

    def _attribute(self, view: ModelView) -> Iterator[Attribution]:
        references = self._references(view)
        names = self._feature_names(view)
        position = {name: i for i, name in enumerate(names)}
        owners = np.array([position[column] for column in view.columns], dtype=int)
        for row in range(len(view.index)):
            shares, details = _share_out(view, row, references)
            features = np.zeros((len(view.networks), len(names)))
            if "table" in shares:
                np.add.at(features.T, owners, shares["table"].T)
            maps = shares["image"].sum(axis=1) if "image" in shares else None
            yield Attribution(maps, features, details)

    def _references(self, view: ModelView) -> Callable[[], Iterator[Inputs]]:
        """Return a function that reads the background, a batch at a time."""
        example = view.batch([0])
        names = [n for n in ("image", "table") if n in example and example[n].numel()]
        if not names:
            raise ValueError("The model reads neither scans nor columns to explain.")
        if self.background is None:
            blank: Inputs = {name: torch.zeros_like(example[name]) for name in names}
            return lambda: iter([blank])
        background = self._view(self.background)
        # DeepExplainer runs the patient beside every reference.
        size = max(1, _batch_size(example) // 2)
        rows = np.arange(len(background.index))

        def read() -> Iterator[Inputs]:
            for start in rows[::size]:
                batch = background.batch(rows[start : start + size])
                yield {name: batch[name] for name in names}

        return read


def _share_out(
    view: ModelView, row: int, references: Callable[[], Iterator[Inputs]]
) -> tuple[Shares, dict[str, Any]]:
    """Attribute one patient by the first method whose attributions add up."""
    inputs = view.batch([row])
    prediction = predict(view, inputs, row).item()
    outputs = [predict(view, vary(inputs, batch), row) for batch in references()]
    bases = torch.cat(outputs).cpu().numpy()
    # Residuals are relative to the distance from the references, unless that is so
    # short that rounding in float32 would pass for an error.
    scale = max(np.abs(prediction - bases).mean(), 1e-2 * abs(prediction), 1e-30)

    def attempt(
        method: str, attribute: Callable[..., Shares]
    ) -> tuple[Shares, dict[str, Any]]:
        shares: Shares = {}
        for batch in references():
            for name, share in attribute(view, row, inputs, batch).items():
                shares[name] = shares.get(name, 0) + share / len(bases)
        total = sum(np.tensordot(view.weights, s, 1).sum() for s in shares.values())
        return shares, {
            "method": method,
            "prediction": prediction,
            "base_value": bases.mean(),
            "residual": abs(total + bases.mean() - prediction) / scale,
        }

    # shap's hooks fail on a module that is used twice, or not on a batch of patients.
    with suppress(RuntimeError):
        shares, details = attempt("DeepSHAP", deep_shares)
        if details["residual"] < TOLERANCE:
            return shares, details
    batch_size = max(1, _batch_size(inputs) // len(view.networks))
    for part in (
        1 / 30,
        1 / 500,
        1 / 10_000,
    ):  # of the tolerance, that each step may use
        integrate = partial(
            integrated_shares, tolerance=part * TOLERANCE * scale, batch_size=batch_size
        )
        shares, details = attempt("integrated gradients", integrate)
        if details["residual"] < TOLERANCE / 3:
            break
    if not details["residual"] < TOLERANCE:
        warnings.warn(
            f"The attributions of patient {view.index[row]} miss the prediction by "
            f"{details['residual']:.2%}: the network may have a step with no gradient.",
            RuntimeWarning,
            stacklevel=2,
        )
    return shares, details


def _batch_size(inputs: Inputs) -> int:
    return scans_per_batch(inputs["image"]) if "image" in inputs else MAX_BATCH
