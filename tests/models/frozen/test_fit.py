import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from skdtm import (
    DTMClassifier,
    DTMRegressor,
    MultimodalFusionClassifier,
    SurvivalCNNRegressor,
    survival_target,
)
from skdtm.io import scan_column
from skdtm.models._labels import class_bases
from skdtm.models.exact._ridge import Solver
from skdtm.models.frozen import _kernels
from skdtm.models.frozen._features import Features
from skdtm.models.frozen._fit import _held_out


def spots(strength, seed=0):
    """Noise, with a spot as bright as each patient's strength."""
    scans = np.random.default_rng(seed).normal(size=(len(strength), 8, 8, 6))
    scans[:, 1:5, 2:6, 1:4] += np.reshape(strength, (-1, 1, 1, 1))
    return scan_column(scans)


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(1)
    truth, age = rng.normal(size=(2, 400))
    X = pd.DataFrame({"scan": spots(truth), "age": age})
    return X, 2 * truth + age, rng.logistic(size=400)


def test_held_out_scores_are_those_of_refits_without_the_patient():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(60, 25))
    y = (design[:, 0] + rng.logistic(size=60) > 0).astype(int)
    targets = {name: torch.tensor(x) for name, x in class_bases(y, 2).items()}
    targets["weight"] = torch.ones(60).double()
    solver = Solver.build(torch.zeros(60, 0).double(), {}, "logistic")
    solver = solver.with_block("scans", torch.tensor(design), 10.0)
    pairs = torch.arange(60).view(30, 2)
    fit, scores = _held_out(solver, targets, [pairs])
    expected = []
    for pair in pairs.numpy():
        rest = np.delete(np.arange(60), pair)
        refit = LogisticRegression(C=0.1, tol=1e-8).fit(design[rest], y[rest])
        expected += list(design[pair] @ refit.coef_[0])
    in_sample = np.abs(design @ fit.beta.numpy() - expected).mean()
    assert np.abs(scores.numpy() - expected).mean() < in_sample / 10


@pytest.mark.parametrize("landmarks", [1500, 30])
def test_the_weights_give_the_scores_of_the_design(monkeypatch, landmarks):
    monkeypatch.setattr(_kernels, "_LANDMARKS", landmarks)
    values = torch.randn(50, 90, generator=torch.Generator().manual_seed(0)) + 3
    layout = [("a", 40), ("a", 20), ("whole", 30)]
    features = Features(values, torch.ones(50, dtype=torch.bool), layout)
    kernels = _kernels.Kernels([features], torch.ones(50))
    basis = kernels.basis(values[:, :5].sum(1), torch.zeros(50, 0))
    assert basis.design.shape[1] <= landmarks
    coef = basis.design[:2].T
    ((weight, bias),) = kernels.primal(basis, coef)
    assert_allclose(values @ weight + bias, basis.design @ coef, atol=1e-3)


@pytest.mark.parametrize("estimator", [DTMClassifier, MultimodalFusionClassifier])
def test_risks_come_close_to_the_true_ones(cohort, estimator):
    X, shift, noise = cohort
    y = shift + noise > 0
    model = estimator("scan", backbone="fixed", max_epochs=2, random_state=0)
    risk = model.fit(X[:250], y[:250]).predict_proba(X[250:])[:, 1]
    assert log_loss(y[250:], risk) < log_loss(y[250:], expit(shift[250:])) + 0.06
    assert model.feature_importances_[0] > model.feature_importances_[1] > 0.1


def test_measured_and_censored_outcomes(cohort):
    X, shift, noise = cohort
    model = DTMRegressor("scan", backbone="fixed").fit(X[:250], (shift + noise)[:250])
    low, high = model.predict_interval(X[250:]).T
    y = (shift + noise)[250:]
    assert np.abs(model.predict(X[250:]) - shift[250:]).mean() < 0.6
    assert 0.84 < ((low < y) & (y < high)).mean() < 0.96
    assert not model.describe().has_network
    time = np.exp(shift + noise)
    y = survival_target(np.minimum(time, 5), time < 5)
    model = SurvivalCNNRegressor("scan", backbone="fixed").fit(X[:250], y[:250])
    assert np.corrcoef(model.predict_risk(X[250:]), shift[250:])[0, 1] < -0.93


@pytest.mark.parametrize("distribution", ["cloglog", "loglog", "normal"])
def test_scans_that_all_but_decide_the_outcome(distribution):
    truth = np.linspace(2, 40, 60)[np.random.default_rng(0).permutation(60)]
    X, time = pd.DataFrame({"scan": spots(truth)}), np.exp(truth / 10)
    model = SurvivalCNNRegressor("scan", backbone="fixed", normalize="cohort")
    model.set_params(distribution=distribution).fit(X[:30], time[:30])
    assert model.score(X[30:], time[30:]) > 0.95


def test_scans_of_noise_cost_little_even_if_each_patient_has_several():
    patient, spreads = np.arange(400) // 4, []
    for seed in range(5):  # in a few cohorts noise does go with the outcome
        rng = np.random.default_rng(seed)
        scans = rng.normal(size=(100, 8, 8, 6))[patient]
        scans += rng.normal(0, 0.3, scans.shape)
        X = pd.DataFrame({"scan": scan_column(scans), "patient": patient})
        y = (rng.random(100) < 0.5)[patient]
        model = DTMClassifier("scan", backbone="fixed", group="patient")
        spreads.append(model.fit(X[:320], y[:320]).predict_proba(X[320:])[:, 1].std())
    assert np.mean(spreads) < 0.06


def test_a_scan_can_move_one_cut_point_alone():
    rng = np.random.default_rng(3)
    truth = rng.normal(size=500)
    # The spot decides between the upper two classes, and says nothing of the lowest.
    y = (rng.random(500) < 0.7) * (1 + (rng.random(500) < expit(3 * truth)))
    X, loss = pd.DataFrame({"scan": spots(truth)}), {}
    for term in "shift", "intercept":
        model = DTMClassifier("scan", backbone="fixed", image_term=term)
        model.fit(X[:350], y[:350])
        loss[term] = -model.log_likelihood(X[350:], y[350:]).mean()
    assert loss["intercept"] < loss["shift"] - 0.05


def test_curves_train_beside_frozen_scores(cohort):
    X, shift, noise = cohort
    bent = shift - X["age"] + 1.5 * X["age"] ** 2 - 1.5
    y = bent + noise > 0
    model = DTMClassifier("scan", backbone="fixed", nonlinear="age", random_state=0)
    risk = model.fit(X[:300], y[:300]).predict_proba(X[300:])[:, 1]
    assert roc_auc_score(y[300:], risk) > roc_auc_score(y[300:], bent[300:]) - 0.04


def test_new_patients_alone_do_not_replace_the_first(cohort):
    X, shift, noise = cohort
    y = shift + noise > 0
    model = DTMClassifier("scan", backbone="fixed").fit(X[:250], y[:250])
    before = model.predict_proba(X[300:])
    after = model.fine_tune(X[250:262], y[250:262]).predict_proba(X[300:])
    assert 0 < np.abs(after - before).max() < 0.1


def test_the_fusion_model_doubts_its_scan_scores(cohort):
    X, shift, noise = cohort
    y, doubt = np.digitize(shift + noise, [-1, 1]), []
    for n in 60, 350:
        model = MultimodalFusionClassifier(
            "scan", backbone="fixed", max_epochs=1, dropout=0, random_state=0
        ).fit(X[["scan"]][:n], y[:n])
        doubt.append(model.predict_uncertainty(X[["scan"]][350:]).epistemic.mean())
    assert doubt[0] > doubt[1] > 0.002
