"""A saved model gives one answer, in the shell and in Python."""

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as with_sampler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skdtm
from skdtm import DTMClassifier
from skdtm.active import ActiveLearningClassifier
from skdtm.explain import DeepSHAP

TABLE = "participants.tsv"
IMAGE = "--image 'dwi={participant_id}/dwi.nii.gz'"
PAIR = [("dtm", DTMClassifier()), ("plain", LogisticRegression())]
WRAPPED = {
    "calibrated": lambda fitted: CalibratedClassifierCV(DTMClassifier(), cv=2),
    "frozen": FrozenEstimator,
    "recalibrated": lambda fitted: CalibratedClassifierCV(FrozenEstimator(fitted)),
    "tuned": lambda fitted: TunedThresholdClassifierCV(DTMClassifier(), cv=2),
    "fixed": lambda fitted: FixedThresholdClassifier(DTMClassifier(), threshold=0.2),
    "soft vote": lambda fitted: VotingClassifier(PAIR, voting="soft"),
    "hard vote": lambda fitted: VotingClassifier(PAIR),
    "stacked": lambda fitted: StackingClassifier(PAIR, cv=2),
    "one against rest": lambda fitted: OneVsRestClassifier(DTMClassifier()),
    "active": lambda fitted: ActiveLearningClassifier(LogisticRegression()),
    "plain": lambda fitted: make_pipeline(StandardScaler(), LogisticRegression()),
    "passthrough": lambda fitted: make_pipeline("passthrough", DTMClassifier()),
    "sampled": lambda fitted: with_sampler(RandomOverSampler(), DTMClassifier()),
    "no probabilities": lambda fitted: RidgeClassifier(),
    "regressor": lambda fitted: TransformedTargetRegressor(LinearRegression()),
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_predict_takes_whatever_save_does(stroke, run, kind):
    X, y = stroke[["nihss", "age"]], stroke["poor_outcome"]
    model = WRAPPED[kind](DTMClassifier().fit(X, y)).fit(X, y)
    skdtm.save(model, "m.skdtm")
    run(f"predict m.skdtm {TABLE} --out p.csv")
    found = pd.read_csv("p.csv")
    assert_allclose(found["predicted"], model.predict(X), atol=1e-12)
    if hasattr(model, "predict_proba"):
        assert_allclose(found[["p_0", "p_1"]], model.predict_proba(X), atol=1e-12)


def test_several_outputs(stroke, run):
    X = stroke[["age"]]
    model = LinearRegression().fit(X, stroke[["mrs", "nihss"]])
    skdtm.save(model, "m.skdtm")
    run(f"predict m.skdtm {TABLE} --out p.csv")
    assert_allclose(pd.read_csv("p.csv").filter(like="predicted"), model.predict(X))


def test_a_calibrated_model_of_scans_with_a_group(stroke, run, fail):
    X = stroke[["age", "dwi"]].assign(family=np.arange(48) // 2)
    y = np.where(stroke["poor_outcome"], "poor", "well")
    inner = DTMClassifier("dwi", max_epochs=1, backbone=(4,), cross_fit=0)
    inner.set_params(group="family", classes=["well", "poor"])
    model = CalibratedClassifierCV(inner, cv=2).fit(X, y)
    skdtm.save(model, "m.skdtm")
    run(f"predict m.skdtm {TABLE} {IMAGE} --out p.csv")
    found = pd.read_csv("p.csv")
    assert list(found)[2:4] == ["p_well", "p_poor"]
    assert_allclose(found[["p_poor", "p_well"]], model.predict_proba(X), atol=1e-6)
    assert not found["missing_inputs"].any()
    assert "cannot be explained" in fail(f"explain m.skdtm {TABLE} {IMAGE} --out why")


def test_what_cannot_predict_says_so(stroke, fail):
    skdtm.save(StandardScaler().fit(stroke[["age"]]), "m.skdtm")
    assert "makes no predictions" in fail(f"predict m.skdtm {TABLE} --out p.csv")


@pytest.mark.parametrize("method", ["gradcam", "occlusion", "attention", "genes"])
def test_a_method_that_does_not_suit_the_model(stroke, run, fail, method):
    run(f"fit {TABLE} --target poor_outcome --features age --out m.skdtm")
    assert "DeepSHAP" in fail(f"explain m.skdtm {TABLE} --method {method} --out why")


def test_codes_for_missing_values_hold_in_python(stroke, run):
    raw = pd.read_csv(TABLE, sep="\t")
    raw.loc[:3, "nihss"], raw.loc[2:5, "sex"] = 99, "Unknown"
    raw.to_csv(TABLE, sep="\t", index=False)
    codes = "--missing NIHSS=99 --missing sex=unknown"
    run(f"fit {TABLE} --target poor_outcome --features nihss,sex {codes} --out m.skdtm")
    run(f"predict m.skdtm {TABLE} --out p.csv")
    X, y = raw[["nihss", "sex"]], raw["poor_outcome"]
    blank = X.mask(X.isin([99, "Unknown"]))

    model = skdtm.load("m.skdtm")
    shell = pd.read_csv("p.csv")[["p_0", "p_1"]]
    for given in (X, X.astype(str), X.convert_dtypes(), X.astype("category")):
        assert_allclose(model.predict_proba(given), shell, atol=1e-12)
    assert X["nihss"][0] == 99
    coded, plain = (DeepSHAP(model).explain(x[:6]).features for x in (X, blank))
    assert_array_equal(coded, plain)
    tuned = skdtm.load("m.skdtm").fine_tune(blank, y)
    assert_allclose(model.fine_tune(X, y).coef_, tuned.coef_)


@pytest.mark.parametrize("command", ["check", "evaluate --out study", "fit --out m"])
def test_no_command_takes_a_record_number(stroke, fail, command):
    table = pd.read_csv(TABLE, sep="\t").assign(x=np.arange(48) * 37 + 40_210_000)
    table.to_csv(TABLE, sep="\t", index=False)
    line = f"{command} {TABLE} --target poor_outcome --features age,x"
    assert "looks like an ID" in fail(line)


def test_codes_given_in_python_hold_in_a_command(stroke, run):
    raw = pd.read_csv(TABLE, sep="\t")
    raw.loc[:3, "nihss"] = 99
    raw.to_csv(TABLE, sep="\t", index=False)
    X, model = raw[["nihss"]], DTMClassifier(missing={"nihss": [99]}, n_imputations=0)
    skdtm.save(model.fit(X, raw["poor_outcome"]), "m.skdtm")
    run(f"predict m.skdtm {TABLE} --out p.csv")
    found = pd.read_csv("p.csv")
    assert_allclose(found[["p_0", "p_1"]], model.predict_proba(X))
    assert found["missing_inputs"].sum() == 4
