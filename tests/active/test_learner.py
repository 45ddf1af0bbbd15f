import modAL.models
import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from modAL.batch import uncertainty_batch_sampling
from modAL.uncertainty import entropy_sampling, margin_sampling, uncertainty_sampling
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

from skdtm import CausalCNNClassifier, DTMClassifier, XGBFeatureRanker, save
from skdtm.active import (
    ActiveLearner,
    ActiveLearningClassifier,
    active_learning_curve,
    mixed_uncertainty_sampling,
)
from skdtm.datasets import make_stroke_cohort
from skdtm.exceptions import DataError, ModelFileError
from skdtm.plot import ActiveLearningDisplay


def network(**settings):
    return CausalCNNClassifier(random_state=0, verbose=0, **settings)


def start(estimator, cohort, size=100, **settings):
    X, y = cohort
    return ActiveLearner(
        estimator, X_training=X[:size], y_training=y[:size], **settings
    )


def test_labelling_improves_the_model(cohort):
    X, y = cohort
    learner, pool = start(network(), cohort), X[100:450]
    assert isinstance(learner, modAL.models.ActiveLearner)
    before = log_loss(y[450:], learner.predict_proba(X[450:]))
    for _ in range(3):
        positions, rows = learner.query(pool, n_instances=100)
        pd.testing.assert_frame_equal(rows, pool.iloc[positions])
        learner.teach(rows, y[rows.index])
        pool = pool.drop(rows.index)
    assert log_loss(y[450:], learner.predict_proba(X[450:])) < before - 0.03
    np.testing.assert_array_equal(learner.y_training, y[learner.X_training.index])


@pytest.mark.parametrize(
    "strategy",
    [
        uncertainty_sampling,
        margin_sampling,
        entropy_sampling,
        uncertainty_batch_sampling,
    ],
)
def test_modals_strategies_work_on_a_pipeline_and_a_dataframe(cohort, strategy):
    X, y = cohort
    model = make_pipeline(XGBFeatureRanker(n_estimators=5), network(max_epochs=2))
    learner = start(model, cohort, query_strategy=strategy)
    _, rows = learner.query(X[100:200], n_instances=4)
    assert learner.teach(rows, y[rows.index]).X_training.index.nunique() == 104


@pytest.mark.parametrize("only_new", [False, True])
def test_a_batch_of_one_class_keeps_classes_and_preprocessing(cohort, only_new):
    X, y = cohort
    learner = start(make_pipeline(XGBFeatureRanker(), network()), cohort, 200)
    ranker, model = learner.estimator
    kept = ranker.order_, model.encoder_
    held_out, before = model.validation_mask_, learner.predict_proba(X[500:])
    batch = X[200:300][y[200:300] == "SAO"]
    learner.teach(batch, y[batch.index], only_new=only_new)
    after = learner.predict_proba(X[500:])
    assert ranker.order_ is kept[0] and model.encoder_ is kept[1]
    np.testing.assert_array_equal(model.validation_mask_[:200], held_out)
    assert 0 < np.abs(after - before).mean() < 0.08


@pytest.mark.parametrize("samplers", [[], [RandomOverSampler(random_state=0)]])
def test_any_classifier_keeps_its_classes_and_preprocessing(cohort, samplers):
    X, y = cohort[0].select_dtypes("number"), cohort[1]
    steps = SimpleImputer(), StandardScaler(), *samplers, LogisticRegression()
    learner = start(make_pipeline(*steps), (X, y), 200)
    means, coef = steps[1].mean_, steps[-1].coef_
    learner.teach(X.iloc[200], y.iloc[200], only_new=True)
    assert learner.estimator[1].mean_ is means
    assert learner.estimator[-1].coef_.shape == coef.shape
    assert not np.array_equal(learner.estimator[-1].coef_, coef)
    learner.teach(X[201:210], y[201:210], refit=True)
    assert learner.estimator[1].n_samples_seen_ == 210


def test_starts_from_nothing_and_takes_in_new_classes(cohort):
    X, y = cohort
    learner = ActiveLearner(network(max_epochs=2))
    for subtype in ["LAA", "SAO", "CE"]:
        assert len(learner.query(X, n_instances=5)[1]) == 5
        learner.teach(X[y == subtype][:10], [subtype] * 10)
    assert learner.estimator.classes_.tolist() == ["CE", "LAA", "SAO"]


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_model_fitted_elsewhere_is_not_swept_away_by_a_few_rows(cohort, wrapped):
    X, y = cohort
    model = network()
    if wrapped:
        steps = XGBFeatureRanker(n_estimators=10), RandomOverSampler(random_state=0)
        model = make_pipeline(*steps, ActiveLearningClassifier(model))
    before = model.fit(X[:400], y[:400]).predict_proba(X[500:])
    learner, rows = ActiveLearner(model), X[400:][y[400:] == "SAO"]
    for batch in (rows[:1], rows[1:8]):
        learner.teach(batch, y[batch.index])
    change = (model.predict_proba(X[500:]) - before).mean(axis=0)
    assert 0 < change[model.classes_ == "SAO"] < 0.03


def test_a_model_fitted_elsewhere_adapts_to_another_site(cohort):
    X, y = cohort
    there = y.replace({"CE": "LAA", "LAA": "CE"})
    learner = ActiveLearner(network().fit(X[:200], y[:200]))
    losses = [log_loss(there[500:], learner.predict_proba(X[500:]))]
    for rows in (slice(200, 300), slice(300, 500)):
        learner.teach(X[rows], there[rows])
        losses.append(log_loss(there[500:], learner.predict_proba(X[500:])))
    assert (np.diff(losses) < -0.03).all()


