"""The estimators and their shared base."""

from skdtm.models._base import NetworkEstimator as NetworkEstimator
from skdtm.models._description import Description
from skdtm.models._labels import class_bases as class_bases
from skdtm.models._scan_mixin import ScanMixin as ScanMixin
from skdtm.models._view import ModelView
from skdtm.models.causal._classifier import CausalCNNClassifier
from skdtm.models.dtm._classifier import DTMClassifier
from skdtm.models.exact._estimates import find_gaps as find_gaps
from skdtm.models.exact._imputation import impute as impute
from skdtm.models.exact._ridge import Solver as Solver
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
