"""From a table's gene columns and the user's graph to the gene encoder's input."""

import warnings
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from skdtm._training import seeded
from skdtm.exceptions import DataError, DataWarning, listing
from skdtm.io import GeneGraph, check_graph_size, read_gene_graph
from skdtm.nn import GeneEncoder, NormalizedAdjacency
from skdtm.preprocessing import TableEncoder, require_columns

MAX_KINDS, _FEW_KINDS = 16, 4


class GeneInputs:
    """Which gene and which kind of value each column holds, and how it is scaled.

    Attributes
    ----------
    columns : list of str
        The gene columns.
    node, kind : ndarray of int
        For each, its place in ``graph.genes`` and the number of its kind.
    graph : GeneGraph
        The user's graph, restricted to the genes that have a column.
    unmatched, unmeasured : list of str
        Genes with a column but not in the user's graph, and the reverse.
    """

    def __init__(self, frame: pd.DataFrame, genes: Any, graph: Any) -> None:
        self.columns = _select(frame, genes)
        given = None if sparse.issparse(graph) else _as_graph(graph)
        if isinstance(genes, Mapping):
            pairs = _check_pairs(genes)
        else:
            pairs = _split_names(self.columns, set(given.genes if given else ()))
        self.node, found = pd.factorize(np.array([gene for gene, _ in pairs], object))
        self.kind, _ = pd.factorize(np.array([kind for _, kind in pairs], object))
        names = found.tolist()
        if given is None:
            given = _from_matrix(graph, names)
        self.graph = given.restrict(names)
        self.unmatched = sorted(set(names) - set(given.genes))
        self.unmeasured = sorted(set(given.genes) - set(names))
        if graph is not None:
            self._report(given)

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        """Squash values to (-1, 1) about their median, which tames heavy tails."""
        return np.tanh((self.encoder.transform(frame) - self.median) / self.spread)

    def build_encoder(self, width: int) -> GeneEncoder:
        """Build an untrained encoder on this graph."""
        graph = self.graph
        # Relative to the strongest edge, which then weighs as much as a self-loop.
        weights = graph.weights / graph.weights.max(initial=0)
        names = [*graph.genes, *graph.pathways]
        adjacency = NormalizedAdjacency(len(names), graph.edges, weights)
        return GeneEncoder(self.node, self.kind, adjacency, width, names)

    def smooth(self, values: Tensor) -> Tensor:
        """Spread each row's values, one per column, two steps along the graph."""
        with seeded(0):
            encoder = self.build_encoder(2).double()
        return encoder.design(values)[:, len(self.columns) :]

    def _report(self, given: GeneGraph) -> None:
        if len(self.unmatched) == len(self.graph.genes):
            raise DataError(
                f"None of the genes in X ({listing(self.unmatched, 3)}) is in "
                f"gene_graph ({listing(given.genes, 3)}). Use the same identifiers in "
                "both, and name the columns GENE or GENE_kind, or give `genes` as "
                "{column: (gene, kind)}."
            )
        if len(given.edges) and not len(self.graph.edges):
            warnings.warn(
                "No link of gene_graph joins two genes of X, so it has no effect. If "
                "it lists pathways and their genes, use GeneGraph.from_pathways.",
                DataWarning,
                stacklevel=2,
            )
        elif self.unmatched:
            warnings.warn(
                f"{len(self.unmatched)} of {len(self.graph.genes)} genes are not in "
                f"gene_graph: {listing(self.unmatched, 5)}. They are used without "
                "edges; `unmatched_genes_` lists them.",
                DataWarning,
                stacklevel=2,
            )

    def learn_scale(self, frame: pd.DataFrame) -> None:
        """Learn what `transform` needs."""
        table = frame[self.columns]
        self.encoder = TableEncoder("codes", impute=None, scale=False).fit(table)
        for column, levels in self.encoder.categories_.items():
            if len(levels) > 2:
                raise DataError(
                    f"The gene column {column!r} holds the text {listing(levels)}. "
                    "Give numbers, or at most two labels."
                )
        values = self.encoder.transform(table)
        values[:, np.isnan(values).all(axis=0)] = 0
        low, self.median, high = np.nanquantile(values, [0.25, 0.5, 0.75], axis=0)
        deviation = np.nanstd(values, axis=0)
        # A rare mutation has no interquartile range, and a constant column no say.
        fallback = np.where(deviation > 1e-12 * np.abs(self.median), deviation, np.inf)
        self.spread = np.where(high > low, high - low, fallback)


