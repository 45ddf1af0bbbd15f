"""Bases of the classifiers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from sklearn.base import ClassifierMixin
from torch import Tensor

from skdtm._training import Rows, TrainingNet
from skdtm._validation import HasMethods
from skdtm.exceptions import DataError, listing
from skdtm.metrics import WeightedAUC
from skdtm.models._base import NetworkEstimator
from skdtm.models._cohort import TrainingCohort
from skdtm.models._labels import ordinal_ranks, select_classes
from skdtm.models._sampling import resample
from skdtm.preprocessing import check_labels

_MAX_CLASSES = 20  # more different numbers than this are a measurement


class NetworkClassifier(ClassifierMixin, NetworkEstimator):
    """Labels in, probabilities out. A subclass defines `_log_proba`."""

    _parameter_constraints: dict[str, Any] = {
        "sampler": [HasMethods(["fit_resample"]), None]
    }
    sampler: Any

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
        latents = self._member_latents(self._rows(self._frame(X)))
        return np.std([self._log_proba(x).exp().numpy() for x in latents], axis=0)

    def _log_proba(self, latent: Tensor) -> Tensor:
        """Map latents to log probabilities in the order of `classes_`."""
        raise NotImplementedError

    def _decide(self, proba: np.ndarray) -> np.ndarray:
        return proba.argmax(axis=1)

    def _check_target(self, y: Any, index: pd.Index) -> np.ndarray:
        return check_labels(y, index)

    def _fit_target(self, y: np.ndarray, order: list[Any] | None) -> None:
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise DataError(
                f"y holds only one class, {self.classes_[0]}; two are needed."
            )
        self.ranks_ = ordinal_ranks(self.classes_, order)

    def _encode_target(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Give each row's position in `classes_` as its ``"stratum"``."""
        codes = pd.Index(self.classes_).get_indexer(y)
        if (codes < 0).any():
            raise DataError(
                f"The model was fitted on the classes {listing(self.classes_)}, but y "
                f"holds {listing(np.unique(y[codes < 0]))}. Only a fresh fit, with "
                "warm_start=False, can add a class."
            )
        return {"stratum": codes}

    def _divide(self, cohort: TrainingCohort, mask: np.ndarray) -> tuple[Rows, Rows]:
        train, valid = super()._divide(cohort, mask)
        if self.sampler is None:
            return train, valid
        labels = self.classes_[train.targets["stratum"].numpy()]
        drawn = resample(self.sampler, train, labels, self.encoder_, cohort.seed())
        before, after = (
            rows.targets["stratum"].bincount(rows.targets["weight"], len(self.classes_))
            for rows in (train, drawn)
        )
        factors = torch.where(before * after > 0, after / before, 1)
        cohort.oversampling = factors.numpy()
        # Or validation would mistake the sampled prevalence for an error.
        weight = valid.targets["weight"] * factors[valid.targets["stratum"]]
        return drawn, replace(valid, targets={**valid.targets, "weight": weight})

    def _explained(
        self, rows: Rows, target: Any
    ) -> tuple[Callable[[Tensor, Any], Tensor], Sequence[Any]]:
        if target is None:
            proba = self._log_proba(self._average(self._member_latents(rows))).exp()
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


class SoftmaxClassifier(NetworkClassifier):
    """A classifier whose latent is logits, recalibrated on the validation rows.

    Sets `logit_scale_`, `logit_bias_` and `validation_auc_`.
    """

    _parameter_constraints: dict[str, Any] = {
        **NetworkClassifier._parameter_constraints,
        "calibrate": ["boolean"],
    }
    calibrate: bool

    def _check_target(self, y: Any, index: pd.Index) -> np.ndarray:
        labels = super()._check_target(y, index)
        declared = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        n_values = len(pd.unique(labels))
        if labels.dtype.kind in "iuf" and n_values > _MAX_CLASSES and not declared:
            raise DataError(
                f"y holds {n_values} different numbers, from {labels.min():g} to "
                f"{labels.max():g}, so it looks like a measurement. Cut it into a few "
                "classes, or use DTMClassifier, which knows their order. If they are "
                "unordered classes, pass y as a Categorical or as text."
            )
        return labels

    def _log_proba(self, latent: Tensor) -> Tensor:
        logits = self.logit_scale_ * latent + latent.new_tensor(self.logit_bias_)
        return logits.log_softmax(1)

    def _effects(self, latent: Tensor) -> Tensor:
        return latent - latent.mean(1, keepdim=True)

    def _finish(self, nets: list[TrainingNet], cohort: TrainingCohort) -> None:
        self.logit_scale_, self.logit_bias_ = 1.0, np.zeros(len(self.classes_))
        self.validation_auc_ = np.nan
        # A sampler has added this to the logits.
        excess = np.log(1 if cohort.oversampling is None else cohort.oversampling)
        if self.validation_masks_.any():
            self._calibrate(self._weigh(nets, cohort) - torch.tensor(excess), cohort)
        self.logit_bias_ = self.logit_bias_ - self.logit_scale_ * excess

    def _calibrate(self, latent: Tensor, cohort: TrainingCohort) -> None:
        codes = cohort.rows.targets["stratum"].numpy()
        weight = cohort.rows.targets["weight"].numpy() * cohort.originals
        counts = np.bincount(codes, weight, minlength=len(self.classes_))
        codes, weight = codes[self.validation_mask_], weight[self.validation_mask_]
        if self.calibrate:
            self.logit_scale_, self.logit_bias_ = fit_calibration(
                latent.numpy(), codes, weight, counts
            )
        if len(present := np.unique(codes)) > 1:
            scores = self._log_proba(latent).numpy()
            aucs = [
                WeightedAUC(codes == k, scores[:, k])(weight[None]) for k in present
            ]
            self.validation_auc_ = float(np.mean(aucs))


def fit_calibration(
    logits: np.ndarray, codes: np.ndarray, weight: np.ndarray, counts: np.ndarray
) -> tuple[float, np.ndarray]:
    """Fit one scale and a bias per class, so that mean risk equals prevalence.

    `counts` holds the class sizes in all training rows, which know the prevalence
    better than the validation rows do, even of a class that those lack.
    """
    prevalence = counts.clip(min=0.5) / counts.clip(min=0.5).sum()
    n_rows = np.count_nonzero(weight)
    share = (
        weight * prevalence[codes] / np.bincount(codes, weight)[codes].clip(min=1e-300)
    )
    share /= share.sum()
    centre = share @ logits
    logits = logits - centre  # the scale then leaves the class sizes alone
    observed = share @ logits[np.arange(len(codes)), codes]

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        scale, bias = point[0], point[1:]
        scaled = scale * logits + bias
        proba = softmax(scaled, axis=1)
        # A unit normal prior keeps the scale finite on a few separable rows.
        loss = share @ logsumexp(scaled, axis=1) - scale * observed - bias @ prevalence
        slope = share @ (proba * logits).sum(axis=1) - observed + (scale - 1) / n_rows
        gradient = np.r_[slope, share @ proba - prevalence]
        return loss + (scale - 1) ** 2 / (2 * n_rows), gradient

    bounds = [(0.05, None)] + [(None, None)] * len(counts)
    start = np.r_[1, np.log(prevalence)]
    best = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-12).x
    return float(best[0]), best[1:] - best[0] * centre
