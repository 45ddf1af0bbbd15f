"""The DTM with scans or nonlinear terms, against planted truth."""

import pickle
import shutil
from copy import deepcopy

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from monai.networks.nets import Regressor
from nibabel.orientations import axcodes2ornt, ornt_transform
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, roc_auc_score
from skorch.callbacks import Callback, EarlyStopping

from skdtm import DTMClassifier
from skdtm._training import TrainingNet
from skdtm.datasets import make_stroke_cohort
from skdtm.exceptions import DataError, TrainingError
from skdtm.io import scan_column
from skdtm.models.exact._refit import Member


def small(**settings):
    defaults = {"backbone": (4, 8), "max_epochs": 3, "cross_fit": 0, "random_state": 0}
    return DTMClassifier(**{"image": "dwi", **defaults, **settings})


@pytest.fixture(scope="module")
def cohort():
    return make_stroke_cohort(80, shape=(12, 14, 8), random_state=0).frame


@pytest.fixture
def data(cohort):
    return cohort[["dwi", "age", "nihss"]], cohort["poor_outcome"]


def test_storage_orientation_does_not_change_the_prediction(tmp_path):
    cohort = make_stroke_cohort(
        40, shape=(12, 14, 9), folder=tmp_path, random_state=0
    ).frame
    model = small().fit(cohort[["dwi"]], cohort["poor_outcome"])
    image = nib.as_closest_canonical(nib.load(cohort["dwi"].iloc[0]))
    paths = []
    for codes in ("RAS", "LPS", "PSL"):
        paths.append(tmp_path / f"{codes}.nii")
        turn = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(codes))
        nib.save(image.as_reoriented(turn), paths[-1])
    scores = model.network_score(pd.DataFrame({"dwi": [*paths, *cohort["dwi"][1:]]}))
    assert np.ptp(scores[:3]) < 1e-3 * scores[3:].std()


def test_lesion_in_the_last_slices_is_learned():
    rng = np.random.default_rng(0)
    y = np.arange(100) % 2
    scans = rng.normal(size=(100, 8, 8, 28))
    scans[y == 1, 2:6, 2:6, -2:] += 5
    model = DTMClassifier(max_epochs=8, random_state=0).fit(scans[:70], y[:70])
    assert roc_auc_score(y[70:], model.predict_proba(scans[70:])[:, 1]) > 0.95


@pytest.mark.parametrize("backbone", [(4, 4), "fixed"])
def test_intervals_remove_confounding_by_the_lesion(backbone):
    truth = make_stroke_cohort(
        500, shape=(12, 12, 8), age_correlation=0.7, random_state=0
    )
    cohort = truth.frame
    X, y = cohort[["lesion", "age", "nihss"]], cohort["mrs"]
    table = X[["age", "nihss"]]
    oracle = (
        DTMClassifier().fit(table.assign(size=truth.truth.lesion_size), y).summary()
    )
    naive = DTMClassifier().fit(table, y).summary()
    model = small(image="lesion", max_epochs=1, backbone=backbone).fit(X, y)
    age, expected = model.summary().loc["age"], oracle.loc["age"]
    assert naive.loc["age", "coef"] > expected["coef"] + 3 * expected["se"]
    assert not naive.loc["age", "ci_low"] < expected["ratio"]
    assert age["ci_low"] < expected["ratio"] < age["ci_high"]
    assert (
        age["coef"] - expected["coef"]
        < (naive.loc["age", "coef"] - expected["coef"]) / 2
    )
    assert age["se"] == pytest.approx(expected["se"], rel=0.2)


def test_cross_fitting_changes_no_prediction(data):
    without, crossed = small().fit(*data), small(cross_fit=2).fit(*data)
    np.testing.assert_array_equal(
        without.predict_proba(data[0]), crossed.predict_proba(data[0])
    )
    assert (without.summary()["coef"] != crossed.summary()["coef"]).all()
    np.testing.assert_allclose(without.summary()["se"], crossed.summary()["se"], 0.2)