def test_a_model_of_scans_fitted_elsewhere_keeps_its_summary():
    frame = make_stroke_cohort(50, shape=(8, 8, 8), random_state=0).frame
    X, y = frame[["dwi", "age"]], frame["poor_outcome"]
    model = DTMClassifier("dwi", backbone=(4,), max_epochs=2, random_state=0)
    summary, before = model.fit(X[:40], y[:40]).summary(), model.predict_proba(X)
    ActiveLearner(model).teach(X[40:], np.repeat(y.max(), 10))
    pd.testing.assert_frame_equal(model.summary(), summary)
    assert 0 < (model.predict_proba(X) - before)[:, 1].mean() < 0.05


def test_a_lesson_that_would_wipe_out_a_fitted_model_is_refused(cohort):
    X, y = cohort[0][["age"]].fillna(70), cohort[1] == "CE"
    for model in (LogisticRegression(), DTMClassifier()):
        learner = ActiveLearner(model.fit(X, y))
        with pytest.raises(DataError, match="forget its patients"):
            learner.teach(X[:30], y[:30])
        learner.teach(X[:30], y[:30], refit=True).teach(X[30:40], y[30:40])
        assert len(learner.X_training) == 40
    learner = ActiveLearner(network(max_epochs=1).fit(*cohort))
    with pytest.raises(DataError, match="cannot add new"):
        learner.teach(cohort[0][:2], ["CE", "new"])


def test_a_failed_lesson_changes_nothing(cohort):
    X, y = cohort
    learner = start(network(max_epochs=2), cohort)
    before, rows = learner.predict_proba(X), X[100:102]
    for message, lesson in {
        "spells one class": (rows, ["laa", "CE"]),
        "mixes numbers": (rows, [1, 2]),
        "missing": (rows, ["CE", None]),
        "no column 'age'": (rows.drop(columns="age"), y[100:102]),
        "different orders": (rows, y[100:102][::-1]),
        "infinite": (rows.assign(age=np.inf), y[100:102]),
        "rows that query returned": (rows.to_numpy(), y[100:102]),
    }.items():
        with pytest.raises(DataError, match=message):
            learner.teach(*lesson)
    assert len(learner.X_training) == len(learner.y_training) == 100
    np.testing.assert_array_equal(learner.predict_proba(X), before)


def test_committee_of_bootstrapped_learners(cohort):
    X, y = cohort
    learners = [
        start(network(max_epochs=3), cohort, bootstrap_init=True, random_state=seed)
        for seed in (0, 1)
    ]
    assert not np.allclose(*(learner.predict_proba(X) for learner in learners))
    committee = modAL.models.Committee(learners, mixed_uncertainty_sampling)
    _, rows = committee.query(X[100:], n_instances=5)
    committee.teach(rows, y[rows.index], bootstrap=True)
    assert [len(learner.X_training) for learner in learners] == [105, 105]


@pytest.mark.parametrize(
    "strategy", [mixed_uncertainty_sampling, uncertainty_batch_sampling]
)
def test_scan_columns(strategy):
    frame = make_stroke_cohort(40, shape=(8, 8, 8), random_state=0).frame
    X, y = frame[["dwi", "age"]], frame["poor_outcome"]
    model = DTMClassifier(
        "dwi", backbone=(4,), max_epochs=1, cross_fit=0, random_state=0
    )
    learner = start(model, (X, y), 25, query_strategy=strategy)
    loader = model.encoder_
    _, rows = learner.query(X[25:], n_instances=5)
    assert learner.teach(rows, y[rows.index]).predict_proba(X).shape == (40, 2)
    assert model.encoder_ is loader and len(model.validation_mask_) == 30


def test_a_learner_cannot_be_saved(cohort, tmp_path):
    learner = start(network(max_epochs=1), cohort)
    with pytest.raises(ModelFileError, match="ActiveLearner"):
        save(learner, tmp_path / "learner.skdtm")
    assert not list(tmp_path.iterdir())


def test_curve_shows_the_gain_where_the_boundary_is_sharp():
    X = np.random.default_rng(0).normal(size=(900, 5))
    curve = active_learning_curve(
        LogisticRegression(C=100),
        X,
        X.sum(axis=1) > 0,
        n_initial=10,
        n_instances=5,
        n_rounds=6,
        cv=3,
        scoring="accuracy",
        random_state=0,
    )
    mean = curve.pivot_table("score", "n_labels", "strategy")
    assert mean.index.tolist() == list(range(10, 41, 5))
    assert mean.loc[10, "mixed"] == mean.loc[10, "random"]
    assert mean.loc[40, "mixed"] > mean.loc[40, "random"] + 0.02
    lines = ActiveLearningDisplay(curve).plot().ax_.lines
    np.testing.assert_allclose([line.get_ydata() for line in lines], mean.T)


def test_curve_never_queries_a_test_patient(cohort):
    X, y = cohort[0][:200].assign(id=np.arange(200) // 2), cohort[1][:200]
    pools, tests = [], []

    def strategy(learner, pool, n_instances):
        pools.append({*pool["id"], *learner.X_training["id"]})
        return np.arange(n_instances)

    def scorer(model, X, y):
        tests.append(set(X["id"]))
        return 0.0

    model = network(max_epochs=1, group="id")
    settings = {"strategies": {"spy": strategy}, "scoring": scorer, "cv": 2}
    active_learning_curve(model, X, y, n_rounds=1, random_state=0, **settings)
    assert [len(pool ^ test) for pool, test in zip(pools, tests[::3], strict=True)] == [
        100
    ] * 2
    with pytest.raises(DataError, match="training fold has only"):
        active_learning_curve(model, X, y, **settings)
