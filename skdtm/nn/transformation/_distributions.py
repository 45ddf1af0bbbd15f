"""Latent distributions of transformation models, in log space."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

__all__ = ["DISTRIBUTIONS", "Distribution"]

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Distribution:
    """A parameter-free distribution F with a log-concave density f.

    Attributes
    ----------
    log_cdf, log_sf, log_pdf : callable
        log F(z), log(1 - F(z)) and log f(z), accurate far into both tails.
    score : callable
        The derivative of `log_pdf`.
    quantile : callable
        The inverse of F.
    """

    log_cdf: Function
    log_sf: Function
    log_pdf: Function
    score: Function
    quantile: Function

    def mirrored(self) -> "Distribution":
        """Return the distribution of -Z."""
        return Distribution(
            log_cdf=lambda z: self.log_sf(-z),
            log_sf=lambda z: self.log_cdf(-z),
            log_pdf=lambda z: self.log_pdf(-z),
            score=lambda z: -self.score(-z),
            quantile=lambda p: -self.quantile(1 - p),
        )


def log1mexp(x: Tensor) -> Tensor:
    """Return log(1 - exp(x)) for x <= 0, finite even at zero."""
    return torch.log(-torch.expm1(x.clamp(max=-(torch.finfo(x.dtype).tiny ** 0.5))))


def _exp(z: Tensor) -> Tensor:
    """Continue exp along its tangent beyond 30, so that no gradient overflows."""
    capped = z.clamp(max=30)
    return capped.exp() * (1 + (z - capped))


def _gumbel_log_cdf(z: Tensor) -> Tensor:
    # Below -35 the function is the identity to double precision.
    return torch.where(z < -35, z, log1mexp(-_exp(z.clamp(min=-35))))


_MINIMUM_EXTREME_VALUE = Distribution(
    log_cdf=_gumbel_log_cdf,
    log_sf=lambda z: -_exp(z),
    log_pdf=lambda z: z - _exp(z),
    score=lambda z: 1 - _exp(z),
    quantile=lambda p: torch.log(-torch.log1p(-p)),
)

DISTRIBUTIONS = {
    "logistic": Distribution(
        log_cdf=logsigmoid,
        log_sf=lambda z: logsigmoid(-z),
        log_pdf=lambda z: 2 * logsigmoid(z) - z,
        score=lambda z: -torch.tanh(z / 2),
        quantile=torch.logit,
    ),
    "normal": Distribution(
        log_cdf=torch.special.log_ndtr,
        log_sf=lambda z: torch.special.log_ndtr(-z),
        log_pdf=lambda z: -(z**2 + math.log(2 * math.pi)) / 2,
        score=torch.neg,
        quantile=torch.special.ndtri,
    ),
    "cloglog": _MINIMUM_EXTREME_VALUE,
    "loglog": _MINIMUM_EXTREME_VALUE.mirrored(),
}