def test_training_starts_at_the_table_fit(data):
    X, y = data
    model = small(learning_rate=1e-12, validation_fraction=0).fit(X, y)
    exact = DTMClassifier().fit(X[["age", "nihss"]], y)
    np.testing.assert_allclose(
        model.predict_proba(X), exact.predict_proba(X), atol=1e-5
    )


@pytest.mark.parametrize("image_term", ["intercept", "shift"])
def test_only_an_intercept_moves_the_cut_points_apart(cohort, image_term):
    X = cohort[["dwi", "age", "nihss"]]
    model = small(image_term=image_term, nonlinear="age").fit(X, cohort["mrs"])
    cdf = model.predict_cdf(X)[:, :-1]
    gaps = np.diff(np.log(cdf / (1 - cdf)), axis=1)
    assert (gaps > 0).all()
    assert (np.ptp(gaps, axis=0).max() > 1e-4) == (image_term == "intercept")
    assert model.summary().index.tolist() == ["nihss"]


def test_nonlinear_term_learns_a_u_shape():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(900, 2)), columns=["pressure", "age"])
    y = 2 * X.pressure**2 - 2 + X.age + rng.logistic(size=900) > 0
    model = DTMClassifier(nonlinear=["pressure"], batch_size=32, random_state=0)
    model.fit(X[:600], y[:600])
    assert roc_auc_score(y[600:], model.predict_proba(X[600:])[:, 1]) > 0.85
    assert (
        model.summary().loc["age", "ci_low"]
        < np.e
        < model.summary().loc["age", "ci_high"]
    )


def test_ensemble_is_a_dtm_with_the_best_weights(data):
    X, y = data
    model = small(n_members=3, learning_rate=0.01, threshold="gmean")
    model.set_params(inner_split="shared").fit(X, y)
    X, y = X[model.validation_mask_], y[model.validation_mask_]
    view = model.view(X)
    with torch.no_grad():
        h = np.array([net(**view.batch(range(len(X))))[:, 0] for net in view.networks])
    np.testing.assert_allclose(
        model.predict_proba(X)[:, 1], 1 / (1 + np.exp(model.weights_ @ h))
    )
    best = log_loss(y, model.predict_proba(X))
    for weights in np.random.default_rng(0).dirichlet([0.5] * 3, 20):
        assert best <= log_loss(y, 1 / (1 + np.exp(weights @ h))) + 1e-7
    assert (model.predict_spread(X) > 0).all()
    assert 0 < model.threshold_ < 1


def test_members_hold_out_different_patients_and_count_equally(data):
    X, y = data
    patient = np.arange(len(X)) // 2
    model = small(n_members=3, learning_rate=0.01).fit(X, y, groups=patient)
    masks = model.validation_masks_
    np.testing.assert_allclose(model.weights_, 1 / 3)
    assert masks.sum(axis=0).max() == 1 and masks.any(axis=1).all()
    np.testing.assert_array_equal(masks[:, ::2], masks[:, 1::2])


def test_five_members_hold_out_each_of_five_rare_patients_once():
    X = pd.DataFrame({"age": np.random.default_rng(0).normal(70, 9, 60)})
    y = np.arange(60) < 5
    model = small(image=None, nonlinear="age", n_members=5, max_epochs=1).fit(X, y)
    np.testing.assert_array_equal(model.validation_masks_.sum(axis=0), 1)


@pytest.fixture
def trained():
    """A callback, and the networks as training left them, before any refit."""
    networks = []

    class Keep(Callback):
        def on_train_end(self, net, **_):
            networks.append(deepcopy(net.module_).double().eval())

    return Keep(), networks


def held_out_loss(network, model, X, y, held_out):
    with torch.no_grad():
        h = network(**model.view(X).batch(np.flatnonzero(held_out)))[:, 0]
    return log_loss(y[held_out], (-h).sigmoid())


