"""The threshold that maximises sensitivity times specificity."""

import numpy as np
from sklearn.metrics import roc_curve
from torch import Tensor

from skdtm.models._cohort import TrainingCohort


def cross_validated_latent(cohort: TrainingCohort) -> tuple[Tensor | None, np.ndarray]:
    """Cross-validate the exact fit, which itself needs no validation rows."""
    folds, solver = cohort.split.folds(5), cohort.solver
    everyone = np.ones(len(folds), bool)
    if not folds.any() or cohort.rows.targets["stratum"].bincount().min() < 2:
        return None, everyone
    return solver.cross_validate(cohort.rows.targets, folds), everyone


def gmean_threshold(
    cohort: TrainingCohort, event: int, risk: Tensor | None, rows: np.ndarray
) -> float:
    """Choose the threshold on the held-out `risk` of some `rows`."""
    positive = cohort.rows.targets["stratum"].numpy() == event
    weight = cohort.rows.targets["weight"].numpy()
    if risk is None or len(np.unique(positive[rows])) < 2:
        # A class is too rare to hold out. For calibrated risks the prevalence maximises
        # sensitivity plus specificity, which is the next best thing.
        return float(np.average(positive, weights=weight))
    fpr, tpr, cuts = roc_curve(
        positive[rows], risk, sample_weight=weight[rows], drop_intermediate=False
    )
    best = 1 + np.argmax((tpr * (1 - fpr))[1:])
    # Any cut down to the next lower risk does as well, so take the middle.
    return float(cuts[best : best + 2].mean())
