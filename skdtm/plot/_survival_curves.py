"""Survival curves: predicted for patients, and observed for risk groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from skdtm._targets import check_survival
from skdtm.exceptions import DataError
from skdtm.metrics import (
    check_horizons,
    check_predictions,
    check_probabilities,
    kaplan_meier,
)
from skdtm.plot._axes import get_axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["RiskGroupDisplay", "SurvivalCurveDisplay"]

_GROUP_NAMES = {2: ["Low risk", "High risk"], 3: ["Low risk", "Mid risk", "High risk"]}
# Beyond this, Matplotlib's colours repeat and a legend would mislead.
_MAX_LABELS = 10


class SurvivalCurveDisplay:
    """Predicted survival curves, one for each patient.

    Parameters
    ----------
    curves : DataFrame
        Probabilities of survival, with a row per time and a column per patient.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The axes drawn on.
    figure_ : matplotlib.figure.Figure
        Their figure.
    """

    def __init__(self, curves: pd.DataFrame) -> None:
        self.curves = curves

    @classmethod
    def from_predictions(
        cls,
        survival: ArrayLike,
        times: ArrayLike,
        *,
        labels: Sequence[Any] | pd.Index | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the output of ``predict_survival_function``.

        Parameters
        ----------
        survival : array-like of shape (n_samples, n_times)
            Probabilities of surviving beyond `times`.
        times : array-like of shape (n_times,)
            The times.
        labels : sequence of length n_samples, optional
            The patients' names, shown if there are ten at most.
        ax : matplotlib.axes.Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        SurvivalCurveDisplay
            The drawn display.
        """
        times, survival = check_horizons(times), np.atleast_2d(survival)
        survival = check_probabilities(survival, len(survival), len(times))
        names = None if labels is None else list(labels)
        curves = pd.DataFrame(survival.T, pd.Index(times, name="time"), names)
        return cls(curves.sort_index()).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        SurvivalCurveDisplay
            This display.
        """
        ax = get_axes(ax)
        few = self.curves.shape[1] <= _MAX_LABELS
        style: dict[str, Any] = {} if few else {"color": "C0", "alpha": 0.3, "lw": 1}
        lines = ax.plot(self.curves.index, self.curves.to_numpy(), **style)
        if few:
            ax.legend(lines, map(literal, self.curves.columns), frameon=False)
        ax.set(xlabel="Time", ylabel="Predicted survival", ylim=(0, 1.02))
        ax.margins(x=0)
        self.ax_, self.figure_ = ax, ax.figure
        return self


class RiskGroupDisplay:
    """Kaplan–Meier curves of patients grouped by predicted risk.

    Bands are pointwise 95% intervals, and ticks mark censoring. Use predictions
    for patients whom the model has not seen, or the groups will look too distinct.

    Parameters
    ----------
    curves : dict of DataFrame
        The result of :func:`skdtm.metrics.kaplan_meier` for each named group.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The axes drawn on.
    figure_ : matplotlib.figure.Figure
        Their figure.
    """

    def __init__(self, curves: dict[str, pd.DataFrame]) -> None:
        self.curves = curves

    @classmethod
    def from_predictions(
        cls, y: ArrayLike, risk: ArrayLike, *, n_groups: int = 3, ax: Axes | None = None
    ) -> Self:
        """Split patients at quantiles of risk, and draw each group's survival.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            Plain times, or a target made by :func:`skdtm.survival_target`.
        risk : array-like of shape (n_samples,)
            Higher for patients expected to have the event sooner.
        n_groups : int, default=3
            Number of groups. Equal risks stay together, so there may be fewer.
        ax : matplotlib.axes.Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        RiskGroupDisplay
            The drawn display.
        """
        time, _ = check_survival(y)
        groups = quantile_groups(check_predictions(risk, "risk", time.shape), n_groups)
        numbered = [f"Risk group {i + 1}" for i in range(len(groups))]
        names = _GROUP_NAMES.get(len(groups), numbered)
        curves = [kaplan_meier(np.asarray(y)[rows]) for rows in groups]
        return cls(dict(zip(names, curves, strict=True))).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        RiskGroupDisplay
            This display.
        """
        ax = get_axes(ax)
        for name, curve in self.curves.items():
            time = np.r_[0, curve.index]
            survival, low, high = (
                np.r_[1, curve[column]] for column in ("survival", "ci_low", "ci_high")
            )
            counts = f"n = {curve['at_risk'].iloc[0]}, {curve['events'].sum()} events"
            label = f"{literal(name)} ({counts})"
            color = ax.step(time, survival, where="post", label=label)[0].get_color()
            ax.fill_between(time, low, high, step="post", color=color, alpha=0.15, lw=0)
            ax.plot(curve["survival"][curve["censored"] > 0], "|", color=color)
        ax.set(xlabel="Time", ylabel="Observed survival", xlim=0, ylim=(0, 1.02))
        ax.legend(frameon=False)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def quantile_groups(values: NDArray[np.float64], n_groups: int) -> list[NDArray]:
    """Return the rows of groups of similar size, lowest first, never parting ties."""
    if not 1 <= n_groups <= len(values):
        raise DataError(f"Cannot split {len(values)} patients into {n_groups} groups.")
    middle_rank = pd.Series(values).rank().to_numpy() - 0.5
    group = middle_rank * n_groups // len(values)
    return [np.flatnonzero(group == code) for code in np.unique(group)]
