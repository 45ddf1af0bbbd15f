"""One convolution block on the CPU, a cache-sized tile at a time.

A convolution's output is eight times the size of what pooling keeps. Writing it
to main memory costs more than computing it, so here it exists only tile by tile,
and the backward pass keeps only the place of each maximum.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

_TILE_BYTES = 2**21
_CHANNELS_LAST = torch.channels_last_3d
_ONES, _ZEROS, _TWOS = [1] * 3, [0] * 3, [2] * 3


def fused_block(
    volume: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype
) -> Tensor:
    """Return ``relu(max_pool(conv(volume)))`` in `dtype`, in two or three dimensions."""
    if volume.ndim == 4:
        return fused_block(volume[:, :, None], weight[:, :, None], bias, dtype)[:, :, 0]
    return _FusedBlock.apply(volume, weight, bias, dtype)


@dataclass(frozen=True)
class _Tile:
    """Some scans of a batch, and a range of their first spatial axis."""

    scans: slice
    start: int
    stop: int
    length: int

    @property
    def whole(self) -> bool:
        return self.stop - self.start == self.length

    def padding(self, weight: Tensor) -> list[int]:
        """What the convolution pads; a slab brings its own rim instead."""
        return [weight.shape[2] // 2 if self.whole else 0, 1, 1]

    def pooled(self, output: Tensor) -> Tensor:
        return output[self.scans, :, self.start // 2 : (self.stop + 1) // 2]

    def source(self, volume: Tensor) -> Tensor:
        return volume[self.scans, :, max(self.start - 1, 0) : self.stop + 1]

    def inside(self, slab: Tensor) -> Tensor:
        """Drop the part of a slab's rim that lies outside the scan."""
        if self.whole:
            return slab
        return slab[:, :, int(self.start == 0) : self.length - self.start + 1]

    def read(self, volume: Tensor, dtype: torch.dtype) -> Tensor:
        source = self.source(volume)
        if self.whole:
            return source.to(dtype, memory_format=_CHANNELS_LAST)
        n, channels, _, y, z = source.shape
        slab = _empty((n, channels, self.stop - self.start + 2, y, z), dtype)
        if source.shape != slab.shape:
            slab.zero_()
        self.inside(slab).copy_(source)
        return slab


def _tiles(shape: torch.Size, dtype: torch.dtype) -> Iterator[_Tile]:
    """Cut a convolution's output, of this shape, into tiles that fit the cache."""
    n, channels, length, y, z = shape
    planes = _TILE_BYTES // (channels * y * z * dtype.itemsize)
    # Given a single scan, torch often leaves oneDNN for a far slower kernel.
    scans = max(2, planes // length)
    thickness = max(2, planes // scans) if planes < 2 * length else length
    if thickness < length:
        thickness -= thickness % 2
    groups = max(1, n // scans)
    for group in range(groups):
        rows = slice(group * n // groups, (group + 1) * n // groups)
        for start in range(0, length, thickness):
            yield _Tile(rows, start, min(start + thickness, length), length)


def _empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", memory_format=_CHANNELS_LAST)


class _FusedBlock(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, volume: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype
    ) -> Tensor:
        weight = weight.to(dtype, memory_format=_CHANNELS_LAST)
        bias = bias.to(dtype)
        n, _, *size = volume.shape
        output = _empty((n, len(weight), *((s + 1) // 2 for s in size)), dtype)
        ctx.tiles = list(_tiles(torch.Size((n, len(weight), *size)), dtype))
        places = []
        for tile in ctx.tiles:
            full = F.conv3d(
                tile.read(volume, dtype), weight, bias, padding=tile.padding(weight)
            )
            top, place = F.max_pool3d(full, 2, ceil_mode=True, return_indices=True)
            torch.clamp_min(top, 0, out=tile.pooled(output))
            if any(ctx.needs_input_grad):
                places.append(place.int())
        ctx.save_for_backward(volume, weight, output, *places)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        volume, weight, output, *places = ctx.saved_tensors
        wanted = list(ctx.needs_input_grad[:3])
        totals = [
            torch.zeros_like(volume) if wanted[0] else None,
            torch.zeros_like(weight, dtype=torch.float32) if wanted[1] else None,
            torch.zeros(len(weight)) if wanted[2] else None,
        ]
        aten = torch.ops.aten
        for tile, place in zip(ctx.tiles, places, strict=True):
            top = aten.threshold_backward(tile.pooled(grad), tile.pooled(output), 0)
            like = _empty(
                (*top.shape[:2], tile.stop - tile.start, *volume.shape[3:]), top.dtype
            )
            full = aten.max_pool3d_with_indices_backward(
                top, like, _TWOS, _TWOS, _ZEROS, _ONES, True, place.long()
            )
            parts = aten.convolution_backward(
                full,
                tile.read(volume, top.dtype),
                weight,
                [len(weight)],
                _ONES,
                tile.padding(weight),
                _ONES,
                False,
                _ZEROS,
                1,
                wanted,
            )
            if wanted[0]:
                tile.source(totals[0]).add_(tile.inside(parts[0]))
            for i in (1, 2):
                if wanted[i]:
                    totals[i] += parts[i]
        return *totals, None
