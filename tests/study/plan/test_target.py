import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

from skdtm import DTMClassifier
from skdtm.exceptions import DataError
from tests.study.helpers import FEATURES, evaluate, rows, values


def test_text_classes_follow_their_declared_order(table):
    names = np.array(["none", "mild", "severe", "dead"])
    X, y = table[FEATURES], names[table["grade"]]
    expected = evaluate({"m": DTMClassifier()}, X, table["grade"], cut=2)
    ordered = pd.Series(pd.Categorical(y, names, ordered=True), X.index)
    for model, labels in [
        (DTMClassifier(classes=names), y),
        (DTMClassifier(), ordered),
    ]:
        study = evaluate({"m": model}, X, labels, cut="severe")
        np.testing.assert_allclose(values(study, "m"), values(expected, "m"))
    with pytest.raises(DataError, match="order of the classes"):
        evaluate(DTMClassifier(), X, y)


@pytest.mark.filterwarnings("ignore::skdtm.exceptions.SeparationWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("common", [1, 3])
def test_a_class_of_one_patient_breaks_nothing(table, common, tmp_path):
    y = table["grade"].clip(upper=common - 1).to_numpy(copy=True)
    y[7] = common
    models = {"dtm": DTMClassifier(), "logistic": LogisticRegression(max_iter=500)}
    study = evaluate(models, table[["age"]], y)
    proba = study.predictions.filter(like="p[")
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    assert rows(study, "dtm")[f"p[{common}]"].iloc[7] == pytest.approx(0.5 / 161)
    assert np.isfinite(study.compare(metrics="nll")["p"]).all()


def test_xgboost_takes_an_outcome_of_truth_values():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2))).add_prefix("x")
    y, model = X["x0"] + X["x1"] > 0, XGBClassifier(n_estimators=3)
    truths, numbers = (evaluate(model, X, t, cv=2).metrics for t in (y, y.astype(int)))
    np.testing.assert_allclose(truths["value"][:3], numbers["value"][:3])
