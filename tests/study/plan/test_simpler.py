from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from scipy.special import expit

from skdtm import DTMClassifier, DTMRegressor, MultimodalFusionClassifier, read_cohort
from skdtm.io import scan_column
from tests.study import helpers
from tests.study.helpers import rows, values

evaluate = partial(helpers.evaluate, simpler=True)
N = 200


@pytest.fixture(scope="module")
def cohort():
    """Scans of noise, of which some are blurred, and masks of cubes."""
    rng = np.random.default_rng(0)
    blurred, side = rng.random(N) < 0.5, rng.integers(1, 9, N)
    noise = rng.normal(100, 10, (N, 10, 10, 10))
    masks = np.zeros(noise.shape)
    for i, (a, b, c) in enumerate(rng.integers(0, 3, (N, 3))):
        noise[i] = ndimage.gaussian_filter(noise[i], (0, 0, 1.0 * blurred[i]))
        masks[i, a : a + side[i], b : b + side[i], c : c + side[i]] = 1
    frame = pd.DataFrame({"age": rng.normal(65, 10, N).round(), "blurred": blurred})
    frame = frame.assign(t2=scan_column(noise), lesion=scan_column(masks), side=side)
    return frame.assign(luck=rng.random(N))


def gains(cohort, image, log_odds, **options):
    y = cohort["luck"] < expit(log_odds + (cohort["age"] - 65) / 10)
    model = DTMClassifier(image=image, backbone=(2,), max_epochs=1, augment=False)
    study = evaluate(
        {"m": model}, cohort[[image, "age"]], y, n_resamples=200, **options
    )
    return study, study.compare_simpler("nll").set_index(["model", "against"])


@pytest.mark.parametrize("planted", [True, False])
def test_acquisition_catches_a_shortcut_and_no_other(cohort, planted):
    study, found = gains(cohort, "t2", planted * 4 * (cohort["blurred"] - 0.5))
    assert "table + lesion volume" not in study.models["m"]["simpler"]
    assert (found.loc[("table + acquisition", "table only"), "ci_high"] < 0) == planted
    assert ("m", "table + acquisition") in found.index


def test_the_heads_of_one_scanner_have_no_shortcut_to_their_age(shared_data):
    images = {"t1": "t1/{participant_id}.nii.gz"}
    ixi = read_cohort(shared_data / "ixi" / "participants.tsv", images=images)[:30]
    model = DTMRegressor("t1", backbone="fixed", image_shape=(8, 8, 8))
    study = evaluate({"m": model}, ixi[["t1"]], ixi["age"], cv=2)
    assert not study.models["m"]["simpler"]


def test_intensities_from_0_to_1_have_no_lesion_volume():
    rng = np.random.default_rng(0)
    heads, lesions = rng.random((2, 20, 8, 8, 8))
    lesions[:, 3:] = lesions[:, :, 3:, :] = lesions[..., 4:] = 0
    for voxels, expected in (heads, False), (lesions, True):
        X, model = (
            pd.DataFrame({"t": scan_column(voxels)}),
            DTMRegressor("t", backbone="fixed"),
        )
        study = evaluate({"m": model}, X, np.arange(20.0), cv=2)
        assert ("lesion volume" in study.models) == expected


def test_a_mask_is_held_against_its_volume(cohort):
    study, found = gains(cohort, "lesion", cohort["side"] - 4.5, scans_only=True)
    assert "table + acquisition" not in study.models["m"]["simpler"]  # all are alike
    assert found.loc[("table + lesion volume", "table only"), "ci_high"] < 0
    assert study.models["m, scans only"]["columns"] == ["lesion"]
    assert set(study.odds_ratios["model"]) == {"m", "table only"}
    assert set(study.compare()["against"]) == {"table only"}


def test_fixed_features_are_those_of_the_fixed_backbone(cohort):
    X, y = cohort[["lesion", "age"]][:80], cohort["side"][:80] > 4
    trained = DTMClassifier("lesion", backbone=(2,), max_epochs=1, augment=False)
    added = rows(evaluate(trained, X, y), "table + fixed features")
    own = evaluate({"m": DTMClassifier("lesion", backbone="fixed")}, X, y)
    np.testing.assert_allclose(added["p[True]"], rows(own, "m")["p[True]"])
    assert own.models["m"]["simpler"] == ["table + lesion volume"]


@pytest.mark.parametrize("nominal", [True, False])
def test_fixed_features_serve_classes_and_patients_that_no_dtm_takes(cohort, nominal):
    X = cohort[["lesion", "age"]][:80]
    y = cohort["side"][:80].map(lambda side: "bac"[side // 3] if nominal else side > 4)
    if not nominal:
        X.loc[:5, "lesion"] = None
    model = MultimodalFusionClassifier(image="lesion", backbone=(2,), max_epochs=1)
    study = evaluate({"m": model}, X, y, cv=2)
    assert study.excluded.empty
    assert values(study, "table + fixed features")["auc"] > 0.8


def test_one_of_several_scans_is_enough(cohort):
    X = cohort[["lesion", "t2", "age"]][:60]
    X.loc[:9, "lesion"], X.loc[8:15, "t2"] = None, None
    model = DTMClassifier(["lesion", "t2"], backbone="fixed")
    study = evaluate({"m": model}, X, cohort["side"][:60] > 4, cv=2)
    assert study.excluded["row"].tolist() == [8, 9]
    assert study.models["m"]["facts"]["lacking"] == {"lesion": 8, "t2": 6}


def test_they_can_be_left_out(cohort):
    study, found = gains(cohort, "lesion", 0, simpler=False, cv=2)
    assert list(study.models) == ["m", "table only", "null"]
    assert found.empty
