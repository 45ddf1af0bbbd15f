"""Fit one model on one fold. This is all that a worker runs."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from skdtm._wrappers import unwrap
from skdtm.exceptions import DataWarning, SeparationWarning, TrainingError
from skdtm.models import NetworkEstimator
from skdtm.nn import ConvBackbone
from skdtm.study.plan._inner import PATIENT, fit_by_patient
from skdtm.study.plan._outcomes import Classes, Outcome
from skdtm.study.plan._plan import MapRequest
from skdtm.study.run._maps import explain_fold


@dataclass(frozen=True)
class Job:
    """An unfitted model, its training and held-out rows, and what to bring back.

    A `quiet` model reads measures that the user did not choose, and shows no ratios.
    """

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
    quiet: bool

    def run(self) -> dict[str, Any]:
        """Return plain data: predictions, image scores, training curves and maps.

        Its ``"warnings"`` come along, to be given once and in the user's process.
        """
        try:
            with warnings.catch_warnings(record=True) as caught:
                if self.quiet:
                    warnings.simplefilter("ignore", SeparationWarning)
                    warnings.simplefilter("ignore", DataWarning)
                results = self._results(self.fit())
        except Exception as error:
            error.add_note(f"This happened in {self.label}.")
            raise
        return results | {"warnings": [(str(w.message), w.category) for w in caught]}

    def fit(self) -> Any:
        """Return the model, fitted on the training rows."""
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
            "fitted": _fitted(final) if isinstance(final, NetworkEstimator) else {},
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


def _fitted(model: Any) -> dict[str, Any]:
    """Note what one of skdtm's models settled for itself in training."""
    said, scans = model.describe(), {}
    for column, (grid, scaling) in said.readings.items():
        scans[column] = {
            "kind": "intensity" if scaling.is_intensity else scaling.method,
            "shape": list(grid.shape),
            "voxel_size": list(grid.voxel_size),
            "normalize": scaling.method,
            "in_mni": grid.in_mni,
        }
    parts = [part for net in model.nets_[:1] for part in net.module_.modules()]
    return {
        "frozen": said.frozen,
        "filters": [n for x in parts if isinstance(x, ConvBackbone) for n in x.filters],
        "scans": scans,
        "threshold": getattr(model, "threshold_", None),
        "penalised": [name for name, x in getattr(model, "penalty_", {}).items() if x],
    }


def _history(estimator: Any) -> pd.DataFrame:
    rows = [
        (member, epoch, record["train_loss"], record.get("valid_loss", np.nan))
        for member, net in enumerate(getattr(estimator, "nets_", ()))
        for epoch, record in enumerate(net.history, start=1)
    ]
    columns = {"member": int, "epoch": int, "train_loss": float, "valid_loss": float}
    return pd.DataFrame(rows, columns=list(columns)).astype(columns)
