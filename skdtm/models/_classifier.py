"""The base of the classifiers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from torch import Tensor, nn

from skdtm._training import Recipe, Rows
from skdtm.exceptions import DataError, listing
from skdtm.models._base import Explained, NetworkEstimator
from skdtm.models._calibration import Calibration
from skdtm.models._cohort import TrainingCohort
from skdtm.models._ensemble import Ensemble
from skdtm.models._labels import ordinal_ranks, refuse_measurement, select_classes
from skdtm.models._sampling import apply_sampler
from skdtm.preprocessing import check_labels, declared_order


class NetworkClassifier(ClassifierMixin, NetworkEstimator):
    """Labels in, probabilities out; by default from logits that are recalibrated."""

    criterion: Any
    class_weight: Any
    sampler: Any
    calibrate: bool
    calibration_: Calibration

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Probabilities in the order of `classes_`.
        """
        return self._log_proba(self._latent(X)).exp().numpy()

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The most probable class, unless the model has a threshold.
        """
        chosen = self._decide(self.predict_proba(X))
        return self.classes_[chosen]

    def predict_spread(self, X: Any) -> np.ndarray:
        """Measure how much the members disagree; this is not a confidence interval.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Standard deviation of the members' probabilities; zero for one member.
        """
        rows = self._rows(self._frame(X))
        latents = self._ensemble().map(rows)
        return np.std([self._log_proba(x).exp().numpy() for x in latents], axis=0)

    @property
    def logit_scale_(self) -> float:
        """Factor by which recalibration multiplies the logits."""
        return self.calibration_.scale

    @property
    def logit_bias_(self) -> np.ndarray:
        """What it then adds to them."""
        return self.calibration_.bias

    @property
    def validation_auc_(self) -> float:
        """Macro one-vs-rest AUC on the validation rows."""
        return self.calibration_.auc

    def _log_proba(self, latent: Tensor) -> Tensor:
        """Map latents to log probabilities in the order of `classes_`."""
        return self.calibration_.log_proba(latent)

    def _decide(self, proba: np.ndarray) -> np.ndarray:
        return (proba * self.class_weight_).argmax(axis=1)

    def _read_target(
        self, y: Any, index: pd.Index, used: Any, first: bool
    ) -> dict[str, np.ndarray]:
        """Give each row's position in `classes_` as its ``"stratum"``."""
        labels = check_labels(y, index)[used]
        if first:
            self.classes_ = np.unique(labels)
            if len(self.classes_) < 2:
                raise DataError(
                    f"y holds only one class, {self.classes_[0]}; two are needed."
                )
            self.ranks_ = self._rank(y)
        codes = pd.Index(self.classes_).get_indexer(labels)
        if (codes < 0).any():
            raise DataError(
                f"The model was fitted on the classes {listing(self.classes_)}, but y "
                f"holds {listing(np.unique(labels[codes < 0]))}. Only a fresh fit, "
                "with warm_start=False, can add a class."
            )
        return {"stratum": codes}

    def _rank(self, y: Any) -> np.ndarray:
        """Give each of `classes_` its place on the outcome's scale."""
        refuse_measurement(self.classes_, y)
        return ordinal_ranks(self.classes_, declared_order(y))

    def _weigh_classes(self, cohort: TrainingCohort) -> None:
        """Set `class_weight_`, and give each row its class's."""
        codes, weight = (cohort.rows.targets[x].numpy() for x in ("stratum", "weight"))
        if len(np.unique(codes)) == len(self.classes_):  # a warm start may lack some
            self.class_weight_ = compute_class_weight(
                self.class_weight,
                classes=self.classes_,
                y=self.classes_[codes],
                sample_weight=weight,
            )
        cohort.rows.targets["class_weight"] = torch.tensor(self.class_weight_[codes])

    def _divide(self, cohort: TrainingCohort) -> None:
        super()._divide(cohort)
        if self.sampler is not None and self._samples(cohort):
            apply_sampler(self.sampler, cohort, self.classes_)

    def _samples(self, cohort: TrainingCohort) -> bool:
        return True

    def _criterion(self) -> Any:
        return nn.CrossEntropyLoss if self.criterion is None else self.criterion

    def _recipe(self, recipe: Recipe, cohort: TrainingCohort) -> Recipe:
        n_classes = len(self.classes_)
        return replace(
            recipe, criterion=self._criterion(), link=_as_logits, n_classes=n_classes
        )

    def _finish(self, ensemble: Ensemble, cohort: TrainingCohort) -> None:
        calibration = Calibration(1.0, np.zeros(len(self.classes_)))
        excess = np.log(cohort.oversampling)  # which a sampler has added to the logits
        if cohort.masks.any():
            held_out = ensemble.weigh(cohort.divisions, cohort.masks, cohort.rows)
            calibration = self._calibration(held_out.numpy() - excess, cohort)
        bias = calibration.bias - calibration.scale * excess
        self.calibration_ = replace(calibration, bias=bias)

    def _calibration(self, logits: np.ndarray, cohort: TrainingCohort) -> Calibration:
        return Calibration.fit(logits, cohort, len(self.classes_), self.calibrate)

    def _explained(self, rows: Rows, target: Any) -> Explained:
        if target is None:
            proba = self._log_proba(self._ensemble().latent(rows)).exp()
            predicted = self._decide(proba.numpy())
            chosen = np.eye(len(self.classes_))[predicted]
            targets = self.classes_[predicted].tolist()
        else:
            classes = select_classes(self.classes_, self.ranks_, target)
            chosen, targets = np.tile(classes, (len(rows), 1)), [target] * len(rows)

        def probability(latent: Tensor, positions: Any) -> Tensor:
            mask = latent.new_tensor(chosen[np.asarray(positions)])
            return (self._log_proba(latent).exp() * mask).sum(1)

        return probability, targets


def _as_logits(latent: Tensor) -> Tensor:
    return latent
