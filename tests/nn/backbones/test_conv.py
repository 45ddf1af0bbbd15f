import pytest
import torch
from torch.nn import functional as F

from skdtm.nn import ConvBackbone, plain


def test_is_the_published_network(build):
    backbone, image = build((2, 1, 12, 12, 7), (4, 8))
    expected = image
    for block in backbone.blocks:
        expected = F.conv3d(
            expected, block.conv.weight, block.conv.bias, padding="same"
        )
        expected = F.max_pool3d(expected.relu(), 2, ceil_mode=True)
    torch.testing.assert_close(backbone(image), expected.mean((2, 3, 4)))


def test_features_do_not_depend_on_the_batch(build):
    backbone, image = build((7, 1, 20, 24, 17), (8, 16, 16))
    together = backbone(image)
    torch.testing.assert_close(backbone(image.flip(0)).flip(0), together)
    for size in (1, 3):
        apart = torch.cat([backbone(batch) for batch in image.split(size)])
        torch.testing.assert_close(apart, together)


def test_feature_maps_stop_after_a_block_and_take_slices_as_channels(build):
    backbone, image = build((2, 2, 8, 6, 3), (4, 5), "2d")
    slices = backbone.feature_maps(image, 0)
    assert torch.equal(slices[:, 1 * 3 + 2], image[:, 1, :, :, 2])
    torch.testing.assert_close(
        backbone.feature_maps(image, 1), backbone.blocks[0](slices)
    )


def test_last_odd_slice_reaches_the_features(build):
    backbone, image = build((1, 1, 8, 8, 17), (4, 4, 4, 4))
    image.requires_grad_()
    backbone(image).sum().backward()
    assert image.grad[..., -1].any()


def test_plain_fires_hooks_and_ends_with_its_context(build):
    backbone, image = build((2, 1, 8, 8, 8), (4,))
    calls = []
    backbone.blocks[0].relu.register_forward_hook(lambda *_: calls.append(1))
    with plain(torch.nn.Sequential(backbone)):
        with plain(backbone):
            backbone(image)
        backbone(image)
    backbone(image)
    assert len(calls) == 2


@pytest.mark.parametrize(
    "settings",
    [{"filters": ()}, {"filters": (8, 0)}, {"filters": (8.5,)}, {"conv": "1d"}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ConvBackbone(1, **settings)


@pytest.mark.parametrize("shape", [(2, 3, 8, 8, 8), (2, 2, 8, 8)])
def test_scans_of_the_wrong_shape_are_refused(shape):
    with pytest.raises(ValueError, match="channels = 2"):
        ConvBackbone(2)(torch.zeros(shape))


def test_an_empty_batch_gives_no_rows():
    assert ConvBackbone(1, (4,))(torch.zeros(0, 1, 8, 8, 8)).shape == (0, 4)
