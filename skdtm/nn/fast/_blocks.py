"""Convolution, max pooling and ReLU on the CPU, without the work that adds nothing.

A convolution's output is eight times what pooling keeps, and here it never leaves the
registers. The backward pass visits only the maxima. And a window that repeats an
earlier one, as in the background of a mask, is copied.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skdtm.nn.fast._lanes import LANES
from skdtm.nn.fast._layout import Filters, Layout, windows, zeros
from skdtm.nn.fast._repeats import find_repeats, mark
from skdtm.nn.fast._threads import one_thread, spread
from skdtm.nn.fast._windows import backward, forward

_PIECE_VOXELS = 2**15  # fewer do not repay a thread
_NOTHING = np.empty(0, np.float32)


def fused_blocks(volume: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Apply ``relu(max_pool(conv(volume)))`` for each kernel and bias in `weights`."""
    if not weights:
        return volume
    if volume.ndim == 5 and volume.shape[4] == 1:
        # On a single slice, all but the kernel's middle plane meets only padding.
        planes = [w[..., 1] if w.ndim > 1 else w for w in weights]
        return fused_blocks(volume[..., 0], planes)[..., None]
    return _FusedBlocks.apply(torch.is_grad_enabled(), volume, *weights)


def in_pieces(volume: Tensor) -> int:
    """Count the pieces of a batch: a power of two, which cores share evenly."""
    pieces = max(len(volume) * math.prod(volume.shape[2:]) // _PIECE_VOXELS, 1)
    return min(2 ** pieces.bit_length() // 2, len(volume))


@dataclass
class Step:
    """One block at work on some scans, with what its backward pass needs.

    `origins` holds the position of the output that each window repeats, or zero.
    """

    filters: Filters
    source: Layout
    volume: np.ndarray
    origins: np.ndarray

    def __post_init__(self) -> None:
        # The loops check no bounds.
        kernel = (self.source.channels, *[3] * len(self.source.size))
        weight = self.filters.rows
        if self.filters.shape[1:] != kernel or weight.dtype != torch.float32:
            raise ValueError(
                f"A fused block needs float32 filters of shape {kernel}, got "
                f"{weight.dtype} of shape {tuple(self.filters.shape[1:])}. Run an "
                "altered backbone inside skdtm.nn.plain."
            )
        self.windows = windows(self.source, self.filters.n)
        self.result = self.source.pooled(self.filters.n)
        self.output = self.result.zeros()
        self.places = np.zeros(self.origins.size * self.filters.n + LANES, np.uint8)

    def forward(self) -> None:
        """Fill in the output."""
        weights = self.filters.across, self.filters.bias
        forward(
            self.windows, self.origins, self.volume, *weights, self.output, self.places
        )

    def backward(
        self, d_output: np.ndarray, of_volume: bool, of_weight: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the gradients of the input, the weights and the bias, where wanted."""
        gradients = (
            self.source.zeros() if of_volume else _NOTHING,
            zeros(len(self.filters.along)) if of_weight else _NOTHING,
            zeros(self.filters.n),
        )
        saved = self.volume, self.filters.along, self.output, self.places
        backward(self.windows, self.origins, *saved, d_output, *gradients)
        return gradients


class _FusedBlocks(torch.autograd.Function):
    @staticmethod
    @one_thread()
    def forward(ctx: Any, recording: bool, volume: Tensor, *weights: Tensor) -> Tensor:
        ctx.blocks = list(map(Filters, weights[::2], weights[1::2]))
        # Repeats share one gradient, which is right for the weights but not for voxels.
        skip = not (recording and ctx.needs_input_grad[1])

        def run(piece: Tensor) -> tuple[Tensor, list[Step]]:
            steps = _forward(ctx.blocks, piece.detach(), skip)
            return steps[-1].result.view(steps[-1].output), steps if recording else []

        pieces = volume.tensor_split(in_pieces(volume))
        outputs, ctx.steps = zip(*spread(run, pieces), strict=True)
        return torch.cat(outputs)

    @staticmethod
    @once_differentiable
    @one_thread()
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        of_volume, of_weights = ctx.needs_input_grad[1], any(ctx.needs_input_grad[2:])
        pieces = list(zip(ctx.steps, grad.tensor_split(len(ctx.steps)), strict=True))
        run = partial(_backward, of_volume=of_volume, of_weights=of_weights)
        d_volumes, *others = zip(*spread(run, pieces), strict=True)
        sums = (reduce(np.ndarray.__iadd__, parts) for parts in others)
        gradients = [None, torch.cat(d_volumes) if of_volume else None]
        for filters, d_weight, d_bias in zip(ctx.blocks, sums, sums, strict=True):
            gradients.append(filters.restore(d_weight) if of_weights else None)
            gradients.append(torch.from_numpy(d_bias))
        return tuple(gradients)


def _forward(blocks: Sequence[Filters], volume: Tensor, skip: bool) -> list[Step]:
    layout, steps = Layout.of(volume), []
    flat, marks = layout.pack(volume), mark(volume.numpy(), skip)
    for filters in blocks:
        marks, origins = find_repeats(marks, windows(layout, filters.n).ends)
        steps.append(step := Step(filters, layout, flat, origins))
        step.forward()
        layout, flat = step.result, step.output
    return steps


def _backward(
    piece: tuple[list[Step], Tensor], of_volume: bool, of_weights: bool
) -> list[Any]:
    (steps, grad), gradients = piece, list[np.ndarray]()
    flat = steps[-1].result.pack(grad)
    for step in reversed(steps):
        flat, *own = step.backward(flat, of_volume or step is not steps[0], of_weights)
        gradients = own + gradients
    return [steps[0].source.view(flat) if of_volume else None, *gradients]
