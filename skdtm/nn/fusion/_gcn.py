"""Sparse graph convolution, and the encoder of genes that is built on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

__all__ = ["GeneEncoder", "GraphConvolution", "NormalizedAdjacency"]


class NormalizedAdjacency(nn.Module):
    """Multiplication by Kipf and Welling's ``D^-1/2 (A + I) D^-1/2``.

    Time and memory are proportional to the number of edges.

    Parameters
    ----------
    n_nodes : int
        Number of nodes.
    edges : array-like of shape (n_edges, 2)
        Each undirected edge once, without self-loops.
    weights : array-like of shape (n_edges,), default=None
        Positive weights; 1 by default.

    Examples
    --------
    >>> import torch
    >>> from skdtm.nn import NormalizedAdjacency
    >>> NormalizedAdjacency(3, [[0, 1]])(torch.eye(3)[:, None])[:, 0]
    tensor([[0.5000, 0.5000, 0.0000],
            [0.5000, 0.5000, 0.0000],
            [0.0000, 0.0000, 1.0000]])
    """

    offsets: Tensor
    columns: Tensor
    values: Tensor
    edge: Tensor

    def __init__(
        self, n_nodes: int, edges: ArrayLike, weights: ArrayLike | None = None
    ) -> None:
        super().__init__()
        self.edges = np.asarray(edges, dtype=np.int64).reshape(-1, 2)
        a, b = self.edges.T
        self.n_nodes, self.n_edges = n_nodes, len(a)
        loops, ids = np.arange(n_nodes), np.arange(len(a))
        rows, columns = np.r_[a, b, loops], np.r_[b, a, loops]
        # All self-loops share the last edge number, which no mask reaches.
        edge = np.r_[ids, ids, np.full(n_nodes, len(a))]
        matrix = sparse.csr_array((edge, (rows, columns)), shape=(n_nodes, n_nodes))
        rows = np.repeat(loops, np.diff(matrix.indptr))
        values = np.append(np.ones(len(a)) if weights is None else weights, 1.0)
        values = values[matrix.data]
        degree = np.bincount(rows, values)
        values /= np.sqrt(degree[rows] * degree[matrix.indices])
        for name, array, dtype in [
            ("offsets", matrix.indptr, torch.int32),
            ("columns", matrix.indices, torch.int32),
            ("values", values, torch.float32),
            ("edge", matrix.data, torch.int32),
        ]:
            self.register_buffer(
                name, torch.tensor(array, dtype=dtype), persistent=False
            )

    def forward(self, nodes: Tensor, edge_mask: Tensor | None = None) -> Tensor:
        """Give each node the weighted sum of itself and its neighbours.

        Parameters
        ----------
        nodes : Tensor of shape (n_nodes, n, features)
            Nodes come first, so that one sparse product serves all n patients.
        edge_mask : Tensor of shape (n, n_edges), default=None
            A differentiable factor on the messages along each edge.

        Returns
        -------
        Tensor of shape (n_nodes, n, features)
            The propagated features.
        """
        nodes = nodes.to(self.values.dtype)
        if edge_mask is None:
            return _SymmetricProduct.apply(nodes.flatten(1), self).view_as(nodes)
        factors = F.pad(edge_mask, (0, 1), value=1.0).T.index_select(0, self.edge)
        weights = self.values[:, None] * factors
        messages = nodes.index_select(0, self.columns) * weights[..., None]
        rows = torch.repeat_interleave(self.offsets.diff().long())
        return torch.zeros_like(nodes).index_add(0, rows, messages)


class _SymmetricProduct(torch.autograd.Function):
    """A sparse product whose gradient is the same product, with nothing stored."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: NormalizedAdjacency) -> Tensor:
        ctx.matrix = matrix
        # A weighted embedding bag is a CSR product that every device supports.
        return F.embedding_bag(
            matrix.columns,
            dense.detach().contiguous(),
            matrix.offsets,
            mode="sum",
            per_sample_weights=matrix.values,
            include_last_offset=True,
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SymmetricProduct.apply(gradient, ctx.matrix), None


class GraphConvolution(nn.Module):
    """One layer of Kipf and Welling's graph convolutional network.

    Parameters
    ----------
    in_features, out_features : int
        Features per node, before and after.

    Examples
    --------
    >>> import torch
    >>> from skdtm.nn import GraphConvolution, NormalizedAdjacency
    >>> path = NormalizedAdjacency(3, [[0, 1], [1, 2]])
    >>> GraphConvolution(2, 4)(torch.zeros(3, 5, 2), path).shape
    torch.Size([3, 5, 4])
    """

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)

    def forward(
        self,
        nodes: Tensor,
        adjacency: NormalizedAdjacency,
        edge_mask: Tensor | None = None,
    ) -> Tensor:
        """Propagate along the edges, then mix the features.

        Parameters
        ----------
        nodes : Tensor of shape (n_nodes, n, in_features)
            Features of each node for n patients.
        adjacency : NormalizedAdjacency
            The graph.
        edge_mask : Tensor of shape (n, n_edges), default=None
            A factor on the messages along each edge.

        Returns
        -------
        Tensor of shape (n_nodes, n, out_features)
            The new features, before any activation.
        """
        return self.linear(adjacency(nodes, edge_mask))


