import pytest
import torch

from skdtm.nn import features_through, plain


@pytest.mark.parametrize("part", ["", ".conv", ".pool", ".relu"])
@pytest.mark.parametrize("block", [0, 2])
def test_activation_and_gradient_equal_those_at_a_hook(case, block, part):
    (backbone, shape), layer = case, f"blocks.{block}{part}"
    image, weights, seen = torch.randn(2, *shape), torch.randn(2, 6), []

    def with_gradient(features, activation):
        return features, activation, *torch.autograd.grad(features, activation, weights)

    ours = with_gradient(*features_through(backbone, layer, image))
    backbone.get_submodule(layer).register_forward_hook(lambda *a: seen.append(a[2]))
    with plain(backbone):
        features = backbone(image.requires_grad_())
    expected = with_gradient(features, seen[0])
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-5)
