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
from skdtm.preprocessing._encoder import TableEncoder
from skdtm.study._outcomes import Classes, Outcome, Survival


def null_model(outcome: Outcome) -> Any:
    """Return the model that knows nothing about a patient."""
    if isinstance(outcome, Survival):
        return SurvivalCNNRegressor()
    return DummyClassifier() if isinstance(outcome, Classes) else DummyRegressor()


def regression_model(outcome: Outcome, n_features: int, y: np.ndarray) -> Any:
    """Return a regression on the table, if there is one that would not overfit.

    An overfitted baseline would make any model look good.
    """
    narrow = n_features <= len(y) / 10
    if isinstance(outcome, Survival):
        return SurvivalCNNRegressor() if narrow else None
    if not isinstance(outcome, Classes):
        return make_pipeline(Encode(), RidgeCV(np.logspace(-2, 4, 13)))
    if narrow and outcome.kind != "nominal":
        return DTMClassifier()
    # This prior gives the log odds a variance of about two, however wide the table.
    ridge = LogisticRegression(C=2 / n_features, max_iter=1000)
    if np.unique_counts(outcome.codes(y)).counts.min() >= 10:
        grid = {"C": (ridge.C * np.logspace(-1, 2, 7)).tolist()}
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
