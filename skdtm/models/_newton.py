"""Exact maximum likelihood for a transformation model with linear shifts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skdtm.nn._distributions import DISTRIBUTIONS
from skdtm.nn._likelihood import evaluate_basis, log_likelihood

# Curvatures are per unit of weight, for columns of about unit variance.
_RIDGE = 1e-12  # keeps the Hessian invertible, and moves no estimate visibly
_FLAT = 1e-8  # below this, the data say nothing about a direction
_PRIOR_SD = 2.5  # the weak normal prior that settles such directions
_MAX_STEPS = 200


@dataclass(frozen=True)
class LinearFit:
    """Estimates for P(Y <= y) = F(basis(y) @ theta - x @ beta).

    `se` is the standard error of `beta`, and NaN where separation or collinearity
    leaves a coefficient undetermined.
    """

    theta: Tensor
    beta: Tensor
    se: Tensor
    log_likelihood: float


def fit_linear(
    table: Tensor,
    targets: Mapping[str, Tensor],
    distribution: str,
    clusters: np.ndarray | None = None,
) -> LinearFit:
    """Maximise the likelihood by Newton's method, keeping theta increasing.

    `targets` holds the bases of `log_likelihood` and a frequency ``"weight"``.
    Where rows share a value of `clusters`, the errors are cluster-robust.
    """
    problem = _Problem(table, targets, distribution)
    k, total = problem.n_theta, float(problem.weight.sum())
    start = problem.start()
    penalty = _RIDGE * total * torch.eye(len(start), dtype=torch.float64)
    estimate, information, free = _maximise(problem, start, penalty)

    curvature, directions = torch.linalg.eigh(information)
    flat = directions[k:, curvature < _FLAT * total]
    undetermined = flat.norm(dim=1) > 1e-3
    if undetermined.any():
        # Only the flat directions are penalised, so the others keep their estimates.
        basis, size, _ = torch.linalg.svd(flat, full_matrices=False)
        basis = basis[:, size > 1e-3]
        penalty[k:, k:] += basis @ basis.T / _PRIOR_SD**2
        estimate, information, free = _maximise(problem, start, penalty)

    covariance = torch.linalg.inv(information[free][:, free])
    n_clusters = len(table) if clusters is None else len(np.unique(clusters))
    if clusters is not None and 1 < n_clusters < len(table):
        scores = problem.derivatives(estimate)[0][:, free]
        sums = scores.new_zeros(clusters.max() + 1, scores.shape[1])
        influence = sums.index_add_(0, torch.tensor(clusters), scores) @ covariance
        covariance = influence.T @ influence * n_clusters / (n_clusters - 1)
    se = covariance.diagonal()[int(free[:k].sum()) :].sqrt()
    return LinearFit(
        theta=estimate[:k].cumsum(0),
        beta=estimate[k:],
        se=se.masked_fill(undetermined, math.nan),
        log_likelihood=float(problem.weight @ problem.log_likelihood(estimate)),
    )


class _Problem:
    """The log-likelihood in (first theta, gaps between thetas, beta)."""

    def __init__(
        self, table: Tensor, targets: Mapping[str, Tensor], distribution: str
    ) -> None:
        self.table, self.targets, self.distribution = table, targets, distribution
        self.weight = targets["weight"]
        self.n_theta = targets["upper"].shape[1]
        # Each basis as a function of the gaps, then of beta.
        self.designs = {
            name: torch.cat([targets[name].flip(1).cumsum(1).flip(1), -table], dim=1)
            for name in ("lower", "upper", "slope")
            if name in targets
        }
        if "slope" in targets:
            self.designs["slope"][:, self.n_theta :] = 0

    def start(self) -> Tensor:
        """Spread theta as the outcomes spread over the basis, without any shift."""
        mass = self.weight @ (self.targets["lower"] + self.targets["upper"]).clamp(
            min=0
        )
        mass = mass / mass.sum() + 0.01
        levels = (mass.cumsum(0) - mass / 2) / mass.sum()
        theta = DISTRIBUTIONS[self.distribution].quantile(levels)
        return torch.cat(
            [theta[:1], theta.diff(), theta.new_zeros(self.table.shape[1])]
        )

    def coefficients(self, estimate: Tensor) -> Tensor:
        k = self.n_theta
        return estimate[:k].cumsum(0) - (self.table @ estimate[k:])[:, None]

    def log_likelihood(self, estimate: Tensor) -> Tensor:
        return log_likelihood(
            self.coefficients(estimate), self.targets, self.distribution
        )

    def derivatives(self, estimate: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's weighted gradient, and the observed information."""
        latent = DISTRIBUTIONS[self.distribution]
        coefficients = self.coefficients(estimate)
        log_prob = log_likelihood(coefficients, self.targets, self.distribution)
        first, second = {}, {}
        for name, sign in (("lower", -1), ("upper", 1)):
            end = evaluate_basis(self.targets[name], coefficients, math.nan)
            slope = sign * (latent.log_pdf(end) - log_prob).exp()
            first[name] = slope.nan_to_num(0)
            second[name] = (slope * (slope - latent.score(end))).nan_to_num(0)
        if "slope" in self.targets:
            exact = self.targets["slope"].any(1)
            with torch.enable_grad():
                value = end[exact].requires_grad_()
                score = latent.score(value)
                second["upper"][exact] = -torch.autograd.grad(score.sum(), value)[0]
            first["upper"][exact] = score.detach()
            first["slope"] = 1 / evaluate_basis(
                self.targets["slope"], coefficients, math.inf
            )
            second["slope"] = first["slope"] ** 2

        def weighted(values: Tensor, name: str) -> Tensor:
            return (self.weight * values)[:, None] * self.designs[name]

        both = (
            weighted(first["lower"] * first["upper"], "lower").T @ self.designs["upper"]
        )
        information = both + both.T
        scores = torch.zeros_like(self.designs["upper"])
        for name, design in self.designs.items():
            scores.addcmul_((self.weight * first[name])[:, None], design)
            information += weighted(second[name], name).T @ design
        return scores, information


def _maximise(
    problem: _Problem, estimate: Tensor, penalty: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the maximum, the information there, and the parameters off bounds."""
    floor = torch.full_like(estimate, -math.inf)
    floor[1 : problem.n_theta] = 0
    total = float(problem.weight.sum())

    def objective(point: Tensor) -> float:
        fit = problem.weight @ problem.log_likelihood(point)
        return float(fit - point @ penalty @ point / 2)

    value = objective(estimate)
    for _ in range(_MAX_STEPS):
        scores, information = problem.derivatives(estimate)
        gradient = scores.sum(0) - penalty @ estimate
        information = information + penalty
        step, free = _bounded_step(information, gradient, estimate <= floor)
        if gradient @ step < 1e-17 * total:
            break
        # Go no further than the first bound, and land on it exactly.
        room = torch.where(step < 0, (floor - estimate) / step, math.inf)
        length = min(1.0, float(room.min()))
        for _ in range(50):
            trial = torch.where(room <= length, floor, estimate + length * step)
            trial_value = objective(trial)
            if trial_value >= value - 1e-14 * total:
                break
            length /= 2
        else:
            break
        estimate, value = trial, trial_value
    return estimate, information, free


def _bounded_step(
    information: Tensor, gradient: Tensor, at_bound: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the Newton step that holds still whatever would cross its bound."""
    free = ~(at_bound & (gradient <= 0))
    while True:
        step = torch.zeros_like(gradient)
        step[free] = torch.linalg.solve(information[free][:, free], gradient[free])
        crossing = at_bound & (step < 0)
        if not crossing.any():
            return step, free
        free &= ~crossing
