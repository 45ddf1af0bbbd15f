"""A measured outcome: checking it, and its scale with any steps, floor and ceiling."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from skdtm._targets import is_survival
from skdtm.exceptions import DataError, listing
from skdtm.nn import DISTRIBUTIONS, BernsteinBasis
from skdtm.preprocessing import one_column

# The polynomial ends at the mean outcome between these quantiles, on either side. So
# no outlier stretches it, no patient's value is kept, and the tails have data.
_WINDOW = np.array([[0.03, 0.13], [0.87, 0.97]])
_TANGENT = 0.9
_FAR = 1.5  # lengths of the polynomial beyond its ends; 5.6 SD of a normal outcome
_NEAR_ZERO = 0.15  # lengths of the polynomial
_HEAP_SHARE, _HEAP_PATIENTS = 0.05, 5
_PATIENTS_PER_DEGREE = 15
_MAX_STEPS = 200  # on a finer scale than this, rounding changes nothing
_NORMAL_NODES = np.linspace(-5, 5, 81)


def check_measurements(y: Any, index: pd.Index) -> np.ndarray:
    """Return y as finite numbers."""
    if is_survival(y):
        raise DataError(
            "y is a survival target, but DTMRegressor needs one number for each "
            "patient. Use SurvivalCNNRegressor, which allows for censoring."
        )
    cells = pd.Series(one_column(y), index)
    if cells.dtype.kind in "cmM":
        kind = "Complex data" if cells.dtype.kind == "c" else "Dates and durations are"
        raise DataError(f"{kind} not supported as y. Give plain numbers.")
    if (missing := cells.isna().to_numpy()).any():
        raise DataError(
            f"The outcome y is missing (NaN) for {listing(index[missing])}. Leave "
            "these patients out, for instance with cohort.dropna(subset=[outcome])."
        )
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, copy=True)
    if (bad := ~np.isfinite(numbers)).any():
        found = (f"{str(cell)!r} for {row}" for row, cell in cells[bad].items())
        raise DataError(
            f"The outcome y must be a finite number, but is {listing(found, 5)}. "
            "Correct those cells or, if y holds classes, use DTMClassifier."
        )
    return numbers


@dataclass
class OutcomeScale:
    """Where a measured outcome lies, and how it is recorded.

    Attributes
    ----------
    order, low, high
        The degree of h, and the range beyond which it is a line.
    floor, ceiling : float
        The ends of the scale, or infinities. An outcome there might have lain beyond.
    step, origin : float
        Outcomes are rounded to ``origin + k * step``; a step of zero means not at all.
    """

    order: int
    low: float
    high: float
    floor: float = -math.inf
    ceiling: float = math.inf
    step: float = 0.0
    origin: float = 0.0

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        weight: np.ndarray,
        patients: np.ndarray,
        order: int,
        bounds: Any,
    ) -> Self:
        """Learn the scale from the training rows."""
        values, codes = np.unique(y, return_inverse=True)
        if len(values) < 2:
            raise DataError(
                f"y (n_samples={len(y)}) is {y[0]:g} for every patient, so there is "
                "nothing to learn. Check the column."
            )
        share = np.bincount(codes, weight) / weight.sum()
        # Two values say nothing of a scale between or beyond them.
        several = len(values) > 2
        if auto := isinstance(bounds, str):
            bounds = [
                values[end]
                if several
                and share[end] >= _HEAP_SHARE
                and len(np.unique(patients[y == values[end]])) >= _HEAP_PATIENTS
                else None
                for end in (0, -1)
            ]
        floor, ceiling = _read_bounds(bounds)
        inside = (floor < values) & (values < ceiling)
        low, high = _central_range(values, share, inside)
        # Amounts such as volumes crowd towards zero, and none lies below it.
        crowded = values[0] >= 0 and low < _NEAR_ZERO * (high - low)
        enough = len(np.unique(patients)) >= _PATIENTS_PER_DEGREE
        if auto and several and crowded and enough:
            floor = max(floor, 0.0)
        step = _step(values, (high - low) / _MAX_STEPS) if several else 0.0
        origin = round(values[0] / step % 1, 3) % 1 * step if step else 0.0
        # Few values, or few patients, cannot determine many coefficients.
        n_outcomes = len(np.unique(np.c_[patients, codes], axis=0))
        most = min(len(values) - 2, n_outcomes // _PATIENTS_PER_DEGREE)
        order = int(np.clip(most, 1, order))
        return cls(order, low, high, floor, ceiling, step, float(origin))

    def encode(self, y: np.ndarray, robust: bool = False) -> dict[str, Tensor]:
        """Describe outcomes as the bases of `log_likelihood`.

        If `robust`, an outlier counts only as lying far out, which biases nothing.
        """
        far = _FAR * self._width if robust else math.inf
        fences = self.round(torch.tensor(np.array([self.low - far, self.high + far])))
        least, most = fences.tolist()
        value = torch.tensor(y).clamp(least, most)
        below, above = (value == least)[:, None], (value == most)[:, None]
        exact = ~(below | above) & (self.step == 0)
        slopes = self.basis.slopes(self._position(value)) / self._width
        return {
            "lower": self.values(value - self.step / 2) * ~(below | exact),
            "upper": self.values(value + self.step / 2) * ~above,
            "slope": slopes * exact,
        }

    def values(self, y: Tensor) -> Tensor:
        """Give the basis of h, one row for each outcome."""
        return self.basis.values(self._position(y))

    def round(self, y: Tensor) -> Tensor:
        """Give the nearest outcomes that can be recorded."""
        if self.step:
            k = ((y - self.origin) / self.step).round()
            # 3 / 10 is the 0.3 of the user's table, and 3 * 0.1 is not.
            y = self.origin + (k / (1 / self.step) if self.step < 1 else k * self.step)
        return y.clamp(self.floor, self.ceiling)

    def cdf(self, latent: Tensor, y: Tensor, distribution: str) -> Tensor:
        """Give P(Y <= y), with a row for each latent and a column for each y."""
        top = y
        if self.step:
            steps = ((y - self.origin) / self.step + 1e-3).floor()
            top = self.origin + (steps + 0.5) * self.step
        cdf = DISTRIBUTIONS[distribution].log_cdf(latent @ self.values(top).T).exp()
        under = (y < self.floor) | y.isneginf()
        return cdf.masked_fill(under, 0).masked_fill(y >= self.ceiling, 1)

    def quantile(self, latent: Tensor, share: float, distribution: str) -> Tensor:
        """Give the least outcome that each row stays within with this probability."""
        level = DISTRIBUTIONS[distribution].quantile(latent.new_tensor(share))
        position = self.basis.solve(latent, float(level))
        return self.round(self.low + self._width * position)

    def mean(self, latent: Tensor, distribution: str) -> Tensor:
        """Give each row's expected outcome, differentiably."""
        nodes = torch.tensor(_NORMAL_NODES)
        levels = DISTRIBUTIONS[distribution].quantile(torch.special.ndtr(nodes))
        weights = (-(nodes**2) / 2).softmax(0)
        y = self.low + self._width * self.basis.interpolate(latent, levels.to(latent))
        return y.clamp(self.floor, self.ceiling) @ weights.to(latent)

    @property
    def basis(self) -> BernsteinBasis:
        """The basis of h, with `low` at 0 and `high` at 1."""
        return BernsteinBasis(self.order, _TANGENT)

    @property
    def _width(self) -> float:
        return self.high - self.low

    def _position(self, y: Tensor) -> Tensor:
        return (y - self.low) / self._width


