"""The contract that every estimator keeps, with tables and with scans."""

import inspect
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import skdtm.models
import skdtm.preprocessing
from skdtm.active import ActiveLearningClassifier
from skdtm.datasets import make_stroke_cohort
from skdtm.exceptions import DataError

pytestmark = pytest.mark.filterwarnings("ignore::skdtm.exceptions.SeparationWarning")

# Settings under which an estimator is quick, where its defaults are not.
QUICK = {
    "CausalCNNClassifier": {"max_epochs": 3},
    "MultimodalFusionClassifier": {"max_epochs": 2},
}
# These checks also ask that it has learned, which takes the causal CNN longer.
LEARNING = {"check_classifiers_train", "check_classifiers_classes"}
EPOCHS_TO_LEARN = {
    "CausalCNNClassifier": {"max_epochs": 30},
    "ActiveLearningClassifier": {"estimator__max_epochs": 10},
}
# At most two checks per estimator, each with its reason.
EXPECTED_FAILURES = {
    "DTMClassifier": {
        "check_classifiers_classes": "three text labels have no order without classes=",
    },
    "CausalCNNClassifier": {
        "check_sample_weight_equivalence_on_dense_data": (
            "repeated rows fall into other minibatches than weighted ones"
        )
    },
    "MultimodalFusionClassifier": {
        "check_sample_weight_equivalence_on_dense_data": (
            "repeated rows fall into other folds and minibatches than weighted ones"
        )
    },
}
EXPECTED_FAILURES["ActiveLearningClassifier"] = EXPECTED_FAILURES["CausalCNNClassifier"]


def discover():
    for package in (skdtm.models, skdtm.preprocessing):
        for name, cls in inspect.getmembers(package, inspect.isclass):
            if name in package.__all__ and issubclass(cls, BaseEstimator):
                yield cls(**QUICK.get(name, {}))
    yield ActiveLearningClassifier(skdtm.models.CausalCNNClassifier(max_epochs=2))


ESTIMATORS = list(discover())
READ_SCANS = [model for model in ESTIMATORS if "image" in model.get_params()]


def expected_failures(estimator):
    return EXPECTED_FAILURES.get(type(estimator).__name__, {})


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learn_contract(estimator, check):
    if check.func.__name__ in LEARNING:
        longer = EPOCHS_TO_LEARN.get(type(estimator).__name__, {})
        estimator = clone(estimator).set_params(**longer)
    check(estimator)


def test_every_public_estimator_is_discovered():
    found = {type(estimator).__name__ for estimator in ESTIMATORS}
    public = {name for name in skdtm.__all__ if hasattr(getattr(skdtm, name), "fit")}
    assert found >= public > {"DTMClassifier"}
    assert all(len(expected_failures(estimator)) <= 2 for estimator in ESTIMATORS)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    return make_stroke_cohort(
        36, shape=(12, 12, 8), folder=folder, random_state=0
    ).frame


@pytest.fixture(params=READ_SCANS, ids=lambda model: type(model).__name__)
def case(request, cohort):
    model = clone(request.param).set_params(image="dwi", max_epochs=2, random_state=0)
    if "cross_fit" in model.get_params():
        model.set_params(cross_fit=0)
    y = cohort["poor_outcome"] if is_classifier(model) else 400.0 - 50 * cohort["mrs"]
    return model, cohort[["dwi", "age", "sex", "nihss"]], y


def output(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


@pytest.mark.parametrize("container", ["pandas", "default"])
def test_pipeline_with_column_transformer(case, container):
    model, X, y = case
    scale = ColumnTransformer(
        [("z", StandardScaler(), ["age"])], remainder="passthrough"
    )
    pipeline = make_pipeline(scale.set_output(transform=container), clone(model))
    # The estimator standardises too, so only the order of the columns changes.
    alone = model.fit(X[["age", "dwi", "sex", "nihss"]], y)
    np.testing.assert_allclose(
        output(pipeline.fit(X, y), X), output(alone, X), rtol=1e-3
    )


def test_grid_search_in_parallel_matches_cross_val_score(case):
    model, X, y = case
    folds = KFold(2, shuffle=True, random_state=0)
    scoring = "neg_log_loss" if is_classifier(model) else "neg_mean_absolute_error"
    grid = {"learning_rate": [model.learning_rate, model.learning_rate / 10]}
    search = GridSearchCV(
        model, grid, cv=folds, scoring=scoring, n_jobs=2, error_score="raise"
    ).fit(X, y)
    serial = cross_val_score(
        model, X, y, cv=folds, scoring=scoring, error_score="raise"
    )
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(serial.mean())
    assert len(search.predict(X)) == len(X)


def test_routing_changes_no_result_of_a_parallel_survival_study():
    # It stands here to use the processes that the searches above have started.
    random = np.random.default_rng(0)
    patient = random.permutation(np.repeat(np.arange(600), random.integers(1, 5, 600)))
    X = pd.DataFrame(random.normal(size=(600, 8))[patient]).add_prefix("gene")
    X["slide"] = X.groupby(patient).cumcount()
    y = skdtm.survival_target(1 + patient % 17, (random.random(600) < 0.5)[patient])
    scaled = make_pipeline(StandardScaler(), skdtm.SurvivalCNNRegressor())
    model = GridSearchCV(scaled, {}, cv=2, error_score="raise")
    study = partial(skdtm.evaluate, model, X, y, cv=2, n_resamples=20, verbose=False)
    plain = study()
    assert plain.settings["linked_by"] == ["values"]
    with config_context(enable_metadata_routing=True):
        pd.testing.assert_frame_equal(study(n_jobs=2).predictions, plain.predictions)


def test_calibrated_classifier(case):
    model, X, y = case
    if not is_classifier(model):
        pytest.skip("only classifiers have probabilities to calibrate")
    proba = CalibratedClassifierCV(model, cv=2).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    assert proba[:, 1].std() > 0


def test_clone_and_pickle(case):
    model, X, y = case
    expected = output(model.fit(X, y), X)
    stored = pickle.dumps(model)
    np.testing.assert_array_equal(output(pickle.loads(stored), X), expected)
    np.testing.assert_array_equal(output(clone(model).fit(X, y), X), expected)
    for private in (X.index[0], str(X["dwi"].iloc[0])):
        assert private.encode() not in stored


def test_global_generators_are_left_alone(case):
    model, X, y = case
    before = torch.get_rng_state(), np.random.get_state()[1:3]  # noqa: NPY002
    pickle.loads(pickle.dumps(model.set_params(random_state=None).fit(X, y))).predict(X)
    assert torch.equal(torch.get_rng_state(), before[0])
    np.testing.assert_equal(np.random.get_state()[1:3], before[1])  # noqa: NPY002


def test_array_of_scans_needs_no_table(case):
    model, _, y = case
    scans = np.random.default_rng(0).normal(size=(len(y), 2, 8, 8, 4))
    model.set_params(image=None).fit(scans, y)
    assert model.view(scans[:3]).batch([0, 2])["image"].shape == (2, 2, 8, 8, 4)


def test_undeclared_scans_are_refused(case):
    model, X, y = case
    with pytest.raises(DataError, match="dwi"):
        model.set_params(image=None).fit(X, y)
