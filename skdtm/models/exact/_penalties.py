"""Which terms of a cohort's table are penalised, and how much."""

from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from skdtm.exceptions import DataError, listing
from skdtm.models._cohort import TrainingCohort
from skdtm.models._genes import GeneInputs
from skdtm.models.exact._left_out import held_out_terms
from skdtm.models.exact._ridge import Block, Solver
from skdtm.nn import log_likelihood, one_thread
from skdtm.preprocessing import TableEncoder

TABLE, GENES, GRAPH, SCANS = "table", "genes", "graph", "scans"

# A table is narrow with this many terms, or with this many events for each.
_FEW_TERMS, _EVENTS_PER_TERM = 10, 5
_EVENTS_PER_RATIO = 2  # with fewer, maximum likelihood gives too many false alarms
_MAX_FREE_TERMS = 2000
_MAX_DEVIATIONS = 3.0
_MAX_DOUBLINGS = 16
_WORTHWHILE = 0.1  # a gain in the held-out log-likelihood


def gene_terms(encoder: TableEncoder, genes: GeneInputs | None) -> np.ndarray:
    """Give the term of each gene column."""
    if genes is None:
        return np.arange(0)
    counts = pd.Series(encoder.columns_).value_counts().reindex(genes.columns)
    if len(text := counts.index[counts != 1]):
        raise DataError(
            f"The gene column {listing(map(repr, text))} holds text. Give numbers, or "
            "two labels."
        )
    terms = pd.Series(np.arange(len(encoder.columns_)), encoder.columns_)
    return terms[genes.columns].to_numpy(copy=True)


def penalised_blocks(
    cohort: TrainingCohort, penalty: float | str | None
) -> dict[str, Block]:
    """Lay out the blocks that the `penalty` parameter asks for."""
    encoder, genes = cohort.encoder, cohort.genes
    own = gene_terms(encoder, genes)
    clinical = np.setdiff1d(np.arange(len(encoder.terms_)), own)
    wide = len(clinical) > max(_FEW_TERMS, _n_events(cohort) / _EVENTS_PER_TERM)
    blocks = {}
    if penalty is None and len(clinical) > _MAX_FREE_TERMS:
        raise DataError(
            f"penalty=None takes at most {_MAX_FREE_TERMS} terms, but the table has "
            f"{len(clinical)}. Use penalty='auto'."
        )
    asked = penalty != "auto" and genes is None and len(clinical)
    if penalty is not None and (wide or asked):
        blocks[TABLE] = Block(clinical)
    if genes is not None:
        blocks[GENES] = Block(own)
        if len(genes.graph.edges):
            blocks[GRAPH] = Block(own, genes.smooth)
    return blocks


def limits(table: Tensor, blocks: Mapping[str, Block]) -> np.ndarray:
    """Say how many standard deviations of each term count.

    Among hundreds of skewed columns, nearly every patient is an outlier in some.
    """
    low, high = table.aminmax(dim=0)
    two_valued = ((table == low) | (table == high)).all(0)
    own = torch.where(two_valued, high.maximum(-low), _MAX_DEVIATIONS).numpy()
    found = np.full(table.shape[1], np.inf)
    for block in blocks.values():
        found[block.terms] = own[block.terms]
    return found


def tuned_solver(
    cohort: TrainingCohort,
    blocks: Mapping[str, Block],
    penalty: float | str | None,
    distribution: str,
) -> Solver:
    """Choose the penalty of each block, unless `penalty` gives it."""
    table, targets = cohort.rows.inputs["table"], cohort.rows.targets
    solver = Solver.build(table, blocks, distribution)
    if not blocks:
        return solver
    given = {}
    if penalty is not None and penalty != "auto":
        given[GENES if GENES in blocks else TABLE] = float(penalty)
    solver = retuned(solver, targets, torch.tensor(cohort.evidence), given)
    chosen = solver.penalties.keys() - given.keys()
    return _borne_out(solver, chosen, cohort) if chosen else solver


@one_thread()
def _borne_out(solver: Solver, names: Set[str], cohort: TrainingCohort) -> Solver:
    """Double these penalties together, for as long as held-out patients gain.

    The marginal likelihood allows for the uncertainty of the coefficients, which
    predictions do not. Times and fine scales would be predicted far too surely.
    """
    targets, evidence = cohort.rows.targets, torch.tensor(cohort.evidence)
    tried, fit, best = solver, None, -np.inf
    for _ in range(_MAX_DOUBLINGS):
        fit = tried.fit(targets, start=fit)
        shift = held_out_terms(tried, fit, targets, cohort.groups).sum(1, keepdim=True)
        held_out = log_likelihood(fit.theta - shift, targets, solver.distribution)
        if (merit := float(evidence @ held_out)) < best + _WORTHWHILE:
            break
        solver, best = tried, merit
        doubled = {name: 2 * solver.penalties[name] for name in names}
        tried = replace(solver, penalties={**solver.penalties, **doubled})
    return solver


def retuned(
    solver: Solver,
    targets: Mapping[str, Tensor],
    evidence: Tensor,
    given: Mapping[str, float],
) -> Solver:
    """Choose the penalties that are not `given`, with rows weighed by `evidence`."""
    # Repeated rows would pass for more evidence than they are.
    repeats = float(targets["weight"].sum() / evidence.sum())
    given = {name: x / repeats for name, x in given.items()}
    chosen = solver.tuned({**targets, "weight": evidence}, given).penalties
    return replace(solver, penalties={k: x * repeats for k, x in chosen.items()})


def ratio_solver(cohort: TrainingCohort) -> Solver | None:
    """Free the table of penalty and limits; None if the patients are too few for that.

    A shrunk confounder is only partly adjusted for, which would bias the other ratios.
    """
    solver = cohort.solver
    if TABLE not in solver.parts:
        return solver
    own = solver.parts[TABLE].terms
    if len(own) > max(_FEW_TERMS, _n_events(cohort) / _EVENTS_PER_RATIO):
        return None
    terms = cohort.rows.inputs["table"].numpy().copy()
    terms[:, own] = cohort.encoder.transform(cohort.frame, limited=False)[:, own]
    blocks = penalised_blocks(cohort, None)
    freed = Solver.build(torch.from_numpy(terms), blocks, solver.distribution)
    return replace(freed, penalties=solver.penalties)


def _n_events(cohort: TrainingCohort) -> float:
    """Count the events or, of classes, the patients outside the largest."""
    targets = cohort.rows.targets
    weight = targets["weight"] / targets["weight"].mean().clamp(max=1)
    sizes = targets["stratum"].bincount(weight, minlength=2)
    return float(sizes[1] if "slope" in targets else sizes.sum() - sizes.max())
