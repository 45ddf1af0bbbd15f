"""The estimators and their shared base."""

from skdtm.models._causal import CausalCNNClassifier
from skdtm.models._description import Description
from skdtm.models._dtm import DTMClassifier
from skdtm.models._fusion import MultimodalFusionClassifier
from skdtm.models._survival import SurvivalCNNRegressor
from skdtm.models._uncertainty import Uncertainty
from skdtm.models._view import ModelView

__all__ = [
    "CausalCNNClassifier",
    "DTMClassifier",
    "Description",
    "ModelView",
    "MultimodalFusionClassifier",
    "SurvivalCNNRegressor",
    "Uncertainty",
]
