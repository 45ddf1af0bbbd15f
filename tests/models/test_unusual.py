import pickle
import warnings

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

import skdtm
from skdtm import DTMClassifier
from skdtm.exceptions import DataWarning, ScanError
from skdtm.io import scan_column
from tests.heads import BRAIN, MNI, SHAPE, head, image, lesion, moved

QUICK = {"backbone": (2,), "max_epochs": 1, "cross_fit": 0, "image_shape": (6, 6, 6)}
RNG = np.random.default_rng(1)


def cohort(n=30, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "t1": [image(head(rng)) for _ in range(n)],
            "lesion": [image(lesion(rng)) for _ in range(n)],
            "age": rng.normal(68, 12, n).round(1),
            "nihss": rng.poisson(rng.gamma(2, 4, n)).clip(0, 42).astype(float),
            "sex": rng.choice(["F", "M"], n),
        },
        index=[f"p{i}" for i in range(n)],
    )
    return X, np.arange(n) % 2


@pytest.fixture(scope="module")
def model():
    unfitted = DTMClassifier(["t1", "lesion"], normalize={"t1": "cohort"}, **QUICK)
    return unfitted.fit(*cohort())


def changed(column, value):
    X = cohort(3, seed=5)[0]
    cells = X[column].tolist()
    return X.assign(**{column: [cells[0], value, cells[2]]})


def test_sound_patients_pass_in_silence(model):
    X = cohort(60, seed=9)[0]
    assert model.unusual(X).empty
    with warnings.catch_warnings(action="error", category=DataWarning):
        model.predict(X)


@pytest.mark.parametrize(
    ("column", "scan", "reason"),
    [
        ("lesion", image(BRAIN), "brain mask"),
        ("lesion", image(255 * BRAIN), "brain mask"),
        ("lesion", image(~lesion(RNG)), "inverted"),
        ("lesion", image(head(RNG) / 1200), "intensity scan"),
        ("lesion", image(lesion(RNG), moved(degrees=5), "scanner"), "MNI space"),
        ("lesion", image(lesion(RNG), moved((0, 100, 0))), "100 mm off"),
        ("t1", image(head(RNG) * 1e-6), "units"),
        ("t1", image(255 * BRAIN), "is a mask"),
        ("t1", image(np.zeros(SHAPE)), "blank"),
        ("t1", image(RNG.uniform(0, 900, SHAPE)), "noise"),
        ("t1", image(head(RNG), moved((2, 30, -9)), "scanner"), "MNI space"),
    ],
)
def test_a_wrong_scan_is_refused_by_name(model, column, scan, reason):
    X = changed(column, scan)
    (found,) = model.unusual(X).itertuples()
    assert (*found[:3], found.level) == ("p1", 1, column, "refused")
    assert reason in found.reason
    for method in (model.predict, model.predict_proba, model.view):
        with pytest.raises(ScanError, match=f"'{column}' of p1 .*{reason}"):
            method(X)


def test_another_sequence_is_refused_and_a_large_stroke_is_not():
    X, y = cohort(20)
    model = DTMClassifier("t1", **QUICK | {"image_shape": SHAPE}).fit(X[["t1"]], y)
    scan = head(RNG)
    other = BRAIN * (900 - 40 * np.abs(np.arange(20) - 9.5))
    stroke = np.where(np.indices(SHAPE)[0] < 9, other, scan)
    X = X[["t1"]][:3].assign(t1=["absent.nii", image(other), image(stroke)])
    found = model.unusual(X).query("level == 'refused'")
    assert list(found.index) == ["p0", "p1"] and "sequence" in found["reason"]["p1"]


def test_another_contrast_is_flagged_and_the_lack_of_a_bright_lesion_is_not():
    rng = np.random.default_rng(0)
    *strokes, other = (head(rng) * (1 + 0.8 * lesion(rng, 0.25)) for _ in range(31))
    X = pd.DataFrame({"dwi": [image(scan) for scan in strokes]})
    model = DTMClassifier("dwi", **QUICK).fit(X, np.arange(30) % 2)
    new = [image(head(rng)), image(600 * (other / 600) ** 0.3)]
    found = model.unusual(pd.DataFrame({"dwi": new}))
    assert list(found.index) == [1] and "another contrast" in found["reason"][1]


def test_scans_of_noise_have_no_anatomy_to_differ_from():
    rng = np.random.default_rng(0)
    scans = rng.normal(size=(300, 9, 11, 7))
    scans[:, 1:5, 1:5, :4] += rng.normal(1.5, 1, (300, 1, 1, 1))
    X = pd.DataFrame({"scan": scan_column(scans)})
    fitted = DTMClassifier("scan", **QUICK).fit(X[:60], np.arange(60) % 2)
    assert fitted.unusual(X[60:]).empty


