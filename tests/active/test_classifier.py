import pickle

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import Pipeline, make_pipeline
from modAL.uncertainty import margin_sampling
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate

from skdtm import CausalCNNClassifier, DTMClassifier, XGBFeatureRanker, load, save
from skdtm.active import ActiveLearningClassifier, mixed_uncertainty_sampling
from skdtm.datasets import make_stroke_cohort, make_subtype_cohort
from skdtm.explain import DeepSHAP


def pipeline(**settings):
    network = CausalCNNClassifier(verbose=0, **settings)
    return Pipeline(
        [
            ("rank", XGBFeatureRanker()),
            ("sample", RandomOverSampler(random_state=0)),
            ("active", ActiveLearningClassifier(network, random_state=0)),
        ]
    )


def test_the_cycle_is_train_query_append_fit():
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(100, 3)), rng.integers(3, size=100), rng.random(100)
    first = LogisticRegression(tol=1e-10).fit(X, y, weight)
    chosen = mixed_uncertainty_sampling(first, X, 50)
    rows = np.r_[np.arange(100), chosen]
    model = ActiveLearningClassifier(first).fit(X, y, weight)
    by_hand = first.fit(X[rows], y[rows], weight[rows])
    np.testing.assert_allclose(model.estimator_.coef_, by_hand.coef_, atol=1e-6)
    np.testing.assert_array_equal(model.n_appended_, [np.bincount(y[chosen])])


def test_strategies_can_be_swapped():
    X = np.random.default_rng(0).normal(size=(100, 3))

    def coef(**settings):
        model = ActiveLearningClassifier(LogisticRegression(), n_cycles=2, **settings)
        return model.fit(X, X.argmax(axis=1)).estimator_.coef_

    np.testing.assert_array_equal(coef(query_strategy=margin_sampling), coef(alpha=0))
    assert not np.allclose(coef(query_strategy="random", random_state=0), coef(alpha=0))


def test_grid_search_tunes_threshold_gamma_and_alpha(cohort):
    X, y = cohort
    grid = {
        "rank__threshold": [0.005, 0.06],
        "active__estimator__gamma": [0.5, 2],
        "active__alpha": [0, 1],
    }
    model = pipeline(max_epochs=2).set_params(rank__n_estimators=10)
    search = GridSearchCV(
        model, grid, cv=2, scoring="neg_log_loss", error_score="raise"
    )
    search.fit(X[:300], y[:300])
    assert len(set(search.cv_results_["mean_test_score"])) == 8


def test_nothing_is_learned_from_noise():
    frame = make_subtype_cohort(1000, random_state=1).frame
    X, y = frame.iloc[:, :30], np.random.default_rng(0).random(1000) < 0.2
    result = cross_validate(
        pipeline(), X, y, cv=4, scoring="roc_auc", return_estimator=True
    )
    inner = [model[-1].estimator_.validation_auc_ for model in result["estimator"]]
    # Three standard errors, for 200 cases outside and about 100 inside.
    assert np.mean(result["test_score"]) == pytest.approx(0.5, abs=0.07)
    assert np.mean(inner) == pytest.approx(0.5, abs=0.1)


def test_risk_matches_prevalence_behind_sampler_and_cycle(cohort):
    X, y = cohort
    fresh = make_subtype_cohort(2000, random_state=5).frame
    risk = pipeline().fit(X, y).predict_proba(fresh).mean(axis=0)
    prevalence = y.value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(risk, prevalence, atol=0.03)


def test_it_may_wrap_the_pipeline_instead(cohort):
    X, y = cohort
    inside = pipeline(max_epochs=2).fit(X, y)
    steps = XGBFeatureRanker(), RandomOverSampler(), CausalCNNClassifier(max_epochs=2)
    outside = ActiveLearningClassifier(make_pipeline(*steps), random_state=0).fit(X, y)
    np.testing.assert_array_equal(outside.predict_proba(X), inside.predict_proba(X))
    pd.testing.assert_frame_equal(
        *(
            DeepSHAP(m, background=X[:5]).explain(X[5:7]).features
            for m in (inside, outside)
        )
    )


def test_it_is_saved_without_patients(cohort, tmp_path):
    X, y = cohort
    X = X.assign(id=X.index, lab_02=np.random.default_rng(0).random(len(X)))
    model = pipeline(max_epochs=1, group="id")
    model.set_params(rank__keep="id", rank__threshold=None).fit(X, y)
    path = tmp_path / "model.skdtm"
    save(model, path)
    np.testing.assert_array_equal(load(path).predict_proba(X), model.predict_proba(X))
    for stored in (path.read_bytes(), pickle.dumps(model)):
        assert b"sub-0" not in stored
        # The imputed value is some patient's value.
        assert sum(value.tobytes() in stored for value in X["lab_02"].to_numpy()) <= 1


def test_it_wraps_a_model_of_scans():
    frame = make_stroke_cohort(40, shape=(8, 8, 8), random_state=0).frame
    X, y = frame[["dwi", "age"]], frame["poor_outcome"]
    dtm = DTMClassifier("dwi", backbone=(4,), max_epochs=2, cross_fit=0, random_state=0)
    model = ActiveLearningClassifier(dtm).fit(X, y)
    assert model.n_appended_.sum() == 20
    held_out = dtm.fit(X, y).validation_mask_
    np.testing.assert_array_equal(model.estimator_.validation_mask_, held_out)
    assert not np.array_equal(model.predict_proba(X), dtm.predict_proba(X))
