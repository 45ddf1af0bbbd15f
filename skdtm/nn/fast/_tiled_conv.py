"""One convolution block on the CPU, a cache-sized tile at a time.

A convolution's output is eight times the size of what pooling keeps. Writing it
to main memory costs more than computing it, so here it exists only tile by tile,
and the backward pass keeps only the place of each maximum.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from skdtm.nn.fast._threads import one_thread, spread

_TILE_BYTES = 2**21  # of convolution output; timings are flat from 1 to 4 MB
_TILE_PRODUCTS = 2**26  # less work than this does not repay a thread
CHANNELS_LAST = torch.channels_last_3d
_ZEROS, _ONES, _TWOS = [0] * 3, [1] * 3, [2] * 3


def fused_block(
    volume: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype
) -> Tensor:
    """Return ``relu(max_pool(conv(volume)))`` in `dtype`, for a 2D or 3D kernel."""
    if volume.ndim == 4:
        slab = FusedBlock.apply(volume.unsqueeze(2), weight.unsqueeze(2), bias, dtype)
        return slab.squeeze(2)
    if volume.shape[4] == 1:
        # On a single slice, all but the kernel's middle plane meets only padding.
        return fused_block(volume.squeeze(4), weight[..., 1], bias, dtype).unsqueeze(4)
    return FusedBlock.apply(volume, weight, bias, dtype)


@dataclass(frozen=True)
class Tile:
    """Some scans of a batch, from `start` to `stop` along their first axis."""

    scans: slice
    start: int
    stop: int
    length: int
    whole: bool  # if not, a slab

    def padding(self, weight: Tensor) -> list[int]:
        """Return the convolution's padding; a slab brings its own rim instead."""
        return [weight.shape[2] // 2 if self.whole else 0, 1, 1]

    def pooled(self, output: Tensor) -> Tensor:
        """Return the part of the block's output that the tile gives."""
        return output[self.scans, :, self.start // 2 : (self.stop + 1) // 2]

    def source(self, volume: Tensor) -> Tensor:
        """Return the part of the block's input that the tile depends on."""
        return volume[self.scans, :, max(self.start - 1, 0) : self.stop + 1]

    def inside(self, slab: Tensor) -> Tensor:
        """Drop the part of a slab's rim that lies outside the scan."""
        if self.whole:
            return slab
        return slab[:, :, int(self.start == 0) : self.length - self.start + 1]

    def read(self, volume: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the convolution's input: the source, with zeros beyond the scan."""
        source = self.source(volume)
        if self.whole or (self.start > 0 and self.stop < self.length):
            return source.to(dtype, memory_format=CHANNELS_LAST)
        n, channels, _, y, z = source.shape
        slab = empty((n, channels, self.stop - self.start + 2, y, z), dtype).zero_()
        self.inside(slab).copy_(source)
        return slab


def cut_tiles(shape: Sequence[int], weight: Tensor) -> list[Tile]:
    """Cut a batch into tiles that fit the cache and can keep several cores busy."""
    n, _, length, y, z = shape
    voxels = n * length * y * z
    for_cache = math.ceil(voxels * len(weight) * weight.itemsize / _TILE_BYTES)
    for_cores = min(voxels * weight.numel() // _TILE_PRODUCTS, 16)
    count = max(for_cache, 2 ** for_cores.bit_length() // 2, 1)
    # For a single float32 scan, torch's backward pass may pick a far slower kernel.
    fewest_scans = 2 if weight.dtype == torch.float32 else 1
    groups = min(count, max(n // fewest_scans, 1))
    windows = (length + 1) // 2
    slabs = min(max(round(count / groups), 1), windows)
    # In bfloat16, oneDNN 3.12 gives wrong results if it pads a first axis that is
    # shorter than the kernel, so such scans are treated as slabs.
    whole = slabs == 1 and length >= weight.shape[2]
    return [
        Tile(slice(first, last), 2 * start, min(2 * stop, length), length, whole)
        for first, last in _even_ranges(n, groups)
        for start, stop in _even_ranges(windows, slabs)
    ]


def _even_ranges(total: int, count: int) -> list[tuple[int, int]]:
    return list(pairwise(total * i // count for i in range(count + 1)))


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Allocate volumes in the layout of the kernels."""
    return torch.empty(shape, dtype=dtype, device="cpu", memory_format=CHANNELS_LAST)


def convolve(
    volume: Tensor, weight: Tensor, bias: Tensor | None, padding: list[int]
) -> Tensor:
    """Convolve with one kernel, whatever the number of scans.

    ``conv3d`` picks its kernel, and so its rounding, by that number, and picks a slow
    one for a single small volume.
    """
    if volume.ndim == 5 and volume.is_cpu and torch.backends.mkldnn.is_available():
        return torch.mkldnn_convolution(volume, weight, bias, padding, _ONES, _ONES, 1)
    return (F.conv3d if volume.ndim == 5 else F.conv2d)(
        volume, weight, bias, 1, padding
    )


def pooled_shape(volume: Tensor, weight: Tensor) -> tuple[int, ...]:
    """Return the shape of a block's output."""
    n, _, *size = volume.shape
    return n, len(weight), *((s + 1) // 2 for s in size)


def run_tile(
    tile: Tile, volume: Tensor, weight: Tensor, bias: Tensor, output: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Fill a tile of `output`; return its convolution, the maxima and their places."""
    slab = tile.read(volume, weight.dtype)
    full = convolve(slab, weight, bias, tile.padding(weight))
    top, place = F.max_pool3d(full, 2, ceil_mode=True, return_indices=True)
    torch.clamp_min(top, 0, out=tile.pooled(output))
    return full, top, place


class FusedBlock(torch.autograd.Function):
    """Convolution, max pooling and ReLU of 3D volumes, with their gradients."""

    @staticmethod
    @one_thread()
    def forward(
        ctx: Any, volume: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype
    ) -> Tensor:
        weight, bias = weight.to(dtype, memory_format=CHANNELS_LAST), bias.to(dtype)
        output = empty(pooled_shape(volume, weight), dtype)

        def run(tile: Tile) -> Tensor | None:
            *_, place = run_tile(tile, volume, weight, bias, output)
            return place.int() if any(ctx.needs_input_grad) else None

        ctx.tiles = cut_tiles(volume.shape, weight)
        ctx.save_for_backward(volume, weight, output, *spread(run, ctx.tiles))
        return output

    @staticmethod
    @once_differentiable
    @one_thread()
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        volume, weight, output, *places = ctx.saved_tensors
        wanted = ctx.needs_input_grad[:3]
        aten = torch.ops.aten

        def run(piece: tuple[Tile, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
            tile, place = piece
            top = aten.threshold_backward(tile.pooled(grad), tile.pooled(output), 0)
            shape = (*top.shape[:2], tile.stop - tile.start, *volume.shape[3:])
            full = aten.max_pool3d_with_indices_backward(
                top,
                empty(shape, top.dtype),
                kernel_size=_TWOS,
                stride=_TWOS,
                padding=_ZEROS,
                dilation=_ONES,
                ceil_mode=True,
                indices=place.long(),
            )
            return aten.convolution_backward(
                full,
                tile.read(volume, top.dtype),
                weight,
                bias_sizes=[len(weight)],
                stride=_ONES,
                padding=tile.padding(weight),
                dilation=_ONES,
                transposed=False,
                output_padding=_ZEROS,
                groups=1,
                output_mask=wanted,
            )

        parts = spread(run, list(zip(ctx.tiles, places, strict=True)))
        d_volume = torch.zeros_like(volume) if wanted[0] else None
        d_weight = torch.zeros_like(weight, dtype=torch.float32)
        d_bias = d_weight.new_zeros(len(weight))
        for tile, (of_volume, of_weight, of_bias) in zip(ctx.tiles, parts, strict=True):
            if d_volume is not None:
                tile.source(d_volume).add_(tile.inside(of_volume))
            if wanted[1]:
                d_weight += of_weight
            if wanted[2]:
                d_bias += of_bias
        return d_volume, d_weight, d_bias, None
