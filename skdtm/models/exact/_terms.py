"""The linear terms of a transformation model, from their first fit to `summary`."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from skdtm._training import Division, Rows
from skdtm.exceptions import DataError, SeparationWarning, listing
from skdtm.models._cohort import TrainingCohort
from skdtm.models._ensemble import Ensemble
from skdtm.models.exact._estimates import combine, describe_methods, estimate, find_gaps
from skdtm.models.exact._lessons import Lesson, first_lesson, next_lesson
from skdtm.models.exact._newton import LinearFit
from skdtm.models.exact._penalties import (
    gene_terms,
    limits,
    penalised_blocks,
    ratio_solver,
    tuned_solver,
)
from skdtm.models.exact._refit import MIN_GAP, Member, earned_weights, members_of
from skdtm.models.exact._scores import cross_fitted_scores, validation_scores
from skdtm.models.exact._summary import Ratio, summarise
from skdtm.models.frozen._terms import adjustment
from skdtm.nn import TransformationNetwork
from skdtm.preprocessing import TableEncoder

_ADJUSTED = (
    "Scans and nonlinear columns are adjusted for through fixed features, under a "
    "ridge penalty, and through what those predict of each term."
)


@dataclass
class LinearTerms:
    """What a transformation model knows of its table, besides the network's beta.

    Attributes
    ----------
    nonlinear, hidden : list of int
        The terms that also pass through a network; and those and the genes, which
        have no ratio.
    penalties, network_weights : dict of str to float
        As in the estimators.
    estimates : ndarray of shape (4, n_terms)
        As `summarise` takes them, with sentences on their `methods`.
    lessons : list of dict
        What each cohort so far has taught.
    """

    distribution: str
    nonlinear: list[int]
    hidden: list[int]
    penalties: dict[str, float] = field(default_factory=dict)
    network_weights: dict[str, float] = field(default_factory=dict)
    estimates: np.ndarray = field(default_factory=lambda: np.zeros((4, 0)))
    methods: list[str] = field(default_factory=list)
    lessons: list[Lesson] = field(default_factory=list)

    @classmethod
    def of(
        cls, cohort: TrainingCohort, distribution: str, nonlinear: Sequence[str] = ()
    ) -> "LinearTerms":
        """Lay out the terms of a first cohort."""
        terms = np.flatnonzero(np.isin(cohort.encoder.columns_, nonlinear)).tolist()
        genes = gene_terms(cohort.encoder, cohort.genes).tolist()
        return cls(distribution, terms, [*terms, *genes])

    def prepare(self, cohort: TrainingCohort, penalty: float | str | None) -> None:
        """Choose the penalties, and give the cohort its solver."""
        blocks, encoder = penalised_blocks(cohort, penalty), cohort.encoder
        if blocks and cohort.first:
            encoder.limits_ = limits(cohort.rows.inputs["table"], blocks)
            table = torch.from_numpy(encoder.transform(cohort.frame))
            cohort.rows = replace(cohort.rows, inputs={"table": table})
        cohort.solver = tuned_solver(cohort, blocks, penalty, self.distribution)
        if not cohort.n_absent:
            self.penalties = dict(cohort.solver.penalties)

    def solve(
        self, cohort: TrainingCohort, network: TransformationNetwork, n_imputations: int
    ) -> TransformationNetwork:
        """Fit a model of linear terms, beside any scores of a frozen backbone."""
        table, targets = cohort.rows.inputs["table"], cohort.rows.targets
        fit = cohort.solver.fit(targets, cohort.patients.units)
        if not cohort.n_absent:
            lesson = first_lesson(cohort.solver, fit)
        elif "steps" in (earlier := self.lessons[cohort.n_absent - 1]):
            lesson = next_lesson(earlier, table, targets, self.distribution)
        else:
            raise DataError(
                "This model was saved by skdtm 0.2.0 or earlier, and does not record "
                "how much its patients taught it, so new ones would replace them. Call "
                "fit on all the patients."
            )
        theta = torch.tensor(lesson["steps"]).cumsum(0)
        network.double().start_at(theta, torch.tensor(lesson["beta"]))
        if "scores" in cohort.rows.inputs:
            self.network_weights = {"image": 1.0}
            del lesson["log_likelihood"]
            outputs = {"image": cohort.rows.inputs["scores"].sum(1)}
            if outputs["image"].shape[1] > 1 and not cohort.n_absent:
                member = Member(network, outputs, cohort.rows, cohort.solver)
                member.refit(np.ones(len(table), bool), self.network_weights)
        self.estimate(cohort, n_imputations, fit=fit)
        self._remember(cohort, lesson)
        return network

    def start(
        self, network: Any, train: Rows, cohort: TrainingCohort, fresh: bool
    ) -> None:
        """Start a new network at the exact fit, or let a fitted one train on."""
        solver = cohort.solver
        if fresh:
            fit = solver.take(train.targets["row"]).fit(train.targets)
            network.start_at(fit.theta, solver.beta(fit), MIN_GAP)
        elif not cohort.n_absent:  # the heads will be judged afresh
            network.shrink({name: 1 / x for name, x in self.network_weights.items()})
        if solver.parts:  # gradient steps know no ridge penalty, and would undo it
            network.fixed = torch.ones(solver.n_terms, dtype=torch.bool)
            network.fixed[solver.free] = False

    def settle(
        self, ensemble: Ensemble, cohort: TrainingCohort, most: float = 1
    ) -> Tensor | None:
        """Shrink the heads to what they earn, and refit the linear terms beside them.

        Training saw only some rows; a model of the table alone would have had all.
        Returns the held-out latents from before the last refit, if there are any.
        """
        # A refit would forget any patients who are not here.
        members = [] if cohort.n_absent else members_of(ensemble, cohort)
        masks = np.resize(cohort.masks, (len(members), len(cohort.rows)))
        if members:
            self.network_weights = earned_weights(members, masks, cohort.evidence, most)
        cohort.scores = validation_scores(members, masks)
        for member, mask in zip(members, masks, strict=True):
            member.network.shrink(self.network_weights)
            member.refit(~mask, self.network_weights)
        held_out = None
        if cohort.masks.any():
            held_out = ensemble.weigh(cohort.divisions, cohort.masks, cohort.rows)
        for member in members:
            member.refit(np.ones(len(cohort.rows), bool), self.network_weights)
        return held_out

    def estimate_beside(
        self,
        cohort: TrainingCohort,
        train: Callable[[Sequence[Division]], Ensemble],
        cross_fit: int,
        fraction: float,
        n_imputations: int,
    ) -> None:
        """Estimate the terms beside a network, of which they use held-out scores."""
        anew = partial(cross_fitted_scores, cohort, train, cross_fit, fraction)
        scoring = anew if cross_fit else lambda: cohort.scores
        self.estimate(cohort, n_imputations, scoring)
        self._remember(cohort, {})

    def has_ratios(self, cohort: TrainingCohort) -> bool:
        """Tell whether `summary` lists any term."""
        return len(cohort.encoder.terms_) > len(self.hidden)

    def estimate(
        self,
        cohort: TrainingCohort,
        n_imputations: int,
        scoring: Callable[[], np.ndarray | None] | None = None,
        fit: LinearFit | None = None,
    ) -> None:
        """Set `estimates` from exact fits; `fit` is the cohort's own, if at hand.

        With `scoring`, they adjust for fixed features and for the held-out scores that
        it gives. That may train networks, so it is called only if a ratio needs them.
        """
        encoder, solver = cohort.encoder, ratio_solver(cohort)
        columns = np.array(encoder.columns_)
        missing = encoder.missing(cohort.frame)
        gaps = None if solver is None else find_gaps(solver, missing, columns)
        self.methods = describe_methods(solver, gaps, n_imputations)
        if solver is None or gaps is None or (gaps and not n_imputations):
            self.estimates = np.full((4, len(columns)), np.nan)
            return
        fit, scores = fit if solver is cohort.solver else None, None
        if not self.has_ratios(cohort):
            cohort.adjustment = None
        elif scoring is not None:
            cohort.adjustment, scores = adjustment(cohort, self.nonlinear), scoring()
        if cohort.adjustment is not None:
            self.methods.append(_ADJUSTED)
        self.estimates = estimate(solver, cohort, scores, gaps, n_imputations, fit)
        self.estimates[:3] /= encoder.scale_
        undetermined = columns[solver.free][np.isnan(self.estimates[1, solver.free])]
        if len(undetermined) and not cohort.n_absent:
            warnings.warn(
                "The data cannot determine the effect of "
                f"{listing(dict.fromkeys(undetermined))}: such a column is constant, "
                "repeats other columns or separates the outcomes. Its coefficient is "
                "shrunk and its interval is blank. Drop the column, or merge its rare "
                "categories.",
                SeparationWarning,
                stacklevel=2,
            )

    def summary(self, terms: Sequence[str], ratio: Ratio, level: float) -> pd.DataFrame:
        """Tabulate the terms that have a ratio."""
        shown = np.setdiff1d(np.arange(len(terms)), self.hidden)
        ratio = replace(ratio, meaning=" ".join([ratio.meaning, *self.methods]))
        names = [terms[j] for j in shown]
        return summarise(names, self.estimates[:, shown], ratio, level)

    def _remember(self, cohort: TrainingCohort, lesson: Lesson) -> None:
        earlier = self.lessons[: cohort.n_absent]
        if (
            earlier
            and "estimates" in earlier[-1]
            and np.isfinite(self.estimates[1]).any()
        ):
            self.methods.append(
                "These estimates are averaged with earlier ones, and their errors "
                "allow that the patients were the same. For narrower ones, fit all."
            )
        if earlier and "estimates" in earlier[-1]:
            self.estimates = combine(earlier[-1]["estimates"], self.estimates)
        self.lessons = [*earlier, {**lesson, "estimates": self.estimates}]


def coefficients(ensemble: Ensemble, encoder: TableEncoder) -> np.ndarray:
    """Give the beta that predictions use, in the user's units."""
    betas = [net.module_.beta.detach().cpu().numpy() for net in ensemble.nets]
    return ensemble.weights @ np.array(betas) / encoder.scale_
