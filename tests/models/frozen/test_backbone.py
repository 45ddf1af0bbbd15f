import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from torch import nn

import skdtm
from skdtm import DTMClassifier, MultimodalFusionClassifier, SurvivalCNNRegressor
from skdtm.exceptions import ModelFileError, ScanError
from skdtm.io import scan_column


def patients(n, shapes=((8, 8, 6), (12, 10, 1)), seed=0):
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    X = pd.DataFrame(index=range(n))
    for name, shape in zip("ab", shapes, strict=True):
        scans = rng.normal(size=(n, *shape))
        scans[:, 1:5, 2:6] += 3 * y[:, None, None, None]
        X[name] = scan_column(scans)
    return X, y


class Counting(nn.Module):
    seen = 0

    def forward(self, image):
        Counting.seen += len(image)
        return image.mean(-1).flatten(1)


def test_features_are_computed_once_for_all_folds_and_settings():
    X, y = patients(40, seed=7)
    grid = {"distribution": ["logistic", "normal"]}
    search = GridSearchCV(DTMClassifier("a", backbone=Counting()), grid, cv=2)
    assert search.fit(X[["a"]], y).best_score_ > 0.9
    assert Counting.seen == 40


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((4, 4, 3), [(4, 4, 3), (12, 10, 1)]),
        ((6, 5), [(8, 8, 6), (6, 5, 1)]),
        ({"a": (4, 4, 3), "b": (6, 5)}, [(4, 4, 3), (6, 5, 1)]),
    ],
)
def test_each_column_has_its_own_grid(shape, expected):
    model = DTMClassifier(["a", "b"], backbone="fixed", image_shape=shape)
    readings = model.fit(*patients(20)).describe().readings
    assert [grid.shape for grid, _ in readings.values()] == expected


@pytest.mark.parametrize(
    ("estimator", "backbone"),
    [
        (DTMClassifier, "fixed"),
        (DTMClassifier, (8, 8)),
        (MultimodalFusionClassifier, "vit"),
    ],
)
def test_a_patient_who_lacks_a_sequence_uses_the_other(estimator, backbone):
    X, y = patients(160, shapes=[(8, 8, 6)] * 2)
    model = estimator(["a", "b"], backbone=backbone, max_epochs=12, random_state=0)
    model.fit(X[:100], y[:100])
    for name in "ab":
        risk = model.predict_proba(X[100:].assign(**{name: None}))[:, 1]
        assert roc_auc_score(y[100:], risk) > 0.95
        assert ((risk > 0.5) == y[100:]).mean() > 0.85


def test_a_patient_without_any_scan_is_named():
    X, y = patients(20)
    X.loc[3] = None
    with pytest.raises(ScanError, match="No scan is given for 3"):
        DTMClassifier(["a", "b"], backbone="fixed").fit(X, y)


@pytest.mark.parametrize(
    ("build", "frozen"),
    [
        (lambda: nn.Conv2d(3, 4, 3), "Conv2d"),
        (lambda: nn.Conv3d(1, 4, 3).requires_grad_(False), "Conv3d"),
        (lambda: nn.Conv3d(1, 4, 3), None),
        (lambda: nn.Sequential(nn.Flatten(3), nn.Conv2d(1, 4, 3), nn.Flatten()), None),
    ],
)
def test_own_modules_are_frozen_if_flat_or_fixed(build, frozen, tmp_path):
    X, y = patients(30)
    model = DTMClassifier("a", backbone=build(), max_epochs=1).fit(X[["a"]], y)
    assert model.describe().frozen == frozen
    skdtm.save(model, tmp_path / "model.skdtm")
    loaded = skdtm.load(tmp_path / "model.skdtm", backbone=build())
    assert_array_equal(loaded.predict_proba(X[["a"]]), model.predict_proba(X[["a"]]))


def test_a_fixed_module_of_two_channels_takes_both_columns():
    X, y = patients(30, shapes=[(8, 8, 6)] * 2)
    backbone = nn.Conv3d(2, 4, 3).requires_grad_(False)
    model = DTMClassifier(["a", "b"], backbone=backbone, max_epochs=1).fit(X, y)
    assert_array_equal(model.nets_[0].module_.backbone[0].weight.cpu(), backbone.weight)


def test_a_column_of_empty_masks_adds_nothing():
    X, y = patients(30)
    both = X.assign(b=scan_column(np.zeros((30, 8, 8, 6))))
    risks = [
        DTMClassifier(list(own), backbone="fixed").fit(own, y).predict_proba(own)
        for own in (both, X[["a"]])
    ]
    assert_allclose(*risks, atol=0.02)


