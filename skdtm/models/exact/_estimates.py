"""The estimates that `summary` shows: exact fits, pooled over imputations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from skdtm.models._cohort import TrainingCohort
from skdtm.models.exact._imputation import Gap, impute, pool
from skdtm.models.exact._newton import LinearFit
from skdtm.models.exact._penalties import GENES
from skdtm.models.exact._ridge import Solver

# A network finds only part of what the scans hold. Intervals allow that the rest
# would move a coefficient this much further, relative to the part that was found.
_UNLEARNED = 0.75
_MAX_INCOMPLETE = 100  # columns; each costs a regression in every round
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

    The fit adjusts for any `scores`, and is repeated on imputed tables if it has gaps.
    """
    targets, clusters = cohort.rows.targets, cohort.patients.units
    adjusted, width = solver, solver.design.shape[1]
    if scores is not None and scores.any():
        adjusted = solver.beside(torch.tensor(scores))

    alone = None

    def effects(completed: Solver, fit: LinearFit) -> np.ndarray:
        nonlocal alone  # each starts at the last
        beta, variance = plain = completed.effects(fit)
        if adjusted is not solver:
            without = replace(completed, design=completed.design[:, :width])
            alone = without.fit(targets, start=alone)
            plain = without.effects(alone)
        return np.array([beta, variance, _UNLEARNED * (beta - plain[0])])

    beta, variance, allowance = effects(
        adjusted, fit or adjusted.fit(targets, clusters)
    )
    df = np.full(solver.n_terms, np.inf)
    if gaps:
        tables = impute(
            adjusted, gaps, targets, n_imputations, clusters, cohort.outcomes
        )
        each = np.array([effects(*completed) for completed in tables])
        # Imputed values must not seem to settle what the known ones leave open.
        beta, variance, df = np.where(
            np.isnan(variance), [beta, variance, df], pool(each[:, 0], each[:, 1])
        )
        allowance = each[:, 2].mean(axis=0)
    return np.array([beta, np.sqrt(variance), allowance, df])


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
        methods.append("The genes are adjusted for under a ridge penalty.")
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
