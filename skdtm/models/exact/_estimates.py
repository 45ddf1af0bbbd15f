"""The estimates that `summary` shows: exact fits, pooled over imputations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from skdtm.models._cohort import TrainingCohort
from skdtm.models.exact._confounding import predicted_terms, shared_with_terms
from skdtm.models.exact._imputation import Gap, impute, pool
from skdtm.models.exact._newton import LinearFit
from skdtm.models.exact._penalties import GENES, SCANS
from skdtm.models.exact._ridge import Solver
from skdtm.nn import one_thread

_MAX_INCOMPLETE = 100  # columns; each costs a regression in every round
_IMPUTED_RANK = 48  # components of the scans, beside some fifty fits of imputation
_WEAK_PENALTY = 0.25  # a prior of two for a term's standard deviation
_GENE_DOUBT = (
    3  # the prior spread of confounding, over that of the genes' shrunk effect
)
_FEW_GENES = 0.05  # a patient who lacks a smaller share keeps the filled values


def find_gaps(
    solver: Solver, missing: np.ndarray, owners: np.ndarray
) -> list[Gap] | None:
    """Locate missing cells in the design; None if there are too many to impute.

    `missing` marks rows by terms, and `owners` names the column behind each term.
    """
    missing = missing & ~missing.all(axis=0)
    places = np.full(solver.n_terms, -1)
    places[solver.free] = np.arange(len(solver.free))
    gaps = []
    if GENES in solver.parts:
        # Only their joint effect matters here, so a patient's genes go together.
        share = missing[:, solver.parts[GENES].terms].mean(axis=1)
        if (rows := share > max(_FEW_GENES, np.median(share))).any():
            columns = np.setdiff1d(np.arange(solver.design.shape[1]), places)
            gaps.append(Gap(columns, rows))
    terms = np.flatnonzero(missing.any(axis=0) & (places >= 0))
    for own in pd.Series(terms).groupby(owners[terms]).unique():
        gaps.append(Gap(places[own], missing[:, own[0]]))
    return gaps if len(gaps) <= _MAX_INCOMPLETE else None


def estimate(
    solver: Solver,
    cohort: TrainingCohort,
    scores: np.ndarray | None,
    gaps: Sequence[Gap],
    n_imputations: int,
    fit: LinearFit | None,
) -> np.ndarray:
    """Give each term's estimate, error, allowance for bias and degrees of freedom.

    The fit adjusts for the cohort's fixed features and any `scores`, and is repeated
    on imputed tables if it has gaps. Only stored models have an allowance.
    """
    targets = {k: x for k, x in cohort.rows.targets.items() if k != "offset"}
    clusters, adjusted = cohort.patients.units, solver
    free = solver.design[:, : len(solver.free)]
    if GENES in solver.parts and free.shape[1]:
        # Genes confound at most in proportion to what they do themselves.
        fit = fit or solver.fit(targets)
        effect = (solver.design * fit.beta)[:, free.shape[1] :].sum(1).std()
        genes = solver.design[:, solver.parts[GENES].columns]
        shared = shared_with_terms(genes, free, cohort.groups)
        adjusted = solver.with_block("shared", _GENE_DOUBT * effect * shared)
        # Patients who lack their genes lack these columns too.
        joint = np.arange(free.shape[1], adjusted.design.shape[1])
        gaps = [Gap(joint, x.rows) if x.columns[0] in joint else x for x in gaps]
    if cohort.adjustment is not None:
        design, penalty = cohort.adjustment
        predicted = predicted_terms(design, free, cohort.groups)
        adjusted = adjusted.with_block("predicted", predicted, _WEAK_PENALTY)
        design = design[:, :_IMPUTED_RANK] if gaps else design
        adjusted = adjusted.with_block(SCANS, design, penalty)
    if scores is not None and scores.any():
        adjusted = adjusted.beside(torch.tensor(scores))
    if fit is None or adjusted is not solver:
        fit = adjusted.fit(targets, clusters)
    beta, variance = adjusted.effects(fit)
    df = np.full(solver.n_terms, np.inf)
    if gaps:
        tables = impute(
            adjusted, gaps, targets, n_imputations, clusters, cohort.outcomes
        )
        # NumPy and torch take turns here, and each one's idle threads hinder the other.
        with one_thread(), threadpool_limits(1, "blas"):
            each = np.array([completed.effects(own) for completed, own in tables])
        # Imputed values must not seem to settle what the known ones leave open.
        beta, variance, df = np.where(
            np.isnan(variance), [beta, variance, df], pool(each[:, 0], each[:, 1])
        )
    return np.array([beta, np.sqrt(variance), np.zeros_like(beta), df])


def describe_methods(
    solver: Solver | None, gaps: Sequence[Gap] | None, n_imputations: int
) -> list[str]:
    """Say how the estimates allow for missing cells and for wide blocks."""
    if solver is None or gaps is None:
        return [
            "The table is too wide for these patients to give ratios. Name the columns "
            "that need none in genes=."
        ]
    if gaps and not n_imputations:
        return ["Cells are missing and n_imputations=0, so there are no ratios."]
    methods = []
    if gaps:
        methods.append(
            f"Missing cells are handled by multiple imputation: {n_imputations} "
            "tables from chained equations that include the outcome, pooled by "
            "Rubin's rules."
        )
    if GENES in solver.parts:
        methods.append(
            "The genes are adjusted for under a ridge penalty, and through what they "
            "predict of each term."
        )
    return methods


def combine(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Average the estimates of two cohorts by their precision.

    Nothing shows whether they share patients. The same average of their errors holds
    even if they share all.
    """
    both = np.array([earlier, later])
    precision = np.nan_to_num(both[:, 1] ** -2)
    known = precision.any(axis=0)
    share = precision / np.where(known, precision.sum(axis=0), 1)
    joined = (share[:, None] * np.nan_to_num(both, posinf=0)).sum(axis=0)
    joined[3] = np.where(precision > 0, both[:, 3], np.inf).min(axis=0)
    return np.where(known, joined, later)
