"""The base of transformation models: exact fits, starting points and intervals."""

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from numbers import Integral, Real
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
from skdtm.exceptions import DataError, SeparationWarning, listing
from skdtm.io import is_scan_column
from skdtm.models._base import NetworkEstimator
from skdtm.models._cohort import TrainingCohort
from skdtm.models._ensemble import Task
from skdtm.models._genes import GENE_CONSTRAINTS, find_genes
from skdtm.models._scan_mixin import ScanMixin
from skdtm.models.exact._estimates import combine, describe_methods, estimate, find_gaps
from skdtm.models.exact._lessons import Lesson, first_lesson, next_lesson
from skdtm.models.exact._penalties import (
    TABLE,
    gene_terms,
    limits,
    penalised_blocks,
    ratio_solver,
    tuned_solver,
)
from skdtm.models.exact._refit import MIN_GAP, Member, earned_weights
from skdtm.models.exact._summary import Ratio, summarise
from skdtm.nn import DISTRIBUTIONS, Network, log_likelihood
from skdtm.preprocessing import require_target


class TransformationModel(ScanMixin):
    """P(Y <= y) = F(h(y) - shift), for any basis of h.

    A subclass encodes y as the bases of `skdtm.nn.log_likelihood`, builds a
    `TransformationNetwork` and says in `_ratio` what a coefficient means.
    """

    _parameter_constraints: dict[str, Any] = {
        **NetworkEstimator._parameter_constraints,
        **ScanMixin._parameter_constraints,
        **GENE_CONSTRAINTS,
        "penalty": [
            StrOptions({"auto"}),
            Interval(Real, 0, None, closed="neither"),
            None,
        ],
        "n_imputations": [
            Interval(Integral, 2, None, closed="left"),
            Options(Integral, {0}),
        ],
        "distribution": [StrOptions(set(DISTRIBUTIONS))],
        "inner_split": [StrOptions({"rotating", "shared"})],
        "cross_fit": [
            Interval(Integral, 2, None, closed="left"),
            Options(Integral, {0}),
        ],
    }
    _structure: tuple[str, ...] = (
        *ScanMixin._structure,
        "distribution",
        "gene_graph",
        "inner_split",
    )
    genes: Any
    gene_graph: Any
    penalty: float | str | None
    n_imputations: int
    distribution: str
    inner_split: str
    cross_fit: int
    estimates_: np.ndarray
    methods_: list[str]
    lessons_: list[Lesson]
    network_weights_: dict[str, float]

    @property
    def coef_(self) -> np.ndarray:
        """The beta of each term that predictions use, in the user's units."""
        # scikit-learn's selectors would take terms for columns, and cannot be told so.
        caller: Any = inspect.currentframe()
        if caller.f_back.f_globals["__name__"].startswith("sklearn.feature_selection"):
            raise AttributeError("coef_ follows terms; use feature_importances_.")
        check_is_fitted(self)
        betas = [net.module_.beta.detach().cpu().numpy() for net in self.nets_]
        return self.weights_ @ np.array(betas) / self.encoder_.scale_

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the linear terms, in the user's own units.

        Where cells are missing, the estimates come from multiple imputation.
        Beside a network, the estimates are cross-fitted: they come from an exact
        fit that adjusts for each patient's score from a network trained without
        that patient, and the intervals reach further in the direction in which
        that adjustment moved them. With ``cross_fit=0`` the intervals are blank.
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
        targets = self._encode_target(self._check_target(y, frame.index))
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
        model._choose_penalties(cohort)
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
        hidden = [*self._nonlinear_terms(), *self._gene_terms()]
        shown = np.setdiff1d(np.arange(self.estimates_.shape[1]), hidden)
        terms = [self.encoder_.terms_[j] for j in shown]
        ratio = self._ratio()
        ratio = replace(ratio, meaning=" ".join([ratio.meaning, *self.methods_]))
        return summarise(terms, self.estimates_[:, shown], ratio, level)

    def _gene_terms(self) -> np.ndarray:
        return gene_terms(self.encoder_, self.gene_inputs_)

    # Fitting

    def _fit_inputs(self, frame: pd.DataFrame, weight: np.ndarray) -> None:
        reserved = [*self._fit_only_columns(), *self._find_images(frame)]
        self.gene_inputs_ = find_genes(frame, reserved, self.genes, self.gene_graph)
        super()._fit_inputs(frame, weight)

    def _recipe(self, n_rows: int) -> Recipe:
        return replace(super()._recipe(n_rows), averaging=2.0, clip=1.0)

    def _n_splits(self) -> int:
        return self.n_members if self.inner_split == "rotating" else 1

    def _initialise(self, network: Any, train: Rows, cohort: TrainingCohort) -> None:
        solver = cohort.solver.take(train.targets["row"])
        start = solver.fit(train.targets)
        network.start_at(start.theta, solver.beta(start), MIN_GAP)

    def _resumed(self, network: Any, cohort: TrainingCohort) -> Network:
        network = super()._resumed(network, cohort)
        if not self._absent_lessons(cohort):  # the heads will be judged afresh
            network.shrink({name: 1 / x for name, x in self.network_weights_.items()})
        return network

    def _train(self, tasks: Sequence[Task], label: str) -> list[TrainingNet]:
        # Gradient steps know no ridge penalty, and would undo it.
        fixed = torch.full((len(self.encoder_.terms_),), TABLE in self.penalty_)
        fixed[self._gene_terms()] = True
        for task in tasks:
            task.network.fixed = fixed if fixed.any() else None  # type: ignore[assignment]
        return super()._train(tasks, label)

    def _fit_cohort(self, cohort: TrainingCohort) -> None:
        if not (self._has_network() or cohort.fine_tuning):
            self.lessons_ = []  # an exact fit has no use for a warm start
        absent = self._absent_lessons(cohort)
        self._choose_penalties(cohort)
        lesson: Lesson = {}
        if self._has_network():
            super()._fit_cohort(cohort)
            self._estimate_beside_network(cohort)
        else:
            lesson = self._fit_exactly(cohort, absent)
            self._estimate(cohort)
        if absent and "estimates" in absent[-1]:
            self.estimates_ = combine(absent[-1]["estimates"], self.estimates_)
            self.methods_.append(
                "These estimates are averaged with earlier ones, and their errors "
                "allow that the patients were the same. For narrower ones, fit all."
            )
        n_rows = len(cohort.rows)
        lesson |= {"n_rows": n_rows, "digest": cohort.digest(n_rows)}
        self.lessons_ = [*absent, {**lesson, "estimates": self.estimates_}]

    def _absent_lessons(self, cohort: TrainingCohort) -> list[Lesson]:
        """List what earlier fits learned from patients who are not among these."""
        return list(
            takewhile(
                lambda lesson: lesson["digest"] != cohort.digest(lesson["n_rows"]),
                getattr(self, "lessons_", []),
            )
        )

    def _measure_importances(
        self, nets: list[TrainingNet], cohort: TrainingCohort
    ) -> None:
        if not self._absent_lessons(cohort):  # a few new patients show no spread
            super()._measure_importances(nets, cohort)

    def _choose_penalties(self, cohort: TrainingCohort) -> None:
        blocks = penalised_blocks(
            cohort, self.encoder_, self.gene_inputs_, self.penalty
        )
        if not hasattr(self, "limits_"):
            self.limits_ = limits(cohort.rows.inputs["table"], blocks)
            cohort.rows = self._limited(cohort.rows)
        cohort.solver = tuned_solver(cohort, blocks, self.penalty, self.distribution)
        if not self._absent_lessons(cohort):
            self.penalty_ = dict(cohort.solver.penalties)

    def _rows(self, frame: pd.DataFrame) -> Rows:
        rows = super()._rows(frame)
        return self._limited(rows) if hasattr(self, "limits_") else rows

    def _limited(self, rows: Rows) -> Rows:
        bound = torch.tensor(self.limits_)
        table = rows.inputs["table"].clamp(-bound, bound)
        return replace(rows, inputs={**rows.inputs, "table": table})

    def _fit_exactly(self, cohort: TrainingCohort, absent: list[Lesson]) -> Lesson:
        table, targets = cohort.rows.inputs["table"], cohort.rows.targets
        if not absent:
            lesson = first_lesson(cohort.solver, cohort.solver.fit(targets))
        elif "steps" in absent[-1]:
            lesson = next_lesson(absent[-1], table, targets, self.distribution)
        else:
            raise DataError(
                "This model was saved before skdtm 0.3, and does not record how much "
                "its patients taught it, so new ones would replace them. Call fit on "
                "all the patients."
            )
        network: Any = self._build_network().double()
        theta = torch.tensor(lesson["steps"]).cumsum(0)
        network.start_at(theta, torch.tensor(lesson["beta"]))
        self.log_likelihood_ = lesson["log_likelihood"]
        self.weights_, self.network_weights_ = np.ones(1), {}
        nets = [TrainingNet.holding(network)]
        self._measure_importances(nets, cohort)
        self.nets_ = nets
        return lesson

    def _finish(self, nets: list[TrainingNet], cohort: TrainingCohort) -> None:
        """Shrink the heads to what they earn, and refit the linear terms beside them.

        Training saw only some rows; a model of the table alone would have had all.
        """
        if self._absent_lessons(cohort):  # a refit would forget those patients
            return super()._finish(nets, cohort)
        networks, rows = self._place(nets, cohort.rows)
        members = [self._member(network, rows, cohort) for network in networks]
        masks = np.resize(self.validation_masks_, (len(nets), len(rows)))
        self.network_weights_ = weights = earned_weights(
            members, masks, cohort.evidence
        )
        for member, mask in zip(members, masks, strict=True):
            member.network.shrink(weights)
            member.refit(~mask, weights)
        super()._finish(nets, cohort)
        for member in members:
            member.refit(np.ones(len(rows), bool), weights)

    def _member(self, network: Any, rows: Rows, cohort: TrainingCohort) -> Member:
        widths: dict[str, int] = {}

        def run(network: Any, batch: dict[str, Tensor]) -> Tensor:
            image = batch["image"]
            features = None if image is None else network.backbone(image)
            outputs = network.outputs(features, batch["table"])
            widths.update({name: x.shape[1] for name, x in outputs.items()})
            return torch.cat(list(outputs.values()), dim=1)

        parts = self._map(network, run, rows).double().split(list(widths.values()), 1)
        outputs = dict(zip(widths, parts, strict=True))
        return Member(network, outputs, cohort.rows, cohort.solver)

    def _estimate_beside_network(self, cohort: TrainingCohort) -> None:
        hidden = {*self._nonlinear_terms(), *self._gene_terms()}
        if self.cross_fit and len(self.encoder_.terms_) > len(hidden):
            return self._estimate(cohort, self._cross_fitted_scores(cohort))
        self.estimates_, self.methods_ = (
            np.outer([1, np.nan, 0, np.nan], self.coef_),
            [],
        )
        if self.encoder_.missing(cohort.frame).any():
            score = self.weights_ @ self._network_scores(cohort.rows, self.nets_)
            targets = {**cohort.rows.targets, "offset": torch.tensor(score)}
            self._estimate(replace(cohort, rows=replace(cohort.rows, targets=targets)))
            self.estimates_[1] = np.nan

    def _estimate(
        self, cohort: TrainingCohort, scores: np.ndarray | None = None
    ) -> None:
        """Set `estimates_`, adjusted for any scores, and say how in `methods_`."""
        columns, frame = np.array(self.encoder_.columns_), cohort.frame
        blocks = penalised_blocks(
            cohort, self.encoder_, self.gene_inputs_, self.penalty
        )
        table = torch.from_numpy(self.encoder_.transform(frame))
        solver = ratio_solver(cohort, blocks, table)
        gaps = solver and find_gaps(solver, self.encoder_.missing(frame), columns)
        self.methods_ = describe_methods(solver, gaps, self.n_imputations)
        if solver is None or gaps is None or (gaps and not self.n_imputations):
            self.estimates_ = np.full((4, len(columns)), np.nan)
            return
        self.estimates_ = estimate(solver, cohort, scores, gaps, self.n_imputations)
        self.estimates_[:3] /= self.encoder_.scale_
        undetermined = np.isnan(self.estimates_[1])
        undetermined[self._gene_terms()] = False
        if undetermined.any() and not self._absent_lessons(cohort):
            warnings.warn(
                "The data cannot determine the effect of "
                f"{listing(dict.fromkeys(columns[undetermined]))}: such a "
                "column is constant, repeats other columns or separates the outcomes. "
                "Its coefficient is shrunk and its interval is blank. Drop the column, "
                "or merge its rare categories.",
                SeparationWarning,
                stacklevel=2,
            )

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
            network = self._new_network(train, seed, cohort)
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


def _standardised(scores: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Put the scores of different networks on one scale, without using outcomes."""
    by_fold = pd.Series(scores).groupby(folds)
    spread = by_fold.transform("std").to_numpy()
    centred = scores - by_fold.transform("mean").to_numpy()
    # A smaller spread is the rounding of a network that has learned nothing.
    return np.divide(centred, spread, out=np.zeros(len(scores)), where=spread > 1e-5)
