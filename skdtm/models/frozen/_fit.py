"""The penalised likelihood fit on frozen features, and its held-out scores."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from skdtm.models._cohort import TrainingCohort
from skdtm.models.exact._left_out import (
    Targets,
    held_out_terms,
    left_out,
    reach_of,
    shift_slopes,
)
from skdtm.models.exact._newton import LinearFit
from skdtm.models.exact._penalties import SCANS, retuned
from skdtm.models.exact._ridge import Solver
from skdtm.models.frozen._kernels import Basis, Kernels
from skdtm.nn import increasing, log_likelihood, unconstrained

_SLOPE_PRECISION = 4.0  # of a prior at one, on the factor that held-out scores earn
_POWERS = (0.0, 0.75, 1.5)
_STRETCHES = (0.0, 0.25, 0.5, 1.0)
# The held-out log-likelihood that a freer fit must gain.
_WORTHWHILE = 4.0


@dataclass(frozen=True)
class ScanFit:
    """Scores of shape (rows, outputs), each from a fit without the row's patient.

    `coef` gives them for new patients, from the design of `basis`, and `errors` holds
    draws of the error in the first output's.
    """

    held_out: Tensor
    basis: Basis
    coef: Tensor
    errors: Tensor
    penalty: float


def with_features(
    solver: Solver, kernels: Kernels, targets: Targets, evidence: Tensor
) -> tuple[Solver, Basis]:
    """Add the features to a solver, as one block whose penalty is then chosen."""
    blank = replace(solver, design=solver.design[:, :0], parts={})
    plain = {name: x for name, x in targets.items() if name != "offset"}
    theta = blank.fit(plain).theta.expand(len(evidence), -1)
    response = shift_slopes(theta, plain, solver.distribution)[0]
    basis = kernels.basis(response, solver.design)
    if not basis.design.shape[1]:  # all the scans are the same
        return solver, basis
    wider = solver.with_block(SCANS, basis.design)
    return retuned(wider, targets, evidence, solver.penalties), basis


def fit_scans(
    cohort: TrainingCohort,
    solver: Solver,
    kernels: Kernels,
    targets: Targets,
    n_draws: int = 0,
    stretches: bool = False,
) -> ScanFit:
    """Fit the features beside a solver's table.

    The first output shifts. With `stretches`, others move the gaps between thetas.
    """
    evidence, groups = torch.tensor(cohort.evidence), cohort.groups
    full, basis = with_features(solver, kernels, targets, evidence)
    n_outputs = targets["upper"].shape[1] if stretches else 1
    if full is solver:
        none = basis.design.new_zeros
        held_out = none(len(evidence), n_outputs)
        return ScanFit(held_out, basis, none(0, n_outputs), none(0, n_draws), np.inf)

    repeats = float(targets["weight"].sum() / evidence.sum())
    # The penalty counted each patient once, but several scans of one tell more. How
    # much more, only held-out patients can show.
    n_scans = len(evidence) / sum(map(len, groups))
    trials = []
    for power in _POWERS if n_scans > 1.2 else _POWERS[:1]:
        penalty = full.penalties[SCANS] / n_scans**power
        tried = replace(full, penalties={**full.penalties, SCANS: penalty})
        fit, scores = _held_out(tried, targets, groups)
        # A penalty also sets the size of the scores, which a refit may correct.
        check = solver.with_block(SCANS, scores[:, None], _SLOPE_PRECISION * repeats)
        refit = check.fit({**targets, "offset": targets.get("offset", 0) + scores})
        merit = refit.log_likelihood / repeats - _WORTHWHILE * (power > 0)
        trials.append((merit, refit, fit, scores, penalty))
    _, refit, fit, scores, penalty = max(trials, key=lambda trial: trial[0])
    own = full.parts[SCANS].columns
    factor = (1 + refit.beta[-1]).clamp(min=0)
    draws = np.random.RandomState(0).standard_normal((len(fit.beta), n_draws))
    errors = torch.linalg.cholesky(repeats * fit.covariance) @ torch.tensor(draws)
    found = ScanFit(
        factor * scores[:, None],
        basis,
        factor * fit.beta[own, None],
        factor * errors[own],
        penalty,
    )
    return (
        _stretched(found, solver, targets, evidence, groups) if n_outputs > 1 else found
    )


def _held_out(
    solver: Solver, targets: Targets, groups: list[Tensor]
) -> tuple[LinearFit, Tensor]:
    """Fit all rows, and score each one's scans as a fit without its patient would."""
    fit, own = solver.fit(targets), solver.parts[SCANS].columns
    return fit, held_out_terms(solver, fit, targets, groups)[:, own].sum(1)


def _stretched(
    shift: ScanFit,
    solver: Solver,
    targets: Targets,
    evidence: Tensor,
    groups: list[Tensor],
) -> ScanFit:
    """Add one scoring step for each gap, as far as held-out patients bear it out."""
    design, scores = shift.basis.design, shift.held_out
    fit = solver.fit({**targets, "offset": scores[:, 0]})
    n_gaps = len(fit.steps) - 1

    def log_prob(outputs: Tensor) -> Tensor:
        return log_likelihood(
            _latent(fit, solver, outputs), targets, solver.distribution
        )

    start = pad(scores, (0, n_gaps))
    with torch.enable_grad():
        point = start.clone().requires_grad_()
        slopes = torch.autograd.grad(log_prob(point).sum(), point)[0]
    # Each gap opens about the point at which that tells nothing of the shift.
    information = (evidence * slopes.T) @ slopes / evidence.sum()
    directions = torch.cat(
        [-information[:1, 1:] / information[0, 0], torch.eye(n_gaps)]
    )
    slopes, weight = slopes @ directions, targets["weight"]
    coef, held_out = [], []
    for slope in slopes.T:
        curvature = weight * (evidence @ slope.square() / evidence.sum())
        reach = reach_of(design, curvature, design.new_tensor(shift.penalty))
        coef.append((weight * slope) @ reach)
        fitted = design @ coef[-1]
        residual = weight * slope - curvature * fitted
        pull = left_out(design, reach, residual, curvature, groups)
        held_out.append(fitted - (design * pull).sum(1))
    steps, moves = (torch.stack(x, 1) @ directions.T for x in (coef, held_out))
    gains = [
        float(evidence @ log_prob(start + size * moves)) - _WORTHWHILE * (size > 0)
        for size in _STRETCHES
    ]
    size = _STRETCHES[int(np.nanargmax(gains))]
    total = pad(shift.coef, (0, n_gaps)) + size * steps
    return replace(shift, held_out=start + size * moves, coef=total)


def _latent(fit: LinearFit, solver: Solver, outputs: Tensor) -> Tensor:
    """Apply outputs as `TransformationNetwork` does."""
    raw = unconstrained(fit.theta) + pad(outputs[:, 1:], (1, 0))
    return increasing(raw) - (solver.design @ fit.beta + outputs[:, 0])[:, None]
