"""The likelihood P(Y <= y) = F(h(y) - shift) of binary, ordinal and censored data."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from skdtm.nn.transformation._distributions import DISTRIBUTIONS, log1mexp

__all__ = ["interval_log_prob", "log_likelihood"]


def interval_log_prob(lower: Tensor, upper: Tensor, distribution: str) -> Tensor:
    """Compute log(F(upper) - F(lower)) without losing either tail.

    Parameters
    ----------
    lower, upper : Tensor
        Ends of the interval on the latent scale; either may be infinite.
    distribution : {"logistic", "normal", "cloglog", "loglog"}
        The latent distribution F.

    Returns
    -------
    Tensor
        Log probabilities, with finite gradients.
    """
    latent = DISTRIBUTIONS[distribution]
    open_below, open_above = lower.isneginf(), upper.isposinf()
    # An infinity would poison the gradient even in a branch that is not taken.
    low, high = lower.masked_fill(open_below, 0), upper.masked_fill(open_above, 0)
    # Take the difference in the tail where both probabilities are small.
    right_tail = open_above | (~open_below & (low > 0))
    larger = torch.where(right_tail, latent.log_sf(low), latent.log_cdf(high))
    smaller = torch.where(right_tail, latent.log_sf(high), latent.log_cdf(low))
    between = larger + log1mexp(smaller - larger)
    one_sided = larger.masked_fill(open_below & open_above, 0)
    return torch.where(open_below | open_above, one_sided, between)


def log_likelihood(
    coefficients: Tensor, outcome: Mapping[str, Tensor], distribution: str
) -> Tensor:
    """Compute each patient's log-likelihood under a transformation model.

    The transformation is a basis times increasing coefficients: indicators of
    cut-points for classes, a Bernstein polynomial for times. Each basis row sums to
    one, so a shift is simply subtracted from all the coefficients.

    Parameters
    ----------
    coefficients : Tensor of shape (n_patients, n_coefficients)
        Each patient's coefficients, less the shift.
    outcome : mapping of str to Tensor of shape (n_patients, n_coefficients)
        ``"lower"`` and ``"upper"`` hold the basis at the ends of the interval that
        contains the outcome; a row of zeros is an open end. In the optional
        ``"slope"``, a row that is not zero marks a value observed exactly, at
        ``"upper"``, and holds the derivative of the basis there.
    distribution : {"logistic", "normal", "cloglog", "loglog"}
        The latent distribution F.

    Returns
    -------
    Tensor of shape (n_patients,)
        Log probabilities of intervals and log densities of exact values.
    """
    lower = evaluate_basis(outcome["lower"], coefficients, -math.inf)
    upper = evaluate_basis(outcome["upper"], coefficients, math.inf)
    log_prob = interval_log_prob(lower, upper, distribution)
    if "slope" not in outcome:
        return log_prob
    exact = outcome["slope"].any(1)
    slope = evaluate_basis(outcome["slope"], coefficients, 1).clamp(min=1e-30)
    log_pdf = DISTRIBUTIONS[distribution].log_pdf(upper.masked_fill(~exact, 0))
    return torch.where(exact, log_pdf + slope.log(), log_prob)


class NegativeLogLikelihood(nn.Module):
    """`log_likelihood` as a criterion."""

    def __init__(self, distribution: str) -> None:
        super().__init__()
        self.distribution = distribution

    def forward(self, latent: Tensor, targets: Mapping[str, Tensor]) -> Tensor:
        """Return each patient's loss."""
        return -log_likelihood(latent, targets, self.distribution)


def evaluate_basis(basis: Tensor, coefficients: Tensor, empty: float) -> Tensor:
    """Multiply row by row, giving `empty` where the basis is zero."""
    return (basis * coefficients).sum(1).masked_fill(~basis.any(1), empty)
