"""How the error falls as the most uncertain patients are referred."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length, column_or_1d

from skdtm.exceptions import DataError
from skdtm.plot._axes import get_axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["RiskCoverageDisplay"]


class RiskCoverageDisplay:
    """The error among the patients whom a model keeps, against their share.

    Parameters
    ----------
    curve : DataFrame
        For each ``threshold`` of uncertainty, rising: the share of patients at or
        below it (``coverage``) and the share of those misclassified (``risk``).
    name : str, optional
        The curve's label.

    Attributes
    ----------
    area : float
        The mean risk over all coverages; lower is better.
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from skdtm.plot import RiskCoverageDisplay
    >>> display = RiskCoverageDisplay.from_predictions([True, False], [0.1, 0.4])
    >>> display.curve["risk"].tolist()
    [0.0, 0.5]
    """

    def __init__(self, curve: pd.DataFrame, name: str | None = None) -> None:
        self.curve = curve
        self.name = name
        self.area = float(np.diff(curve["coverage"], prepend=0) @ curve["risk"])

    @classmethod
    def from_predictions(
        cls,
        correct: ArrayLike,
        uncertainty: ArrayLike,
        *,
        name: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Compute and draw the curve.

        Parameters
        ----------
        correct : array-like of bool of shape (n,)
            Whether each held-out prediction was right.
        uncertainty : array-like of shape (n,)
            Higher values are referred first, and equal ones together.
        name : str, optional
            The curve's label.
        ax : matplotlib Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        RiskCoverageDisplay
            The display.
        """
        check_consistent_length(correct, uncertainty)
        right, doubt = column_or_1d(correct), column_or_1d(uncertainty, dtype=float)
        if not len(right) or not np.isin(right, [0, 1]).all() or np.isnan(doubt).any():
            raise DataError(
                "Give each patient a True or False in `correct`, such as "
                "model.predict(X) == y, and a number in `uncertainty`."
            )
        thresholds, level, counts = np.unique(
            doubt, return_inverse=True, return_counts=True
        )
        kept, errors = counts.cumsum(), np.bincount(level, right == 0).cumsum()
        curve = pd.DataFrame(
            {
                "threshold": thresholds,
                "coverage": kept / kept[-1],
                "risk": errors / kept,
            }
        )
        return cls(curve, name).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the curve, over a dotted line for referral at random.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        RiskCoverageDisplay
            The display.
        """
        ax = get_axes(ax)
        coverage, risk = self.curve["coverage"], self.curve["risk"]
        label = f"{literal(self.name or 'Model')} (area {self.area:.3f})"
        (line,) = ax.step(np.r_[0, coverage], np.r_[risk[:1], risk], label=label)
        ax.axhline(risk.iloc[-1], color=line.get_color(), linestyle=":", linewidth=1)
        ax.set(xlabel="Share of patients not referred", ylabel="Error among them")
        ax.set_xlim(0, 1)
        ax.legend(frameon=False, loc="lower right")
        self.ax_, self.figure_ = ax, ax.figure
        return self
