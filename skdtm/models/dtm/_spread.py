"""How much wider the errors are for new patients than for those of the fit."""

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from torch import Tensor

from skdtm.models._cohort import TrainingCohort
from skdtm.nn import DISTRIBUTIONS, log_likelihood

_N_FOLDS, _WIDEST = 5, 100


def widen(latent: Tensor, spread: float, distribution: str) -> Tensor:
    """Stretch each patient's distribution about its median."""
    median = DISTRIBUTIONS[distribution].quantile(latent.new_tensor(0.5))
    return median + (latent - median) / spread


def held_out_spread(
    latent: Tensor, cohort: TrainingCohort, rows: np.ndarray, distribution: str
) -> float:
    """Find the likeliest spread, at least one, for the held-out latents of `rows`."""
    targets = cohort.rows.take(rows).targets

    def loss(log_spread: float) -> float:
        widened = widen(latent, math.exp(log_spread), distribution)
        return -float(
            targets["weight"] @ log_likelihood(widened, targets, distribution)
        )

    limits = (0, math.log(_WIDEST))
    return math.exp(minimize_scalar(loss, bounds=limits, options={"xatol": 1e-4}).x)


def cross_validated_spread(cohort: TrainingCohort, distribution: str) -> float:
    """Give the spread of an exact fit, from folds that no seed or row order moves."""
    solver, targets = cohort.solver, cohort.rows.targets
    order = np.lexsort([solver.design.square().sum(1), targets["value"]])
    folds = replace(cohort.split, draws=order.argsort()).folds(_N_FOLDS)
    if not folds.any():
        return 1.0
    latent = solver.cross_validate(targets, folds)
    return held_out_spread(latent, cohort, np.ones(len(folds), bool), distribution)
