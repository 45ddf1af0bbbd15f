"""DTMRegressor against least squares, statsmodels, a tobit and planted truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

from skdtm import DTMRegressor, survival_target
from skdtm.exceptions import DataError

LEAST_SQUARES = {"distribution": "normal", "order": 1}


def patients(n, seed=0, noise="logistic"):
    """Give a table, and a latent outcome whose coefficients are -0.08 and 0.7."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"age": random.normal(65, 12, n), "dose": random.normal(size=n)})
    shift = -0.08 * (X["age"] - 65) + 0.7 * X["dose"]
    return X, (shift + getattr(random, noise)(size=n)).to_numpy()


def score_of_30(latent):
    return np.clip(np.round(27.5 + 2 * latent), 0, 30)


def test_order_one_and_normal_is_least_squares():
    X, latent = patients(300, noise="normal")
    y = 3 * latent - 40
    model = DTMRegressor(**LEAST_SQUARES).fit(X, y)
    reference = sm.OLS(y, sm.add_constant(X)).fit()
    sigma = np.sqrt(reference.ssr / len(y))
    assert_allclose(model.coef_ * sigma, reference.params[1:], rtol=1e-6)
    assert model.log_likelihood_ == pytest.approx(reference.llf)
    assert model.score(X, y) == pytest.approx(reference.rsquared)
    far = X * 10
    assert_allclose(model.predict(far), reference.predict(sm.add_constant(far)), 1e-6)
    predicted = stats.norm(reference.fittedvalues, sigma * model.spread_)
    assert_allclose(model.log_likelihood(X, y + 50), predicted.logpdf(y + 50), 1e-6)
    assert_allclose(model.predict_interval(X).T, predicted.interval(0.9), 1e-6)
    assert model.describe().outcome == "continuous"


def test_a_ceiling_makes_it_a_tobit():
    X, latent = patients(300, noise="normal")
    y, design = np.minimum(latent, 0.8), sm.add_constant(X - X.mean()).to_numpy()

    def loss(point):
        each = stats.norm(design @ point[:3], np.exp(point[3]))
        return -np.where(y < 0.8, each.logpdf(y), each.logsf(y)).sum()

    reference = optimize.minimize(loss, np.zeros(4))
    model = DTMRegressor(**LEAST_SQUARES).fit(X, y)
    assert model.bounds_ == (-np.inf, 0.8)
    assert_allclose(model.coef_, reference.x[1:3] / np.exp(reference.x[3]), rtol=1e-4)
    assert model.log_likelihood_ == pytest.approx(-reference.fun)


def test_a_score_has_the_odds_ratios_of_an_ordinal_regression():
    X, latent = patients(600)
    y = np.clip(np.round(3 + latent), 0, 5)
    reference = OrderedModel(y, X, distr="logit").fit(method="bfgs", disp=False)
    summary = DTMRegressor().fit(X, y).summary()
    assert_allclose(summary["coef"], reference.params[:2], rtol=1e-3)
    assert_allclose(summary["se"], reference.bse[:2], rtol=1e-2)


@pytest.mark.parametrize("distribution", ["logistic", "cloglog"])
def test_predictions_describe_one_distribution(distribution):
    X, latent = patients(300)
    model = DTMRegressor(distribution=distribution).fit(X, np.exp(latent / 3))
    grid, one = np.linspace(-10, 60, 7001), X[:1]
    density = np.exp(model.log_likelihood(one.iloc[[0] * len(grid)], grid))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=2e-3)
    mean = np.trapezoid(grid * density, grid)
    assert model.predict(one)[0] == pytest.approx(mean, rel=3e-3)
    ends = model.predict_interval(one, 0.98)[0]
    cdf = model.predict_cdf(one, [-np.inf, *ends, np.inf])
    assert_allclose(cdf[0], [0, 0.01, 0.99, 1], atol=1e-8)


def test_a_score_keeps_its_steps_and_bounds():
    X, latent = patients(300)
    model = DTMRegressor(bounds=(0, 150)).fit(X, 5 * score_of_30(latent))
    scale = np.arange(0, 151, 5)
    cdf = model.predict_cdf(X[:20], scale)
    assert_allclose(model.predict(X[:20]), np.diff(cdf, prepend=0) @ scale, atol=0.1)
    assert_array_equal(model.predict_quantile(X[:20]), scale[(cdf >= 0.5).argmax(1)])
    assert_array_equal(model.predict_cdf(X[:20], scale + 4), cdf)
    per_point = np.exp(model.log_likelihood(X[:20], np.full(20, 140)))
    assert_allclose(5 * per_point, cdf[:, 28] - cdf[:, 27])
    extreme = pd.DataFrame({"age": [-900, 900], "dose": 0.0})
    assert_allclose(model.predict(extreme), [150, 0], atol=1e-3)