def test_an_odd_scan_is_listed_and_still_predicted(model):
    X = changed("t1", image(head(RNG)[..., ::-1]))
    assert model.unusual(X)["level"].tolist() == ["unusual"]
    assert "upside down" in model.unusual(X)["reason"].item()
    with pytest.warns(DataWarning, match="'t1' of p1 looks upside down"):
        assert np.isfinite(model.predict_proba(X)).all()


def test_what_changes_no_anatomy_is_not_refused(model):
    small = lesion(RNG)
    finer = nib.affines.from_matvec(4.0 * np.eye(3), MNI[:3, 3] - 2)
    for scan in (
        image(np.zeros(SHAPE)),
        image(lesion(RNG, radius=0.6)),
        image(np.kron(small, np.ones((2, 2, 2))), finer, "scanner"),
        image(small, space="aligned").slicer[2:, 6:20, 8:],
        image(np.pad(small, [(0, 0), (0, 0), (0, 8)]), space="aligned"),
    ):
        assert "refused" not in set(model.unusual(changed("lesion", scan))["level"])


def test_a_file_that_cannot_be_read_is_listed(model):
    found = model.unusual(changed("t1", "absent.nii"))
    assert found[["column", "reason", "level"]].to_numpy().tolist() == [
        ["t1", "does not exist", "refused"]
    ]


@pytest.mark.parametrize("n", [12, 36])
def test_other_scanners_do_not_break_cross_validation(n):
    rng = np.random.default_rng(0)
    site = np.arange(n) % 3
    scans = [
        image(
            (head(rng) + rng.rayleigh(1 + 40 * s, SHAPE)) * 30.0**s,
            moved((0, 40 * s, 25 * s), 8 * s) @ np.diag([1, 1, 1 + s / 10, 1]),
            "scanner",
        )
        for s in site
    ]
    X, y = pd.DataFrame({"t1": scans}), np.arange(n) % 2
    options = {"groups": site, "cv": LeaveOneGroupOut(), "error_score": "raise"}
    scores = cross_val_score(DTMClassifier("t1", **QUICK), X, y, **options)
    assert np.isfinite(scores).all()


@pytest.mark.parametrize(("column", "value"), [("age", 816), ("nihss", 99)])
def test_an_extreme_value_is_named(model, column, value):
    X = changed(column, value)
    assert model.unusual(X)["level"].to_dict() == {"p1": "extreme"}
    with pytest.warns(DataWarning, match=f"'{column}' of p1 is {value}, far above"):
        model.predict(X)


def test_an_unseen_category_is_listed(model):
    assert model.unusual(changed("sex", "X"))["level"].to_dict() == {"p1": "unseen"}
    assert model.unusual(changed("sex", " m")).empty


@pytest.mark.parametrize(
    "estimator",
    [
        skdtm.DTMRegressor(),
        skdtm.CausalCNNClassifier(max_epochs=1),
        skdtm.MultimodalFusionClassifier(genes=["nihss"], max_epochs=1),
    ],
)
def test_other_estimators_know_their_cohort(estimator):
    X, y = cohort()
    X = X[["age", "nihss"]]
    fitted = clone(estimator).fit(
        X, X["age"] + y if hasattr(estimator, "bounds") else y
    )
    found = fitted.unusual(X.assign(nihss=[999, *X["nihss"][1:]]))
    assert found["column"].to_dict() == {"p0": "nihss"}


def test_the_statistics_travel_and_hold_no_patient(model, tmp_path):
    skdtm.save(model, tmp_path / "model.skdtm")
    X = changed("lesion", image(BRAIN)).assign(age=900)
    for copy in skdtm.load(tmp_path / "model.skdtm"), pickle.loads(pickle.dumps(model)):
        pd.testing.assert_frame_equal(copy.unusual(X), model.unusual(X))
    assert len(pickle.dumps(model.usual_)) < 8000
    ages = cohort()[0]["age"]
    low, high = model.usual_["columns"]["age"]
    assert (low + high) / 2 == pytest.approx(ages.mean())


def test_fine_tuning_widens_what_is_usual(model):
    X, y = cohort(20, seed=3)
    X["nihss"] *= 10
    assert len(model.unusual(X))
    tuned = pickle.loads(pickle.dumps(model)).fine_tune(X, y)
    assert tuned.unusual(pd.concat([X, cohort()[0]])).empty
    assert len(tuned.unusual(changed("lesion", image(BRAIN))))


def test_scans_scaled_to_one_are_still_known_as_anatomy():
    X, y = cohort(12)
    X = pd.DataFrame(
        {"t1": [image(x.get_fdata() / x.get_fdata().max()) for x in X["t1"]]}
    )
    fitted = DTMClassifier("t1", **QUICK).fit(X, y)
    new = [X["t1"][0], image(RNG.random(SHAPE)), image(head(RNG) * 1e-6)]
    found = fitted.unusual(pd.DataFrame({"t1": new}))
    assert found["level"].to_dict() == {1: "refused", 2: "refused"}
