"""Score against the number of labels, for each query strategy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import pandas as pd

from skdtm.plot._axes import get_axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["ActiveLearningDisplay"]


class ActiveLearningDisplay:
    """Learning curves, as means over the splits with one standard error.

    Parameters
    ----------
    curve : DataFrame
        What `skdtm.active.active_learning_curve` returns.
    score_name : str, default="Score"
        Label of the vertical axis.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The axes drawn on.
    figure_ : matplotlib.figure.Figure
        Their figure.
    """

    def __init__(self, curve: pd.DataFrame, score_name: str = "Score") -> None:
        self.curve = curve
        self.score_name = score_name

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw a line per strategy, with random sampling in grey.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        ActiveLearningDisplay
            This display.
        """
        ax = get_axes(ax)
        lines = {}
        for name, rows in self.curve.groupby("strategy", sort=False):
            scores = rows.groupby("n_labels")["score"]
            mean, error = scores.mean(), scores.sem()
            baseline = name == "random"
            (line,) = ax.plot(mean, "o--" if baseline else "o-", markersize=4)
            if baseline:
                line.set_color("0.4")
            band = mean.index, mean - error, mean + error
            ax.fill_between(*band, color=line.get_color(), alpha=0.15, lw=0)
            lines[literal(name)] = line
        ax.legend(lines.values(), lines, frameon=False, loc="lower right")
        ax.set(xlabel="Labels used", ylabel=literal(self.score_name))
        self.ax_, self.figure_ = ax, ax.figure
        return self
