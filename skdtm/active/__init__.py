"""Active learning: choose the patients whose labels would teach a model most."""

from skdtm.active._classifier import ActiveLearningClassifier
from skdtm.active._curve import active_learning_curve
from skdtm.active._learner import ActiveLearner
from skdtm.active._query import (
    mixed_uncertainty,
    mixed_uncertainty_sampling,
    random_sampling,
)

__all__ = [
    "ActiveLearner",
    "ActiveLearningClassifier",
    "active_learning_curve",
    "mixed_uncertainty",
    "mixed_uncertainty_sampling",
    "random_sampling",
]