def test_tenths_come_back_as_the_table_writes_them():
    X, latent = patients(100)
    model = DTMRegressor().fit(X, latent.round(1).astype(np.float32))
    assert_array_equal(model.predict_quantile(X), model.predict_quantile(X).round(1))


def test_one_patient_s_rows_make_no_floor():
    X, latent = patients(15)
    rows = np.repeat(np.arange(15), 6)
    model = DTMRegressor().fit(X.iloc[rows], latent[rows], groups=rows)
    assert model.bounds_ == (-np.inf, np.inf)


def test_units_and_sign_do_not_matter():
    X, latent = patients(150)
    y = np.exp(latent / 3)
    model, other = (DTMRegressor().fit(X, x) for x in (y, 1e6 - 1000 * y))
    assert_allclose(other.coef_, -model.coef_, rtol=1e-5)
    assert_allclose((1e6 - other.predict(X)) / 1000, model.predict(X), rtol=1e-2)


def test_an_outlier_counts_only_as_far_out():
    X, latent = patients(300)
    clean = DTMRegressor().fit(X, latent)
    one, other = (DTMRegressor().fit(X, np.r_[x, latent[1:]]) for x in (999, 1e9))
    assert_allclose(one.predict(X), other.predict(X))
    assert_allclose(one.coef_, clean.coef_, rtol=0.1)
    assert np.abs(one.predict(X) - clean.predict(X)).mean() < 0.15


def test_no_patient_s_outcome_is_kept():
    X, y = patients(41)
    model = DTMRegressor().fit(X, y)
    kept = np.array(list(vars(model.scale_).values()))
    assert np.abs(kept[:, None] - y).min() > 1e-4
    assert not any(value.tobytes() in pickle.dumps(model) for value in y)


@pytest.mark.parametrize("n_noise", [18, 150])
def test_intervals_hold_for_new_patients_of_a_wide_table(n_noise):
    X, y = patients(2080)
    X = np.c_[X, np.random.default_rng(1).normal(size=(len(X), n_noise))]
    model = DTMRegressor(penalty=None if n_noise < 80 else "auto").fit(X[:80], y[:80])
    low, high = model.predict_interval(X[80:]).T
    assert 0.84 < np.mean((low <= y[80:]) & (y[80:] <= high)) < 0.97


def test_a_network_s_spread_is_that_of_its_validation_rows():
    X, y = patients(60)
    X = X.join(
        pd.DataFrame(np.random.default_rng(1).normal(size=(60, 8))).add_prefix("x")
    )
    model = DTMRegressor(nonlinear="age", max_epochs=3, random_state=0).fit(X, y)
    assert model.spread_ > 1
    blind = model.set_params(validation_fraction=0).fit(X, y)
    assert blind.spread_ == 1


def test_new_patients_add_to_the_earlier_ones():
    X, y = patients(400)
    model = DTMRegressor().fit(X[:300], y[:300])
    before = model.predict(X).mean()
    model.fine_tune(X[300:], y[300:] + 1)
    assert model.predict(X).mean() - before == pytest.approx(0.25, abs=0.15)


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        ([1, np.nan, 3, 4], {}, r"missing \(NaN\) for b"),
        ([1, 2, "89+", 4], {}, r"'89\+' for c"),
        ([1, 2, 3, np.inf], {}, "'inf' for d"),
        ([2, 2, 2, 2], {}, "is 2 for every patient"),
        ([1, 99, 3, 4], {"bounds": (0, 30)}, r"outside bounds=\(0, 30\) for b"),
        (survival_target([1, 2, 3, 4], [1, 1, 0, 1]), {}, "SurvivalCNNRegressor"),
    ],
)
def test_bad_outcomes_are_named(y, settings, message):
    X = patients(4)[0].set_axis(list("abcd"))
    with pytest.raises(DataError, match=message):
        DTMRegressor(**settings).fit(X, y)


@pytest.mark.parametrize("bounds", [(30, 0), (0,), ("low", 3)])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(ValueError, match="lowest and the highest"):
        DTMRegressor(bounds=bounds).fit(*patients(20))


def test_an_amount_that_crowds_towards_zero_stays_above_it():
    X, latent = patients(200)
    volume = DTMRegressor().fit(X, np.exp(latent))
    assert volume.bounds_[0] == 0 == volume.predict_interval(X).min()
    assert DTMRegressor().fit(X, 60 + latent).bounds_[0] == -np.inf
