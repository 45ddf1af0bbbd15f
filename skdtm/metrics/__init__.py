"""Scores, intervals and tests: arrays in, numbers out."""

from skdtm.metrics._concordance import (
    concordance_index,
    time_dependent_auc,
    uno_concordance_index,
)
from skdtm.metrics._kaplan_meier import kaplan_meier
from skdtm.metrics._survival_errors import (
    brats_metrics,
    brier_scores,
    integrated_brier_score,
)
from skdtm.metrics._survival_scorers import (
    EventStratifiedKFold,
    concordance_scorer,
    neg_integrated_brier_scorer,
    uno_concordance_scorer,
)

__all__ = [
    "EventStratifiedKFold",
    "brats_metrics",
    "brier_scores",
    "concordance_index",
    "concordance_scorer",
    "integrated_brier_score",
    "kaplan_meier",
    "neg_integrated_brier_scorer",
    "time_dependent_auc",
    "uno_concordance_index",
    "uno_concordance_scorer",
]
