import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skdtm
from skdtm import CausalCNNClassifier, DTMClassifier, DTMRegressor, SurvivalCNNRegressor
from skdtm.exceptions import DataError
from skdtm.io import scan_column
from skdtm.metrics import kaplan_meier
from skdtm.models import recalibrate

N = 800
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(N, 2)).round(2), columns=["a", "b"])
SHIFT, NOISE = (X["a"] + X["b"]).to_numpy(), rng.logistic(size=(2, N))
HOME, AWAY = SHIFT + NOISE[0], 0.5 * SHIFT + 1 + NOISE[1]


@pytest.mark.parametrize("slope", [False, True])
def test_two_classes_agree_with_logistic_recalibration(slope, tmp_path):
    model = DTMClassifier(threshold="gmean").fit(X, HOME > 0)
    before = model.predict_proba(X)[:, 1]
    skdtm.save(recalibrate(model, X, AWAY > 0, slope=slope), tmp_path / "m.skdtm")
    local, z = skdtm.load(tmp_path / "m.skdtm"), logit(before)
    design, offset = (sm.add_constant(z), None) if slope else (np.ones(N), z)
    fit = sm.GLM(AWAY > 0, design, sm.families.Binomial(), offset=offset).fit()
    risk = local.predict_proba(X)[:, 1]
    np.testing.assert_allclose(risk, fit.predict(), atol=0.01 if slope else 1e-6)
    np.testing.assert_allclose(expit(local.intercept_ + X @ local.coef_), risk)
    np.testing.assert_array_equal(local.predict(X), model.predict(X))
    np.testing.assert_array_equal(model.predict_proba(X)[:, 1], before)
    assert local.recalibration_["slope"] == pytest.approx(0.5 if slope else 1, abs=0.1)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), DTMClassifier()),
        DTMClassifier(nonlinear="a", n_members=2, max_epochs=1, batch_size=200),
        CausalCNNClassifier(max_epochs=2, batch_size=200),
    ],
)
def test_every_class_gets_its_share(model):
    model.fit(X, np.digitize(HOME, [-1, 0, 1]))
    y = np.digitize(AWAY, [-1, 1.5, 2])
    shares = recalibrate(model, X, y, slope=True).predict_proba(X).mean(axis=0)
    np.testing.assert_allclose(shares, np.bincount(y) / N, atol=0.012)


@pytest.mark.parametrize(
    "options", [{"backbone": (2,), "max_epochs": 3}, {"backbone": "fixed"}]
)
def test_the_slope_scales_the_scans_too(options):
    noise = np.random.default_rng(1).normal(size=(100, 6, 6, 6))
    frame = X[:100].assign(scan=scan_column(noise + HOME[:100, None, None, None]))
    model = DTMClassifier("scan", normalize="none", random_state=0, **options)
    model.fit(frame, HOME[:100] > 0)
    local = recalibrate(model, frame, AWAY[:100] > 0, slope=True)
    scores = [m.network_score(frame) for m in (model, local)]
    assert scores[0].std() > 0
    factor = local.recalibration_["slope"]
    assert scores[1].std() == pytest.approx(factor * scores[0].std(), rel=1e-3)
    risk = local.predict_proba(frame)[:, 1]
    assert risk.mean() == pytest.approx((AWAY[:100] > 0).mean(), abs=1e-4)


def test_survival_curves_meet_the_new_hospitals():
    draws = np.random.default_rng(2).exponential(size=(3, N))
    model = SurvivalCNNRegressor().fit(X, draws[0] * np.exp(-SHIFT))
    time, end = 3 * draws[1] * np.exp(-SHIFT), 6 * draws[2]
    y = skdtm.survival_target(time.clip(0, end), time < end)
    curves = recalibrate(model, X, y).predict_survival_function(X, [0.5, 2, 5])
    observed = kaplan_meier(y)["survival"].asof([0.5, 2, 5])
    np.testing.assert_allclose(curves.mean(axis=0), observed, atol=0.03)


def test_a_number_loses_its_bias():
    local = recalibrate(DTMRegressor().fit(X, HOME), X, AWAY, slope=True)
    low, high = local.predict_interval(X).T
    assert (AWAY - local.predict(X)).mean() == pytest.approx(0, abs=0.08)
    assert ((low < AWAY) & (high > AWAY)).mean() == pytest.approx(0.9, abs=0.03)


def test_too_little_is_refused():
    model = DTMClassifier().fit(X, HOME > 0)
    with pytest.raises(DataError, match="there are 50 and 2"):
        recalibrate(model, X[:50], np.arange(50) < 2)
    with pytest.raises(DataError, match="fitted on the classes"):
        recalibrate(model, X, np.arange(N) % 3)
    with pytest.raises(DataError, match="other way round"):
        recalibrate(model, X, AWAY < 0)
    with pytest.raises(TypeError, match="not LogisticRegression"):
        recalibrate(LogisticRegression().fit(X, HOME > 0), X, AWAY > 0)


def test_a_few_more_patients_build_on_the_recalibration():
    local = recalibrate(DTMClassifier().fit(X, HOME > 1), X[:300], AWAY[:300] > 0)
    local.fine_tune(X[300:320], AWAY[300:320] > 0)
    risk = local.predict_proba(X[:300])[:, 1].mean()
    assert risk == pytest.approx((AWAY[:300] > 0).mean(), abs=0.03)
    assert not hasattr(local.fine_tune(X, HOME > 1), "recalibration_")
