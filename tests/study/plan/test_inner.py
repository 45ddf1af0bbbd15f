import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import (
    GridSearchCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skdtm
from skdtm import DTMClassifier
from skdtm.exceptions import DataError
from tests.study.helpers import FEATURES, evaluate, rows


class Spy(ClassifierMixin, BaseEstimator):
    """Refuses to predict a patient, told by the first column, whom it was fitted on."""

    def fit(self, X, y):
        self.classes_, self.seen_ = np.unique(y), set(X.iloc[:, 0])
        assert "patient" not in X
        return self

    def predict_proba(self, X):
        assert not self.seen_ & set(X.iloc[:, 0])
        return np.full((len(X), 2), 0.5)

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


@pytest.mark.parametrize("how", ["array", "column", "index", "model"])
def test_patients_stay_whole_in_outer_and_inner_splits(table, how):
    table = table.assign(age=np.arange(len(table))).iloc[np.arange(480) % 240]
    X, y, groups = table[["age"]], table["poor"].to_numpy(), None
    models = {"search": GridSearchCV(Spy(), {}, cv=2, error_score="raise")}
    if how != "index":
        X = X.reset_index()[["age", "patient"]]
        groups = {"array": X["patient"].to_numpy(), "column": "patient"}.get(how)
        X = X[["age"]] if how == "array" else X
    if how == "model":
        models["dtm"] = DTMClassifier(group="patient")
    study = evaluate(models, X, y, groups=groups)
    assert (study.predictions.groupby("group")["fold"].nunique() == 1).all()


def test_groups_reach_a_model_behind_a_search_or_sampler(table):
    twice = table.iloc[np.arange(480) % 240]
    models = {
        "search": GridSearchCV(DTMClassifier(threshold="gmean"), {}, cv=2),
        "sampled": make_sampling_pipeline(RandomOverSampler(), DTMClassifier()),
    }
    study = evaluate(models, twice[FEATURES], twice["poor"])
    once = DTMClassifier().fit(table[FEATURES], table["poor"]).summary()
    errors = study.odds_ratios.set_index(["model", "term"])["se"]
    np.testing.assert_allclose(errors["search"], once["se"], rtol=0.1)


class InnerSpy(Spy):
    """Insists on being told the patient behind each row, as its own split would."""

    def __init__(self, group=None):
        self.group = group

    def fit(self, X, y, groups=None):
        told = pd.Series(np.asarray(X[self.group] if self.group else groups))
        patient = np.asarray(X)[:, 0]
        assert told.nunique() == len(set(patient)) < len(X)
        assert (told.groupby(patient).nunique() == 1).all()
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.full((len(X), 2), 0.5)


def searched(model):
    return GridSearchCV(model, {}, cv=2, error_score="raise")


@pytest.fixture
def visits(table):
    twice = table.assign(age=np.arange(240.0)).iloc[np.arange(480) % 240]
    return twice[["age"]], twice["poor"]


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), InnerSpy()),
        searched(InnerSpy()),
        searched(make_pipeline(StandardScaler(), InnerSpy())),
        make_pipeline(StandardScaler(), searched(InnerSpy())),
        make_sampling_pipeline(RandomOverSampler(), InnerSpy()),
        searched(make_sampling_pipeline(RandomOverSampler(), InnerSpy())),
    ],
)
def test_the_innermost_split_is_told_the_patients(visits, model):
    assert len(rows(evaluate({"m": model}, *visits), "m")) == 480


@pytest.mark.parametrize(
    ("model", "hidden"),
    [
        (make_sampling_pipeline(SMOTE(), InnerSpy()), "InnerSpy"),
        (make_sampling_pipeline(RandomOverSampler(), searched(Spy())), "GridSearchCV"),
    ],
)
def test_a_split_that_cannot_be_told_the_patients_is_refused(visits, model, hidden):
    with pytest.raises(
        DataError, match=rf"row 240 \(p000\).* the same ID.* {hidden} hide"
    ):
        evaluate(model, *visits)


@pytest.fixture
def one_copy():
    """200 patients, of whom the last is the fourth once more."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(200, 8))).add_prefix("x")
    y = (X["x0"] + random.logistic(size=200) > 1).to_numpy(int)
    rows = [*range(199), 3]
    return X.iloc[rows].reset_index(drop=True), y[rows]


def smoted(**settings):
    return make_sampling_pipeline(SMOTE(), DTMClassifier(**settings))


@pytest.mark.parametrize(
    "model",
    [
        smoted(),
        searched(smoted()),
        smoted(nonlinear=["x0"], validation_fraction=0, max_epochs=1),
    ],
)
def test_a_model_that_makes_no_split_is_not_refused(one_copy, model):
    folds = evaluate({"m": model}, *one_copy).predictions.query("model == 'm'")["fold"]
    assert len(folds) == 200
    assert folds.iloc[3] == folds.iloc[199]


@pytest.mark.parametrize(
    "model",
    [
        smoted(threshold="gmean"),
        smoted(nonlinear=["x0"]),
        GridSearchCV(smoted(), {"dtmclassifier__threshold": [0.5, "gmean"]}),
        make_sampling_pipeline(SMOTE(), skdtm.CausalCNNClassifier()),
    ],
)
def test_a_refusal_names_the_rows_and_comes_before_training(
    one_copy, model, monkeypatch
):
    monkeypatch.delattr("skdtm.study.run._fit.Job.run")
    with pytest.raises(DataError, match="row 3 and row 199 have identical values"):
        evaluate(model, *one_copy)