class GeneEncoder(nn.Module):
    """Two graph convolutions, pooled with weights that are learned for each node.

    A global mean or maximum would lose which gene is which. Here every node has
    its own pooling weights, and its own values bypass the convolutions.

    Parameters
    ----------
    node, kind : array-like of shape (n_columns,)
        For each input column, its node and which of that node's values it is
        (expression, copy number and so on). Nodes may have no column.
    adjacency : NormalizedAdjacency
        The graph.
    width : int, default=16
        Features per patient.
    names : sequence of str, default=()
        The nodes' names, for explainers.

    Attributes
    ----------
    out_features : int
        Features per patient.

    Examples
    --------
    >>> import torch
    >>> from skdtm.nn import GeneEncoder, NormalizedAdjacency
    >>> graph = NormalizedAdjacency(2, [[0, 1]])
    >>> GeneEncoder([0, 0, 1], [0, 1, 0], graph)(torch.zeros(5, 3)).shape
    torch.Size([5, 16])
    """

    hidden = 4
    n_pools = 4
    node: Tensor
    slot: Tensor

    def __init__(
        self,
        node: ArrayLike,
        kind: ArrayLike,
        adjacency: NormalizedAdjacency,
        width: int = 16,
        names: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.names = list(names)
        self.n_kinds = int(np.max(kind)) + 1
        self.register_buffer("node", torch.tensor(node), persistent=False)
        self.register_buffer(
            "slot", self.node * self.n_kinds + torch.tensor(kind), persistent=False
        )
        self.out_features = width
        self.adjacency = adjacency
        self.first = GraphConvolution(self.n_kinds, self.hidden)
        self.second = GraphConvolution(self.hidden, self.hidden)
        self.bypass = nn.Linear(self.n_kinds, self.hidden, bias=False)
        self.pool = nn.Parameter(0.01 * torch.randn(self.n_pools, adjacency.n_nodes))
        self.project = nn.Linear(self.n_pools * self.hidden, width)

    def forward(self, genes: Tensor, edge_mask: Tensor | None = None) -> Tensor:
        """Encode a batch of patients.

        Parameters
        ----------
        genes : Tensor of shape (n, n_columns)
            Centred values; NaN counts as 0.
        edge_mask : Tensor of shape (n, n_edges), default=None
            A factor on the messages along each edge.

        Returns
        -------
        Tensor of shape (n, out_features)
            The pooled features.
        """
        values = self._on_nodes(genes)
        hidden = self.first(values, self.adjacency, edge_mask).relu()
        hidden = self.second(hidden, self.adjacency, edge_mask).relu()
        hidden = hidden + self.bypass(values)
        pooled = torch.einsum("kg,gnh->nkh", self.pool, hidden) / len(hidden) ** 0.5
        return self.project(pooled.flatten(1))

    def design(self, genes: Tensor, edge_mask: Tensor | None = None) -> Tensor:
        """Give the terms of a linear model: each value, and it smoothed.

        Parameters
        ----------
        genes, edge_mask : Tensor
            As for `forward`.

        Returns
        -------
        Tensor of shape (n, terms)
            The values and, if the graph has edges, the same after two steps of
            propagation: the way from a gene through a pathway to another gene.
        """
        if not self.adjacency.n_edges:
            return genes.nan_to_num()
        smooth = self.adjacency(self._on_nodes(genes), edge_mask)
        smooth = self.adjacency(smooth, edge_mask).transpose(0, 1).flatten(1)
        return torch.cat([genes.nan_to_num(), smooth[:, self.slot]], dim=1)

    def _on_nodes(self, genes: Tensor) -> Tensor:
        values = genes.new_zeros(self.adjacency.n_nodes * self.n_kinds, len(genes))
        values = values.index_copy(0, self.slot, genes.nan_to_num().T)
        return values.unflatten(0, (-1, self.n_kinds)).transpose(1, 2)
