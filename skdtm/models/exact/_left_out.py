"""What a penalised fit would have been without each patient, in one Newton step."""

from collections.abc import Mapping

import torch
from torch import Tensor

from skdtm.models.exact._newton import LinearFit
from skdtm.models.exact._ridge import Solver
from skdtm.nn import log_likelihood

Targets = Mapping[str, Tensor]


def held_out_terms(
    solver: Solver, fit: LinearFit, targets: Targets, groups: list[Tensor]
) -> Tensor:
    """Give each row's design times the coefficients of a fit without its patient."""
    shift = solver.design @ fit.beta + targets.get("offset", 0)
    slope, curvature = (
        targets["weight"] * x
        for x in shift_slopes(fit.theta - shift[:, None], targets, solver.distribution)
    )
    centred = solver.design - curvature @ solver.design / curvature.sum()
    reach = reach_of(centred, curvature, solver.ridge())
    pull = left_out(centred, reach, slope, curvature, groups)
    return solver.design * (fit.beta - pull)


@torch.enable_grad()
def shift_slopes(
    latent: Tensor, targets: Targets, distribution: str
) -> tuple[Tensor, Tensor]:
    """Give each row's slope of the log-likelihood in the shift, and its curvature."""
    shift = latent.new_zeros(len(latent), requires_grad=True)
    total = log_likelihood(latent - shift[:, None], targets, distribution).sum()
    (slope,) = torch.autograd.grad(total, shift, create_graph=True)
    (second,) = torch.autograd.grad(slope.sum(), shift)
    return slope.detach().nan_to_num(0), (-second).nan_to_num(0).clamp(min=1e-12)


def reach_of(design: Tensor, curvature: Tensor, ridge: Tensor) -> Tensor:
    """Multiply the design by its coefficients' covariance, given the thetas."""
    precision = (curvature * design.T) @ design
    precision.diagonal().add_(ridge + 1e-8 * curvature.sum())
    return torch.cholesky_solve(design.T, torch.linalg.cholesky(precision)).T


def left_out(
    design: Tensor,
    reach: Tensor,
    slope: Tensor,
    curvature: Tensor,
    groups: list[Tensor],
) -> Tensor:
    """Say for each row how far its group has pulled the coefficients.

    This is one Newton step from the fit to all.
    """
    pull = torch.empty_like(design)
    for rows in groups:
        leverage = design[rows] @ reach[rows].mT
        rest = torch.eye(rows.shape[1]) - curvature[rows, None] * leverage
        own = torch.linalg.solve(rest, slope[rows, None])
        pull[rows] = own.mT @ reach[rows]
    return pull
