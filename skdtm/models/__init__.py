"""The estimators and their shared base."""

from skdtm.models._base import NetworkEstimator as NetworkEstimator
from skdtm.models._calibration import Calibration as Calibration
from skdtm.models._description import Description
from skdtm.models._genes import GeneInputs as GeneInputs
from skdtm.models._recalibrate import recalibrate
from skdtm.models._scans import ScanInputs as ScanInputs
from skdtm.models._unusual import refusals as refusals
from skdtm.models._view import ModelView
from skdtm.models.causal._classifier import CausalCNNClassifier
from skdtm.models.dtm._classifier import DTMClassifier
from skdtm.models.dtm._regressor import DTMRegressor
from skdtm.models.dtm._scale import OutcomeScale as OutcomeScale
from skdtm.models.exact._terms import LinearTerms as LinearTerms
from skdtm.models.frozen._backbone import Frozen as Frozen
from skdtm.models.fusion._classifier import MultimodalFusionClassifier
from skdtm.models.fusion._uncertainty import Uncertainty
from skdtm.models.survival._regressor import SurvivalCNNRegressor

__all__ = [
    "CausalCNNClassifier",
    "DTMClassifier",
    "DTMRegressor",
    "Description",
    "ModelView",
    "MultimodalFusionClassifier",
    "SurvivalCNNRegressor",
    "Uncertainty",
    "recalibrate",
]
