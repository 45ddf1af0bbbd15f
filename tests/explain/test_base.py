import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from skdtm import DTMClassifier
from skdtm.exceptions import DataError
from skdtm.explain import DeepSHAP, GradCAM, MapEmbedder, Occlusion

every_explainer = pytest.mark.parametrize("explainer", [GradCAM, Occlusion, DeepSHAP])


@pytest.mark.filterwarnings("ignore::skdtm.exceptions.SeparationWarning")
@parametrize_with_checks([DeepSHAP(DTMClassifier())])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@every_explainer
def test_explains_the_predicted_class_and_leaves_the_model_alone(stroke, explainer):
    X, before = stroke.X[:4], stroke.model.predict_proba(stroke.X[:4])
    with torch.no_grad():
        result = explainer(stroke.model).explain(X)
    assert result.maps.shape == (4, 13, 15, 9)
    assert result.index.equals(X.index)
    np.testing.assert_array_equal(result.details["target"], stroke.model.predict(X))
    np.testing.assert_allclose(result.details["prediction"], before.max(1), rtol=1e-5)
    np.testing.assert_array_equal(stroke.model.predict_proba(X), before)
    assert all(p.requires_grad for p in stroke.model.view(X).networks[0].parameters())
    alone = explainer(stroke.model).explain(X[2:3]).maps[0]
    np.testing.assert_allclose(alone, result.maps[2], atol=1e-4 * np.abs(alone).max())


@pytest.mark.parametrize(
    ("explainer", "options"),
    [(GradCAM, {"signed": True}), (Occlusion, {"window": 3}), (DeepSHAP, {})],
)
def test_positive_means_support_for_the_target(stroke, explainer, options):
    method, X = explainer(stroke.model, **options), stroke.X[:6]
    poor, good = method.explain(X, 1).maps, method.explain(X, 0).maps
    np.testing.assert_allclose(poor, -good, atol=1e-4 * np.abs(poor).max())
    lesions = stroke.truth.masks[:6]
    assert poor[lesions].mean() > max(poor[~lesions].mean(), 0)


def test_covariates_stay_in_place(stroke):
    X = stroke.X.iloc[[0, 0]].assign(age=[68, 140])
    usual, certain = Occlusion(stroke.model, target=1).explain(X).maps
    assert np.abs(certain).max() != pytest.approx(np.abs(usual).max(), rel=0.05)


def test_fit_trains_a_clone_unless_the_model_is_frozen(stroke):
    untrained = clone(stroke.model).set_params(max_epochs=1)
    with pytest.raises(NotFittedError, match="needs a trained model"):
        GradCAM(untrained).explain(stroke.X[:1])
    explainer = GradCAM(untrained).fit(stroke.X, stroke.y)
    assert not hasattr(untrained, "nets_")
    assert len(explainer.explain(stroke.X[:2])) == 2

    frozen = clone(DeepSHAP(FrozenEstimator(stroke.model))).fit(stroke.X[:3])
    table = pickle.loads(pickle.dumps(frozen)).transform(stroke.X[:3])
    expected = DeepSHAP(stroke.model).explain(stroke.X[:3])
    assert list(table) == list(frozen.get_feature_names_out())
    np.testing.assert_allclose(table[["age", "sex", "nihss"]], expected.features, 1e-5)
    np.testing.assert_array_equal(table["voxel_3_4_5"], expected.maps[:, 3, 4, 5])


def test_a_fitted_explainer_keeps_no_patient(stroke):
    explainer = DeepSHAP(FrozenEstimator(stroke.model)).fit(stroke.X)
    explainer.transform(stroke.X[:2])
    saved = pickle.dumps(explainer)
    assert b"sub-0" not in saved
    assert len(saved) < len(pickle.dumps(stroke.model)) + 1000


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_composes_with_an_embedder_and_a_clusterer(stroke, output):
    explainer = GradCAM(FrozenEstimator(stroke.model), target=1)
    pipeline = make_pipeline(explainer, MapEmbedder(), KMeans(2, random_state=0))
    labels = pipeline.set_output(transform=output).fit_predict(stroke.X[:12])
    vectors = MapEmbedder().fit_transform(explainer.explain(stroke.X[:12]))
    np.testing.assert_array_equal(
        labels, KMeans(2, random_state=0).fit_predict(vectors)
    )


def test_sees_through_pipelines_samplers_and_searches(stroke):
    columns = make_column_transformer(
        (StandardScaler(), ["age"]), ("passthrough", ["dwi"])
    )
    model = clone(stroke.model).set_params(max_epochs=2)
    pipeline = make_sampling_pipeline(
        RandomOverSampler(random_state=0), columns.set_output(transform="pandas"), model
    )
    search = GridSearchCV(pipeline, {}, cv=2).fit(stroke.X, stroke.y)
    result = DeepSHAP(search, background=stroke.X[-2:], target=1).explain(stroke.X[:3])
    assert result.index.equals(stroke.X.index[:3])
    expected = search.predict_proba(stroke.X[:3])[:, 1]
    np.testing.assert_allclose(result.details["prediction"], expected, rtol=1e-5)


def test_an_array_of_scans_needs_no_table():
    scans = np.random.default_rng(0).normal(size=(12, 6, 7, 5))
    model = DTMClassifier(backbone=(3,), max_epochs=1, cross_fit=0, verbose=0)
    result = DeepSHAP(model.fit(scans, np.arange(12) % 2)).explain(scans[:2])
    assert result.maps.shape == (2, 6, 7, 5)
    assert result.index.equals(pd.RangeIndex(2))


def test_models_that_cannot_be_explained_say_why(stroke):
    X = stroke.X[["age", "nihss"]]
    with pytest.raises(DataError, match=r"reads none.*DeepSHAP"):
        Occlusion(DTMClassifier().fit(X, stroke.y)).explain(X)
    with pytest.raises(TypeError, match="Cannot explain a LogisticRegression"):
        DeepSHAP(LogisticRegression().fit(X, stroke.y)).explain(X)
