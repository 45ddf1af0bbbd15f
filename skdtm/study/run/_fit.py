"""Fit one model on one fold. This is all that a worker runs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from skdtm._wrappers import unwrap
from skdtm.exceptions import TrainingError
from skdtm.study.plan._inner import PATIENT, fit_by_patient
from skdtm.study.plan._outcomes import Classes, Outcome
from skdtm.study.plan._plan import MapRequest
from skdtm.study.run._maps import explain_fold


@dataclass(frozen=True)
class Job:
    """An unfitted model, its training and held-out rows, and what to bring back."""

    label: str
    estimator: Any
    outcome: Outcome
    X_train: pd.DataFrame
    y_train: np.ndarray
    groups: np.ndarray | None
    X_test: pd.DataFrame
    y_test: np.ndarray
    maps: MapRequest | None
    seed: int

    def run(self) -> dict[str, Any]:
        """Return plain data: predictions, image scores, training curves and maps."""
        try:
            return self._results(self._fit())
        except Exception as error:
            error.add_note(f"This happened in {self.label}.")
            raise

    def _fit(self) -> Any:
        model, X, y = clone(self.estimator), self.X_train, self.y_train
        if isinstance(self.outcome, Classes) and len(pd.unique(y)) == 1:
            # The only patient of the other class is held out: nothing can be learned.
            return DummyClassifier().fit(X, y)
        if self.groups is None:
            return model.fit(X, y)
        strata = self.outcome.strata(y)
        return fit_by_patient(model, X, y, self.groups, strata, self.seed)

    def _results(self, model: Any) -> dict[str, Any]:
        X = self.X_test
        if PATIENT in getattr(model, "feature_names_in_", ()):
            X = X.assign(**{PATIENT: -1})
        table = pd.DataFrame(self.outcome.predict(model, X, self.y_test, self.X_train))
        if table.isna().any(axis=None):
            raise TrainingError("The model predicted NaN for a held-out patient.")
        final, inputs = unwrap(model, X)
        return {
            "predictions": table,
            "scores": _network_scores(final, inputs, len(X)),
            "history": _history(final),
            "maps": self.maps and explain_fold(self.maps, model, X, self.outcome),
        }


def has_ratios(estimator: Any) -> bool:
    """Tell whether an estimator is a transformation model fitted by its likelihood."""
    return hasattr(estimator, "network_score")


def _network_scores(estimator: Any, inputs: Any, n_rows: int) -> np.ndarray:
    """Return what the network adds to the linear terms; NaN if that is unknown."""
    if not has_ratios(estimator):
        return np.full(n_rows, np.nan)
    if not estimator.describe().has_network:
        return np.zeros(n_rows)
    return estimator.network_score(inputs)


def _history(estimator: Any) -> pd.DataFrame:
    rows = [
        (member, epoch, record["train_loss"], record.get("valid_loss", np.nan))
        for member, net in enumerate(getattr(estimator, "nets_", ()))
        for epoch, record in enumerate(net.history, start=1)
    ]
    columns = {"member": int, "epoch": int, "train_loss": float, "valid_loss": float}
    return pd.DataFrame(rows, columns=list(columns)).astype(columns)