def test_each_member_stops_on_its_own_patients(data, trained):
    X, y = data[0].drop(columns="dwi"), data[1]
    model = small(image=None, nonlinear="age", n_members=3, callbacks=[trained[0]])
    model.fit(X, y)
    members = zip(model.nets_, trained[1], model.validation_masks_, strict=True)
    for net, network, held_out in members:
        best = min(net.history[:, "valid_loss"])
        assert held_out_loss(network, model, X, y, held_out) == pytest.approx(
            best, abs=1e-6
        )


def test_threshold_comes_from_members_that_did_not_see_the_patient(data, monkeypatch):
    X, y = data
    model = small(n_members=3, learning_rate=0.01, threshold="gmean")
    threshold, refit = model.fit(X, y).threshold_, Member.refit
    # Without the last refit, to all rows, the members are those that chose it.
    monkeypatch.setattr(
        Member, "refit", lambda self, used, w: used.all() or refit(self, used, w)
    )
    assert model.fit(X, y).threshold_ == threshold
    view = model.view(X)
    with torch.no_grad():
        h = np.array([net(**view.batch(range(len(X))))[:, 0] for net in view.networks])
    h = np.ma.array(h, mask=~model.validation_masks_).mean(axis=0)
    risk, event = 1 / (1 + np.exp(h.compressed())), np.array(y)[~h.mask] == 1

    def gmean(cut):
        return (risk[event] >= cut).mean() * (risk[~event] < cut).mean()

    assert gmean(model.threshold_) == max(map(gmean, risk))
    below, above = risk[risk < model.threshold_], risk[risk > model.threshold_]
    assert model.threshold_ == pytest.approx((below.max() + above.min()) / 2, abs=1e-5)


def test_warm_start_keeps_each_member_s_sides(data):
    X, y = data
    model = small(n_members=2, warm_start=True).fit(X[:60], y[:60])
    sides = model.validation_masks_
    model.set_params(n_members=3, random_state=1).fit(X, y)
    assert model.validation_masks_.shape == (3, len(X))
    np.testing.assert_array_equal(model.validation_masks_[:2, :60], sides)


def test_best_weights_are_restored(data, trained):
    X, y = data
    X = X.drop(columns="dwi")
    model = small(image=None, nonlinear="age", max_epochs=60, patience=3)
    model.set_params(callbacks=[trained[0]]).fit(X, y)
    losses = model.nets_[0].history[:, "valid_loss"]
    held_out = model.validation_mask_
    assert len(losses) < 60
    best = losses[-1 - model.patience]  # a later gain was too small to count
    assert best == pytest.approx(min(losses), abs=1e-4)
    assert abs(losses[-1] - best) > 1e-5
    restored = held_out_loss(trained[1][0], model, X, y, held_out)
    assert restored == pytest.approx(best, abs=1e-6)


def test_members_in_parallel_match_members_in_turn(data):
    serial, parallel = (small(n_members=2, n_jobs=n).fit(*data) for n in (None, 2))
    np.testing.assert_array_equal(
        serial.predict_proba(data[0]), parallel.predict_proba(data[0])
    )


@pytest.mark.parametrize("columns", [["dwi", "noise"], ["noise", "more"]])
def test_oversampled_copies_stay_on_one_side(cohort, columns):
    noise, more = np.random.default_rng(0).normal(size=(2, 80))
    X = cohort.assign(noise=noise, more=more)[columns]
    y = np.arange(80) < 12
    model = small(image="dwi" if "dwi" in columns else None, nonlinear="noise")
    sampler = make_pipeline(RandomOverSampler(random_state=0), model).fit(X, y)[0]
    rows, held_out = sampler.sample_indices_, model.validation_mask_
    assert y[rows[held_out]].any()
    assert not set(rows[held_out]) & set(rows[~held_out])


