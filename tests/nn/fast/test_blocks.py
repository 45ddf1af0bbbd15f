from itertools import product

import pytest
import torch
from torch.nn import functional as F

from skdtm.nn import plain
from skdtm.nn.fast import _blocks

CASES = [
    ((3, 1, 20, 24, 17), (8, 8, 16, 16), "3d"),
    ((5, 2, 13, 7, 9), (4, 6), "3d"),
    ((1, 3, 9, 10, 1), (4, 4, 4, 4, 4), "3d"),
    ((2, 1, 1, 1, 1), (16,), "3d"),
    ((4, 2, 11, 12, 3), (4, 8, 8), "2d"),
]


def features_and_gradients(backbone, image, of_image=True):
    image = image.clone().requires_grad_(of_image)
    features = backbone(image)
    loss = (features * torch.arange(features.numel()).view_as(features).cos()).sum()
    leaves = [image] * of_image + [*backbone.parameters()]
    return features, *torch.autograd.grad(loss, leaves)


def assert_equals_plain_path(backbone, image, of_image):
    fused = features_and_gradients(backbone, image, of_image)
    with plain(backbone):
        expected = features_and_gradients(backbone, image, of_image)
    torch.testing.assert_close(fused, expected, rtol=1e-4, atol=1e-5)


def skipped(backbone, image):
    weights = list(backbone.parameters())
    blocks = list(map(_blocks.Filters, weights[::2], weights[1::2]))
    return [(step.origins > 0).mean() for step in _blocks._forward(blocks, image, True)]


@pytest.mark.parametrize("of_image", [False, True])
@pytest.mark.parametrize("voxels", [1, 2**15])
@pytest.mark.parametrize(("shape", "filters", "conv"), CASES)
def test_fused_path_equals_plain_path(
    build, shape, filters, conv, voxels, of_image, monkeypatch
):
    monkeypatch.setattr(_blocks, "_PIECE_VOXELS", voxels)
    backbone, image = build(shape, filters, conv)
    # An empty background ties every maximum, and both paths must break ties alike.
    image[:, :, : shape[2] // 2] = 0
    assert_equals_plain_path(backbone, image, of_image)


@pytest.mark.parametrize("background", [0, -0.5])
@pytest.mark.parametrize("size", [(48, 9, 6), (47, 8, 5), (45, 7, 1)])
def test_skipping_the_background_misses_no_voxel(build, size, background):
    n = size[0]
    backbone, image = build((n, 2, *size), (5, 20, 4))
    image[:], i = background, torch.arange(n)
    image[i, i % 2, i, i % size[1], i % size[2]] = 3
    assert_equals_plain_path(backbone, image, of_image=False)

    shares = skipped(backbone, image)
    assert shares[0] > 0.8 and shares[2] > 0.1


@pytest.mark.parametrize("size", [(5, 24, 4), (4, 6, 23), (3, 22, 1)])
def test_scans_share_their_blank_places_and_miss_no_voxel(build, size):
    # These are too short along the first axis for a scan to repeat itself.
    n = max(size)
    backbone, image = build((n, 2, *size), (5, 20, 4))
    image[:], i = 0, torch.randperm(n, generator=torch.Generator().manual_seed(0))
    image[torch.arange(n), i % 2, i % size[0], i % size[1], i % size[2]] = 3
    assert_equals_plain_path(backbone, image, of_image=False)
    assert skipped(backbone, image)[1] > 0.4


def test_a_weight_that_diverged_shows_in_the_features(build):
    backbone, image = build((2, 1, 8, 8, 8), (4, 4))
    backbone.blocks[0].conv.weight.data[0, 0, 0, 0, 0] = torch.nan
    assert backbone(image).isnan().all()


def test_altered_filters_are_refused(build):
    backbone, image = build((2, 1, 8, 8, 8), (4, 4))
    backbone.blocks[1].conv = torch.nn.Conv3d(4, 4, 3, padding=1, groups=2)
    with pytest.raises(ValueError, match=r"skdtm\.nn\.plain"):
        backbone(image)


def test_frozen_weights_still_pass_the_gradient_to_the_image(build):
    backbone, image = build((2, 1, 8, 8, 8), (4, 4))
    backbone.requires_grad_(False)
    image.requires_grad_()
    fused = torch.autograd.grad(backbone(image).sum(), image)
    with plain(backbone):
        torch.testing.assert_close(
            fused, torch.autograd.grad(backbone(image).sum(), image)
        )


@pytest.mark.parametrize("shape", [(16, 1, 20, 24, 17), (3, 2, 40, 40, 28)])
def test_gradients_are_the_same_bits_at_any_thread_count(build, shape, threads):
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


@pytest.mark.parametrize(("channels", "filters"), [(1, 16), (5, 7), (32, 32)])
def test_one_block_is_right_on_every_small_grid(channels, filters):
    # Small whole numbers add up exactly, so both paths find the same maxima.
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
        fused = _blocks.fused_blocks(inputs[0], inputs[1:])
        grad = draw(*expected.shape)
        torch.testing.assert_close(
            (fused, *torch.autograd.grad(fused, inputs, grad)),
            (expected, *torch.autograd.grad(expected, inputs, grad)),
            msg=f"on a grid of {size}",
        )
