"""DeepLIFT's multipliers through a `ConvBackbone`, on the loops of its fused blocks.

Together, the rules for max pooling and ReLU send each output's multiplier to one
voxel: the higher of the scan's and the reference's maxima. There it is scaled by the
change in the output over the change in that voxel. So the backward pass is the
block's own, with other places and one more factor.

The plain twin is shap's ``DeepExplainer``, which keeps every full-size activation.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from skdtm.nn.backbones._conv import ConvBackbone
from skdtm.nn.fast._blocks import Step, in_pieces
from skdtm.nn.fast._layout import Filters, Layout, windows
from skdtm.nn.fast._threads import one_thread, spread
from skdtm.nn.fast._windows import contrast


def deeplift_features(
    backbone: ConvBackbone, scan: Tensor, references: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the features of one scan and of some references, on the CPU.

    The gradient of the latter with respect to `references` is DeepLIFT's multiplier.
    """
    scan, references = (backbone.feature_maps(x, 0) for x in (scan, references))
    weights = list(backbone.blocks.parameters())
    blocks = list(map(Filters, weights[::2], weights[1::2]))
    after, before = _DeepLift.apply(references, scan, blocks)
    return after.flatten(2).mean(2), before.flatten(2).mean(2)


class _DeepLift(torch.autograd.Function):
    @staticmethod
    @one_thread()
    def forward(
        ctx: Any, references: Tensor, scan: Tensor, blocks: list[Filters]
    ) -> tuple[Tensor, Tensor]:
        def run(piece: Tensor) -> tuple[Tensor, Tensor, list[Step]]:
            layout, steps = Layout.of(piece), []
            pair = layout.pack(piece), layout.pack(scan)
            for filters in blocks:
                at = windows(layout, filters.n)
                step = Step(filters, layout, pair[0], np.zeros_like(at.ends))
                layout, weights = step.result, (filters.across, filters.bias)
                inputs, pair = pair, (layout.zeros(), layout.zeros())
                # The factor stands in for the output: where it is zero, nothing passes.
                contrast(at, inputs, *weights, pair, step.places, step.output)
                steps.append(step)
            return layout.view(pair[0]), layout.view(pair[1])[:1], steps

        pieces = references.tensor_split(in_pieces(references))
        before, (after, *_), ctx.steps = zip(*spread(run, pieces), strict=True)
        ctx.mark_non_differentiable(after)
        return after, torch.cat(before)

    @staticmethod
    @one_thread()
    def backward(ctx: Any, _: Tensor, grad: Tensor) -> tuple[Tensor, None, None]:
        def run(piece: tuple[list[Step], Tensor]) -> Tensor:
            steps, grad = piece
            flat = steps[-1].result.pack(grad)
            for step in reversed(steps):
                flat *= step.output
                flat, *_ = step.backward(flat, of_volume=True, of_weight=False)
            return steps[0].source.view(flat)

        pieces = zip(ctx.steps, grad.tensor_split(len(ctx.steps)), strict=True)
        return torch.cat(list(spread(run, list(pieces)))), None, None
