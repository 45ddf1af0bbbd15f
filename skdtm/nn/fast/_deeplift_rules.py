"""DeepLIFT's multipliers through a `ConvBackbone`, on the tiles of its fused blocks.

Together, the rules for max pooling and ReLU send each output's multiplier to one
voxel: the higher of the scan's and the reference's maxima. There it is scaled by the
change in the output over the change in that voxel. So the backward pass is the
block's own, with other places and one more factor.

The plain twin is shap's ``DeepExplainer``, which runs the scan once per reference and
keeps every full-size activation.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from skdtm.nn.backbones._conv import ConvBackbone
from skdtm.nn.fast._threads import one_thread, spread
from skdtm.nn.fast._tiled_conv import (
    CHANNELS_LAST,
    FusedBlock,
    Tile,
    cut_tiles,
    empty,
    pooled_shape,
    run_tile,
)

_NO_CHANGE = 1e-7  # as in shap's rule for max pooling


def deeplift_features(
    backbone: ConvBackbone, scan: Tensor, references: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the features of one scan and of some references, on the CPU.

    The gradient of the latter with respect to `references` is DeepLIFT's multiplier.
    """
    scan, references = (backbone.feature_maps(x, 0) for x in (scan, references))
    if backbone.conv == "2d":
        scan, references = scan.unsqueeze(2), references.unsqueeze(2)
    block: Any
    for block in backbone.blocks:
        weight = block.conv.weight
        weight = weight.unsqueeze(2) if backbone.conv == "2d" else weight
        references, scan = _DeepLiftBlock.apply(
            references, weight.detach(), block.conv.bias.detach(), scan
        )
    return scan.mean((2, 3, 4)), references.mean((2, 3, 4))


class _DeepLiftBlock(torch.autograd.Function):
    @staticmethod
    @one_thread()
    def forward(
        ctx: Any, references: Tensor, weight: Tensor, bias: Tensor, scan: Tensor
    ) -> tuple[Tensor, Tensor]:
        weight = weight.to(memory_format=CHANNELS_LAST)
        before, after, factor = (
            empty(pooled_shape(volume, weight), weight.dtype)
            for volume in (references, scan, references)
        )

        def run(tile: Tile) -> Tensor:
            own = replace(tile, scans=slice(1))
            old, old_top, old_place = run_tile(tile, references, weight, bias, before)
            new, new_top, new_place = run_tile(own, scan, weight, bias, after)
            place = torch.where(new_top >= old_top, new_place, old_place)
            # Both differences run from the scan to the reference.
            there = old.sub_(new).flatten(2).mT.gather(1, place.flatten(2).mT)
            there = there.mT.unflatten(2, place.shape[2:])
            ratio = (old_top.relu_() - new_top.relu_()).div_(there)
            tile.pooled(factor).copy_(ratio.masked_fill_(there.abs_() < _NO_CHANGE, 0))
            return place.int()

        ctx.tiles = cut_tiles(references.shape, weight)
        ctx.save_for_backward(references, weight, factor, *spread(run, ctx.tiles))
        ctx.mark_non_differentiable(after)
        return before, after

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        # The factor, never negative, stands where the block's output is saved.
        return FusedBlock.backward(ctx, grad * ctx.saved_tensors[2])[0], *[None] * 3
