"""Regions and lesions count by their volume, however small beside the map's voxels."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from skdtm import DTMClassifier
from skdtm.explain import GradCAM, localization
from skdtm.io import scan_column


def explanation_of(scans, image_shape):
    """Return random positive maps of these scans."""
    X = pd.DataFrame({"scan": scans})
    model = DTMClassifier(
        "scan", image_shape=image_shape, backbone=(2,), max_epochs=1, cross_fit=0
    )
    result = GradCAM(model.fit(X, np.arange(len(X)) % 2)).explain(X[:2])
    maps = np.random.default_rng(0).uniform(1, 2, result.maps.shape)
    return replace(result, maps=maps.astype(np.float32))


@pytest.fixture(scope="module")
def coarse():
    """Maps with voxels of 4×5×6 mm, of scans with voxels of 1 mm."""
    scans = np.random.default_rng(0).normal(size=(12, 24, 20, 18))
    return explanation_of(scan_column(scans, np.eye(4)), (6, 4, 3))


def per_millimetre(maps):
    return np.kron(maps, np.full((1, 4, 5, 6), 1 / 120))


def test_every_region_gets_its_part_of_each_voxel(coarse):
    atlas = np.zeros((24, 20, 18), np.int32)
    atlas[0, 0, 0], atlas[7:9, 4:6, 5], atlas[10:, 7:, 8:] = 5, -2, 614454277
    totals = coarse.region_totals(nib.Nifti1Image(atlas, np.eye(4)))
    assert list(totals) == [-2, 0, 5, 614454277]
    for label in totals:
        expected = per_millimetre(coarse.maps)[:, atlas == label].sum(axis=1)
        np.testing.assert_allclose(totals[label], expected, rtol=1e-4)


def test_what_the_atlas_misses_is_label_0_and_what_the_grid_misses_totals_0(coarse):
    atlas = np.ones((30, 20, 18), np.int16)
    atlas[20:] = 2
    shifted = nib.affines.from_matvec(np.eye(3), [10, 0, 0])
    totals = coarse.region_totals(nib.Nifti1Image(atlas, shifted))
    planes = per_millimetre(coarse.maps).sum(axis=(2, 3))
    expected = [planes[:, :10].sum(axis=1), planes[:, 10:].sum(axis=1), [0, 0]]
    np.testing.assert_allclose(totals[[0, 1, 2]].T, expected, rtol=1e-4)


def test_small_regions_of_a_tilted_atlas_keep_their_volume(coarse):
    atlas = np.zeros((9, 9, 9), np.int16)
    atlas[1::3, 1::3, 1::3] = np.arange(1, 28).reshape(3, 3, 3)
    turn = Rotation.from_euler("xz", [15, 25], degrees=True).as_matrix()
    tilted = nib.affines.from_matvec(turn, [11.5, 9.5, 8.5] - turn @ [4, 4, 4])
    flat = replace(coarse, maps=np.full_like(coarse.maps, 120))
    volumes = flat.region_totals(nib.Nifti1Image(atlas, tilted))
    np.testing.assert_allclose(volumes.sum(axis=1), 24 * 20 * 18)
    np.testing.assert_allclose(volumes[range(1, 28)], 1, rtol=0.1)


def test_a_lesion_smaller_than_a_voxel_is_scored_and_outlined(coarse):
    mask = np.zeros((24, 20, 18), np.uint8)
    mask[4, 5, 6] = 1
    maps = coarse.maps.copy()
    maps[0, 1, 1, 1] = maps[1, 3, 1, 1] = 9
    result, mask = replace(coarse, maps=maps), nib.Nifti1Image(mask, np.eye(4))
    scores = localization(result, mask)
    np.testing.assert_allclose(scores[["hit", "distance"]], [[1, 0], [0, 8]])
    assert np.argwhere(result.plot(0, outline=mask).outline).tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("name", ["CerebrA", "ArterialAtlas136"])
def test_real_atlases_keep_the_volume_of_every_region(shared_data, name):
    scans = sorted((shared_data / "soop" / "lesions").glob("*.nii.gz"))[:8]
    result = explanation_of(scans, (10, 12, 9))
    flat = replace(result, maps=np.full_like(result.maps, np.prod(result.voxel_size)))
    atlas = nib.load(shared_data / "atlases" / f"{name}.nii.gz")
    volumes = flat.region_totals(atlas).iloc[0]
    assert volumes.sum() == pytest.approx(flat.maps[0].sum(dtype=float))

    # The atlas's own voxels, as far as their centres lie within the scans.
    scan, labels = nib.load(scans[0]), np.asarray(atlas.dataobj)
    to_scan = np.linalg.inv(scan.affine) @ atlas.affine
    places = nib.affines.apply_affine(to_scan, np.argwhere(labels)) + 0.5
    within = ((places > 0) & (places < scan.shape)).all(axis=1)
    counts = pd.Series(labels[labels != 0][within]).astype(int).value_counts()
    expected = counts * np.prod(atlas.header.get_zooms())
    np.testing.assert_allclose(volumes[counts.index], expected, rtol=0.01)
