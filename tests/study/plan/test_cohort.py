"""A study keeps together the rows of one patient, however they are recognised."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdtm import DTMClassifier, evaluate
from skdtm.active import ActiveLearningClassifier
from skdtm.exceptions import DataError

QUICK = {"n_resamples": 20, "verbose": False}
pytestmark = pytest.mark.filterwarnings("ignore:The groups parameter is ignored")


@pytest.fixture
def slides():
    """Several slides a patient, who all share the genes and a coin toss."""
    random = np.random.default_rng(0)
    patient = random.permutation(np.repeat(np.arange(600), random.integers(1, 5, 600)))
    X = pd.DataFrame(random.normal(size=(600, 8))[patient]).add_prefix("gene")
    X["slide"] = X.groupby(patient).cumcount()
    X.index = [f"s{row}" for row in range(len(X))]
    return X, random.integers(0, 2, 600)[patient], patient


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_a_coin_toss_per_patient_cannot_be_predicted(slides, cv):
    X, y, patient = slides
    study = evaluate({"m": ExtraTreesClassifier(20)}, X, y, cv=cv, **QUICK)
    auc = study.metrics.query("model == 'm' and metric == 'auc'")["value"].item()
    assert 0.4 < auc < 0.6
    assert study.settings["linked_by"] == ["values"]
    first_slide = X.index.to_series().groupby(patient).transform("first")
    groups = study.predictions.query("model == 'm'")["group"]
    assert groups.tolist() == first_slide.tolist()


def test_ratios_and_intervals_are_those_of_declared_patients(slides):
    X, y, patient = slides
    found, told = (
        evaluate(DTMClassifier(), X, y, cv=3, groups=groups, **QUICK)
        for groups in (None, patient)
    )
    pd.testing.assert_frame_equal(found.odds_ratios, told.odds_ratios)
    pd.testing.assert_frame_equal(found.metrics, told.metrics)
    assert told.settings["linked_by"] == ["group", "values"]


def test_a_split_through_a_patient_is_refused_with_the_reason(slides):
    X, y, _ = slides
    with pytest.raises(DataError, match=r"Identical values.*fold 0: those of s\d+ and"):
        evaluate(DTMClassifier(), X, y, cv=KFold(3))
    with pytest.raises(DataError, match=r"Identical values.*outside cohort"):
        evaluate(DTMClassifier(), X[:900], y[:900], test=(X[900:], y[900:]))


def test_rows_that_coincide_by_chance_are_patients_of_their_own(table):
    X = table[["age", "sex"]].round().reset_index(drop=True)
    study = evaluate(DTMClassifier(), X, table["poor"].to_numpy(), cv=KFold(3), **QUICK)
    assert X.duplicated().sum() > 100
    assert study.settings["linked_by"] == []
    assert "group" not in study.predictions


def test_copies_of_a_scan_share_a_fold(stroke, dtm):
    X = stroke[["dwi", "age"]].assign(dwi=stroke["dwi"].to_numpy()[np.arange(48) % 24])
    study = evaluate(dtm, X, stroke["poor_outcome"], cv=2, explainer=None, **QUICK)
    assert study.settings["linked_by"] == ["scan"]
    folds = study.predictions.groupby(study.predictions["row"] % 24)["fold"]
    assert (folds.nunique() == 1).all()


def test_hospitals_are_not_called_patients(table):
    X, y, site = table[["age"]], table["poor"], np.array(list("ABC") * 80)
    with pytest.raises(DataError, match="at most the 3 groups"):
        evaluate(DTMClassifier(), X, y, groups=site)
    with pytest.raises(DataError, match=r"^Group A, B.* both sides"):
        evaluate(DTMClassifier(), X, y, groups=site, cv=KFold(3))


class Told(DTMClassifier):
    def fit(self, X, y, sample_weight=None, groups=None):
        assert len(set(groups)) == len(np.unique(np.asarray(X)[:, 0])) < len(X)
        return super().fit(X, y, sample_weight, groups)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def searched(model):
    return GridSearchCV(model, {}, cv=2, error_score="raise")


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        scaled(Told()),
        searched(scaled(Told())),
        scaled(searched(Told())),
        CalibratedClassifierCV(scaled(Told()), cv=2),
        searched(ActiveLearningClassifier(scaled(Told()))),
        searched(scaled(ActiveLearningClassifier(Told()))),
    ],
)
def test_groups_reach_the_model_through_wrappers(slides, model, routing):
    X, y, patient = slides
    with config_context(enable_metadata_routing=routing):
        study = evaluate({"m": model}, X, y, cv=2, groups=patient, **QUICK)
    assert len(study.predictions.query("model == 'm'")) == len(X)
