"""Multiple imputation by chained equations, and Rubin's rules.

The outcome enters through the model's own likelihood (Bartlett and colleagues, 2015).
As a predictor in a regression, it would bias a strong hazard ratio towards one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from skdtm.models._newton import LinearFit
from skdtm.models._ridge import Solver
from skdtm.nn import log_likelihood

_BURN_IN, _SPACING = 8, 2  # rounds before the first table, and between tables
_N_CANDIDATES = 8
_MAX_PREDICTORS = 50


@dataclass(frozen=True)
class Gap:
    """Columns of a design, such as a category's indicators, that some `rows` lack."""

    columns: np.ndarray
    rows: np.ndarray


def impute(
    solver: Solver,
    gaps: Sequence[Gap],
    targets: Mapping[str, Tensor],
    patients: np.ndarray,
    n_imputations: int,
    clusters: np.ndarray | None = None,
) -> Iterator[tuple[Solver, LinearFit]]:
    """Yield the solver with completed designs, and their fits; the same in every run.

    In each round, the other columns propose values for a gap, and one of them is
    drawn by how likely it makes the patient's outcome.
    """
    random, weight = np.random.default_rng(0), targets["weight"].numpy()
    values, fit = solver.design.numpy().copy(), None
    predictors = [_predictors(values, gap) for gap in gaps]
    for gap in gaps:
        donors = random.choice(np.flatnonzero(~gap.rows), gap.rows.sum())
        values[np.ix_(gap.rows, gap.columns)] = values[np.ix_(donors, gap.columns)]
    outcomes = [{name: x[gap.rows] for name, x in targets.items()} for gap in gaps]

    for turn in range(-_BURN_IN, _SPACING * (n_imputations - 1) + 1):
        kept = turn >= 0 and turn % _SPACING == 0
        completed = replace(solver, design=torch.tensor(values))
        fit = completed.fit(targets, clusters if kept else None, fit)
        if kept:
            yield completed, fit
        root = np.linalg.cholesky(fit.covariance.numpy())
        beta = fit.beta.numpy() + root @ random.normal(size=len(root))
        # A Bayesian bootstrap, so that the proposals too are no surer than the data.
        drawn = weight * random.exponential(size=patients.max() + 1)[patients]
        for gap, chosen, outcome in zip(gaps, predictors, outcomes, strict=True):
            own = values[:, gap.columns]
            predicted = _regress(values[:, chosen], own, drawn)
            residuals = own - predicted
            donors = _neighbours(predicted, gap.rows, drawn, random)
            # With the present value among them, few candidates are enough.
            donors[0] = np.flatnonzero(gap.rows)
            effects = (residuals @ beta[gap.columns])[donors]
            shifts = values[gap.rows] @ beta + effects - effects[0]
            scores = _log_likelihoods(fit, shifts, outcome, solver.distribution)
            best = (scores + random.gumbel(size=scores.shape)).argmax(axis=0)
            values[np.ix_(gap.rows, gap.columns)] = (
                predicted[gap.rows] + residuals[donors[best, np.arange(len(best))]]
            )


def pool(estimates: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Give the estimate, variance and degrees of freedom; imputations come first."""
    m, within = len(estimates), variances.mean(axis=0)
    between = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
    with np.errstate(divide="ignore"):
        df = (m - 1) * (1 + within / between) ** 2
    return np.array([estimates.mean(axis=0), within + between, df])


def _predictors(matrix: np.ndarray, gap: Gap) -> np.ndarray:
    """List the other columns, or as many of the most related as the rows can bear."""
    others = np.setdiff1d(np.arange(matrix.shape[1]), gap.columns)
    most = np.clip((~gap.rows).sum() // 4, 5, _MAX_PREDICTORS)
    if len(others) <= most:
        return others
    known = matrix[~gap.rows] - matrix[~gap.rows].mean(axis=0)
    related = np.square(known[:, others].T @ known[:, gap.columns]).sum(axis=1)
    return others[np.argsort(-related, kind="stable")[:most]]


def _regress(
    predictors: np.ndarray, values: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    predictors = np.c_[predictors, np.ones(len(values))]
    weighted = predictors.T * (weight / weight.mean())
    gram = weighted @ predictors + 0.1 * np.eye(len(weighted))  # for collinear columns
    return predictors @ np.linalg.solve(gram, weighted @ values)


def _neighbours(
    predicted: np.ndarray,
    rows: np.ndarray,
    weight: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Draw patients whose prediction is near that of each of the `rows`.

    Their residuals keep a column's shape, such as its skew or its two values.
    """
    # Rounding lets equal patients tie, so that any of them may be drawn.
    key = predicted[:, predicted.var(axis=0).argmax()].round(9)
    order = np.argsort(key)
    mass = np.r_[0, weight[order].cumsum()] / weight.sum()
    reach = max(0.03, 10 / len(key))
    low = mass[np.searchsorted(key[order], key[rows], "left")] - reach
    high = mass[np.searchsorted(key[order], key[rows], "right")] + reach
    size = _N_CANDIDATES, len(low)
    places = random.uniform(low.clip(min=0), high.clip(max=1), size)
    return order[np.searchsorted(mass[1:-1], places)]


def _log_likelihoods(
    fit: LinearFit, shifts: np.ndarray, outcome: Mapping[str, Tensor], distribution: str
) -> np.ndarray:
    """Score shifts of shape (candidates, rows)."""
    total = torch.from_numpy(shifts) + outcome.get("offset", 0)
    bases = {
        name: outcome[name].repeat(len(shifts), 1)
        for name in outcome.keys() & {"lower", "upper", "slope"}
    }
    latent = fit.theta - total.reshape(-1, 1)
    return log_likelihood(latent, bases, distribution).view(shifts.shape).numpy()
