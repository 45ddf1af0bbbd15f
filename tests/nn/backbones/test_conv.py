from itertools import product

import pytest
import torch
from torch.nn import functional as F

from skdtm.nn import ConvBackbone, plain
from skdtm.nn.backbones import _conv as _backbone
from skdtm.nn.fast import _tiled_conv as _fused

HAS_BFLOAT16 = _backbone._has_bfloat16(torch.device("cpu"))
needs_bfloat16 = pytest.mark.skipif(not HAS_BFLOAT16, reason="no bfloat16 instructions")

CASES = [
    ((3, 1, 20, 24, 17), (8, 8, 16, 16), "3d"),
    ((5, 2, 13, 7, 9), (4, 6), "3d"),
    ((1, 3, 9, 10, 1), (4, 4, 4, 4, 4), "3d"),
    ((2, 1, 1, 1, 1), (16,), "3d"),
    ((4, 2, 11, 12, 3), (4, 8, 8), "2d"),
]


def build(shape, filters, conv="3d"):
    torch.manual_seed(0)
    channels = shape[1] * (shape[4] if conv == "2d" else 1)
    backbone = ConvBackbone(channels, filters, conv)
    for block in backbone.blocks:
        torch.nn.init.normal_(block.conv.bias, std=0.1)
    return backbone.eval(), torch.randn(shape)


def features_and_gradients(backbone, image):
    image = image.clone().requires_grad_()
    features = backbone(image)
    loss = (features * torch.arange(features.numel()).view_as(features).cos()).sum()
    return features, *torch.autograd.grad(loss, [image, *backbone.parameters()])


def test_is_the_published_network():
    backbone, image = build((2, 1, 12, 12, 7), (4, 8))
    expected = image
    for block in backbone.blocks:
        expected = F.conv3d(
            expected, block.conv.weight, block.conv.bias, padding="same"
        )
        expected = F.max_pool3d(expected.relu(), 2, ceil_mode=True)
    torch.testing.assert_close(backbone(image), expected.mean((2, 3, 4)))


@pytest.mark.parametrize("tile_bytes", [1, 12_000, 2**21])
@pytest.mark.parametrize(("shape", "filters", "conv"), CASES)
def test_fused_path_equals_plain_path(shape, filters, conv, tile_bytes, monkeypatch):
    monkeypatch.setattr(_fused, "_TILE_BYTES", tile_bytes)
    backbone, image = build(shape, filters, conv)
    # An empty background ties every maximum, and both paths must break ties alike.
    image[:, :, : shape[2] // 2] = 0
    fused = features_and_gradients(backbone, image)
    with plain(backbone):
        expected = features_and_gradients(backbone, image)
    torch.testing.assert_close(fused, expected, rtol=1e-4, atol=1e-5)


@needs_bfloat16
def test_bfloat16_serves_training_only_and_keeps_the_gradient():
    backbone, image = build((4, 2, 16, 16, 12), (8, 16))
    exact = features_and_gradients(backbone, image)
    reduced = features_and_gradients(backbone.train(), image)
    assert not torch.equal(reduced[0], exact[0])
    torch.testing.assert_close(reduced[0], exact[0], rtol=0.02, atol=0.01)
    for ours, expected in zip(reduced, exact, strict=True):
        assert F.cosine_similarity(ours.flatten(), expected.flatten(), dim=0) > 0.97
    with plain(backbone):
        torch.testing.assert_close(backbone(image), exact[0])


def test_frozen_weights_still_pass_the_gradient_to_the_image():
    backbone, image = build((2, 1, 8, 8, 8), (4, 4))
    backbone.requires_grad_(False)
    image.requires_grad_()
    fused = torch.autograd.grad(backbone(image).sum(), image)
    with plain(backbone):
        torch.testing.assert_close(
            fused, torch.autograd.grad(backbone(image).sum(), image)
        )


def test_features_do_not_depend_on_the_batch():
    backbone, image = build((7, 1, 20, 24, 17), (8, 16, 16))
    together = backbone(image)
    torch.testing.assert_close(backbone(image.flip(0)).flip(0), together)
    for size in (1, 3):
        apart = torch.cat([backbone(batch) for batch in image.split(size)])
        torch.testing.assert_close(apart, together)


def test_feature_maps_stop_after_a_block_and_take_slices_as_channels():
    backbone, image = build((2, 2, 8, 6, 3), (4, 5), "2d")
    slices = backbone.feature_maps(image, 0)
    assert torch.equal(slices[:, 1 * 3 + 2], image[:, 1, :, :, 2])
    torch.testing.assert_close(
        backbone.feature_maps(image, 1), backbone.blocks[0](slices)
    )


def test_last_odd_slice_reaches_the_features():
    backbone, image = build((1, 1, 8, 8, 17), (4, 4, 4, 4))
    image.requires_grad_()
    backbone(image).sum().backward()
    assert image.grad[..., -1].any()


def test_plain_fires_hooks_and_ends_with_its_context():
    backbone, image = build((2, 1, 8, 8, 8), (4,))
    calls = []
    backbone.blocks[0].relu.register_forward_hook(lambda *_: calls.append(1))
    with plain(torch.nn.Sequential(backbone)):
        with plain(backbone):
            backbone(image)
        backbone(image)
    backbone(image)
    assert len(calls) == 2


def test_backward_pass_keeps_no_full_size_activation():
    backbone, image = build((2, 1, 16, 16, 16), (32,))
    sizes = []

    def record(tensor):
        sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        backbone(image)
    assert max(sizes) == 32 * image.numel() // 8


@pytest.mark.parametrize(
    "settings",
    [{"filters": ()}, {"filters": (8, 0)}, {"filters": (8.5,)}, {"conv": "1d"}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ConvBackbone(1, **settings)


@pytest.mark.parametrize("reduced", [False, pytest.param(True, marks=needs_bfloat16)])
@pytest.mark.parametrize("shape", [(8, 1, 20, 24, 17), (1, 2, 40, 30, 12)])
def test_gradients_are_the_same_bits_at_any_thread_count(
    shape, reduced, threads, monkeypatch
):
    monkeypatch.setattr(_backbone, "_has_bfloat16", lambda device: reduced)
    backbone, image = build(shape, (32, 32))
    results = []
    for count in (1, 2, 3):
        threads(count)
        results.append(features_and_gradients(backbone.train(), image))
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)


def test_callers_modes_do_not_disturb_the_fused_path(threads):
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
        fused = _fused.fused_block(*inputs, dtype).float()
        grad = draw(*expected.shape)
        torch.testing.assert_close(
            (fused, *torch.autograd.grad(fused, inputs, grad)),
            (expected, *torch.autograd.grad(expected, inputs, grad)),
            msg=f"on a grid of {size}",
        )


@pytest.mark.parametrize("shape", [(2, 3, 8, 8, 8), (2, 2, 8, 8)])
def test_scans_of_the_wrong_shape_are_refused(shape):
    with pytest.raises(ValueError, match="channels = 2"):
        ConvBackbone(2)(torch.zeros(shape))


def test_an_empty_batch_gives_no_rows():
    assert ConvBackbone(1, (4,))(torch.zeros(0, 1, 8, 8, 8)).shape == (0, 4)
