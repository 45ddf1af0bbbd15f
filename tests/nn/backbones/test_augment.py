import copy
import pickle

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from skdtm.nn import Augment


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def recovered_maps(augment, shape, voxel_size, n=40):
    """Augment images of each voxel's position in mm, and read the maps back."""
    axes = [
        (torch.arange(s) - (s - 1) / 2) * v
        for s, v in zip(shape, voxel_size, strict=True)
    ]
    position = torch.stack(torch.meshgrid(*axes, indexing="ij"))
    moved = augment(position.expand(n, -1, -1, -1, -1), voxel_size, seeded())
    centre = (..., *(slice((s - 1) // 2, s // 2 + 1) for s in shape))
    before = position[centre].flatten(1).T.numpy()
    design = np.column_stack([before, np.ones(len(before))])
    after = moved[centre].flatten(2).numpy()
    maps = after @ np.linalg.pinv(design).T
    return maps[:, :, :3], maps[:, :, 3]


def test_rotation_is_rigid_in_millimetres_and_measured_in_degrees():
    augment = Augment(zoom=0, shift=0, rotation=20, probability=1)
    linear, offset = recovered_maps(augment, (16, 12, 6), (1, 2, 5))
    np.testing.assert_allclose(linear @ linear.mT, [np.eye(3)] * 40, atol=1e-4)
    np.testing.assert_allclose(offset, 0, atol=1e-4)
    largest = np.abs(Rotation.from_matrix(linear).as_rotvec(degrees=True)).max(axis=0)
    assert ((largest > 17) & (largest < 20.01)).all()


def test_zoom_is_isotropic_and_shift_is_a_fraction_of_the_field_of_view():
    augment = Augment(zoom=0.2, shift=0.1, rotation=0, probability=1)
    linear, offset = recovered_maps(augment, (16, 12, 6), (1, 2, 5))
    np.testing.assert_allclose(linear, linear[:, :1, :1] * np.eye(3), atol=1e-4)
    assert 0.17 < np.abs(1 / linear[:, 0, 0] - 1).max() < 0.2001
    largest = np.abs(offset / [16, 24, 30]).max(axis=0)
    assert ((largest > 0.08) & (largest < 0.1001)).all()


def test_one_slice_turns_only_in_its_plane():
    augment = Augment(zoom=0, shift=0, rotation=40, probability=1)
    linear = recovered_maps(augment, (12, 8, 1), (1, 2, 5))[0][:, :2, :2]
    np.testing.assert_allclose(linear @ linear.mT, [np.eye(2)] * 40, atol=1e-4)
    assert np.abs(linear[:, 0, 1]).max() > 0.5


def test_padding_invents_no_edge():
    background = torch.full((6, 1, 8, 8, 4), -1.5)
    augment = Augment(zoom=0.3, shift=0.3, rotation=30, probability=1)
    torch.testing.assert_close(augment(background, (1, 1, 1), seeded()), background)


@pytest.mark.parametrize(("name", "dim"), [("LR", 2), ("AP", 3), ("IS", 4)])
def test_flip_mirrors_the_named_axis_in_about_half_of_the_scans(name, dim):
    images = torch.rand(100, 2, 3, 4, 5, generator=seeded())
    result = Augment(flip=name, probability=0)(images, (1, 1, 1), seeded())
    kept = (result == images).flatten(1).all(1)
    assert torch.equal(result[~kept], images[~kept].flip(dim))
    assert 35 < kept.sum() < 65


def test_defaults_keep_the_side_and_leave_some_scans_sharp():
    images = torch.zeros(100, 1, 8, 8, 8)
    images[:, :, :2] = 1
    result = Augment()(images, (1, 1, 1), seeded())
    assert not result[:, :, 4:].any()
    assert 35 < (result == images).flatten(1).all(1).sum() < 65


def test_only_the_generator_decides_and_the_input_is_untouched():
    images = torch.rand(8, 1, 6, 6, 6, generator=seeded())
    original, state = images.clone(), torch.get_rng_state()
    a, b, c = (Augment(flip="LR")(images, (1, 1, 1), seeded(s)) for s in (1, 1, 2))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(images, original)
    assert torch.equal(torch.get_rng_state(), state)


def test_behaves_as_a_parameter_value():
    augment = Augment(rotation=10, flip=("LR", "AP"))
    assert copy.deepcopy(augment) == pickle.loads(pickle.dumps(augment)) == augment
    assert augment != Augment()
    assert eval(repr(augment)) == augment


@pytest.mark.parametrize(
    ("name", "value"),
    [("zoom", 1.1), ("shift", -1), ("rotation", "5"), ("flip", True), ("flip", "x")],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        Augment(**{name: value})


def test_works_on_the_device_of_the_images():
    images = torch.empty(8, 2, 6, 6, 4, device="meta")
    result = Augment(flip="LR", probability=1)(images, (1, 1, 2), seeded())
    assert (result.device, result.shape) == (images.device, images.shape)
