"""Fit a finished model's probabilities to the patients of another hospital."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from skdtm._training import Rows
from skdtm._wrappers import unwrap
from skdtm.exceptions import DataError, listing
from skdtm.models._base import NetworkEstimator
from skdtm.models.dtm._spread import widen
from skdtm.nn import DISTRIBUTIONS, increasing, log_likelihood, unconstrained

__all__ = ["recalibrate"]

_MIN_ROWS, _MIN_EVENTS = 10, 5
_BACKWARDS = 3.1  # standard errors, which a useless model passes once in a thousand
_SLOPE_NOTE = "They are those of the first cohort; recalibration has rescaled coef_."


def recalibrate(model: Any, X: Any, y: ArrayLike, *, slope: bool = False) -> Any:
    """Return a copy of a fitted model whose risks suit these patients' hospital.

    No network trains, and patients keep their order of risk. The intercept, the
    cut-points or the baseline curve are estimated again by maximum likelihood. The
    gaps between cut-points, and the slope, move only as far as the patients justify.

    Parameters
    ----------
    model : estimator
        One of skdtm's fitted estimators, also inside a Pipeline or search.
    X : DataFrame or array-like
        The new patients, with the columns seen in `fit`.
    y : array-like of shape (n_rows,)
        Their outcomes.
    slope : bool, default=False
        Whether also to scale all effects by one factor, for a model that is too sure
        or too timid there. That needs about a hundred events to be of use.

    Returns
    -------
    estimator
        A model of the same class, which is saved and explained as any other. Its
        ``recalibration_`` holds the ``n_rows`` used and the ``slope``.

    Examples
    --------
    >>> from skdtm import DTMClassifier
    >>> from skdtm.datasets import make_stroke_cohort
    >>> from skdtm.models import recalibrate
    >>> cohort = make_stroke_cohort(160, shape=(8, 8, 8), random_state=0).frame
    >>> X, y = cohort[["age", "nihss"]], cohort["poor_outcome"]
    >>> local = recalibrate(DTMClassifier().fit(X[:80], y[:80]), X[80:], y[80:])
    >>> bool(abs(local.predict_proba(X[80:])[:, 1].mean() - y[80:].mean()) < 1e-4)
    True
    """
    check_is_fitted(model)
    model = deepcopy(model)
    final, inputs = unwrap(model, X)
    if not isinstance(final, NetworkEstimator):
        raise TypeError(
            f"recalibrate takes skdtm's estimators, not {type(final).__name__}. For "
            "others, see sklearn.calibration.CalibratedClassifierCV."
        )
    if getattr(final, "loss", None) == "mse":
        raise DataError(
            "loss='mse' gives no probabilities, so none can be recalibrated."
        )
    final._frame(inputs)  # refuses the scans that it would not predict from
    rows = final._cohort(inputs, y, None, None, first=False).rows
    _check_outcomes(final, rows.targets["stratum"].numpy())
    if is_classifier(final):
        _check_coding(final.predict_proba(inputs), rows.targets["stratum"].numpy())
    update = _transformation if hasattr(final, "linear_") else _logits
    factor = update(final, rows, slope)
    final.recalibration_ = {"n_rows": len(rows), "slope": factor}
    return model


def _check_outcomes(model: Any, strata: np.ndarray) -> None:
    counts = np.bincount(strata, minlength=len(getattr(model, "classes_", [0, 1])))
    events = len(strata) - counts.max() if is_classifier(model) else counts[1]
    if len(strata) < _MIN_ROWS or events < _MIN_EVENTS:
        kind = (
            "outside the commonest class" if is_classifier(model) else "with an event"
        )
        raise DataError(
            f"Recalibration needs at least {_MIN_ROWS} patients, {_MIN_EVENTS} of them "
            f"{kind}; there are {len(strata)} and {events}. Gather more."
        )
    if not hasattr(model, "linear_") and not counts.all():
        raise DataError(
            f"No patient has the class {listing(model.classes_[counts == 0])}, so its "
            "risk cannot be recalibrated. Gather more patients."
        )


def _check_coding(proba: np.ndarray, codes: np.ndarray) -> None:
    """Refuse outcomes that the model ranks backwards, beyond chance."""
    gains = (proba - proba.mean(axis=0))[np.arange(len(codes)), codes]
    if gains.sum() < -_BACKWARDS * np.linalg.norm(gains) - 1e-6:
        raise DataError(
            "The model gives these patients' own classes less probability than chance "
            "would, so y seems to be coded the other way round. Code it as in training."
        )


def _logits(model: Any, rows: Rows, slope: bool) -> float:
    """Give each class a new bias, after the model's own calibration."""
    own, codes = model.calibration_, rows.targets["stratum"]
    logits = own.scale * model._ensemble().latent(rows) + torch.tensor(own.bias)

    def loss(bias: Tensor, factor: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(
            factor * logits + bias, codes, reduction="sum"
        )

    bias, factor = _minimise(loss, logits.shape[1], slope)
    model.calibration_ = replace(
        own, scale=factor * own.scale, bias=factor * own.bias + bias.numpy()
    )
    return factor


def _transformation(model: Any, rows: Rows, slope: bool) -> float:
    """Move every member's intercept, and scale what the patient adds to it."""
    ensemble, distribution = model._ensemble(), model.distribution
    latents = ensemble.map(rows)
    networks = [net.module_ for net in ensemble.nets]
    start = torch.stack([n.intercept.detach().cpu() for n in networks]).double()
    start = start[:, None]
    own = unconstrained(latents) - start

    def loss(step: Tensor, factor: Tensor) -> Tensor:
        latent = ensemble.average(increasing(start + step + factor * own))
        latent = widen(latent, getattr(model, "spread_", 1), distribution)
        # A unit normal prior keeps the gap of a class that none of these patients has.
        prior = step[1:].square().sum() / 2
        return prior - log_likelihood(latent, rows.targets, distribution).sum()

    step, factor = _minimise(loss, start.shape[-1], slope)
    with torch.no_grad():
        for network in networks:
            network.intercept += step.to(network.intercept)
            network.beta *= factor
            network.shrink(dict.fromkeys(model.linear_.network_weights, factor))
    if "steps" in (lesson := (model.linear_.lessons or [{}])[-1]):
        # `fine_tune` goes on from this, and is only as sure of it as these patients.
        share = min(1, len(rows) / sum(seen["n_rows"] for seen in model.seen_))
        lesson["steps"] = np.diff(increasing(start[0, 0] + step), prepend=0)
        lesson["beta"] = factor * lesson["beta"]
        lesson["information"] = share * lesson["information"]
    if slope:
        model.linear_.methods.append(_SLOPE_NOTE)
    if getattr(model, "threshold", None) == "gmean":
        # It marks a point on the ROC curve, so the same patients must stay above it.
        latent, centre = DISTRIBUTIONS[distribution], ensemble.average(start)[0]
        edge = latent.quantile(centre.new_tensor(1 - model.threshold_))
        moved = centre + step + factor * (edge - centre)
        model.threshold_ = float(latent.log_sf(moved).exp())
    return factor


def _minimise(
    loss: Callable[[Tensor, Tensor], Tensor], size: int, slope: bool
) -> tuple[Tensor, float]:
    """Find the best offsets, and with `slope` the factor, whose log is unit normal."""

    @torch.enable_grad()
    def with_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        x = torch.tensor(point, requires_grad=True)
        value = loss(x[1:], (slope * x[0]).exp()) + x[0] ** 2 / 2
        return value.item(), torch.autograd.grad(value, x)[0].numpy()

    best = minimize(with_gradient, np.zeros(size + 1), jac=True, method="BFGS").x
    return torch.tensor(best[1:]), float(np.exp(slope * best[0]))
