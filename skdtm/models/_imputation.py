"""Multiple imputation by chained equations, and Rubin's rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth
from torch import Tensor

_BURN_IN = 5  # rounds, for columns that help to impute each other
_DONORS = 3  # on either side of a patient's predicted value
_MAX_PREDICTORS = 50


@dataclass(frozen=True)
class Gap:
    """Columns of a matrix, such as a category's indicators, that some `rows` lack."""

    columns: np.ndarray
    rows: np.ndarray


def impute(
    matrix: np.ndarray,
    gaps: Sequence[Gap],
    targets: Mapping[str, Tensor],
    patients: np.ndarray,
    n_imputations: int,
) -> Iterator[np.ndarray]:
    """Yield completed copies of a standardised matrix, the same in every run.

    Each column is regressed on the others and on the outcome, with the patients
    weighed by a Bayesian bootstrap. A gap gets its prediction plus the residual of a
    patient with about the same prediction, which keeps the column's shape.
    """
    random, weight = np.random.default_rng(0), targets["weight"].numpy()
    outcome = _outcome_terms(targets)
    values, width = np.hstack([matrix, outcome]), matrix.shape[1]
    always = width + np.arange(outcome.shape[1])
    predictors = [np.r_[_predictors(matrix, gap), always] for gap in gaps]
    for turn in range(-_BURN_IN * (len(gaps) > 1), n_imputations):
        drawn = weight * random.exponential(size=patients.max() + 1)[patients]
        for gap, chosen in zip(gaps, predictors, strict=True):
            values[np.ix_(gap.rows, gap.columns)] = _draw(
                values[:, chosen], values[:, gap.columns], gap.rows, drawn, random
            )
        if turn >= 0:
            yield values[:, :width].copy()


def pool(estimates: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Give the estimate, variance and degrees of freedom; imputations come first."""
    m, within = len(estimates), variances.mean(axis=0)
    between = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
    with np.errstate(divide="ignore"):
        df = (m - 1) * (1 + within / between) ** 2
    return np.array([estimates.mean(axis=0), within + between, df])


def _outcome_terms(targets: Mapping[str, Tensor]) -> np.ndarray:
    """Describe the outcome by a cubic in its class, or in log time for either status.

    The cumulative hazard, which imputation for survival needs, is close to one.
    """
    lower, upper = targets["lower"].numpy(), targets["upper"].numpy()
    places = np.arange(upper.shape[1])
    place = np.where(lower.any(axis=1), lower @ places, -1)
    place += np.where(upper.any(axis=1), upper @ places, len(places))
    terms = np.vander(place / len(places) - 1, 4)
    if "slope" in targets:
        terms = np.hstack([terms, terms * upper.any(axis=1, keepdims=True)])
    return orth(terms, rcond=1e-8) * np.sqrt(len(terms))


def _predictors(matrix: np.ndarray, gap: Gap) -> np.ndarray:
    """List the other columns, or as many of the most related as the rows can bear."""
    others = np.setdiff1d(np.arange(matrix.shape[1]), gap.columns)
    most = np.clip((~gap.rows).sum() // 4, 5, _MAX_PREDICTORS)
    if len(others) <= most:
        return others
    known = matrix[~gap.rows] - matrix[~gap.rows].mean(axis=0)
    related = np.square(known[:, others].T @ known[:, gap.columns]).sum(axis=1)
    return others[np.argsort(-related, kind="stable")[:most]]


def _draw(
    predictors: np.ndarray,
    values: np.ndarray,
    missing: np.ndarray,
    weight: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    weight = np.where(missing, 0, weight / weight[~missing].mean())
    weighted = predictors.T * weight
    gram = weighted @ predictors + 0.1 * np.eye(len(weighted))  # for collinear columns
    predicted = predictors @ np.linalg.solve(gram, weighted @ values)

    # Rounding lets equal patients tie, so that any of them may be the donor.
    key = predicted[:, predicted.var(axis=0).argmax()].round(9)
    known = np.flatnonzero(~missing)
    known = known[np.argsort(key[known])]
    mass = np.r_[0, weight[known].cumsum()]
    low = mass[np.searchsorted(key[known], key[missing], "left")] - _DONORS
    high = mass[np.searchsorted(key[known], key[missing], "right")] + _DONORS
    place = random.uniform(low.clip(min=0), high.clip(max=mass[-1]))
    donors = known[np.searchsorted(mass[1:-1], place)]
    return predicted[missing] + values[donors] - predicted[donors]
