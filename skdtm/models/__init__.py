"""The estimators and their shared base."""

from skdtm.models._dtm import DTMClassifier
from skdtm.models._survival import SurvivalCNNRegressor
from skdtm.models._view import ModelView

__all__ = ["DTMClassifier", "ModelView", "SurvivalCNNRegressor"]