def find_genes(frame: pd.DataFrame, genes: Any, graph: Any) -> GeneInputs | None:
    """Match the columns that `genes` names to the graph; None without any."""
    if genes is not None:
        return GeneInputs(frame, genes, graph)
    if graph is not None:
        raise DataError("gene_graph needs `genes`, which names the gene columns.")
    return None


def _select(frame: pd.DataFrame, genes: Any) -> list[str]:
    chosen = genes(frame) if callable(genes) else genes
    columns = list(dict.fromkeys([chosen] if isinstance(chosen, str) else chosen))
    if not columns:
        raise DataError(f"`genes` selects none of the columns {listing(frame)}.")
    require_columns(frame, columns)
    return [str(column) for column in columns]


def _split_names(columns: list[str], known: set[str]) -> list[tuple[str, str]]:
    """Read ``EGFR_cnv`` as a gene and a kind, unless the whole name is a gene."""
    pairs = []
    for column in columns:
        gene, _, kind = column.rpartition("_")
        is_kind = gene and kind[:1].isalpha() and column not in known
        pairs.append((gene, kind) if is_kind else (column, ""))
    n_genes, n_kinds = (len(set(names)) for names in zip(*pairs, strict=True))
    # In rna_EGFR, rna_TP53 and so on, what follows the underscore is no kind.
    if n_kinds > min(max(n_genes, _FEW_KINDS), MAX_KINDS) or (
        n_kinds > 1 and all(gene.islower() and kind.isupper() for gene, kind in pairs)
    ):
        return [(column, "") for column in columns]
    return pairs


def _check_pairs(genes: Mapping[str, Any]) -> list[tuple[str, str]]:
    owners: dict[tuple[str, str], str] = {}
    for column, given in genes.items():
        pair = (given, "") if isinstance(given, str) else tuple(map(str, given))
        if len(pair) != 2:
            raise DataError(f"genes[{column!r}] must be a gene or (gene, kind).")
        if owners.setdefault(pair, column) != column:
            raise DataError(
                f"The columns {owners[pair]!r} and {column!r} are both {given!r}. Give "
                "them different kinds, or keep one."
            )
    if len({kind for _, kind in owners}) > MAX_KINDS:
        raise DataError(f"`genes` names more than {MAX_KINDS} kinds of value.")
    return list(owners)


def _as_graph(graph: Any) -> GeneGraph:
    if isinstance(graph, GeneGraph):
        return graph
    if isinstance(graph, str | PathLike):
        return read_gene_graph(str(graph))
    if graph is None or not len(graph):
        return GeneGraph.from_edges([], [])
    check_graph_size(len(graph))
    links = pd.DataFrame(graph)
    if links.shape[1] not in (2, 3):
        raise DataError(
            "An edge list has two genes and perhaps a weight on each row, but "
            f"gene_graph has {links.shape[1]} columns. Give an adjacency matrix as "
            "scipy.sparse.csr_array(matrix)."
        )
    return GeneGraph.from_edges(*links.to_numpy(object).T)


def _from_matrix(matrix: Any, names: list[str]) -> GeneGraph:
    if matrix.shape != (len(names), len(names)):
        raise DataError(
            f"gene_graph has shape {matrix.shape}, but `genes` names {len(names)} "
            "genes. Give a row and a column for each, in the order of their columns."
        )
    check_graph_size(matrix.nnz)
    links, genes = sparse.coo_array(matrix), np.array(names, object)
    # The diagonal names the genes without edges, which are no mismatch.
    return GeneGraph.from_edges(
        np.r_[genes[links.row], genes],
        np.r_[genes[links.col], genes],
        np.r_[links.data, np.zeros(len(genes))],
    )
