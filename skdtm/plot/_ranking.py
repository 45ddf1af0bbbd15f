"""A ranking of features, and predictions as they are revealed in that order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from skdtm.plot._axes import get_axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["RankingDisplay", "RevealDisplay"]


class RankingDisplay:
    """Importance of each feature; usually made by ``XGBFeatureRanker.plot``.

    Parameters
    ----------
    ranking : DataFrame
        ``importance`` and ``kept`` by feature, most important first.
    threshold : float
        Features at or below it were dropped.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The axes drawn on.
    figure_ : matplotlib.figure.Figure
        Their figure.
    """

    def __init__(self, ranking: pd.DataFrame, threshold: float) -> None:
        self.ranking = ranking
        self.threshold = threshold

    def plot(self, top: int = 30, ax: Axes | None = None) -> Self:
        """Draw a bar per feature.

        Parameters
        ----------
        top : int, default=30
            Number of features to show.
        ax : matplotlib.axes.Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        RankingDisplay
            This display.
        """
        shown = self.ranking.head(top)
        ax = get_axes(ax, (6.4, 1.4 + 0.2 * len(shown)))
        places, kept = np.arange(len(shown)), shown["kept"].to_numpy()
        for rows, label, color in [(kept, "Kept", "C0"), (~kept, "Dropped", "0.75")]:
            if rows.any():
                widths = shown["importance"][rows]
                ax.barh(places[rows], widths, color=color, label=label)
        if self.threshold > 0:
            label = f"Threshold {self.threshold:.2g}"
            ax.axvline(self.threshold, color="black", ls="--", lw=1, label=label)
        ax.set_yticks(places, [literal(name) for name in shown.index])
        ax.set(
            xlabel="Importance (share of mean gain)",
            ylim=(len(shown) - 0.4, -0.6),
            title=f"{self.ranking['kept'].sum()} of {len(self.ranking)} features kept",
        )
        ax.legend(frameon=False, loc="lower right")
        self.ax_, self.figure_ = ax, ax.figure
        return self


class RevealDisplay:
    """One patient's class probabilities as features are revealed one by one.

    It is usually made by ``CausalCNNClassifier.plot_reveal``.

    Parameters
    ----------
    path : DataFrame
        A column per class and a row per step, labelled by what the step reveals.
        The first row is the prediction before any feature.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The axes drawn on.
    figure_ : matplotlib.figure.Figure
        Their figure.
    """

    def __init__(self, path: pd.DataFrame) -> None:
        self.path = path

    def plot(self, top: int = 15, ax: Axes | None = None) -> Self:
        """Draw a line per class, from the top down.

        Parameters
        ----------
        top : int, default=15
            Number of features to show singly; the rest share one last step.
        ax : matplotlib.axes.Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        RevealDisplay
            This display.
        """
        shown, rest = self.path, len(self.path) - 1 - top
        if rest > 1:
            last = shown.tail(1).set_axis([f"the other {rest} features"])
            shown = pd.concat([shown.head(top + 1), last])
        ax = get_axes(ax, (6.4, 1.4 + 0.25 * len(shown)))
        places = np.arange(len(shown))
        lines = ax.plot(shown.to_numpy(), places, marker="o", markersize=4)
        ax.set_yticks(places, [literal(step) for step in shown.index])
        ax.set(xlabel="Probability", xlim=(-0.02, 1.02), ylim=(len(shown) - 0.5, -0.5))
        ax.grid(axis="y", color="0.92")
        labels = map(literal, shown.columns)
        ax.legend(lines, labels, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        self.ax_, self.figure_ = ax, ax.figure
        return self
