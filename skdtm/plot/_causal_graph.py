"""A directed acyclic graph, drawn as an arc diagram."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from skdtm.exceptions import DataError
from skdtm.plot._axes import get_axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["CausalGraphDisplay"]

_COLORS = {"raises": "#b2182b", "lowers": "#2166ac"}


class CausalGraphDisplay:
    """Nodes in a row with every cause left of its effects, and an arrow per edge.

    Edges into the last node, the outcome, run above the row and all others below.

    Parameters
    ----------
    graph : DataFrame
        The effect of each row's node on each column's, and 0 for no edge, as
        `MultimodalFusionClassifier.causal_graph` returns it.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> import pandas as pd
    >>> from skdtm.plot import CausalGraphDisplay
    >>> nodes = ["genes", "outcome"]
    >>> display = CausalGraphDisplay(pd.DataFrame([[0, 0.4], [0, 0]], nodes, nodes))
    >>> len(display.plot().ax_.patches)
    1
    """

    def __init__(self, graph: pd.DataFrame) -> None:
        self.graph = graph

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the graph; an arrow's width shows the size of the effect.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        CausalGraphDisplay
            The display.
        """
        from matplotlib.lines import Line2D
        from matplotlib.patches import FancyArrowPatch
        from matplotlib.path import Path

        edges = self.graph.to_numpy()
        place = np.argsort(_causes_first(edges))
        ax = get_axes(ax, figsize=(1 + 0.9 * len(edges), 4))
        box = {"boxstyle": "round", "facecolor": "0.95", "edgecolor": "0.5"}
        for x, name in zip(place, self.graph.index, strict=True):
            ax.text(x, 0, literal(name), ha="center", va="center", fontsize=9, bbox=box)
        for cause, effect in np.argwhere(edges):
            side = 1 if place[effect] == len(edges) - 1 else -1
            start, end = place[cause] + 0.1, place[effect] - 0.1
            base, bend = 0.08 * side, 1.8 * side * (end - start) / len(edges)
            points = [(start, base), ((start + end) / 2, base + bend), (end, base)]
            ax.add_patch(
                FancyArrowPatch(
                    path=Path(points, [Path.MOVETO, Path.CURVE3, Path.CURVE3]),
                    arrowstyle="-|>",
                    mutation_scale=12,
                    linewidth=0.5 + 3 * min(abs(edges[cause, effect]), 1),
                    color=_COLORS["raises" if edges[cause, effect] > 0 else "lowers"],
                    alpha=0.8,
                )
            )
        keys = [Line2D([], [], color=color) for color in _COLORS.values()]
        ax.legend(keys, list(_COLORS), frameon=False, loc="upper left")
        ax.set(xlim=(-0.5, len(edges) - 0.5), ylim=(-1, 1))
        ax.set_axis_off()
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _causes_first(edges: np.ndarray) -> list[int]:
    """Order the nodes topologically, with the last one last if it causes nothing."""
    parents = {j: set(np.flatnonzero(c).tolist()) for j, c in enumerate(edges.T)}
    if not edges[-1].any():
        parents[len(edges) - 1] = set(range(len(edges) - 1))
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError:
        raise DataError("The graph has a cycle, so it has no causal order.") from None
