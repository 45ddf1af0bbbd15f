"""The plain models that a study adds: no information, and a regression."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skdtm.models import DTMClassifier, SurvivalCNNRegressor
from skdtm.preprocessing import TableEncoder
from skdtm.study.plan._outcomes import Classes, Outcome, Survival


def null_model(outcome: Outcome, device: str) -> Any:
    """Return the model that knows nothing about a patient."""
    if isinstance(outcome, Survival):
        return SurvivalCNNRegressor(device=device)
    return DummyClassifier() if isinstance(outcome, Classes) else DummyRegressor()


def regression_model(
    outcome: Outcome, n_features: int, y: np.ndarray, device: str
) -> Any:
    """Return a regression on the table, with a penalty wherever it could overfit.

    An overfitted baseline would make any model look good.
    """
    if isinstance(outcome, Survival):
        return SurvivalCNNRegressor(device=device)
    if not isinstance(outcome, Classes):
        return make_pipeline(Encode(), RidgeCV(np.logspace(-2, 4, 13)))
    if outcome.kind != "nominal":
        return DTMClassifier(device=device)
    # This prior gives the log odds a variance of about two, however wide the table.
    variance = 2 / n_features
    ridge = make_pipeline(Prior(variance), LogisticRegression(max_iter=1000))
    if np.unique_counts(outcome.codes(y)).counts.min() >= 10:
        grid = {"prior__variance": (variance * np.logspace(-1, 2, 7)).tolist()}
        ridge = GridSearchCV(ridge, grid, scoring="neg_log_loss", cv=3)
    return make_pipeline(Encode(), ridge)


class Encode(TransformerMixin, BaseEstimator):
    """The estimators' own table encoding, as a Pipeline step."""

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn the categories, fill values and scales."""
        self.encoder_ = TableEncoder().fit(X)
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        """Encode the rows."""
        return self.encoder_.transform(X)


class Prior(TransformerMixin, BaseEstimator):
    """Scale the terms so that a unit ridge penalty is a prior of this variance.

    scikit-learn calls the penalty `C` before version 1.10, and `alpha` from then on.
    """

    def __init__(self, variance: float = 1.0) -> None:
        self.variance = variance

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        """Fix the scale."""
        self.scale_ = np.sqrt(self.variance)
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Scale the terms."""
        return X * self.scale_
