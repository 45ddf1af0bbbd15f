"""What differs between classes, survival and numbers: predicting and scoring."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from skdtm._wrappers import unwrap
from skdtm.metrics._calibration import judged_event
from skdtm.metrics._classification import ClassScores, encode
from skdtm.metrics._kaplan_meier import step_values
from skdtm.metrics._time_scores import ErrorScores, SurvivalScores

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Classes:
    """A binary, ordinal or nominal outcome.

    `labels` run from lowest to highest. For an ordinal outcome, `cut` is the
    position of the last label below the event that ROC and calibration curves show.
    """

    name: str
    labels: list[Any]
    cut: int | None

    @property
    def kind(self) -> str:
        """The outcome's type, in a word."""
        if len(self.labels) == 2:
            return "binary"
        return "nominal" if self.cut is None else "ordinal"

    @property
    def event(self) -> str:
        """The event that `risk` predicts, in words."""
        if self.labels == [0, 1] and not {"<", ">"}.isdisjoint(self.name):
            return self.name  # itself a condition, such as "mrs > 2"
        if self.cut is None:
            return f"{self.name} = {self.labels[-1]}"
        return f"{self.name} > {self.labels[self.cut]}"

    def codes(self, labels: Any) -> np.ndarray:
        """Return the position of each label."""
        return encode(labels, pd.Index(self.labels))

    def strata(self, y: np.ndarray) -> np.ndarray:
        """Return what folds should share evenly."""
        return self.codes(y)

    def observed(self, y: np.ndarray) -> Columns:
        """Return the outcome as columns of the predictions."""
        return {"observed": y}

    def predict(self, model: Any, X: Any, y: np.ndarray, X_train: Any) -> Columns:
        """Predict held-out rows, with a probability for every label of the cohort."""
        # A class that training lacked gets half a patient's share. With none, one
        # patient would decide the log-likelihood of every model.
        proba = np.full((len(X), len(self.labels)), 0.5 / (len(X_train) + 1))
        classes, predicted = model.classes_, np.asarray(model.predict(X)).ravel()
        if y.dtype == bool:  # XGBoost answers with 0 and 1
            classes, predicted = np.asarray(classes, bool), predicted.astype(bool)
        seen = self.codes(classes)
        rest = 1 - proba[0, 0] * (len(self.labels) - len(seen))
        proba[:, seen] = rest * np.asarray(model.predict_proba(X), dtype=float)
        columns = dict(zip(self._columns, proba.T, strict=True))
        return {"predicted": predicted, **columns}

    def proba(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the probabilities in a table of predictions."""
        return frame[self._columns].to_numpy()

    def risk(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return who had the `event`, and its predicted probability."""
        return judged_event(self.codes(frame["observed"]), self.proba(frame), self.cut)

    def scores(self, frame: pd.DataFrame) -> ClassScores:
        """Prepare to score resamples of one model's predictions."""
        codes, chosen = self.codes(frame["observed"]), self.codes(frame["predicted"])
        return ClassScores(codes, self.proba(frame), chosen, self.labels, self.cut)

    def verdicts(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Put the truth and the prediction into the same few words."""
        if self.cut is None:
            return frame[["observed", "predicted"]].astype(str)
        event, risk = self.risk(frame)
        return _sides(frame, event, risk > 0.5, self.labels[self.cut])

    @property
    def _columns(self) -> list[str]:
        return [f"p[{label}]" for label in self.labels]


@dataclass(frozen=True)
class Survival:
    """Times to an event, scored at `times`, among which is `cut`."""

    name: str
    times: list[float]
    cut: float
    kind = "survival"

    def strata(self, y: np.ndarray) -> np.ndarray:
        """Return what folds should share evenly."""
        return y["event"].astype(int)

    def observed(self, y: np.ndarray) -> Columns:
        """Return the outcome as columns of the predictions."""
        return {"time": y["time"], "event": y["event"]}

    def target(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the outcome in a table of predictions."""
        return np.asarray(frame[["event", "time"]].to_records(index=False))

    def predict(self, model: Any, X: Any, y: np.ndarray, X_train: Any) -> Columns:
        """Predict whatever the model can: a time, curves and the likelihood."""
        final, inputs = unwrap(model, X)
        predicted, curves = np.asarray(model.predict(X), dtype=float), None
        if is_regressor(model):
            columns = {"predicted": predicted, "risk": -predicted}
            if hasattr(final, "log_likelihood"):
                columns["nll"] = -final.log_likelihood(inputs, y)
                curves = final.predict_survival_function(inputs, self.times)
        else:
            # scikit-survival predicts risks, each fold on a scale of its own.
            known = np.sort(model.predict(X_train))
            share = np.linspace(0, 1, len(known))
            columns = {"risk": np.interp(predicted, known, share)}
            if hasattr(final, "predict_survival_function"):
                curves = [
                    step_values(curve.x, curve(curve.x), self.times)
                    for curve in final.predict_survival_function(inputs)
                ]
        if curves is not None:
            columns |= dict(zip(self._columns, np.transpose(curves), strict=True))
        return columns

    def curves(self, frame: pd.DataFrame) -> np.ndarray | None:
        """Return the survival probabilities at `times`, if the model gave any."""
        if _given(frame, self._columns[0]) is None:
            return None
        return frame[self._columns].to_numpy()

    def scores(self, frame: pd.DataFrame) -> SurvivalScores:
        """Prepare to score resamples of one model's predictions."""
        return SurvivalScores(
            self.target(frame),
            frame["risk"].to_numpy(),
            np.array(self.times),
            self.cut,
            self.curves(frame),
            _given(frame, "predicted"),
            _given(frame, "nll"),
        )

    def verdicts(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Say who outlived the cut; those censored before it are left out."""
        frame = frame[frame["event"] | (frame["time"] > self.cut)]
        late, said = frame["time"] > self.cut, frame["predicted"] > self.cut
        return _sides(frame, late, said, f"{self.cut:g}")

    @property
    def _columns(self) -> list[str]:
        return [f"survival[{time:g}]" for time in self.times]


@dataclass(frozen=True)
class Number:
    """A measured outcome, for any scikit-learn regressor."""

    name: str
    kind = "continuous"

    def strata(self, y: np.ndarray) -> np.ndarray:
        """Return what folds should share evenly: nothing."""
        return np.zeros(len(y), dtype=int)

    def observed(self, y: np.ndarray) -> Columns:
        """Return the outcome as columns of the predictions."""
        return {"observed": y}

    def predict(self, model: Any, X: Any, y: np.ndarray, X_train: Any) -> Columns:
        """Predict held-out rows."""
        return {"predicted": np.asarray(model.predict(X), dtype=float).ravel()}

    def scores(self, frame: pd.DataFrame) -> ErrorScores:
        """Prepare to score resamples of one model's predictions."""
        return ErrorScores(frame["observed"].to_numpy(), frame["predicted"].to_numpy())


Outcome = Classes | Survival | Number
OUTCOMES = {"Classes": Classes, "Survival": Survival, "Number": Number}


def _given(frame: pd.DataFrame, column: str) -> np.ndarray | None:
    if column not in frame or frame[column].isna().all():
        return None
    return frame[column].to_numpy()


def _sides(frame: pd.DataFrame, true: Any, said: Any, cut: Any) -> pd.DataFrame:
    words = np.array([f"≤ {cut}", f"> {cut}"])
    sides = {"observed": true, "predicted": said}
    return pd.DataFrame(
        {name: words[np.asarray(side, int)] for name, side in sides.items()},
        frame.index,
    )
