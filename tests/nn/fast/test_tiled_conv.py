from itertools import product

import pytest
import torch
from torch.nn import functional as F

from skdtm.nn import plain
from skdtm.nn.backbones import _conv
from skdtm.nn.fast import _tiled_conv

HAS_BFLOAT16 = _conv._has_bfloat16(torch.device("cpu"))
needs_bfloat16 = pytest.mark.skipif(not HAS_BFLOAT16, reason="no bfloat16 instructions")

CASES = [
    ((3, 1, 20, 24, 17), (8, 8, 16, 16), "3d"),
    ((5, 2, 13, 7, 9), (4, 6), "3d"),
    ((1, 3, 9, 10, 1), (4, 4, 4, 4, 4), "3d"),
    ((2, 1, 1, 1, 1), (16,), "3d"),
    ((4, 2, 11, 12, 3), (4, 8, 8), "2d"),
]


def features_and_gradients(backbone, image):
    image = image.clone().requires_grad_()
    features = backbone(image)
    loss = (features * torch.arange(features.numel()).view_as(features).cos()).sum()
    return features, *torch.autograd.grad(loss, [image, *backbone.parameters()])


@pytest.mark.parametrize("tile_bytes", [1, 12_000, 2**21])
@pytest.mark.parametrize(("shape", "filters", "conv"), CASES)
def test_fused_path_equals_plain_path(
    build, shape, filters, conv, tile_bytes, monkeypatch
):
    monkeypatch.setattr(_tiled_conv, "_TILE_BYTES", tile_bytes)
    backbone, image = build(shape, filters, conv)
    # An empty background ties every maximum, and both paths must break ties alike.
    image[:, :, : shape[2] // 2] = 0
    fused = features_and_gradients(backbone, image)
    with plain(backbone):
        expected = features_and_gradients(backbone, image)
    torch.testing.assert_close(fused, expected, rtol=1e-4, atol=1e-5)


@needs_bfloat16
def test_bfloat16_serves_training_only_and_keeps_the_gradient(build):
    backbone, image = build((4, 2, 16, 16, 12), (8, 16))
    exact = features_and_gradients(backbone, image)
    reduced = features_and_gradients(backbone.train(), image)
    assert not torch.equal(reduced[0], exact[0])
    torch.testing.assert_close(reduced[0], exact[0], rtol=0.02, atol=0.01)
    for ours, expected in zip(reduced, exact, strict=True):
        assert F.cosine_similarity(ours.flatten(), expected.flatten(), dim=0) > 0.97
    with plain(backbone):
        torch.testing.assert_close(backbone(image), exact[0])


def test_frozen_weights_still_pass_the_gradient_to_the_image(build):
    backbone, image = build((2, 1, 8, 8, 8), (4, 4))
    backbone.requires_grad_(False)
    image.requires_grad_()
    fused = torch.autograd.grad(backbone(image).sum(), image)
    with plain(backbone):
        torch.testing.assert_close(
            fused, torch.autograd.grad(backbone(image).sum(), image)
        )


def test_backward_pass_keeps_no_full_size_activation(build):
    backbone, image = build((2, 1, 16, 16, 16), (32,))
    sizes = []

    def record(tensor):
        sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        backbone(image)
    assert max(sizes) == 32 * image.numel() // 8


@pytest.mark.parametrize("reduced", [False, pytest.param(True, marks=needs_bfloat16)])
@pytest.mark.parametrize("shape", [(8, 1, 20, 24, 17), (1, 2, 40, 30, 12)])
def test_gradients_are_the_same_bits_at_any_thread_count(
    build, shape, reduced, threads, monkeypatch
):
    monkeypatch.setattr(_conv, "_has_bfloat16", lambda device: reduced)
    backbone, image = build(shape, (32, 32))
    results = []
    for count in (1, 2, 3):
        threads(count)
        results.append(features_and_gradients(backbone.train(), image))
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)


def test_callers_modes_do_not_disturb_the_fused_path(build, threads):
    threads(2)
    backbone, image = build((4, 1, 8, 8, 8), (4, 4))
    expected = backbone(image)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert torch.equal(backbone(image), expected)


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=needs_bfloat16)]
)
@pytest.mark.parametrize(("channels", "filters"), [(1, 16), (5, 7), (32, 32)])
def test_one_block_is_right_on_every_small_grid(channels, filters, dtype):
    # Small whole numbers are exact in bfloat16, so both paths find the same maxima.
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.randint(-1, 2, shape, generator=generator).float().requires_grad_()

    for size in product((1, 2, 3, 4, 5), (1, 2, 3), (1, 2, 3)):
        inputs = (
            draw(3, channels, *size),
            draw(filters, channels, 3, 3, 3),
            draw(filters),
        )
        expected = F.max_pool3d(F.conv3d(*inputs, padding=1), 2, ceil_mode=True).relu()
        fused = _tiled_conv.fused_block(*inputs, dtype).float()
        grad = draw(*expected.shape)
        torch.testing.assert_close(
            (fused, *torch.autograd.grad(fused, inputs, grad)),
            (expected, *torch.autograd.grad(expected, inputs, grad)),
            msg=f"on a grid of {size}",
        )
