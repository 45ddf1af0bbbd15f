"""Recalibrate logits on the validation rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from torch import Tensor

from skdtm.metrics import WeightedAUC
from skdtm.models._cohort import TrainingCohort


@dataclass(frozen=True)
class Calibration:
    """One scale and a bias per class; `auc` is that of the validation rows."""

    scale: float
    bias: np.ndarray
    auc: float = np.nan

    @classmethod
    def fit(
        cls, logits: np.ndarray, cohort: TrainingCohort, n_classes: int, adjust: bool
    ) -> Self:
        """Learn from the held-out logits, or without `adjust` only score them."""
        held_out = cohort.held_out
        codes = cohort.rows.targets["stratum"].numpy()
        weight = cohort.rows.targets["weight"].numpy() * cohort.originals
        counts = np.bincount(codes, weight, minlength=n_classes)
        codes, weight = codes[held_out], weight[held_out]
        scale, bias, auc = 1.0, np.zeros(n_classes), np.nan
        if adjust:
            scale, bias = fit_calibration(logits, codes, weight, counts)
        if len(present := np.unique(codes)) > 1:
            scores = softmax(scale * logits + bias, axis=1)
            aucs = [
                WeightedAUC(codes == k, scores[:, k])(weight[None]) for k in present
            ]
            auc = float(np.mean(aucs))
        return cls(scale, bias, auc)

    def log_proba(self, logits: Tensor) -> Tensor:
        """Map logits to calibrated log probabilities."""
        return (self.scale * logits + logits.new_tensor(self.bias)).log_softmax(1)

    def toward(self, other: "Calibration", share: float) -> Self:
        """Go this share of the way to another calibration."""
        scale = self.scale + share * (other.scale - self.scale)
        return type(self)(
            scale, self.bias + share * (other.bias - self.bias), other.auc
        )


def fit_calibration(
    logits: np.ndarray, codes: np.ndarray, weight: np.ndarray, counts: np.ndarray
) -> tuple[float, np.ndarray]:
    """Fit one scale and a bias per class, so that mean risk equals prevalence.

    `counts` holds the class sizes in all training rows, which know the prevalence
    better than the validation rows do, even of a class that those lack.
    """
    prevalence = counts.clip(min=0.5) / counts.clip(min=0.5).sum()
    n_rows = np.count_nonzero(weight)
    share = (
        weight * prevalence[codes] / np.bincount(codes, weight)[codes].clip(min=1e-300)
    )
    share /= share.sum()
    centre = share @ logits
    logits = logits - centre  # the scale then leaves the class sizes alone
    observed = share @ logits[np.arange(len(codes)), codes]

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        scale, bias = point[0], point[1:]
        scaled = scale * logits + bias
        proba = softmax(scaled, axis=1)
        # A unit normal prior keeps the scale finite on a few separable rows.
        loss = share @ logsumexp(scaled, axis=1) - scale * observed - bias @ prevalence
        slope = share @ (proba * logits).sum(axis=1) - observed + (scale - 1) / n_rows
        gradient = np.r_[slope, share @ proba - prevalence]
        return loss + (scale - 1) ** 2 / (2 * n_rows), gradient

    bounds = [(0.05, None)] + [(None, None)] * len(counts)
    start = np.r_[1, np.log(prevalence)]
    best = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-12).x
    return float(best[0]), best[1:] - best[0] * centre
