"""Recompute a `ConvBackbone` only where a scan was changed.

A convolution is linear, so its new output is the old one plus the convolution of
the change, which is zero outside a small box. Each block therefore convolves the
change alone, adds it to the stored output for the unchanged scan, pools the cells
that it reaches and passes on the difference. The result is exact up to rounding.

Spatial axes are reversed here (z, y, x): boxes are thinnest along z, and the
convolution kernels are fastest when their innermost axis is long.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from skdtm.nn import ConvBackbone

_OPERATIONS = {
    2: (F.conv2d, F.conv_transpose2d, F.max_pool2d),
    3: (F.conv3d, F.conv_transpose3d, F.max_pool3d),
}


@dataclass
class _Block:
    """A block's response to the unchanged scan, as one row of channels per voxel."""

    kernel: Tensor
    grid: tuple[int, ...]
    convolved: Tensor
    output: Tensor


def arrange(backbone: ConvBackbone, image: Tensor) -> Tensor:
    """Return scans as the backbone's first block takes them."""
    return image.movedim(-1, 2).flatten(1, 2) if backbone.conv == "2d" else image


class LocalEncoder:
    """A backbone's features for many local changes to one scan.

    Parameters
    ----------
    backbone : ConvBackbone
        The trained encoder.
    image : Tensor of shape (1, channels, x, y, z)
        The unchanged scan.
    """

    def __init__(self, backbone: ConvBackbone, image: Tensor) -> None:
        self.backbone = backbone
        volume = self._reversed(image)
        self.n_axes = volume.ndim - 2
        convolve, self._spread, pool = _OPERATIONS[self.n_axes]
        spatial = tuple(range(2, volume.ndim))
        self.blocks = []
        for block in backbone.blocks:
            weight = block.conv.weight.permute(0, 1, *spatial[::-1])
            convolved = convolve(
                volume, _channels_last(weight), block.conv.bias, padding=1
            )
            volume = pool(convolved, 2, ceil_mode=True).relu_()
            kernel = _channels_last(weight.transpose(0, 1).flip(spatial))
            grid = tuple(convolved.shape[2:])
            self.blocks.append(_Block(kernel, grid, _rows(convolved), _rows(volume)))
        self.features = self.blocks[-1].output.mean(0, keepdim=True)

    def __call__(self, changes: Tensor, corners: np.ndarray) -> Tensor:
        """Return the features, (n, out_features), after each of n changes.

        `changes`, of shape (n, channels, a, b, c), are added to the scan at the
        voxels `corners`, of shape (n, 3). For a 2D backbone they span all slices.
        """
        changes = self._reversed(changes)
        corners = corners[:, : self.n_axes][:, ::-1]
        for block in self.blocks:
            changes, corners = self._advance(block, changes, corners)
        return self.features + changes.flatten(2).sum(2) / len(self.blocks[-1].output)

    def _reversed(self, image: Tensor) -> Tensor:
        volume = arrange(self.backbone, image)
        return _channels_last(volume.permute(0, 1, *range(volume.ndim - 1, 1, -1)))

    def _advance(
        self, block: _Block, changes: Tensor, corners: np.ndarray
    ) -> tuple[Tensor, np.ndarray]:
        """Turn changes to a block's input into changes to its output."""
        # The convolution of a box reaches one voxel further on every side.
        spread = self._spread(changes, block.kernel)
        reach, grid = np.array(spread.shape[2:]), np.array(block.grid)
        first, pooled_grid = corners - 1, (grid + 1) // 2

        # One box size serves the batch; cells beyond a change come out as zero.
        low = np.maximum(first, 0) // 2
        high = np.minimum(first + reach - 1, grid - 1) // 2
        size = (high - low).max(axis=0) + 1
        low = np.minimum(low, pooled_grid - size)
        cells = [
            start[:, None] + np.arange(n) for start, n in zip(low.T, size, strict=True)
        ]

        # Ceil mode pools a last odd voxel alone, which is to pool it with itself.
        voxels = [
            np.minimum(2 * cell + np.arange(2)[:, None, None], n - 1)
            for cell, n in zip(cells, grid, strict=True)
        ]
        local = [v - start[:, None] for v, start in zip(voxels, first.T, strict=True)]
        missed = [(v < 0) | (v >= n) for v, n in zip(local, reach, strict=True)]
        reached = _combine(missed, np.ones_like(reach)) == 0
        own = np.arange(len(corners)).reshape(-1, *[1] * self.n_axes) * reach.prod()
        local_rows = (_combine(local, _strides(reach)) + own) * reached

        convolved = _take(block.convolved, _combine(voxels, _strides(grid)))
        factor = torch.as_tensor(reached.reshape(-1, 1)).to(convolved)
        convolved.addcmul_(_take(_rows(spread), local_rows), factor)
        output = convolved.view(2**self.n_axes, -1, convolved.shape[1]).amax(0).relu_()
        cell_rows = _combine([cell[None] for cell in cells], _strides(pooled_grid))
        output -= _take(block.output, cell_rows)
        return output.view(len(corners), *size, -1).movedim(-1, 1), low


def _combine(positions: list[np.ndarray], strides: np.ndarray) -> np.ndarray:
    """Cross positions along each axis into row numbers.

    Each axis gives (places in a pooling cell, boxes, cells). The result has the
    axes' places, then the boxes, then the axes' cells.
    """
    n_axes, total = len(positions), np.zeros((), np.int64)
    for axis, (position, stride) in enumerate(zip(positions, strides, strict=True)):
        shape = [1] * (2 * n_axes + 1)
        shape[axis], shape[n_axes], shape[n_axes + 1 + axis] = position.shape
        total = total + (position * stride).reshape(shape)
    return total


def _strides(shape: np.ndarray) -> np.ndarray:
    return shape.prod() // shape.cumprod()


def _take(rows: Tensor, numbers: np.ndarray) -> Tensor:
    return rows.index_select(0, torch.as_tensor(numbers.ravel(), device=rows.device))


def _rows(volume: Tensor) -> Tensor:
    return volume.movedim(1, -1).reshape(-1, volume.shape[1]).contiguous()


def _channels_last(volume: Tensor) -> Tensor:
    layout = torch.channels_last if volume.ndim == 4 else torch.channels_last_3d
    return volume.to(memory_format=layout)
