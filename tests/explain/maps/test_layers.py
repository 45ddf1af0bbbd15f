"""Grad-CAM's layer: where its cells lie, and which one serves a thin grid."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from skdtm import DTMClassifier
from skdtm.explain import DeepSHAP, GradCAM, Occlusion
from skdtm.explain.maps._layers import find_layer
from skdtm.io import scan_column
from skdtm.nn import ConvBackbone


def lesions_in(position, n_slices, axis):
    """Return scans whose thin `axis` has a lesion in one slice, and its masks."""
    masks = np.zeros((12, 32, 32, n_slices), bool)
    for i, mask in enumerate(masks):
        mask[8 : 10 + i // 2, 12:16, position] = True
    masks = np.moveaxis(masks, 3, axis + 1)
    scans = np.random.default_rng(0).normal(size=masks.shape) + 12 * masks
    return pd.DataFrame({"scan": scan_column(scans)}), masks


@pytest.mark.parametrize(
    ("n_slices", "axis"), [(6, 2), (6, 0), (3, 2), (4, 2), (5, 1), (7, 2), (9, 2)]
)
@pytest.mark.parametrize("end", ["first", "last"])
def test_the_peak_is_at_the_lesions_end(plant, end, n_slices, axis):
    position = 0 if end == "first" else n_slices - 1
    X, masks = lesions_in(position, n_slices, axis)
    model = DTMClassifier(
        "scan", backbone=(2, 2, 2, 2), max_epochs=1, cross_fit=0, random_state=0
    )
    plant(model.fit(X, np.arange(12) % 2), X, masks, effect=0.3)
    # Like a trained filter, the second block's responds to its neighbours too.
    view = model.view(X)
    network = view.networks[0].requires_grad_(False)
    network.backbone.blocks[1].conv.weight[0, 0] = 1 + torch.rand(
        3, 3, 3, generator=torch.Generator().manual_seed(0)
    )
    network.standardise.settle(network.backbone(view.batch(range(12))["image"]))
    for kind, slack in ((GradCAM, 1), (Occlusion, 0), (DeepSHAP, 0)):
        (values,) = kind(model, target=1).explain(X[8:9]).maps
        peak = np.unravel_index(values.argmax(), values.shape)
        assert abs(peak[axis] - position) <= slack, kind


@pytest.mark.parametrize(
    ("grid", "conv", "expected"),
    [
        ((128, 128, 28), "3d", "blocks.1"),
        ((20, 24, 13), "3d", "blocks.1"),
        ((20, 24, 12), "3d", "blocks.0"),
        ((64, 64, 1), "3d", "blocks.1"),
        ((64, 64, 3), "2d", "blocks.1"),
    ],
)
def test_the_middle_block_serves_where_it_has_cells_enough(grid, conv, expected):
    backbone = ConvBackbone(grid[2] if conv == "2d" else 1, conv=conv)
    assert find_layer(backbone, torch.zeros(1, 1, *grid), None).name == expected


@pytest.mark.parametrize(
    ("grid", "cells"),
    [
        ((32, 32, 16), (8, 8, 4)),
        ((32, 32, 8), (16, 16, 4)),
        ((8, 32, 32), (4, 16, 16)),
        ((32, 32, 1), (8, 8, 1)),
        ((1, 32, 32), (1, 8, 8)),
    ],
)
def test_another_backbone_keeps_cells_along_every_axis(grid, cells):
    backbone = nn.Sequential(*(nn.Conv3d(1, 1, 3, 2, 1) for _ in range(4)))
    assert tuple(find_layer(backbone, torch.zeros(1, 1, *grid), None).shape) == cells


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Conv3d(1, 1, 3, stride=2, padding=1), nn.AvgPool3d(2)],
        [nn.ZeroPad3d((0, 1, 2, 0, 1, 3)), nn.Conv3d(1, 1, 3, stride=3)],
        [nn.Conv3d(1, 1, (3, 5, 1)), nn.Conv3d(1, 1, 3, stride=2, dilation=2)],
    ],
)
def test_cells_are_placed_at_the_centres_of_their_fields(layers):
    backbone, grid = nn.Sequential(*layers), (23, 26, 19)
    for name, parameter in backbone.named_parameters():
        parameter.data.fill_(1 / parameter.numel() if "weight" in name else 0)
    # Averaging turns a ramp into the positions of the cells.
    ramp = torch.tensor(np.tensordot([1.0, 2, 3], np.indices(grid), 1)).float()[
        None, None
    ]
    layer = find_layer(backbone, ramp, "1")
    fine = layer.upsample(backbone(ramp)[0, 0].detach(), grid)
    inner = (slice(6, -6),) * 3
    np.testing.assert_allclose(fine[inner], ramp[0, 0][inner], rtol=1e-5)


def test_built_in_layers_are_where_tracing_finds_them():
    backbone, image = ConvBackbone(1, (2, 2, 2)), torch.zeros(1, 1, 21, 17, 10)
    for name in ("blocks.1.conv", "blocks.2"):
        known = find_layer(backbone, image, name)
        traced = find_layer(nn.Sequential(backbone), image, f"0.{name}")
        np.testing.assert_equal(
            [known.shape, known.first, known.step],
            [traced.shape, traced.first, traced.step],
        )