def _read_bounds(bounds: Any) -> tuple[float, float]:
    try:
        floor, ceiling = (None, None) if bounds is None else bounds
        floor = -math.inf if floor is None else float(floor)
        ceiling = math.inf if ceiling is None else float(ceiling)
    except (TypeError, ValueError):
        floor = ceiling = math.nan
    if not floor < ceiling:
        raise ValueError(
            "bounds must be the lowest and the highest possible outcome, such as "
            f"(0, 30) or (0, None); got {bounds!r}."
        )
    return floor, ceiling


def _central_range(
    values: np.ndarray, share: np.ndarray, inside: np.ndarray
) -> tuple[float, float]:
    """Find the bulk of the sorted `values` that are `inside` the bounds."""
    if inside.any():
        cumulative = np.r_[0, share[inside].cumsum()] / share[inside].sum()
        parts = np.diff(cumulative.clip(_WINDOW[:, :1], _WINDOW[:, 1:]))
        low, high = parts @ values[inside] / parts.sum(axis=1)
        if not math.isclose(low, high, rel_tol=1e-13):
            return float(low), float(high)
    mean = share @ values
    spread = math.sqrt(share @ (values - mean) ** 2)
    return float(mean - spread), float(mean + spread)


def _step(values: np.ndarray, least: float) -> float:
    """Find the step of a scale such as whole points; zero if there is none."""
    gap = np.diff(values).min()
    if gap < least:
        return 0.0
    step = float(np.ptp(values) / round(np.ptp(values) / gap))
    if math.isclose(step, short := float(f"{step:.3g}"), rel_tol=1e-5):
        step = short  # 0.1, also from single precision
    steps = (values - values[0]) / step
    return step if np.abs(steps - steps.round()).max() < 1e-3 else 0.0
