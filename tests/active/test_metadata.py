"""Groups and the order of classes reach the estimator; other outcomes are handled."""

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from modAL.uncertainty import entropy_sampling
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdtm import DTMClassifier, SurvivalCNNRegressor, survival_target
from skdtm.active import (
    ActiveLearner,
    ActiveLearningClassifier,
    active_learning_curve,
    mixed_uncertainty_sampling,
    random_sampling,
)
from skdtm.exceptions import DataError
from skdtm.io import scan_column

ORDER = ["survived", "died"]
PATIENT = np.arange(120) // 2
X = pd.DataFrame({"dose": PATIENT / 7, "x": np.random.default_rng(0).normal(size=120)})
Y = pd.Series(pd.Categorical.from_codes(1 * (PATIENT % 3 == 0), ORDER, ordered=True))


class Grouped(DTMClassifier):
    def fit(self, X, y, sample_weight=None, groups=None):
        assert len(set(groups)) == len(np.unique(np.asarray(X)[:, 0])) < len(X)
        return super().fit(X, y, sample_weight, groups)

    def fine_tune(self, X, y, groups=None, **params):
        assert len(groups) == len(X)
        return super().fine_tune(X, y, groups=groups, **params)


class Ordered(LogisticRegression):
    def fit(self, X, y):
        assert y.dtype == Y.dtype
        return super().fit(X, y)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def sampled(model):
    return make_sampling_pipeline(RandomOverSampler(random_state=0), model)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("wrap", [lambda m: m, scaled, lambda m: scaled(scaled(m))])
def test_groups_reach_the_estimator(wrap, routing):
    with config_context(enable_metadata_routing=routing):
        inner = wrap(Grouped().set_fit_request(groups=True) if routing else Grouped())
        model, params = ActiveLearningClassifier(inner), {"groups": PATIENT}
        cv = GroupKFold(2) if routing else list(GroupKFold(2).split(X, Y, PATIENT))
        scores = cross_val_score(model, X, Y, cv=cv, params=params, error_score="raise")
        assert np.isfinite(scores).all()
        if routing:
            GridSearchCV(model, {}, cv=cv, error_score="raise").fit(X, Y, **params)
        learner = ActiveLearner(inner).fit(X[:80], Y[:80], groups=PATIENT[:80])
        assert len(learner.teach(X[80:], Y[80:], **params).y_training) == 120


def test_weights_are_routed_as_the_estimator_asks():
    weight = 1 + PATIENT % 4
    expected = LogisticRegression().fit(X, Y, weight).coef_
    with config_context(enable_metadata_routing=True):
        inner = LogisticRegression().set_fit_request(sample_weight="w")
        model = ActiveLearningClassifier(make_pipeline(inner), n_cycles=0)
        np.testing.assert_allclose(
            model.fit(X, Y, w=weight).estimator_[0].coef_, expected
        )


@pytest.mark.parametrize("wrap", [lambda m: m, scaled, sampled])
def test_a_declared_order_reaches_every_fit(wrap):
    model = wrap(Ordered())
    assert ActiveLearningClassifier(model).fit(X, Y).n_appended_.sum() >= 60
    learner = ActiveLearner(model, X_training=X[:60], y_training=Y[:60])
    learner.teach(X[60:80], list(Y[60:80]), bootstrap=True)
    learner.teach(X[80:], Y[80:], refit=True)
    assert learner.y_training.tolist() == Y.tolist()
    sizes = {"n_initial": 20, "n_instances": 5, "n_rounds": 1}
    assert len(active_learning_curve(model, X, Y, cv=2, **sizes)) == 8


def test_labels_that_break_the_declared_order_are_refused():
    learner = ActiveLearner(Ordered(), X_training=X[:60], y_training=Y[:60])
    with pytest.raises(DataError, match="lost has no place"):
        learner.teach(X[60:61], ["lost"])
    with pytest.raises(DataError, match="Keep their order"):
        learner.teach(X[60:], Y[60:].cat.reorder_categories(ORDER[::-1]))
    assert len(learner.teach(X[60:], Y[60:]).y_training) == 120


def test_the_curve_keeps_a_patients_rows_together():
    random = np.random.default_rng(0)
    patient = np.arange(600) // 3
    genes, toss = random.normal(size=(200, 6)), random.integers(0, 2, 200)
    curve = active_learning_curve(
        KNeighborsClassifier(1),
        genes[patient],
        toss[patient],
        n_initial=250,
        n_rounds=1,
        cv=2,
        random_state=0,
    )
    assert curve["score"].mean() < 0.65


def test_a_survival_model_learns_but_answers_no_uncertainty_query():
    y = survival_target(1 + PATIENT % 7, Y == "died")
    learner = ActiveLearner(
        SurvivalCNNRegressor(), X_training=X[:60], y_training=y[:60]
    )
    for query in (
        lambda: learner.query(X),
        lambda: entropy_sampling(learner, X),
        lambda: mixed_uncertainty_sampling(learner.estimator, X),
        lambda: ActiveLearner(SurvivalCNNRegressor()).query(X),
    ):
        with pytest.raises(DataError, match="SurvivalCNNRegressor gives none"):
            query()
    with pytest.raises(DataError, match="needs a classifier"):
        active_learning_curve(SurvivalCNNRegressor(), X, y)
    learner.query_strategy = random_sampling
    rows, patients = learner.query(X[60:], n_instances=5)
    assert len(learner.teach(patients, y[60:][rows]).y_training) == 65


def test_predictions_stand_in_for_the_scans_of_a_survival_model():
    scans = scan_column(np.random.default_rng(0).random((24, 6, 6, 6)))
    frame, y = X[:24].assign(dwi=scans), survival_target(1 + PATIENT[:24], [True] * 24)
    model = SurvivalCNNRegressor(image="dwi", backbone=(2,), max_epochs=1, cross_fit=0)
    values = ActiveLearner(model).fit(frame, y).transform_without_estimating(frame)
    assert values.shape == (24, 3)
    assert np.corrcoef(values[:, 2], model.predict(frame))[0, 1] == pytest.approx(1)
