import pytest
import shap
import torch
from torch import nn

from skdtm.nn import ConvBackbone, plain
from skdtm.nn._rescale import rescaled_features
from skdtm.nn.fast import _tiled_conv as _fused


@pytest.mark.parametrize("tile_bytes", [2**10, 2**21])
@pytest.mark.parametrize(
    ("shape", "conv"),
    [
        ((2, 13, 10, 7), "3d"),
        ((1, 2, 9, 6), "3d"),
        ((1, 11, 8, 1), "3d"),
        ((2, 11, 8, 3), "2d"),
    ],
)
def test_multipliers_equal_those_of_shap(monkeypatch, shape, conv, tile_bytes):
    monkeypatch.setattr(_fused, "_TILE_BYTES", tile_bytes)
    torch.manual_seed(0)
    channels = shape[0] * (shape[3] if conv == "2d" else 1)
    backbone, dense = ConvBackbone(channels, (4, 5, 6), conv).eval(), nn.Linear(6, 1)
    for block in backbone.blocks:
        nn.init.normal_(block.conv.bias, std=0.3)
    scan, references = torch.randn(1, *shape), torch.randn(5, *shape)
    # A blank reference has ties everywhere, and a partial copy places of no change.
    references[0], references[1, :, :, :4] = 0, scan[0, :, :, :4]

    own, features = rescaled_features(backbone, scan, references.requires_grad_())
    (multipliers,) = torch.autograd.grad(dense(features).sum(), references)
    ours = (multipliers * (scan - references.detach())).mean(0)
    with plain(backbone):
        torch.testing.assert_close(own, backbone(scan))
        torch.testing.assert_close(features, backbone(references))
        explainer = shap.DeepExplainer(
            nn.Sequential(backbone, dense), references.detach()
        )
        theirs = torch.tensor(explainer.shap_values(scan)[0, ..., 0])
    assert (ours - theirs).abs().max() < 1e-4 * theirs.abs().max()
