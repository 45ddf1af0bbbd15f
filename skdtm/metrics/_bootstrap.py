"""Intervals: a bootstrap over many draws at once, and Wilson's for proportions.

A resample is a row of counts saying how often each observation was drawn. A
statistic that accepts such weights scores a whole block of resamples with a few
array operations, and sorts its data only once.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from skdtm.exceptions import DataError

__all__ = ["Estimate", "wilson_interval"]

Key = TypeVar("Key", bound=Hashable)

# Counts in one block of resamples: few enough to stay in the processor's cache.
_BLOCK = 2**17


class Estimate(NamedTuple):
    """A value with its confidence interval.

    Attributes
    ----------
    value : float
        The estimate.
    ci_low, ci_high : float
        The interval's ends; NaN where the data do not determine them.
    """

    value: float
    ci_low: float
    ci_high: float


def wilson_interval(
    successes: float, trials: float, confidence: float = 0.95
) -> Estimate:
    """Estimate a proportion with Wilson's score interval.

    Parameters
    ----------
    successes, trials : float
        The counts. They may be fractional, as effective sample sizes are.
    confidence : float, default=0.95
        Level of the interval.

    Returns
    -------
    Estimate
        The proportion and its interval; all NaN when there are no trials.
    """
    if not trials > 0:
        return Estimate(np.nan, np.nan, np.nan)
    share = successes / trials
    pull = ndtri((1 + confidence) / 2) ** 2 / trials
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Estimate(
        float(share),
        float(np.clip(centre - reach, 0, share)),
        float(np.clip(centre + reach, share, 1)),
    )


def patient_codes(groups: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Code the patients from zero; without `groups`, each row is one."""
    if groups is None:
        return np.arange(n_rows)
    codes = pd.factorize(np.asarray(groups))[0]
    if len(codes) != n_rows or (codes < 0).any():
        raise DataError(f"groups must name a patient for each of the {n_rows} rows.")
    return codes


def bootstrap(
    statistic: Callable[[np.ndarray], Mapping[Key, np.ndarray]],
    patients: np.ndarray,
    n_resamples: int,
    random_state: int | None,
) -> dict[Key, np.ndarray]:
    """Evaluate named statistics on the sample and on resamples of its patients.

    `statistic` maps counts (resamples, rows) to arrays (resamples,). Each array
    returned starts with the value on the sample itself. The resamples depend only
    on `patients` and the seed, so separate calls give paired draws.
    """
    rng = np.random.default_rng(random_state)
    n = int(patients.max()) + 1
    own_rows = np.array_equal(patients, np.arange(n))
    step = max(_BLOCK // len(patients), 4)
    blocks = []
    # A resample can lack a class; its statistic is then NaN and is passed over.
    with np.errstate(divide="ignore", invalid="ignore"):
        blocks.append(statistic(np.ones((1, len(patients)))))
        for start in range(0, n_resamples, step):
            size = min(step, n_resamples - start)
            drawn = rng.integers(n, size=(size, n))
            drawn += n * np.arange(size)[:, None]
            counts = np.bincount(drawn.ravel(), minlength=size * n).astype(float)
            counts = counts.reshape(size, n)
            blocks.append(statistic(counts if own_rows else counts.take(patients, 1)))
    return {key: np.concatenate([b[key] for b in blocks]) for key in blocks[0]}


def percentile_interval(draws: np.ndarray, confidence: float = 0.95) -> Estimate:
    """Summarise one array from `bootstrap`."""
    value, resampled = float(draws[0]), draws[1:][np.isfinite(draws[1:])]
    if np.isnan(value) or not resampled.size:
        return Estimate(value, np.nan, np.nan)
    low, high = np.quantile(resampled, [(1 - confidence) / 2, (1 + confidence) / 2])
    return Estimate(value, float(low), float(high))


def mean_of_defined(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Average what is not NaN; unlike `np.nanmean`, silent when nothing is."""
    defined = (~np.isnan(values)).sum(axis)
    return np.nansum(values, axis) / np.where(defined, defined, np.nan)


def weighted_mean(counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Average the rows' values in each resample."""
    return counts @ values / counts.sum(axis=1)
