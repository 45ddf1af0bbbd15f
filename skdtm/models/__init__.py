"""The estimators and their shared base."""

from skdtm.models._description import Description
from skdtm.models._view import ModelView
from skdtm.models.causal._classifier import CausalCNNClassifier
from skdtm.models.dtm._classifier import DTMClassifier
from skdtm.models.fusion._classifier import MultimodalFusionClassifier
from skdtm.models.fusion._uncertainty import Uncertainty
from skdtm.models.survival._regressor import SurvivalCNNRegressor

__all__ = [
    "CausalCNNClassifier",
    "DTMClassifier",
    "Description",
    "ModelView",
    "MultimodalFusionClassifier",
    "SurvivalCNNRegressor",
    "Uncertainty",
]