def test_patients_and_shared_scans_stay_on_one_side(data):
    X, y = data
    X = X.assign(dwi=X["dwi"].to_numpy()[np.arange(80) // 2], ward=np.arange(80) // 4)
    by_scan = small().fit(X.drop(columns="ward"), y).validation_mask_
    by_column = small(group="ward").fit(X, y).validation_mask_
    by_argument = (
        small().fit(X.drop(columns="ward"), y, groups=X["ward"]).validation_mask_
    )
    assert set(by_scan.reshape(-1, 2).sum(1)) == {0, 2}
    assert set(by_column.reshape(-1, 4).sum(1)) == {0, 4}
    np.testing.assert_array_equal(by_argument, by_column)


def test_copies_of_a_file_stay_on_one_side(tmp_path):
    cohort = make_stroke_cohort(
        20, shape=(8, 8, 8), folder=tmp_path, random_state=0
    ).frame
    copies = [
        shutil.copy(p, tmp_path / f"{i}.nii.gz") for i, p in enumerate(cohort.dwi)
    ]
    X = pd.DataFrame({"dwi": [*cohort.dwi, *copies], "visit": np.repeat([1, 2], 20)})
    held_out = small().fit(X, np.arange(40) % 2).validation_mask_
    assert held_out.any()
    np.testing.assert_array_equal(held_out[:20], held_out[20:])


@pytest.mark.parametrize("level", ["blank", "template"])
def test_blank_masks_and_templates_link_no_patients(data, level):
    X, y = data
    voxels = np.zeros((80, 12, 14, 8))
    voxels[-1 if level == "blank" else slice(None), 2:5, 2:5, 2:5] = 1
    both = small(image=["dwi", "map"]).fit(X.assign(map=scan_column(voxels)), y)
    alone = small().fit(X, y)
    np.testing.assert_array_equal(both.validation_mask_, alone.validation_mask_)


@pytest.mark.parametrize(("n_sites", "n_held_out"), [(1, 16), (2, 40)])
def test_one_or_two_groups_still_leave_validation_rows(data, n_sites, n_held_out):
    model = small().fit(*data, groups=np.arange(80) % n_sites)
    assert model.validation_mask_.sum() == n_held_out


def test_a_new_structure_discards_the_fit(cohort):
    X, y = cohort[["dwi", "age"]], cohort["mrs"]
    model = small(warm_start=True).fit(X, y)
    assert model.set_params(distribution="logistic", max_epochs=1).nets_
    changes = {"distribution": "normal", "image_term": "shift", "backbone": (3,)}
    for name, value in changes.items():
        model = pickle.loads(pickle.dumps(model.set_params(**{name: value})))
        with pytest.raises(NotFittedError):
            model.predict(X)
        model.fit(X, y)
    fresh = small(max_epochs=1, **changes).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), fresh.predict_proba(X))


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"device": "mps"}, "device must be"), ({"nonlinear": "dwi"}, "dwi holds scans")],
)
def test_unusable_settings_are_named(data, setting, message):
    with pytest.raises(ValueError, match=message):
        small(**setting).fit(*data)


@pytest.mark.filterwarnings("ignore::skdtm.exceptions.SeparationWarning")
@pytest.mark.parametrize("nonlinear", [None, "age"])
def test_threshold_of_a_class_too_rare_to_hold_out_is_its_share(cohort, nonlinear):
    model = small(image=None, nonlinear=nonlinear, threshold="gmean")
    assert model.fit(cohort[["age"]], np.arange(80) == 0).threshold_ == 1 / 80


def test_sample_weight_moves_the_network(data):
    X, y = data
    plain = small().fit(X, y).predict_proba(X)[:, 1]
    weighted = small().fit(X, y, sample_weight=1 + 9 * y).predict_proba(X)[:, 1]
    assert weighted.mean() > plain.mean() + 0.15


