"""Scans and filters in the order that the compiled loops read them."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from skdtm.nn.fast._lanes import LANES
from skdtm.nn.fast._windows import Windows


def zeros(size: int) -> np.ndarray:
    """Give zeros that start on a cache line, as numpy's own do not."""
    spare = np.zeros(size + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size]


@dataclass(frozen=True)
class Layout:
    """Some 2D or 3D scans in a flat array, with a rim that also fills odd windows."""

    n: int
    size: tuple[int, ...]
    channels: int

    @classmethod
    def of(cls, volume: Tensor) -> Self:
        """Lay out a tensor of shape (n, channels, *size)."""
        return cls(len(volume), tuple(volume.shape[2:]), volume.shape[1])

    @property
    def shape(self) -> tuple[int, ...]:
        """The flat array's axes, rim included."""
        return self.n, *(s + s % 2 + 2 for s in self.size), self.channels

    def pooled(self, filters: int) -> "Layout":
        """Lay out a block's output."""
        return Layout(self.n, tuple((s + 1) // 2 for s in self.size), filters)

    def zeros(self) -> np.ndarray:
        """Give a flat array, with room for the last vector to overhang."""
        return zeros(math.prod(self.shape) + LANES)

    def pack(self, volume: Tensor) -> np.ndarray:
        """Copy a tensor into a flat array."""
        flat = self.zeros()
        self.view(flat).copy_(volume)
        return flat

    def view(self, flat: np.ndarray) -> Tensor:
        """See a flat array as a tensor."""
        inner = (slice(None), *(slice(1, s + 1) for s in self.size))
        return torch.from_numpy(flat[:-LANES].reshape(self.shape)[inner]).movedim(-1, 1)

    def position(self, scan: Any, *voxel: Any) -> Any:
        """Find voxels in the flat array, counting from the rim."""
        return np.ravel_multi_index((scan, *voxel, 0), self.shape)


@lru_cache(maxsize=64)
def windows(source: Layout, filters: int) -> Windows:
    """List a block's pooling windows, in the order of its output."""
    result, ndim = source.pooled(filters), len(source.size)
    scans, *cell = np.indices((source.n, *result.size)).reshape(ndim + 1, -1)
    cells, corners = np.transpose(cell), list(product((0, 1), repeat=ndim))
    inside = [(2 * cells + corner < source.size).all(axis=1) for corner in corners]
    rows = product(range(3), repeat=ndim - 1)
    return Windows(
        starts=source.position(scans, *2 * cells.T),
        ends=result.position(scans, *cells.T + 1),
        inside=np.packbits(inside, axis=0, bitorder="little").flatten(),
        corners=tuple(int(source.position(0, *corner)) for corner in corners),
        rows=tuple(int(source.position(0, *row, 0)) for row in rows),
        span=3 * source.channels,
        filters=filters,
    )


class Filters:
    """A convolution's weights, cut into vectors for either pass."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.shape, self.n = weight.shape, len(weight)
        self.rows = weight.detach().movedim(1, -1).flatten(-2).flatten(1, -2)
        padded = F.pad(bias.detach(), (0, LANES))
        self.bias = F.pad(padded, (0, LANES), value=-math.inf).numpy()
        # Vectors that run across filters, for the forward pass.
        padded = F.pad(self.rows.flatten(1), (0, 0, 0, -self.n % LANES))
        self.across = padded.unflatten(0, (-1, LANES)).mT.flatten().numpy()

    @cached_property
    def along(self) -> np.ndarray:
        """Vectors that run along each filter's rows, for the backward pass."""
        padded = F.pad(self.rows, (0, -self.rows.shape[2] % LANES))
        return padded.unflatten(2, (-1, LANES)).transpose(1, 2).flatten().numpy()

    def restore(self, along: np.ndarray) -> Tensor:
        """Give what is ordered like `along` the shape of the weights."""
        _, rows, span = self.rows.shape
        padded = torch.from_numpy(along).view(self.n, -1, rows, LANES).transpose(1, 2)
        weight = padded.flatten(2)[..., :span].reshape(self.n, *self.shape[2:], -1)
        return weight.movedim(-1, 1)
