"""SHAP values of voxels and table columns together."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from skdtm.explain._base import (
    MAX_BATCH,
    Attribution,
    BaseExplainer,
    Inputs,
    Shares,
    predict,
    scans_per_batch,
    vary,
)
from skdtm.explain.shap._deeplift import DeepLift
from skdtm.explain.shap._integrated import integrated_shares

if TYPE_CHECKING:
    from skdtm.models import ModelView

TOLERANCE = 1e-3
_VALUES_PER_BATCH = 2**15  # of tables, over all pairs of patient and reference

References = Callable[[], Iterator[Inputs]]
Result = tuple[Shares, dict[str, Any]]


class DeepSHAP(BaseExplainer):
    """Share a prediction out among the voxels and the table's columns.

    Values are in the output's units: probability, or time for a survival model.
    A patient's map and features add up to the prediction less the base value,
    which is the mean output for the background. The terms of a categorical column
    are added together, and so are the channels of a voxel. Any other input, such as
    a fusion model's genes, stays the patient's own and counts towards the base value.

    The values come from shap's ``DeepExplainer``, whose rules the built-in backbone
    applies itself, faster. Where they do not add up to within 0.1%, as with attention
    or layer normalisation, integrated gradients take over. ``details`` gives each
    patient's ``method``, ``base_value`` and relative ``residual``.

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
        for row, result in enumerate(_by_rules(view, references)):
            if result is None or not result[1]["residual"] < TOLERANCE:
                result = _by_integration(view, row, references)
            shares, details = result
            features = np.zeros((len(view.networks), len(names)))
            if "table" in shares:
                np.add.at(features.T, owners, shares["table"].T)
            maps = shares["image"].sum(axis=1) if "image" in shares else None
            yield Attribution(maps, features, details)

    def _references(self, view: ModelView) -> References:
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


def _by_rules(view: ModelView, references: References) -> Iterator[Result | None]:
    """Attribute each patient by DeepLIFT's rules, or give None where they fail."""
    deep_lift, everyone = DeepLift(view), np.arange(len(view.index))
    size = 1
    if view.scans is None:
        n_values = sum(x[0].numel() for x in view.rows.inputs.values())
        n_references = len(next(references())["table"])
        size = max(1, _VALUES_PER_BATCH // (n_references * max(n_values, 8)))
    for rows in np.split(everyone, everyone[size::size]):
        inputs = view.batch(rows)
        totals: Shares = {}
        outputs: list[np.ndarray] = []
        try:
            for batch in references():
                shares, own = deep_lift(rows, inputs, batch)
                totals = _add(totals, shares)
                outputs.append(own[:, 1:] if outputs else own)
        except RuntimeError:
            # The backbone has a layer without rules, or shap's hooks fail on a module
            # that is used twice, or not on a batch.
            yield from [None] * (len(everyone) - rows[0])
            return
        for i, own in enumerate(np.hstack(outputs)):
            yield _result("DeepSHAP", view, {n: t[i] for n, t in totals.items()}, own)


def _by_integration(view: ModelView, row: int, references: References) -> Result:
    inputs = view.batch([row])
    batches = (predict(view, vary(inputs, batch), row) for batch in references())
    outputs = torch.cat([predict(view, inputs, row), *batches]).cpu().numpy()
    batch_size = max(1, _batch_size(inputs) // len(view.networks))
    # Parts of the tolerance that each step may use.
    for part in (1 / 30, 1 / 500, 1 / 10_000):
        allowed = part * TOLERANCE * _distance(outputs)
        totals: Shares = {}
        for batch in references():
            shares = integrated_shares(view, row, inputs, batch, allowed, batch_size)
            totals = _add(totals, shares)
        shares, details = _result("integrated gradients", view, totals, outputs)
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


def _add(totals: Shares, shares: Shares) -> Shares:
    return {name: totals.get(name, 0) + share for name, share in shares.items()}


def _result(
    method: str, view: ModelView, totals: Shares, outputs: np.ndarray
) -> Result:
    """Average over the references, whose outputs follow the patient's."""
    prediction, bases = outputs[0], outputs[1:]
    shares = {name: total / len(bases) for name, total in totals.items()}
    explained = sum(
        view.weights @ share.reshape(len(share), -1).sum(1, dtype=float)
        for share in shares.values()
    )
    return shares, {
        "method": method,
        "prediction": prediction,
        "base_value": bases.mean(),
        "residual": abs(explained + bases.mean() - prediction) / _distance(outputs),
    }


def _distance(outputs: np.ndarray) -> float:
    """Measure how far the references are, but not so near that rounding counts."""
    return max(np.abs(outputs[0] - outputs[1:]).mean(), 1e-2 * abs(outputs[0]), 1e-30)


def _batch_size(inputs: Inputs) -> int:
    return scans_per_batch(inputs["image"]) if "image" in inputs else MAX_BATCH
