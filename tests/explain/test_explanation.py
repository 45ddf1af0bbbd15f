import pickle

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel import orientations
from sklearn.base import clone

from skdtm.datasets import make_stroke_cohort
from skdtm.exceptions import DataError
from skdtm.explain import (
    DeepSHAP,
    Explanation,
    GradCAM,
    Occlusion,
    localization,
    plot_similarity,
)
from skdtm.io import scan_column


@pytest.fixture(scope="module")
def result(stroke):
    return DeepSHAP(stroke.model, target=1).explain(stroke.X[:8])


@pytest.fixture(scope="module")
def on_disk(stroke, plant, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    frame = make_stroke_cohort(
        60, shape=(13, 15, 9), folder=folder, lesion_effect=3, random_state=0
    ).frame
    model = clone(stroke.model).fit(frame[["dwi"]], frame["poor_outcome"])
    return plant(model, frame[["dwi"]], stroke.truth.masks, effect=0.3), frame


@pytest.mark.parametrize("codes", ["RAS", "LPS", "PIL"])
def test_exported_maps_peak_in_the_lesion_however_it_is_stored(
    stroke, on_disk, codes, tmp_path
):
    model, frame = on_disk
    patient = frame.loc[stroke.truth.lesion_size.idxmax()]
    turn = orientations.ornt_transform(
        orientations.axcodes2ornt("RAS"), orientations.axcodes2ornt(codes)
    )
    scan, mask = (
        nib.load(patient[name]).as_reoriented(turn) for name in ("dwi", "lesion")
    )
    scan.set_data_dtype(np.int16)
    scan.to_filename(tmp_path / "scan.nii")
    X = pd.DataFrame({"dwi": [tmp_path / "scan.nii"]})
    for explainer in (Occlusion(model), DeepSHAP(model), GradCAM(model)):
        explainer.explain(X, target=1).to_nifti(0).to_filename(tmp_path / "map.nii")
        saved = nib.load(tmp_path / "map.nii")
        assert (saved.shape, saved.get_data_dtype()) == (scan.shape, np.float32)
        np.testing.assert_allclose(saved.affine, scan.affine, atol=1e-4)
        peak = np.unravel_index(saved.get_fdata().argmax(), saved.shape)
        distance = np.abs(np.argwhere(mask.get_fdata()) - peak).max(axis=1).min()
        assert distance <= (2 if isinstance(explainer, GradCAM) else 0)


def test_region_totals_add_up_within_each_patients_own_labels(stroke, result):
    shuffled = stroke.frame["lesion"].sample(frac=1, random_state=0)
    totals = result.region_totals(shuffled, names={0: "rest", 1: "lesion"})
    inside = (result.maps * stroke.truth.masks[:8]).sum(axis=(1, 2, 3))
    np.testing.assert_allclose(totals["lesion"], inside, rtol=1e-4)
    np.testing.assert_allclose(
        totals.sum(axis=1), result.maps.sum(axis=(1, 2, 3)), atol=1e-6
    )


def test_a_patient_without_a_mask_does_not_stop_the_others(stroke, result):
    masks = stroke.frame["lesion"]
    gappy = masks.where(masks.index != "sub-002")
    for measure in (Explanation.region_totals, localization):
        expected = measure(result, masks)
        expected.loc["sub-002"] = np.nan
        pd.testing.assert_frame_equal(measure(result, gappy), expected)
        with pytest.raises(DataError, match="No patient has both"):
            measure(result, [None] * 8)
    assert result.plot("sub-002", outline=gappy).outline is None
    with pytest.raises(DataError, match="sub-002 has no label image"):
        result.on_grid(1, gappy)


def test_an_atlas_is_placed_by_its_affine(on_disk):
    model, frame = on_disk
    result = Occlusion(model, target=1).explain(frame[["dwi"]][:2])
    # Stored from right to left, in two voxels that meet at x = -5 mm.
    affine = nib.affines.from_matvec(np.diag([-100.0, 300, 300]), [45, -150, -150])
    atlas = nib.Nifti1Image(
        np.ones((2, 2, 2), np.int16) * np.int16([7, 3])[:, None, None], affine
    )
    totals = result.region_totals(atlas)
    # The middle plane is centred on x = 0, so the border cuts a sliver off it.
    left = np.r_[[1] * 6, 0.5 - 5 / result.voxel_size[0], [0] * 6]
    planes = result.maps.sum(axis=(2, 3))
    np.testing.assert_allclose(totals[3], planes @ left, 1e-4)
    np.testing.assert_allclose(totals[7], planes @ (1 - left), 1e-4)


def test_a_probability_map_is_no_atlas(result):
    with pytest.raises(DataError, match="not whole numbers"):
        result.region_totals(scan_column(np.full((8, 13, 15, 9), 0.3)))


def test_groups_are_matched_by_patient_and_can_be_crossed(stroke, result):
    frame = stroke.frame[:8]
    means = result.mean_maps(stroke.frame["sex"][::-1])
    np.testing.assert_allclose(
        means["F"], result.maps[frame["sex"] == "F"].mean(0), atol=1e-8
    )
    crossed = result.mean_maps(frame[["sex", "poor_outcome"]])
    assert set(crossed) == set(zip(frame["sex"], frame["poor_outcome"], strict=True))
    assert list(result.mean_maps()) == [1]
    with pytest.raises(DataError, match="no entry for patients sub-001"):
        result.mean_maps(stroke.frame["sex"][1:])
    with pytest.raises(DataError, match="3 entries for 8 patients"):
        result.mean_maps([0, 1, 0])
    with pytest.raises(DataError, match="a value per patient"):
        result.mean_maps("outcomes")  # as many letters as patients
    with pytest.raises(DataError, match="No patient has both"):
        result.plot_means([None] * 8)


def test_patients_are_taken_by_label_or_position(result):
    assert list(result.take(["sub-003", "sub-001"]).index) == ["sub-003", "sub-001"]
    assert list(result.take([-1]).index) == ["sub-008"]
    assert len(result.take([])) == 0


def test_an_unknown_outcome_is_not_drawn_as_a_wrong_prediction(stroke, result):
    y = stroke.y[:8]
    with pytest.raises(DataError, match="sub-004 lack an observed"):
        plot_similarity(result, y.where(y.index != "sub-004"), y)
    with pytest.raises(ValueError, match="string and number"):
        plot_similarity(result, y.astype(str), y)


def test_parts_keep_each_map_with_its_scan(result):
    parts = [
        pickle.loads(pickle.dumps(result.take([5, 2]))),
        result.take(np.arange(8) == 0),
    ]
    joined = Explanation.concat(parts)
    assert list(joined.index) == ["sub-006", "sub-003", "sub-001"]
    pd.testing.assert_frame_equal(joined.features, result.features.iloc[[5, 2, 0]])
    np.testing.assert_array_equal(joined.anatomy("sub-003"), result.anatomy(2))
    np.testing.assert_array_equal(joined.to_nifti(0).get_fdata(), result.maps[5])
    with pytest.raises(KeyError, match="sub-002"):
        joined.plot("sub-002")


def test_plots_show_the_patient_and_the_groups(stroke, result):
    display = result.plot("sub-003", "mosaic", outline=stroke.frame["lesion"])
    np.testing.assert_array_equal(display.values, result.maps[2])
    np.testing.assert_array_equal(display.outline, stroke.truth.masks[2])
    assert display.ax_.get_title().startswith("sub-003: DeepSHAP")
    titles = [ax.get_title() for ax in result.plot_means(list("aaabbbbb")).axes_]
    assert titles == ["a (n = 3)", "b (n = 5)"]
