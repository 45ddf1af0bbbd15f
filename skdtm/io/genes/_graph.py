"""Known links between genes, and between genes and pathways."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skdtm.exceptions import DataError

__all__ = ["GeneGraph"]

MAX_LINKS = 10_000_000
MAX_NODES = 500_000


@dataclass(frozen=True, eq=False, repr=False)
class GeneGraph:
    """An undirected graph whose nodes are genes and pathways.

    A pathway is a node that is linked to each of its genes, so a pathway of m genes
    costs m edges and not m². Build a graph with `read_gene_graph`, `from_edges` or
    `from_pathways`.

    Attributes
    ----------
    genes, pathways : list of str
        The nodes: first the genes, then the pathways.
    edges : ndarray of shape (n_edges, 2)
        Node numbers, the lower first; each edge once and no self-loops.
    weights : ndarray of shape (n_edges,)
        The positive weight of each edge.

    Examples
    --------
    >>> from skdtm.io import GeneGraph
    >>> GeneGraph.from_pathways(["p53", "p53"], ["TP53", "MDM2"])
    <GeneGraph: 2 genes, 1 pathways, 2 edges>
    """

    genes: list[str]
    pathways: list[str]
    edges: np.ndarray
    weights: np.ndarray

    def __repr__(self) -> str:
        return (
            f"<GeneGraph: {len(self.genes)} genes, {len(self.pathways)} pathways, "
            f"{len(self.edges)} edges>"
        )

    @classmethod
    def from_edges(
        cls, source: ArrayLike, target: ArrayLike, weights: ArrayLike | None = None
    ) -> Self:
        """Link genes in pairs.

        Parameters
        ----------
        source, target : array-like of shape (n_links,)
            The genes at the two ends. Direction is ignored.
        weights : array-like of shape (n_links,), optional
            Strengths; zero is no link, and of repeated links the strongest counts.

        Returns
        -------
        GeneGraph
            The graph.
        """
        codes, genes = _number(np.concatenate(_ends(source, target)))
        return cls._build(genes, [], codes.reshape(2, -1).T, weights)

    @classmethod
    def from_pathways(
        cls, pathways: ArrayLike, genes: ArrayLike, weights: ArrayLike | None = None
    ) -> Self:
        """Link genes to the pathways that they belong to.

        Parameters
        ----------
        pathways, genes : array-like of shape (n_links,)
            One entry for each gene in each pathway.
        weights : array-like of shape (n_links,), optional
            As in `from_edges`.

        Returns
        -------
        GeneGraph
            The graph.
        """
        (hubs, sets), (members, names) = map(_number, _ends(pathways, genes))
        return cls._build(names, sets, np.c_[members, len(names) + hubs], weights)

    def restrict(self, genes: Sequence[str]) -> Self:
        """Keep exactly these genes, in this order.

        Parameters
        ----------
        genes : sequence of str
            Distinct names. Those that the graph lacks become nodes without edges.

        Returns
        -------
        GeneGraph
            Without the pathways that no longer join two genes.
        """
        new = np.r_[
            pd.Index(genes).get_indexer(pd.Index(self.genes)),
            np.zeros(len(self.pathways), int),
        ]
        hubs = self.edges[new[self.edges[:, 0]] >= 0, 1]
        joins = np.bincount(hubs, minlength=len(new))[len(self.genes) :] > 1
        new[len(self.genes) :] = np.where(joins, len(genes) + joins.cumsum() - 1, -1)
        edges = new[self.edges]
        kept = (edges >= 0).all(axis=1)
        pathways = [self.pathways[p] for p in np.flatnonzero(joins)]
        return self._build(list(genes), pathways, edges[kept], self.weights[kept])

    def to_frame(self) -> pd.DataFrame:
        """List the edges.

        Returns
        -------
        DataFrame
            ``source`` (a gene), ``target`` (a gene or a pathway) and ``weight``.
        """
        source, target = np.array([*self.genes, *self.pathways], object)[self.edges.T]
        return pd.DataFrame(
            {"source": source, "target": target, "weight": self.weights}
        )

    @classmethod
    def _build(
        cls,
        genes: list[str],
        pathways: list[str],
        edges: np.ndarray,
        weights: ArrayLike | None,
    ) -> Self:
        n_nodes = len(genes) + len(pathways)
        check_graph_size(len(edges), n_nodes)
        given = pd.Series(np.ones(len(edges)) if weights is None else weights)
        strength = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=-1)
        if (bad := ~np.isfinite(strength) | (strength < 0)).any():
            a, b = ([*genes, *pathways][node] for node in edges[bad.argmax()])
            raise DataError(
                f"The link between {a} and {b} has the weight "
                f"{given.iloc[bad.argmax()]}, but weights must be numbers of zero or "
                "more. For correlations, give absolute values."
            )
        low, high = np.sort(edges, axis=1).T
        kept = (low != high) & (strength > 0)
        merged = pd.Series(strength[kept]).groupby((low * n_nodes + high)[kept]).max()
        edges = np.column_stack(np.divmod(merged.index.to_numpy(), n_nodes))
        return cls(genes, pathways, edges, merged.to_numpy())


def check_graph_size(n_links: int, n_nodes: int = 0) -> None:
    """Refuse a graph beyond the limits."""
    if n_links > MAX_LINKS or n_nodes > MAX_NODES:
        raise DataError(
            f"The gene graph exceeds the limit of {MAX_LINKS:,} links or "
            f"{MAX_NODES:,} genes and pathways. Keep the confident links, or those "
            "of the genes that you measured."
        )


def _ends(first: ArrayLike, second: ArrayLike) -> list[np.ndarray]:
    ends = [np.asarray(names, dtype=object) for names in (first, second)]
    if ends[0].ndim != 1 or ends[0].shape != ends[1].shape:
        raise DataError("A gene graph needs two lists of names, of one length.")
    check_graph_size(len(ends[0]))
    if (blank := pd.isna(ends[0]) | pd.isna(ends[1])).any():
        raise DataError(
            f"Link {blank.argmax()} of the gene graph lacks a name. Drop such links."
        )
    return ends


def _number(names: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Code names in sorted order, so that the order of the links has no effect."""
    codes, distinct = pd.factorize(names)
    text, ranks = np.unique([str(x).strip() for x in distinct], return_inverse=True)
    return ranks[codes], text.tolist()