def test_a_model_holds_weights_and_no_patient():
    sizes = [
        len(pickle.dumps(DTMClassifier(["a", "b"], backbone="fixed").fit(*patients(n))))
        for n in (30, 200)
    ]
    assert sizes[1] < sizes[0] + 200


def test_dinov2_is_named_and_not_copied(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(
        hidden_size=64, num_hidden_layers=2, num_attention_heads=2, image_size=28
    )

    def write(seed):
        torch.manual_seed(seed)
        transformers.Dinov2Model(config).save_pretrained(tmp_path / "dino")

    write(0)
    X, y = patients(24)
    model = DTMClassifier("b", backbone=tmp_path / "dino").fit(X[["b"]], y)
    skdtm.save(model, file := tmp_path / "model.skdtm")
    assert (
        file.stat().st_size < (tmp_path / "dino/model.safetensors").stat().st_size / 10
    )
    risk = model.predict_proba(X[["b"]])
    assert roc_auc_score(y, risk[:, 1]) > 0.95
    assert_allclose(skdtm.load(file).predict_proba(X[["b"]]), risk)
    assert tmp_path.name.encode() not in file.read_bytes()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    moved = shutil.copy(file, elsewhere)
    with pytest.raises(ModelFileError, match="beside its own file"):
        skdtm.load(moved).predict(X[["b"]])
    shutil.copytree(tmp_path / "dino", elsewhere / "dino")
    write(1)
    assert_allclose(skdtm.load(moved).predict_proba(X[["b"]]), risk)
    with pytest.raises(ModelFileError, match="not the one"):
        skdtm.load(file).predict(X[["b"]])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DTMClassifier(["a", "b"]), "pictures with volumes"),
        (DTMClassifier("a", backbone="fxed"), "no folder 'fxed'"),
        (DTMClassifier("a", image_shape={"a": (4, 4, 4)}), "one image_shape"),
        (DTMClassifier("a", backbone="fixed", image_shape={"c": (4, 4)}), "names 'c'"),
        (SurvivalCNNRegressor("a", backbone="fixed", loss="mse"), "likelihood"),
    ],
)
def test_settings_that_cannot_work_are_refused(model, message):
    X, y = patients(10)
    with pytest.raises(ValueError, match=message):
        model.fit(X[np.ravel(model.image)], y + 1)


class Region(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self._region = torch.zeros(8, 8, 60)
        self._region[rows, 3:5, 10:50] = 1

    def forward(self, image):
        return (image * self._region).sum(-1).flatten(1)


def test_modules_that_differ_in_any_attribute_share_no_features():
    X, y = patients(60, [(8, 8, 60)] * 2)
    on, off = (
        DTMClassifier("a", backbone=Region(row), normalize="none") for row in (4, 5)
    )
    assert on.fit(X[["a"]][:40], y[:40]).score(X[40:], y[40:]) == 1
    assert off.fit(X[["a"]][:40], y[:40]).score(X[40:], y[40:]) < 0.9


def test_a_few_scans_leave_no_picture_however_many_rows_show_them():
    X, y = patients(44, [(8, 8, 6)] * 2)
    X["b"] = X["b"].where(X.index < 4, None)
    rows = np.r_[np.arange(20) % 4, 4:44]
    model = DTMClassifier(["a", "b"], backbone="fixed").fit(X.iloc[rows], y[rows])
    assert [w.any() for w in model.scans_.frozen.weights] == [True, False]
    assert [mean is None for mean in model.scans_.means] == [False, True]
    assert model.usual_["scans"]["b"]["picture"] is None


def test_importance_of_a_scan_survives_stacked_visits():
    X, y = patients(40)
    twice = pd.concat([X[["a"]], X[["a"]]]).assign(day=np.arange(80.0))
    model = DTMClassifier("a", backbone="fixed").fit(twice, np.r_[y, y])
    assert model.feature_importances_[0] > 0.8


def test_a_segmenter_sees_only_the_first_scan():
    rng, seen = np.random.default_rng(3), []
    heads = rng.normal(size=(12, 8, 8, 6))
    X = pd.DataFrame({"t1": scan_column(heads, np.eye(4))})
    X["lesion"] = scan_column(heads > 1, np.eye(4))

    def segment(image):
        seen.append(image.get_fdata().min())
        return np.ones(image.shape, bool)

    DTMClassifier(list(X), mask=segment, backbone="fixed").fit(X, np.arange(12) % 2)
    assert len(seen) >= 12 and max(seen) < 0
