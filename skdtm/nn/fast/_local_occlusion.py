"""Recompute a `ConvBackbone` only where a scan was changed.

A convolution is linear, so its new output is the old one plus the convolution of
the change, which is zero outside a small box. Each block therefore convolves the
change alone, adds it to the stored output for the unchanged scan, pools the cells
that it reaches and passes on the difference. The result is exact up to rounding.

Spatial axes are reversed here (z, y, x): boxes are thinnest along z, and the
convolution kernels are fastest when their innermost axis is long. A 2D backbone is
treated as a 3D one whose volumes and kernels are one voxel thick.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skdtm.nn.backbones._conv import ConvBackbone, ConvBlock
from skdtm.nn.fast._tiled_conv import _convolve


@dataclass
class _Block:
    """A block's response to the unchanged scan, as one row of channels per voxel."""

    kernel: Tensor
    grid: np.ndarray
    convolved: Tensor
    output: Tensor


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
        self.backbone, self.blocks = backbone, []
        volume = _reverse(backbone.feature_maps(image, n_blocks=0))
        for block in blocks_of(backbone):
            kernel, grid = _reverse(block.conv.weight), np.array(volume.shape[2:])
            convolved = convolution(volume, kernel, block.conv.bias, _rim(kernel))
            volume = F.max_pool3d(convolved, 2, ceil_mode=True).relu_()
            self.blocks.append(_Block(kernel, grid, _rows(convolved), _rows(volume)))
        self.features = self.blocks[-1].output.double().mean(0, keepdim=True)

    def __call__(self, changes: Tensor, corners: np.ndarray) -> Tensor:
        """Return the features, (n, out_features) in float64, after each of n changes.

        `changes`, of shape (n, channels, a, b, c), are added to the scan at the
        voxels `corners`, of shape (n, 3). For a 2D backbone they span all slices.
        """
        changes = _reverse(self.backbone.feature_maps(changes, n_blocks=0))
        corners = corners[:, ::-1]
        for block in self.blocks:
            changes, corners = _advance(block, changes, corners)
        return self.features + changes.sum((2, 3, 4)) / len(self.blocks[-1].output)


def _advance(
    block: _Block, changes: Tensor, corners: np.ndarray
) -> tuple[Tensor, np.ndarray]:
    """Turn changes to a block's input into changes to its output."""
    rim, grid, pooled_grid = _rim(block.kernel), block.grid, (block.grid + 1) // 2
    spread = convolution(changes, block.kernel, None, 2 * rim)
    first, reach = corners - rim, np.array(spread.shape[2:])

    # One box size serves the batch; cells beyond a change come out as zero.
    low = np.maximum(first, 0) // 2
    high = np.minimum(first + reach - 1, grid - 1) // 2
    size = (high - low).max(axis=0) + 1
    low = np.minimum(low, pooled_grid - size)

    # Ceil mode pools a last odd voxel alone, which is to pool it with itself.
    voxels = [
        np.minimum(v, n - 1)
        for v, n in zip(_spans(2 * low, 2 * size), grid, strict=True)
    ]
    convolved = block.convolved.index_select(0, _row_numbers(voxels, grid, spread))

    # A voxel out of reach along any axis gets a negative row number.
    rows, local = _rows(spread), []
    for voxel, start, n in zip(voxels, first.T, reach, strict=True):
        place = voxel - start[:, None]
        local.append(np.where((place >= 0) & (place < n), place, -len(rows)))
    local[0] += reach[0] * np.arange(len(corners))[:, None]
    numbers = _row_numbers(local, reach, spread)
    reached = (numbers >= 0).to(rows)[:, None]
    convolved.addcmul_(rows.index_select(0, numbers.clamp(min=0)), reached)

    output = F.max_pool3d(_boxes(convolved, 2 * size), 2).relu_()
    cells = _row_numbers(_spans(low, size), pooled_grid, spread)
    return output.sub_(_boxes(block.output.index_select(0, cells), size)), low


def _spans(corners: np.ndarray, size: np.ndarray) -> list[np.ndarray]:
    """Return each axis's positions, as (boxes, size along it)."""
    return [c[:, None] + np.arange(n) for c, n in zip(corners.T, size, strict=True)]


def _row_numbers(spans: list[np.ndarray], shape: np.ndarray, like: Tensor) -> Tensor:
    """Cross positions along the axes into row numbers of a volume, box by box."""
    z, y, x = spans
    plane = (y[:, :, None] * shape[2] + x[:, None, :]).reshape(len(z), 1, -1)
    numbers = z[:, :, None] * (shape[1] * shape[2]) + plane
    return torch.as_tensor(numbers.ravel(), device=like.device)


def _boxes(rows: Tensor, size: np.ndarray) -> Tensor:
    return rows.view(-1, *size, rows.shape[1]).movedim(-1, 1)


def averages_blocks(backbone: nn.Module | None) -> bool:
    """Tell whether this is the built-in backbone, with its own global average."""
    averages = nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d
    return (
        type(backbone) is ConvBackbone
        and type(backbone.pool) in averages
        and np.prod(cast(Any, backbone.pool).output_size) == 1
    )


def blocks_of(backbone: ConvBackbone) -> list[ConvBlock]:
    """Return the backbone's blocks, under their own type."""
    return cast(list[ConvBlock], list(backbone.blocks))


def convolution(
    volume: Tensor, kernel: Tensor, bias: Any, padding: Iterable[int]
) -> Tensor:
    """Convolve without the slow kernel that torch picks for one small CPU volume."""
    sides = [int(side) for side in padding]
    if volume.is_cpu and volume.ndim == 5:
        return _convolve(volume, kernel, bias, sides)
    return (F.conv3d if volume.ndim == 5 else F.conv2d)(volume, kernel, bias, 1, sides)


def _rim(kernel: Tensor) -> np.ndarray:
    """Return how many voxels a kernel reaches to either side."""
    return np.array(kernel.shape[2:]) // 2


def _rows(volume: Tensor) -> Tensor:
    return volume.movedim(1, -1).reshape(-1, volume.shape[1]).contiguous()


def _reverse(volume: Tensor) -> Tensor:
    volume = volume if volume.ndim == 5 else volume[..., None]
    return volume.permute(0, 1, 4, 3, 2).clone(memory_format=torch.channels_last_3d)
