"""The base of transformation models: exact fits, starting points and intervals."""

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from skdtm._training import Recipe, Rows, TrainingNet
from skdtm._validation import Interval, Options, StrOptions
from skdtm.exceptions import SeparationWarning, listing
from skdtm.io._scan_cells import is_scan_column
from skdtm.models._base import NetworkEstimator
from skdtm.models._cohort import TrainingCohort
from skdtm.models._ensemble import Task
from skdtm.models._newton import LinearFit, fit_linear
from skdtm.models._scan_mixin import ScanMixin
from skdtm.models._summary import Ratio, summarise
from skdtm.nn import DISTRIBUTIONS, log_likelihood
from skdtm.preprocessing._checks import require_target

_MIN_START_GAP = 0.01  # softplus has no gradient left at a gap of zero
# A network finds only part of what the scans hold. Intervals allow that the rest
# would move a coefficient this much further, relative to the part that was found.
_UNLEARNED = 0.75


class TransformationModel(ScanMixin):
    """P(Y <= y) = F(h(y) - shift), for any basis of h.

    A subclass encodes y as the bases of `skdtm.nn.log_likelihood`, builds a
    `TransformationNetwork` and says in `_ratio` what a coefficient means.
    """

    _parameter_constraints: dict[str, Any] = {
        **NetworkEstimator._parameter_constraints,
        **ScanMixin._parameter_constraints,
        "distribution": [StrOptions(set(DISTRIBUTIONS))],
        "inner_split": [StrOptions({"rotating", "shared"})],
        "cross_fit": [
            Interval(Integral, 2, None, closed="left"),
            Options(Integral, {0}),
        ],
    }
    _structure: tuple[str, ...] = (*ScanMixin._structure, "distribution", "inner_split")
    distribution: str
    inner_split: str
    cross_fit: int

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the linear terms, in the user's own units.

        Beside a network, the estimates are cross-fitted: they come from an exact
        fit that adjusts for each patient's score from a network trained without
        that patient, and the intervals reach further in the direction in which
        that adjustment moved them. With ``cross_fit=0`` the estimates are `coef_`,
        and the intervals are blank.

        Parameters
        ----------
        level : float, default=0.95
            Coverage of the intervals.

        Returns
        -------
        DataFrame
            One row per term: the subtracted shift ``coef``, its ``se``, the
            ``ratio`` with ``ci_low`` and ``ci_high``, and ``p``. ``attrs["ratio"]``
            names the ratio and ``attrs["meaning"]`` explains it.
        """
        check_is_fitted(self)
        return self._summarise(level)

    def log_likelihood(self, X: Any, y: ArrayLike) -> np.ndarray:
        """Compute each patient's log-likelihood.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients.
        y : array-like of shape (n_rows,)
            Their outcomes.

        Returns
        -------
        ndarray of shape (n_rows,)
            The log probability, or log density, of each outcome.
        """
        frame = self._frame(X)
        y = require_target(type(self).__name__, frame, y)
        targets = self._encode_target(self._check_target(y, frame.index), reset=False)
        tensors = {name: torch.tensor(values) for name, values in targets.items()}
        latent = self._average(self._member_latents(self._rows(frame)))
        return log_likelihood(latent, tensors, self.distribution).numpy()

    def network_score(self, X: Any) -> np.ndarray:
        """Compute the part of the shift that comes from scans and nonlinear terms.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients.

        Returns
        -------
        ndarray of shape (n_rows,)
            The shift, up to a constant; higher means a higher outcome.
        """
        rows = self._rows(self._frame(X))
        return self.weights_ @ self._network_scores(rows, self.nets_)

    def adjusted_summary(
        self,
        X: Any,
        y: ArrayLike,
        scores: ArrayLike,
        folds: ArrayLike,
        groups: ArrayLike | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Tabulate the linear terms, adjusted for held-out network scores.

        This is the last step of cross-fitting, for scores that a cross-validation
        has already given. It reads no scan, and this model need not be fitted.

        Parameters
        ----------
        X : DataFrame
            The patients, with the columns that `fit` takes.
        y : array-like of shape (n_rows,)
            Their outcomes.
        scores : array-like of shape (n_rows,)
            Each patient's `network_score` under a model trained without them.
        folds : array-like of shape (n_rows,)
            Which model gave each score.
        groups : array-like of shape (n_rows,), optional
            Patient IDs; repeated ones give cluster-robust errors.
        level : float, default=0.95
            Coverage of the intervals.

        Returns
        -------
        DataFrame
            As from `summary`.
        """
        model = clone(self).set_params(image=None, mask=None)
        table = X.drop(columns=[name for name in X if is_scan_column(X[name])])
        cohort = model._training_cohort(table, y, None, groups, reset=True)
        model._estimate(cohort, _standardised(np.asarray(scores), np.asarray(folds)))
        return model._summarise(level)

    # Hooks

    def _ratio(self) -> Ratio:
        raise NotImplementedError

    def _nonlinear_terms(self) -> list[int]:
        """List the positions of the terms that also pass through a network."""
        return []

    def _has_network(self) -> bool:
        return bool(self.image_columns_ or self._nonlinear_terms())

    def _summarise(self, level: float) -> pd.DataFrame:
        shown = np.setdiff1d(
            np.arange(self.estimates_.shape[1]), self._nonlinear_terms()
        )
        terms = [self.encoder_.terms_[j] for j in shown]
        return summarise(terms, self.estimates_[:, shown], self._ratio(), level)

    # Fitting

    def _recipe(self, n_rows: int) -> Recipe:
        return replace(super()._recipe(n_rows), averaging=2.0, clip=1.0)

    def _n_splits(self) -> int:
        return self.n_members if self.inner_split == "rotating" else 1

    def _initialise(self, network: Any, train: Rows) -> None:
        start = fit_linear(train.inputs["table"], train.targets, self.distribution)
        network.start_at(start.theta, start.beta, _MIN_START_GAP)

    def _fit_cohort(self, cohort: TrainingCohort) -> None:
        if self._has_network():
            super()._fit_cohort(cohort)
        else:
            self._fit_exactly(cohort)
        betas = [net.module_.beta.detach().cpu().numpy() for net in self.nets_]
        self.coef_ = self.weights_ @ np.array(betas) / self.encoder_.scale_
        if self._has_network():
            self.estimates_ = np.outer([1, np.nan, 0], self.coef_)
            if self.cross_fit and len(self.coef_) > len(self._nonlinear_terms()):
                self._estimate(cohort, self._cross_fitted_scores(cohort))

    def _fit_exactly(self, cohort: TrainingCohort) -> None:
        fit = self._estimate(cohort)
        network: Any = self._build_network().double()
        network.start_at(fit.theta, fit.beta)
        self.log_likelihood_ = fit.log_likelihood
        self.weights_ = np.ones(1)
        self.nets_ = [TrainingNet.holding(network)]

    def _estimate(
        self, cohort: TrainingCohort, scores: np.ndarray | None = None
    ) -> LinearFit:
        """Fit the linear terms exactly, beside any scores, and set `estimates_`."""
        table, targets = cohort.rows.inputs["table"], cohort.rows.targets
        fit = plain = fit_linear(table, targets, self.distribution, cohort.patients)
        if scores is not None and scores.any():
            both = torch.cat([table, torch.tensor(scores)[:, None]], dim=1)
            fit = fit_linear(both, targets, self.distribution, cohort.patients)
        beta, se = fit.beta[: table.shape[1]], fit.se[: table.shape[1]]
        estimates = torch.stack([beta, se, _UNLEARNED * (beta - plain.beta)]).numpy()
        self.estimates_ = estimates / self.encoder_.scale_
        if (undetermined := np.isnan(estimates[1])).any():
            columns = dict.fromkeys(np.array(self.encoder_.columns_)[undetermined])
            warnings.warn(
                f"The data cannot determine the effect of {listing(columns)}: such a "
                "column is constant, repeats other columns or separates the outcomes. "
                "Its coefficient is shrunk and its interval is blank. Drop the column, "
                "or merge its rare categories.",
                SeparationWarning,
                stacklevel=2,
            )
        return fit

    def _cross_fitted_scores(self, cohort: TrainingCohort) -> np.ndarray:
        """Score each row with a network that neither trained nor validated on it."""
        folds = cohort.split.folds(self.cross_fit)
        scores = np.zeros(len(folds))
        if not folds.any():
            return scores
        tasks = []
        for fold in np.unique(folds):
            rows = cohort.rows.take(folds != fold)
            held_out = cohort.split.take(folds != fold).validation(
                self.validation_fraction
            )
            train, seed = rows.take(~held_out), cohort.seed()
            network = self._new_network(train, seed)
            tasks.append(Task(network, train, rows.take(held_out), seed))
        for fold, net in enumerate(self._train(tasks, "Cross-fitting intervals")):
            rows = cohort.rows.take(folds == fold)
            scores[folds == fold] = self._network_scores(rows, [net])[0]
        return _standardised(scores, folds)

    def _network_scores(self, rows: Rows, nets: list[TrainingNet]) -> np.ndarray:
        latents = self._member_latents(rows, nets)
        betas: Tensor = torch.stack([net.module_.beta.detach() for net in nets])
        linear = betas.to(latents) @ rows.inputs["table"].T
        return (-latents.mean(2) - linear).numpy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 1 knew no other way.
        super().__setstate__({"inner_split": "shared", **state})


def _standardised(scores: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Put the scores of different networks on one scale, without using outcomes."""
    by_fold = pd.Series(scores).groupby(folds)
    spread = by_fold.transform("std").to_numpy()
    centred = scores - by_fold.transform("mean").to_numpy()
    # A smaller spread is the rounding of a network that has learned nothing.
    return np.divide(centred, spread, out=np.zeros(len(scores)), where=spread > 1e-5)
