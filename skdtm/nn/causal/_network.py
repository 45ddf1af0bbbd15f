"""Causal convolutions over features in order of importance."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skdtm.nn._network import Network

__all__ = ["CausalNetwork"]

# The maps that the output layer reads in each variant.
VARIANTS = {
    "V1": ("pooled",),
    "V2": ("strided",),
    "V3": ("pooled", "strided"),
    "V4": ("pooled", "strided", "first"),
}
_EMBEDDING_SIZE = 8


class CausalConv(nn.Module):
    """A convolution and ReLU whose windows end at their own position.

    Sequences have shape (n, length, channels). For kernels this small, one matrix
    product is quicker than `nn.Conv1d`, and its result does not depend on threads.
    """

    def __init__(self, channels: int, filters: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.size, self.stride = size, stride
        self.linear = nn.Linear(size * channels, filters)
        self.relu = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        """Return a sequence whose entry j sees the input up to (j + 1) * stride - 1."""
        padded = F.pad(x, (0, 0, self.size - self.stride, 0))
        span = x.shape[1] - self.stride + 1
        taps = [padded[:, k : k + span : self.stride] for k in range(self.size)]
        return self.relu(self.linear(torch.cat(taps, dim=2)))


class CausalNetwork(Network):
    """The network of `skdtm.CausalCNNClassifier`, from an encoded table to logits.

    Each feature, numeric or categorical, is mapped linearly to a vector that takes
    one position in a sequence. A causal convolution follows. The output layer reads
    its result after max pooling (V1), after a second causal convolution of stride
    two (V2), after both (V3), or after both and also directly (V4).

    Parameters
    ----------
    positions : sequence of int
        For each column of the table, the rank of its feature. The indicators of one
        categorical feature share a rank.
    n_classes : int
        Number of logits.
    variant : {"V1", "V2", "V3", "V4"}, default="V4"
        What the output layer reads.
    filters : int, default=12
        Channels of each convolution.
    kernel_size : int, default=3
        Positions that each convolution spans.
    dropout : float, default=0
        Dropout before the output layer.
    """

    positions: Tensor

    def __init__(
        self,
        positions: Sequence[int],
        n_classes: int,
        variant: str = "V4",
        filters: int = 12,
        kernel_size: int = 3,
        dropout: float = 0,
    ) -> None:
        super().__init__()
        self.register_buffer("positions", torch.tensor(positions), persistent=False)
        n_pairs = max(positions) // 2 + 1
        self.length, self.filters = 2 * n_pairs, filters
        self.map_lengths = {
            name: self.length if name == "first" else n_pairs
            for name in VARIANTS[variant]
        }
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()
        # From a small start, the features that carry no signal stay small.
        start = 0.05 * torch.randn(len(positions), _EMBEDDING_SIZE)
        self.embedding = nn.Parameter(start)
        self.first = CausalConv(_EMBEDDING_SIZE, filters, kernel_size)
        if "pooled" in self.map_lengths:
            self.pool = nn.MaxPool1d(2)
        if "strided" in self.map_lengths:
            self.strided = CausalConv(filters, filters, kernel_size, stride=2)
        self.output = nn.Linear(filters * sum(self.map_lengths.values()), n_classes)
        nn.init.zeros_(self.output.weight)

    def forward(self, table: Tensor) -> Tensor:  # type: ignore[override]
        """Return logits (n, n_classes); shap and skorch pass the table by position."""
        return self.head(None, table)

    def feature_maps(self, table: Tensor) -> dict[str, Tensor]:
        """Return the maps, each (n, length, filters), that the output layer reads.

        Entry j of ``"first"`` depends on the features up to rank j, and entry j of
        ``"pooled"`` and ``"strided"`` on those up to rank 2j + 1.
        """
        terms = table[:, :, None] * self.embedding
        empty = terms.new_zeros(len(table), self.length, _EMBEDDING_SIZE)
        maps = {"first": self.first(empty.index_add(1, self.positions, terms))}
        if "pooled" in self.map_lengths:
            maps["pooled"] = self.pool(maps["first"].mT).mT
        if "strided" in self.map_lengths:
            maps["strided"] = self.strided(maps["first"])
        return {name: maps[name] for name in self.map_lengths}

    def head(self, features: Tensor | None, table: Tensor) -> Tensor:
        """Return the logits; there is no backbone, so `features` is None."""
        maps = list(self.feature_maps(table).values())
        return self.output(self.dropout(torch.cat(maps, dim=1).flatten(1)))