def test_warm_start_keeps_classes_weights_and_sides(cohort):
    X, y = cohort[["dwi", "age"]], cohort["mrs"]
    model = small(warm_start=True).fit(X[:60], y[:60])
    before, sides = model.predict_proba(X), model.validation_mask_
    model.set_params(learning_rate=1e-12, random_state=1).fit(X[:60], y[:60])
    np.testing.assert_allclose(model.predict_proba(X), before, atol=0.01)
    model.fit(X, y)
    np.testing.assert_array_equal(model.validation_mask_[:60], sides)
    assert model.fit(X[y < 3], y[y < 3]).predict_proba(X).shape == before.shape


def test_any_module_is_a_backbone(data):
    X, y = data
    for backbone in (
        Regressor((1, 12, 14, 8), (6,), (4, 8), (2, 2)),
        torch.nn.Conv3d(1, 3, 3),
    ):
        before = [p.clone() for p in backbone.parameters()]
        model = small(backbone=backbone).fit(X[["dwi"]], y)
        assert model.predict_proba(X)[:, 1].std() > 0
        assert all(map(torch.equal, before, backbone.parameters()))
    with pytest.raises(DataError, match=r"shape \(2, 1, 12, 14, 8\)"):
        small(backbone=torch.nn.Conv3d(4, 3, 3)).fit(X, y)


def test_rows_without_a_scan_are_named(data):
    X, y = data
    X = X.assign(dwi=X["dwi"].mask(X.index.isin(X.index[[3, 9]])))
    with pytest.raises(DataError, match=f"(?s){X.index[3]}.*{X.index[9]}"):
        small().fit(X, y)


@pytest.mark.parametrize("moment", ["on_batch_end", "on_epoch_end"])
def test_ctrl_c_raises_and_leaves_no_model(data, moment):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    model = small().fit(*data)
    model.set_params(callbacks=[type("Interrupt", (Callback,), {moment: interrupt})()])
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    assert not hasattr(model, "nets_")


def test_skorch_early_stopping_is_no_interrupt(data):
    stop = EarlyStopping(patience=1, threshold=10, threshold_mode="abs")
    assert len(small(callbacks=[stop], max_epochs=9).fit(*data).nets_[0].history) == 2


def test_diverging_loss_raises(data):
    with pytest.raises(TrainingError, match="learning_rate"):
        small(learning_rate=1e30).fit(*data)


def test_long_fit_shows_the_time_left(data, capsys, monkeypatch):
    small().fit(*data)
    assert not capsys.readouterr().err
    monkeypatch.setattr("skdtm.models._ensemble._QUIET_SECONDS", 0)
    small().fit(*data)
    assert "left" in capsys.readouterr().err


def test_blank_scans_teach_nothing(data):
    X, y = data
    blank = X.assign(dwi=scan_column(np.zeros((80, 8, 8, 4))))
    summary = small(cross_fit=2).fit(blank, y).summary()
    exact = DTMClassifier().fit(X[["age", "nihss"]], y).summary()
    np.testing.assert_allclose(summary["coef"], exact["coef"], atol=1e-6)


def test_no_network_is_cross_fitted_for_ratios_that_stay_blank(data, monkeypatch):
    X, y = data
    X = X.assign(age=X["age"].mask(np.arange(len(X)) % 5 == 0))
    trained, train = [], TrainingNet.train
    monkeypatch.setattr(
        TrainingNet, "train", lambda *args: trained.append(1) or train(*args)
    )
    model = small(cross_fit=2, n_imputations=0, n_members=1).fit(X, y)
    assert len(trained) == 1
    assert model.summary().isna().all(axis=None)
    assert model.set_params(n_imputations=2).fit(X, y).summary().notna().all(axis=None)
    assert len(trained) == 1 + 3


def test_batch_size_limits_what_a_users_backbone_is_given(data):
    model = small(backbone=torch.nn.Conv3d(1, 2, 1), batch_size=3, max_epochs=1)
    sizes = []
    backbone = model.fit(*data).nets_[0].module_.backbone
    backbone.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    model.predict_proba(data[0])
    assert max(sizes) == 3
