"""Without a network, the DTM is exactly a classical regression."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from imblearn.over_sampling import RandomOverSampler
from scipy import stats
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.model_selection import KFold, cross_val_predict
from statsmodels.miscmodels.ordinal_model import OrderedModel

from skdtm import DTMClassifier, read_cohort
from skdtm.exceptions import DataError, SeparationWarning

LINKS = {
    "logistic": "logit",
    "normal": "probit",
    "cloglog": "cloglog",
    "loglog": "loglog",
}
SCIPY = {
    "logistic": stats.logistic,
    "normal": stats.norm,
    "cloglog": stats.gumbel_l,
    "loglog": stats.gumbel_r,
}
GRADES = np.array(["none", "mild", "severe", "dead"])


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"age": rng.normal(6.5, 1.2, 300), "sex": rng.choice(["F", "M"], 300)}
    )
    X.index = [f"p{i}" for i in range(300)]
    latent = 0.8 * (X.age - 6.5) + 0.5 * (X.sex == "M") + rng.logistic(size=300)
    return X, np.searchsorted([-1, 0.3, 1.5], latent)


def design(X):
    return np.column_stack([X.age, X.sex == "M"])


@pytest.mark.parametrize("distribution", LINKS)
def test_ordinal_fit_matches_statsmodels(data, distribution):
    X, y = data
    model = DTMClassifier(distribution=distribution).fit(X, y)
    peer = OrderedModel(y, design(X), distr=SCIPY[distribution])
    start = peer.fit(method="bfgs", disp=False, maxiter=500).params
    fit = peer.fit(start, method="newton", disp=False)
    summary = model.summary()
    np.testing.assert_allclose(summary["coef"], fit.params[:2], atol=1e-5)
    np.testing.assert_allclose(summary["se"], fit.bse[:2], atol=1e-5)
    np.testing.assert_allclose(
        model.predict_proba(X), fit.predict(design(X)), atol=1e-5
    )
    assert model.log_likelihood_ == pytest.approx(fit.llf, abs=1e-6)
    assert model.log_likelihood(X, y).sum() == pytest.approx(fit.llf, abs=1e-6)


def test_binary_summary_matches_weighted_logistic_regression(data):
    X, y = data
    weight = np.random.default_rng(1).integers(0, 4, len(y))
    summary = DTMClassifier().fit(X, y > 1, sample_weight=weight).summary(level=0.9)
    family = sm.families.Binomial()
    fit = sm.GLM(y > 1, sm.add_constant(design(X)), family, freq_weights=weight).fit(
        tol=1e-12
    )
    expected = np.exp(np.column_stack([fit.params, fit.conf_int(0.1)]))[1:]
    np.testing.assert_allclose(summary[["ratio", "ci_low", "ci_high"]], expected, 1e-6)
    np.testing.assert_allclose(summary["p"], fit.pvalues[1:], rtol=1e-4)
    assert summary.index.tolist() == ["age", "sex[M]"]
    assert "odds of class True" in repr(summary)


def test_repeated_patients_do_not_narrow_the_intervals(data):
    X, y = data
    once = DTMClassifier().fit(X, y).summary()
    X, y = pd.concat([X.assign(patient=X.index)] * 4), np.tile(y, 4)
    by_column = DTMClassifier(group="patient").fit(X, y)
    by_argument = DTMClassifier().fit(X[["age", "sex"]], y, groups=X["patient"])
    np.testing.assert_allclose(by_column.summary()["se"], once["se"], rtol=0.1)
    pd.testing.assert_frame_equal(by_column.summary(), by_argument.summary())
    assert len(by_column.predict(X[["age", "sex"]])) == len(X)


def test_a_few_groups_do_not_narrow_the_intervals(data):
    plain = DTMClassifier().fit(*data).summary()["se"]
    for n_sites in (2, 3, 5):
        by_site = DTMClassifier().fit(*data, groups=np.arange(300) % n_sites)
        assert (by_site.summary()["se"] >= plain).all()


def test_an_oversampler_s_copies_do_not_narrow_the_intervals(data):
    X = data[0].assign(volume=np.random.default_rng(1).gamma(2, size=300))
    rare = data[1] == 3
    sampler = RandomOverSampler(random_state=0)
    X, y = sampler.fit_resample(X, rare)
    known = DTMClassifier().fit(X, y, groups=sampler.sample_indices_).summary()["se"]
    ratio = DTMClassifier().fit(X, y).summary()["se"] / known
    assert ratio.between(0.99, 1.01).all()


def test_a_balanced_study_has_no_copies(data):
    X, y = data[0].round(), np.random.default_rng(1).permutation(300) % 2
    for rows in (np.arange(300), np.argsort(y)):
        se = DTMClassifier().fit(X.iloc[rows], y[rows]).summary()["se"]
        peer = sm.Logit(y, sm.add_constant(design(X))).fit(disp=False)
        np.testing.assert_allclose(se, peer.bse[1:], rtol=1e-6)


def test_soop_matches_r(shared_data):
    reference = json.loads((shared_data.parent / "reference/values.json").read_text())[
        "soop"
    ]
    with pytest.warns(UserWarning):
        cohort = read_cohort(
            shared_data / "soop/participants.tsv",
            id="participant_id",
            images={"lesion": "lesions/bwsr{participant_id}_lesion.nii.gz"},
        ).dropna(subset=["lesion", "gs_rankin_6isdeath"])
    X, y = cohort[["age", "sex", "priorstroke", "nihss"]], cohort["gs_rankin_6isdeath"]
    assert len(X) == reference["n"]
    cases = [(name, y, reference["ordinal"][link]) for name, link in LINKS.items()]
    cases.append(("logistic", y > 2, reference["binary_mrs_above_2"]))
    for distribution, outcome, expected in cases:
        model = DTMClassifier(distribution=distribution).fit(X, outcome)
        for column in ("coef", "se"):
            values = [
                expected[column][k] for k in ("age", "sexM", "priorstroke", "nihss")
            ]
            np.testing.assert_allclose(
                model.summary()[column], values, rtol=0, atol=1e-5
            )
        assert model.log_likelihood_ == pytest.approx(expected["loglik"], abs=1e-5)


def test_null_model_predicts_the_class_shares(data):
    X, y = data
    model = DTMClassifier().fit(X[[]], y)
    np.testing.assert_allclose(
        model.predict_proba(X[[]][:1])[0], np.bincount(y) / len(y)
    )
    assert model.summary().empty


def test_collinear_columns_are_named_and_spare_the_others(data):
    X, y = data
    clean = DTMClassifier().fit(X, y)
    X = X.assign(months=12 * X.age, site=1)
    with pytest.warns(SeparationWarning, match="age, months, site:"):
        model = DTMClassifier().fit(X, y)
    summary = model.summary()
    assert summary["ci_low"].isna().tolist() == [True, False, True, True]
    np.testing.assert_allclose(
        summary.loc["sex[M]"], clean.summary().loc["sex[M]"], 1e-6
    )
    np.testing.assert_allclose(
        model.predict_proba(X), clean.predict_proba(X), atol=1e-8
    )


@pytest.mark.parametrize("distribution", LINKS)
def test_separation_gives_a_finite_fit(data, distribution):
    X, y = data
    X = X.assign(coma=(y == 3) & (np.arange(len(y)) % 4 == 0))
    with pytest.warns(SeparationWarning, match="effect of coma:"):
        summary = DTMClassifier(distribution=distribution).fit(X, y > 1).summary()
    assert 1 < summary.loc["coma", "coef"] < 15
    assert summary["se"].isna().tolist() == [False, False, True]
    with pytest.warns(SeparationWarning, match="age"):
        model = DTMClassifier(distribution=distribution).fit(X, X.age > 6.5)
    assert np.isfinite(model.coef_).all()
    assert model.score(X, X.age > 6.5) > 0.97


@pytest.mark.parametrize(
    "wrap", [np.asarray, lambda y: pd.Categorical(y, GRADES, True)]
)
def test_text_labels_follow_classes_even_in_cross_val_predict(data, wrap):
    X, y = data
    labels = wrap(GRADES[y])
    with pytest.raises(DataError, match="classes="):
        DTMClassifier().fit(X, GRADES[y])
    model = DTMClassifier(classes=list(GRADES))
    expected = cross_val_predict(
        DTMClassifier(), X, y, cv=KFold(3), method="predict_proba"
    )
    proba = cross_val_predict(model, X, labels, cv=KFold(3), method="predict_proba")
    np.testing.assert_allclose(proba, expected[:, np.argsort(GRADES)])

    model.fit(X, labels)
    assert model.classes_.tolist() == sorted(GRADES)
    numeric = DTMClassifier().fit(X, y)
    np.testing.assert_allclose(model.predict_cdf(X), numeric.predict_proba(X).cumsum(1))
    view = model.view(X, target=">mild")
    risk = view.scalar(view.networks[0](**view.batch([0, 5])), [0, 5]).detach()
    np.testing.assert_allclose(risk, 1 - numeric.predict_cdf(X)[[0, 5], 1])


def test_cross_val_predict_cannot_order_words_by_the_alphabet(data):
    X, y = data
    words = pd.Categorical(GRADES[y], GRADES, ordered=True)
    with pytest.raises(DataError, match="order of the classes dead, mild"):
        cross_val_predict(DTMClassifier(), X, words, method="predict_proba")


@pytest.mark.parametrize(
    "combine",
    [
        lambda x: VotingClassifier([("dtm", x)], voting="soft"),
        lambda x: StackingClassifier([("dtm", x)], cv=2),
        lambda x: BaggingClassifier(x, 2, bootstrap=False),
    ],
)
def test_an_ensemble_cannot_order_words_by_the_alphabet(data, combine):
    X, y = data
    with pytest.raises(DataError, match="order of the classes dead, mild"):
        combine(DTMClassifier()).fit(X, GRADES[y])
    told = combine(DTMClassifier(classes=list(GRADES))).fit(X, GRADES[y])
    numbered = combine(DTMClassifier()).fit(X, y)
    expected = np.sort(DTMClassifier().fit(X, y).coef_.ravel())
    for model in (told, numbered):
        found = np.sort(model.estimators_[0].coef_.ravel())
        np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_classes_do_not_name_numeric_codes(data):
    X, y = data
    with pytest.raises(DataError, match="as y spells it"):
        DTMClassifier(classes=list(GRADES)).fit(X, pd.Series(y, X.index))


def test_log_likelihood_needs_each_patient_s_own_outcome(data):
    X, y = data
    model = DTMClassifier().fit(X, y)
    for wrong, message in [
        (y[:1], "inconsistent numbers"),
        (pd.Series(y, X.index).sort_index(), "different orders"),
        (y + 1, "fitted on the classes 0, 1, 2, 3, but y holds 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.log_likelihood(X, wrong)


@pytest.mark.parametrize("gap", [np.nan, None, "n/a", " "])
def test_missing_outcome_names_the_patient(data, gap):
    X, y = data
    labels = pd.Series(np.where(y > 1, "poor", "good"), X.index, dtype=object)
    labels["p7"] = gap
    with pytest.raises(DataError, match=r"missing.* p7"):
        DTMClassifier().fit(X, labels)


def test_outcome_in_another_order_is_refused(data):
    X, y = data
    with pytest.raises(DataError, match="different orders"):
        DTMClassifier().fit(X, pd.Series(y, X.index).sort_index())


@pytest.mark.parametrize("name", ["groups", "sample_weight"])
def test_groups_and_weights_in_another_order_are_refused(data, name):
    X, y = data
    values = pd.Series(np.arange(300) // 2 + 1, X.index).sort_index()
    with pytest.raises(DataError, match=f"X and {name} list"):
        DTMClassifier().fit(X, y, **{name: values})


def test_groups_is_no_column_name(data):
    with pytest.raises(DataError, match="set the estimator's `group`"):
        DTMClassifier().fit(*data, groups="sex")


def test_gmean_threshold_balances_a_rare_outcome(data):
    X, y = data
    rare = y == 3
    model = DTMClassifier(threshold="gmean").fit(X, rare)

    def gmean(predicted):
        return np.sqrt(predicted[rare].mean() * (~predicted[~rare]).mean())

    risk = model.predict_proba(X)[:, 1]
    np.testing.assert_array_equal(model.predict(X), risk >= model.threshold_)
    assert gmean(model.predict(X)) > max(gmean(risk >= cut) for cut in risk) - 0.04
    assert gmean(model.predict(X)) > gmean(risk >= 0.5) + 0.1


def test_summary_survives_pickling(data):
    model = DTMClassifier().fit(*data)
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(model)).summary(), model.summary()
    )
