"""A model that hardly trusts its scans has faint maps, of the same pattern."""

import numpy as np
import pytest
import torch
from torch import nn

from skdtm.explain import DeepSHAP, GradCAM, Occlusion

BACKBONES = {
    "built-in": lambda: (4, 6),
    "own": lambda: nn.Sequential(nn.Conv3d(1, 4, 3), nn.GroupNorm(2, 4), nn.SiLU()),
    "own, with rules": lambda: nn.Sequential(nn.Conv3d(1, 4, 3), nn.ReLU()),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("image_term", ["intercept", "shift"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [(Occlusion, {"window": 3}), (DeepSHAP, {}), (GradCAM, {"signed": True})],
)
def test_maps_shrink_with_the_image_term(
    random_model, kind, options, image_term, backbone
):
    torch.manual_seed(0)
    model, X = random_model(backbone=BACKBONES[backbone](), image_term=image_term)
    if kind is DeepSHAP:
        options = {"background": X[1:2]}
    output = model.view(X).networks[0].image_head[-1]
    weight, maps = output.weight.detach().clone(), []
    output.bias.data.zero_()
    for factor in (1e-3, 1e-5, 1e-7):
        output.weight.data = factor * weight
        result = kind(model, target=">1", **options).explain(X[:1])
        maps.append(result.maps / factor)
        integrated = result.details["method"].item() == "integrated gradients"
        assert integrated == (kind is DeepSHAP and backbone == "own")
    assert maps[0].any()
    # Integration halves its steps only while that matters to the prediction.
    tolerance = 0.1 if integrated else 0.02
    assert np.abs(maps[1:] - maps[0]).max() < tolerance * np.abs(maps[0]).max()
