"""The methods that every transformation model offers."""

import inspect
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skdtm.io import is_scan_column
from skdtm.models._cohort import TrainingCohort
from skdtm.models.exact._curves import nonlinear_curves
from skdtm.models.exact._equation import cut_points, write_equation
from skdtm.models.exact._estimates import find_gaps
from skdtm.models.exact._imputation import impute
from skdtm.models.exact._scores import network_scores, standardised
from skdtm.models.exact._terms import LinearTerms, coefficients
from skdtm.models.frozen._terms import fit_readout
from skdtm.nn import log_likelihood
from skdtm.preprocessing import as_frame, require_target


def has_likelihood(model: Any) -> bool:
    """Hide a method from the one model that is not fitted by its likelihood."""
    if getattr(model, "loss", None) == "mse":
        raise AttributeError(
            "loss='mse' gives one time for each patient, with no distribution and no "
            "coefficients. Use loss='likelihood'."
        )
    return True


class LinearTermsMixin:
    """Shows the `LinearTerms` of an estimator, whose `_ratio` says what they mean."""

    linear_: LinearTerms

    @property
    def penalty_(self) -> dict[str, float]:
        """The ridge penalty of each block."""
        return self.linear_.penalties

    @property
    def network_weights_(self) -> dict[str, float]:
        """The weight that each of the network's terms has earned."""
        return self.linear_.network_weights

    @property
    def log_likelihood_(self) -> float:
        """The maximised log-likelihood of a model without a network."""
        if "log_likelihood" not in self.linear_.lessons[-1]:
            raise AttributeError("A model with scans or curves has no log_likelihood_.")
        return self.linear_.lessons[-1]["log_likelihood"]

    @property
    def coef_(self: Any) -> np.ndarray:
        """The beta of each term that predictions use, in the user's units."""
        # scikit-learn's selectors would take terms for columns, and cannot be told so.
        caller: Any = inspect.currentframe()
        if caller.f_back.f_globals["__name__"].startswith("sklearn.feature_selection"):
            raise AttributeError("coef_ follows terms; use feature_importances_.")
        check_is_fitted(self)
        has_likelihood(self)
        return coefficients(self._ensemble(), self.encoder_)

    @property
    def intercept_(self: Any) -> np.ndarray:
        """Minus each cut-point, or coefficient of h, in the user's units.

        For two classes, the log odds of the higher one are ``intercept_ + x @ coef_``.
        """
        coef = self.coef_
        return -cut_points(self._ensemble(), self.encoder_, coef)

    @available_if(has_likelihood)
    def equation(self: Any, at: ArrayLike | None = None) -> pd.DataFrame:
        """Write down the model that predicts, so that it can be applied by hand.

        Its coefficients are `coef_`. Those of `summary` differ where they come from
        multiple imputation, or are free of a penalty.

        Parameters
        ----------
        at : float or array-like, optional
            The times, or measured values, at which to give the baseline h. By default
            some round ones.

        Returns
        -------
        DataFrame
            A ``value`` for each row, whose ``part`` is the ``"intercept"``, a
            ``"cut-point"``, the ``"baseline"``, its ``"polynomial"`` or a
            ``"coefficient"``. The last also have their ``column``, the value
            ``if_missing``, and if penalised the limits ``low`` and ``high``, all in
            the user's units. The sentences in ``attrs["formula"]`` are printed above
            it; ``attrs["complete"]`` is False if scans or curves add to the shift.
        """
        check_is_fitted(self)
        return write_equation(self, at)

    @available_if(has_likelihood)
    def nonlinear_curves(self: Any, X: Any) -> pd.DataFrame:
        """Trace the effect of each `nonlinear` column.

        Several such columns pass through one network. Each curve is then the average
        over the patients' values of the others.

        Parameters
        ----------
        X : DataFrame or array-like
            Patients, whose central 95% each curve spans. No scan is read.

        Returns
        -------
        DataFrame
            A row for each ``column`` and round ``value``, or ``level`` of a category:
            the ``shift`` that it adds in `equation`; the ``effect``, which is that less
            the shift at the value nearest the median, or at the first level; and the
            effect as a ``ratio``, which ``attrs["ratio"]`` names.
        """
        check_is_fitted(self)
        frame = as_frame(self, X, reset=False, optional=self._fit_only_columns())
        ensemble, ratio, terms = self._ensemble(), self._ratio(), self.linear_.nonlinear
        return nonlinear_curves(ensemble, self.encoder_, terms, frame, ratio)

    @available_if(has_likelihood)
    def summary(self: Any, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the linear terms, in the user's own units.

        Where cells are missing, the estimates come from multiple imputation.
        Beside scans, they come from a penalised fit on fixed features of the scans,
        and on any scores that a network gave patients whom it was not trained on.
        Genes and nonlinear columns are adjusted for, and not listed.

        Parameters
        ----------
        level : float, default=0.95
            Coverage of the intervals.

        Returns
        -------
        DataFrame
            One row per term: the subtracted shift ``coef``, its ``se``, the
            ``ratio`` with ``ci_low`` and ``ci_high``, and ``p``. ``attrs["ratio"]``
            names the ratio, ``attrs["heading"]`` also its event, and
            ``attrs["meaning"]`` explains it.
        """
        check_is_fitted(self)
        return self.linear_.summary(self.encoder_.terms_, self._ratio(), level)

    @available_if(has_likelihood)
    def log_likelihood(self: Any, X: Any, y: ArrayLike) -> np.ndarray:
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
        targets = self._read_target(y, frame.index, slice(None), first=False)
        tensors = {name: torch.tensor(values) for name, values in targets.items()}
        latent = self._ensemble().latent(self._rows(frame))
        return log_likelihood(latent, tensors, self.distribution).numpy()

    @available_if(has_likelihood)
    def network_score(self: Any, X: Any) -> np.ndarray:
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
        rows, ensemble = self._rows(self._frame(X)), self._ensemble()
        return ensemble.average(network_scores(ensemble, rows)).numpy()

    @available_if(has_likelihood)
    def adjusted_summary(
        self: Any,
        X: Any,
        y: ArrayLike,
        scores: ArrayLike,
        folds: ArrayLike,
        groups: ArrayLike | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Tabulate the linear terms, adjusted for held-out network scores.

        This is `summary`, with the scores that a cross-validation has already given.
        It trains no network, and this model need not be fitted.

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
        if self.image is None:
            X = X.drop(columns=[name for name in X if is_scan_column(X[name])])
        model, cohort = clone(self)._prepared(X, y, groups)
        # A frozen backbone's scores hold nothing that its features do not.
        scores = np.asarray(scores) * (not cohort.described)
        scores = standardised(scores, np.asarray(folds))
        model.linear_.estimate(cohort, self.n_imputations, lambda: scores)
        return model.linear_.summary(model.encoder_.terms_, model._ratio(), level)

    @available_if(has_likelihood)
    def imputed_tables(self: Any, X: Any, y: ArrayLike) -> list[np.ndarray]:
        """Impute a table as `summary` does, for an analysis of your own.

        The tables owe something to the outcome, so never predict from them. This
        model need not be fitted.

        Parameters
        ----------
        X : DataFrame
            A table without scans or genes.
        y : array-like of shape (n_rows,)
            The outcomes.

        Returns
        -------
        list of ndarray of shape (n_rows, n_terms)
            The standardised terms: `n_imputations` times, or once if none is missing.
        """
        model = clone(self).set_params(penalty=None, image=None, mask=None)
        _, cohort = model._prepared(X, y, None)
        encoder, solver = cohort.encoder, cohort.solver
        missing, columns = encoder.missing(cohort.frame), np.array(encoder.columns_)
        if not (gaps := find_gaps(solver, missing, columns)):
            return [solver.design.numpy()]
        rows = cohort.patients.units, cohort.outcomes
        tables = impute(solver, gaps, cohort.rows.targets, self.n_imputations, *rows)
        return [completed.design.numpy() for completed, _ in tables]

    def _prepared(self: Any, X: Any, y: Any, groups: Any) -> tuple[Any, TrainingCohort]:
        """Bring a copy as far as its cohort and penalties."""
        cohort = self._cohort(X, y, None, groups, first=True)
        self.linear_ = self._linear_terms(cohort)
        self.linear_.prepare(cohort, self.penalty)
        return self, cohort

    def _fit_linear(self: Any, cohort: TrainingCohort) -> bool:
        """Fit penalties and frozen features; tell if a network is left to train."""
        if cohort.first:
            self.linear_ = self._linear_terms(cohort)
        self.linear_.prepare(cohort, self.penalty)
        if cohort.described:
            stretches = getattr(self, "image_term", None) == "intercept"
            fit_readout(cohort, self.scans_.frozen, stretches)
        return cohort.rows.scans is not None or bool(self.linear_.nonlinear)

    def _estimate_beside(self: Any, cohort: TrainingCohort) -> None:
        self.linear_.estimate_beside(
            cohort,
            partial(self._train, cohort, kind="crossfit"),
            0 if cohort.described else self.cross_fit,
            self.validation_fraction,
            self.n_imputations,
        )
