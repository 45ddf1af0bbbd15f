"""Cross-validated logistic regression, for the fusion model's linear shortcuts.

scikit-learn's has no offset, and fits one fold and penalty at a time. Here all of
them share each matrix product.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional as F

N_FOLDS = 5
# Lasso penalties, as shares of the smallest that leaves no term, with ridge ones.
_PENALTIES = torch.tensor(
    [(0, ridge) for ridge in (0.003, 0.03, 0.3, 3)]
    + [(0.05, 0.003), (0.05, 0.1), (0.15, 0.003), (0.15, 0.1), (0.35, 0.01)]
)
_TEMPERATURE = 4  # nats by which a penalty may trail the best and keep 1/e of its say
_MAX_STEPS, _TOLERANCE = 200, 1e-4


@dataclass(frozen=True)
class Labels:
    """Each row's class, weight, fold and known part of the logits (rows, classes)."""

    codes: Tensor
    weight: Tensor
    folds: Tensor
    offset: Tensor

    def take(self, rows: Tensor) -> "Labels":
        """Return the rows under this mask."""
        return Labels(*(values[rows] for values in vars(self).values()))


def cross_fit(design: Tensor, outcome: Labels) -> tuple[Tensor, Tensor]:
    """Fit an elastic net to centred, scaled terms, without each fold and with all.

    Penalties are averaged by their cross-validated likelihood, which varies less
    than picking one. Returns the coefficients (folds + 1, terms, classes - 1), of
    each class against the first, and each row's scores from the fit without it.
    """
    coef = _solve(design, outcome)
    scores = torch.einsum("nt,tfpk->nfpk", design, coef[:, :N_FOLDS])
    scores = scores[torch.arange(len(design)), outcome.folds]
    # A penalty also shrinks the scale, which is not held against it.
    fits = [stack(scores[:, [p]], outcome) for p in range(len(_PENALTIES))]
    scales = design.new_tensor([scale[0] for scale, _, _ in fits])
    losses = design.new_tensor([loss for _, _, loss in fits])
    share = scales * (-losses / _TEMPERATURE).softmax(0)
    return (
        torch.einsum("tfpk,p->ftk", coef, share),
        torch.einsum("npk,p->nk", scores, share),
    )


def stack(scores: Tensor, outcome: Labels) -> tuple[np.ndarray, np.ndarray, float]:
    """Weigh scores (rows, sources, classes - 1) into logits, never negatively.

    Returns a weight per source, the intercepts, and the loss summed over rows.
    """
    _, n_sources, n_contrasts = scores.shape
    values = F.pad(scores, (1, 0)).double().numpy()
    offset, weight = outcome.offset.numpy(), outcome.weight.numpy()
    observed = np.eye(n_contrasts + 1)[outcome.codes]
    # Weak normal priors keep separable rows and absent classes finite.
    precision = np.r_[(values**2).mean(0).sum(1) / 25, np.full(n_contrasts, 0.01)]

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        logits = offset + point[:n_sources] @ values + np.r_[0, point[n_sources:]]
        log_proba = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        residual = weight[:, None] * (np.exp(log_proba) - observed)
        slope = np.r_[np.einsum("nk,nsk->s", residual, values), residual.sum(0)[1:]]
        loss = precision @ point**2 / 2 - weight @ (log_proba * observed).sum(1)
        return loss, slope + precision * point

    bounds = [(0, None)] * n_sources + [(None, None)] * n_contrasts
    start = np.r_[np.ones(n_sources), np.zeros(n_contrasts)]
    best = minimize(loss_and_gradient, start, jac=True, bounds=bounds)
    return best.x[:n_sources], best.x[n_sources:], float(best.fun)


def _solve(design: Tensor, outcome: Labels) -> Tensor:
    """Run FISTA; return coefficients of shape (terms, fits, penalties, classes - 1)."""
    n_rows, n_classes = outcome.offset.shape
    n_free = 1 if n_classes == 2 else n_classes
    weight = outcome.weight.float()
    share = weight[:, None] * (outcome.folds[:, None] != torch.arange(N_FOLDS + 1))
    share = share / share.sum(0).clamp(min=1e-12)
    observed = F.one_hot(outcome.codes, n_classes).float()
    prevalence = (share.T @ observed).clamp(min=0.5 / n_rows)

    residual = share[:, -1:] * (observed - prevalence[-1])
    lasso = _PENALTIES[:, :1] * (design.T @ residual).abs().max()
    ridge = _PENALTIES[:, 1:]
    bound = 0.25 if n_classes == 2 else 0.5  # on the curvature of the softmax
    step = 1 / (1.1 * bound * _largest_variance(design, share).clamp(min=1))

    offset = outcome.offset.float()
    if n_classes == 2:
        offset, observed = offset.diff(), observed[:, 1:]
    intercept = prevalence.log().diff() if n_classes == 2 else prevalence.log()
    intercept = intercept[:, None].repeat(1, len(_PENALTIES), 1)
    coef = ahead = design.new_zeros(design.shape[1], *intercept.shape)
    for i in range(_MAX_STEPS):
        logits = (design @ ahead.flatten(1)).view(n_rows, *intercept.shape)
        logits += intercept + offset[:, None, None]
        residual = logits.sigmoid() if n_free == 1 else logits.softmax(-1)
        residual = (residual - observed[:, None, None]) * share[..., None, None]
        intercept -= residual.sum(0) / (2 * bound)
        moved = ahead - step * (design.T @ residual.flatten(1)).view_as(ahead)
        moved = (moved - moved.clamp(-step * lasso, step * lasso)) / (1 + step * ridge)
        change = moved - coef
        coef, ahead = moved, moved + i / (i + 3) * change
        if i % 10 == 9 and change.abs().max() < _TOLERANCE * coef.abs().max():
            break
    return coef if n_free == 1 else coef[..., 1:] - coef[..., :1]


def _largest_variance(design: Tensor, share: Tensor) -> Tensor:
    """Find the top eigenvalue of any fit's second moments, by power iteration."""
    generator = torch.Generator().manual_seed(0)
    vectors = torch.randn(design.shape[1], share.shape[1], generator=generator)
    for _ in range(20):
        vectors = design.T @ (share * (design @ F.normalize(vectors, dim=0)))
    return vectors.norm(dim=0).max()
