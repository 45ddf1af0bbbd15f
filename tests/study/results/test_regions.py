"""Lesion masks in MNI space, of which only those on the left do harm."""

from functools import partial

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine, from_matvec

import skdtm
from skdtm import DTMClassifier
from skdtm.exceptions import DataError
from skdtm.explain import DeepSHAP
from skdtm.io import scan_column
from skdtm.study import Study
from skdtm.study.results._regions import mean_intervals

evaluate = partial(skdtm.evaluate, cv=2, n_resamples=200, verbose=False)


def test_the_region_that_does_harm_speaks_for_the_outcome(lesion_study, lesions):
    regions = lesion_study.regions.set_index("region")
    # Everyone has one lesion, so one on the right is good news.
    assert regions.loc["left", "ci_low"] > 0 > regions.loc["right", "ci_high"]
    assert regions.index[-1] == "rare"
    assert regions["n_lesioned"].to_dict() == lesions.counts
    assert (regions["n_patients"] == len(lesions.X)).all()


def test_values_are_the_means_of_each_folds_own_explanation(lesions, quick):
    X, y = lesions.X[:40], lesions.y[:40]
    model = DTMClassifier("mask", random_state=0, **quick)
    study = evaluate({"m": model}, X, y, atlas=lesions.atlas)
    folds = (
        study.predictions.query("model == 'm'").set_index("row")["fold"].sort_index()
    )
    totals = []
    for fold in folds.unique():
        test = (folds == fold).to_numpy()
        explainer = DeepSHAP(model.fit(X[~test], y[~test]), target=1)
        totals.append(explainer.explain(X[test]).region_totals(*lesions.atlas))
    regions = study.regions.set_index("region")["value"]
    expected = pd.concat(totals).mean()[regions.index]
    np.testing.assert_allclose(regions, expected, atol=1e-3 * expected.abs().max())


def test_intervals_cover_when_patients_have_several_rows():
    rng = np.random.default_rng(0)
    patients = np.arange(150).repeat(3)
    totals = (rng.exponential(size=(150, 400)) * (rng.random((150, 400)) < 0.4))[
        patients
    ]
    found = mean_intervals(totals, patients, 400, 0)
    assert 0.91 < ((found["ci_low"] < 0.4) & (found["ci_high"] > 0.4)).mean() < 0.98


def test_the_export_has_regions_and_maps_in_mni_space(lesion_study, tmp_path):
    lesion_study.save(tmp_path / "study.npz")
    paths = Study.load(tmp_path / "study.npz").export(tmp_path)
    images = [nib.load(path) for path in paths if path.suffix == ".gz"]
    assert {int(image.header["sform_code"]) for image in images} == {4}
    (image,) = (i for i in images if i.header["descrip"] == b"Predicted 1, correct")
    peak = np.unravel_index(image.get_fdata().argmax(), image.shape)
    assert apply_affine(image.affine, peak)[0] < -10
    assert " mm<" in (tmp_path / "figures/mean_maps_m.svg").read_text()
    # Two patients had a lesion there.
    table = pd.read_csv(tmp_path / "tables/regions_m.csv").set_index("region")
    assert table.loc["rare", ["value", "n_lesioned"]].isna().all()


def test_an_atlas_that_cannot_serve_is_refused_before_training(lesions):
    model = DTMClassifier("mask", max_epochs=10**6, patience=None)
    voxels = np.array([image.get_fdata() for image in lesions.X["mask"]])
    scanner = from_matvec(np.diag([12, 12, 12]), [-60, -60, -60])
    for affine, message in [
        (None, "do not share a space"),
        (scanner, "is in MNI space"),
    ]:
        X = pd.DataFrame({"mask": scan_column(voxels, affine)})
        with pytest.raises(DataError, match=f"{message}.*align='mni'"):
            evaluate(model, X, lesions.y, atlas=lesions.atlas)
    with pytest.raises(DataError, match="needs an explainer"):
        evaluate(model, lesions.X, lesions.y, atlas=lesions.atlas, explainer=None)


def test_an_mni_atlas_leaves_out_a_model_in_another_space(lesions):
    voxels = np.array([image.get_fdata() for image in lesions.X["mask"][:20]])
    scanner = from_matvec(np.diag([12, 12, 12]), [-60, -60, -60])
    X = lesions.X[:20].assign(native=scan_column(voxels, scanner))
    models = {name: DTMClassifier(name, backbone="fixed") for name in X}
    study = evaluate(models, X, lesions.y[:20], atlas=lesions.atlas, simpler=False)
    assert set(study.maps) == {"mask", "native"}
    assert set(study.regions["model"]) == {"mask"}
    cropped = nib.Nifti1Image(voxels[0], scanner), ["lesion"]
    with pytest.raises(DataError, match="evaluate them apart"):
        evaluate(models, X, lesions.y[:20], atlas=cropped)
