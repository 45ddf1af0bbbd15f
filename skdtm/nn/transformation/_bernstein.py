"""A Bernstein polynomial in log time, which is increasing if its coefficients are."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad


@dataclass(frozen=True)
class LogTimeBasis:
    """The basis of h(t), a polynomial from `first` to `last` and a line beyond.

    The line continues the chord from h(first) to h(last), not the tangent. A fitted
    polynomial is often flat at one end, where a tangent would put medians at zero
    or infinity. With ``order=1`` the two agree.
    """

    order: int
    first: float
    last: float

    def values(self, time: Tensor) -> Tensor:
        """Return the basis at positive times, one row each; a row sums to one."""
        position = self._position(time)
        inside = position.clamp(0, 1)
        beyond = (position - inside)[:, None] * self._chord(time)
        return _bernstein(inside, self.order) + beyond

    def slopes(self, time: Tensor) -> Tensor:
        """Return the derivative of `values` with respect to time."""
        position = self._position(time).clamp(0, 1)
        inside = (self.first <= time) & (time <= self.last)
        slopes = _bernstein_slopes(position, self.order)
        slopes = torch.where(inside[:, None], slopes, self._chord(time))
        return slopes / (self._width * time[:, None])

    def encode(self, time: np.ndarray, event: np.ndarray) -> dict[str, np.ndarray]:
        """Describe right-censored outcomes as the bases of `log_likelihood`.

        Log time has no zero, so an event at zero becomes one before `first`.
        """
        positive = time > 0
        placed = torch.tensor(np.where(positive, time, self.first))
        values, slopes = self.values(placed).numpy(), self.slopes(placed).numpy()
        return {
            "lower": values * (positive & ~event)[:, None],
            "upper": values * event[:, None],
            "slope": slopes * (positive & event)[:, None],
        }

    def solve(self, coefficients: Tensor, level: float) -> Tensor:
        """Return the log time at which each row's h reaches `level`, differentiably."""
        coefficients = coefficients - level
        with torch.no_grad():
            root = torch.full_like(coefficients[:, 0], 0.5)
            for halving in range(2, 42):
                root -= _polynomial(root, coefficients).sign() * 0.5**halving
            slope = (_bernstein_slopes(root, self.order) * coefficients).sum(1)
        # The implicit function's gradient, in a term whose value is zero.
        residual = _polynomial(root, coefficients)
        root = root - (residual - residual.detach()) / slope.clamp(min=1e-6)
        low, high = coefficients[:, 0], coefficients[:, -1]
        position = torch.where(low >= 0, -low / (high - low), root)
        position = torch.where(high <= 0, 1 - high / (high - low), position)
        return math.log(self.first) + self._width * position

    @property
    def _width(self) -> float:
        return math.log(self.last / self.first)

    def _position(self, time: Tensor) -> Tensor:
        return (time / self.first).log() / self._width

    def _chord(self, like: Tensor) -> Tensor:
        return like.new_tensor([-1, *[0] * (self.order - 1), 1])


def _bernstein(position: Tensor, order: int) -> Tensor:
    power = torch.arange(order + 1, device=position.device)
    ways = position.new_tensor([math.comb(order, k) for k in range(order + 1)])
    position = position[:, None]
    return ways * position**power * (1 - position) ** (order - power)


def _bernstein_slopes(position: Tensor, order: int) -> Tensor:
    lower = _bernstein(position, order - 1)
    return order * (pad(lower, (1, 0)) - pad(lower, (0, 1)))


def _polynomial(position: Tensor, coefficients: Tensor) -> Tensor:
    return (_bernstein(position, coefficients.shape[1] - 1) * coefficients).sum(1)
