"""The area under the ROC curve: its bootstrap interval and DeLong's test."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri
from sklearn.utils import assert_all_finite, check_consistent_length, column_or_1d

from skdtm.exceptions import DataError, listing
from skdtm.metrics._bootstrap import (
    Estimate,
    bootstrap,
    patient_codes,
    percentile_interval,
)

__all__ = ["DeLongResult", "auc_interval", "delong_test"]


class DeLongResult(NamedTuple):
    """Two AUCs on the same patients, and the test of their difference.

    Attributes
    ----------
    auc_a, auc_b : Estimate
        The AUC of each score.
    difference : Estimate
        The first less the second.
    z : float
        The difference over its standard error.
    p : float
        The two-sided p-value.
    """

    auc_a: Estimate
    auc_b: Estimate
    difference: Estimate
    z: float
    p: float


class WeightedAUC:
    """The AUC of one score under many weightings of the rows; ties count half."""

    def __init__(self, event: np.ndarray, score: np.ndarray) -> None:
        order = np.argsort(score)
        self.cases, self.controls = order[event[order]], order[~event[order]]
        ranked, wanted = score[self.controls], score[self.cases]
        self.below = np.searchsorted(ranked, wanted, "left")
        self.not_above = np.searchsorted(ranked, wanted, "right")
        self.tied = bool((self.below != self.not_above).any())

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        cases = counts.take(self.cases, axis=1)
        running = np.zeros((len(counts), len(self.controls) + 1))
        np.cumsum(counts.take(self.controls, axis=1), axis=1, out=running[:, 1:])
        beaten = running.take(self.below, axis=1)
        if self.tied:
            beaten = (beaten + running.take(self.not_above, axis=1)) / 2
        return np.vecdot(cases, beaten) / (cases.sum(axis=1) * running[:, -1])


def auc_interval(
    y: ArrayLike,
    score: ArrayLike,
    n_resamples: int = 1000,
    *,
    groups: ArrayLike | None = None,
    confidence: float = 0.95,
    random_state: int | None = 0,
) -> Estimate:
    """Estimate the AUC with a percentile bootstrap interval.

    Parameters
    ----------
    y : array-like of shape (n,)
        Two labels. The event is the later, as declared or else as sorted.
    score : array-like of shape (n,)
        Higher where the event is thought more likely.
    n_resamples : int, default=1000
        Bootstrap draws. Those that hold only one class are passed over.
    groups : array-like of shape (n,), optional
        Patient of each row; patients are then resampled whole.
    confidence : float, default=0.95
        Level of the interval.
    random_state : int or None, default=0
        Seed of the draws.

    Returns
    -------
    Estimate
        `value`, `ci_low` and `ci_high`.

    Examples
    --------
    >>> auc_interval([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).value
    0.75
    """
    event, (values,) = check_binary(y, score)
    auc = WeightedAUC(event, values)
    patients = patient_codes(groups, len(event))
    draws = bootstrap(lambda c: {"auc": auc(c)}, patients, n_resamples, random_state)
    return percentile_interval(draws["auc"], confidence)


def delong_test(
    y: ArrayLike,
    score_a: ArrayLike,
    score_b: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    confidence: float = 0.95,
) -> DeLongResult:
    """Test whether two scores on the same patients differ in AUC.

    Parameters
    ----------
    y : array-like of shape (n,)
        Two labels. The event is the later, as declared or else as sorted.
    score_a, score_b : array-like of shape (n,)
        Higher where the event is thought more likely.
    groups : array-like of shape (n,), optional
        Patient of each row. The variance is then Obuchowski's extension of
        DeLong's to clustered rows.
    confidence : float, default=0.95
        Level of the intervals.

    Returns
    -------
    DeLongResult
        `auc_a`, `auc_b` and `difference`, each with its interval, `z` and the
        two-sided `p`. Intervals and test are NaN with a single case or control.
    """
    event, (a, b) = check_binary(y, score_a, score_b)
    patients = patient_codes(groups, len(event))
    return pooled_delong(event, a, b, patients, [np.arange(len(event))], confidence)


def pooled_delong(
    event: np.ndarray,
    score_a: np.ndarray,
    score_b: np.ndarray,
    patients: np.ndarray,
    repeats: Sequence[np.ndarray],
    confidence: float = 0.95,
) -> DeLongResult:
    """Run DeLong's test on AUCs averaged over `repeats`, which are sets of rows."""
    repeats = [rows for rows in repeats if 0 < event[rows].sum() < len(rows)]
    aucs = np.zeros(2) if repeats else np.full(2, np.nan)
    influence = np.zeros((2, len(event)))
    for rows in repeats:
        for i, score in enumerate([score_a, score_b]):
            auc, pull = _influence(event[rows], score[rows])
            aucs[i] += auc / len(repeats)
            influence[i, rows] = pull / len(repeats)

    def estimate(value: float, error: float, lowest: float) -> Estimate:
        reach = ndtri((1 + confidence) / 2) * error
        low, high = np.clip([value - reach, value + reach], lowest, 1)
        return Estimate(float(value), float(low), float(high))

    a, b = (
        estimate(auc, _standard_error(pull, event, patients), 0)
        for auc, pull in zip(aucs, influence, strict=True)
    )
    gap = aucs[0] - aucs[1]
    error = _standard_error(influence[0] - influence[1], event, patients)
    with np.errstate(divide="ignore"):
        z = 0.0 if gap == 0 and error == 0 else float(np.divide(gap, error))
    return DeLongResult(a, b, estimate(gap, error, -1), z, float(2 * ndtr(-abs(z))))


def _influence(event: np.ndarray, score: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the AUC, and each row's centred share of it."""
    forward, backward = WeightedAUC(event, score), WeightedAUC(~event, -score)
    influence = np.empty(len(event))
    for side in (forward, backward):
        placement = (side.below + side.not_above) / (2 * len(side.controls))
        influence[side.cases] = (placement - placement.mean()) / len(placement)
    return float(placement.mean()), influence


def _standard_error(
    influence: np.ndarray, event: np.ndarray, patients: np.ndarray
) -> float:
    cases = np.bincount(patients, influence * event)
    controls = np.bincount(patients, influence * ~event)
    sizes = np.array([len(np.unique(patients[k])) for k in (event, ~event, ...)])
    if sizes.min() < 2:
        return np.nan
    sums = np.array([cases @ cases, controls @ controls, 2 * cases @ controls])
    return np.sqrt(np.maximum(sums @ (sizes / (sizes - 1)), 0))


def check_binary(
    y: ArrayLike, *scores: ArrayLike
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return where the later of two labels occurs, and the scores as floats."""
    labels = column_or_1d(y)
    if pd.isna(labels).any():
        rows = listing(np.flatnonzero(pd.isna(labels)))
        raise DataError(f"y is missing at positions {rows}. Leave those rows out.")
    classes = np.unique(labels)
    if len(classes) != 2:
        raise DataError(f"y must hold two classes, but holds: {listing(classes)}.")
    values = [column_or_1d(score, dtype=float) for score in scores]
    check_consistent_length(labels, *values)
    for score in values:
        assert_all_finite(score, input_name="score")
    return labels == classes[declared_positions(y, classes)[1]], values


def declared_positions(y: Any, classes: Any) -> np.ndarray:
    """Return the positions that put `classes` in any order that `y` declares."""
    dtype: Any = getattr(y, "dtype", None)
    if not getattr(dtype, "ordered", False):
        return np.arange(len(classes))
    places = pd.Index(list(dtype.categories)).get_indexer(classes)
    if (places < 0).any():
        raise DataError(
            f"The order of y ({listing(dtype.categories)}) lacks some of the classes "
            f"{listing(classes)}. Add them to its categories."
        )
    return np.argsort(places)
