import shutil

import numpy as np
import pytest
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    PredefinedSplit,
)

from skdtm import DTMClassifier
from skdtm.exceptions import DataError
from skdtm.io import scan_column
from tests.study.helpers import FEATURES, evaluate, rows


def test_given_splits_count_the_rows_of_the_user(table):
    y = table["poor"].mask(np.arange(len(table)) < 10)
    fold = np.arange(len(table)) % 3
    for cv in (PredefinedSplit(fold), PredefinedSplit(fold).split()):
        found = rows(evaluate(DTMClassifier(), table[FEATURES], y, cv=cv), "null")
        assert found["fold"].tolist() == fold[10:].tolist()


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_patient_on_both_sides_is_refused(table):
    twice = table.iloc[np.arange(480) % 240]
    with pytest.raises(DataError, match=r"Patient p000.* both sides"):
        evaluate(DTMClassifier(), twice[FEATURES], twice["poor"], cv=KFold(2))
    with pytest.raises(DataError, match="KFold inside GridSearchCV"):
        search = GridSearchCV(DTMClassifier(), {}, cv=KFold(2))
        evaluate(search, twice[FEATURES], twice["poor"])
    with pytest.raises(DataError, match=r"Patient 5 is on both sides"):
        split = (np.arange(6), np.arange(5, 9))
        evaluate(
            DTMClassifier(), table[["age"]].to_numpy(), table["poor"].values, cv=[split]
        )
    with pytest.raises(DataError, match=r"Patient p100.* outside cohort"):
        X, y = table[FEATURES], table["poor"]
        evaluate(DTMClassifier(), X[:101], y[:101], test=(X[100:], y[100:]))


def test_identical_scans_are_refused_unless_empty(stroke, dtm, tmp_path):
    X, y = stroke[["dwi", "age"]].copy(), stroke["poor_outcome"]
    copy = tmp_path / "copy.nii.gz"
    shutil.copy(X["dwi"].iloc[0], copy)
    X.iloc[-1, 0] = str(copy)
    with pytest.raises(DataError, match=f"Identical.*{X.index[0]} and {X.index[-1]}"):
        evaluate(dtm, X, y, cv=KFold(2))

    masks = np.random.default_rng(0).random((48, 6, 6, 6)) < 0.2
    masks[::2] = False
    study = evaluate(dtm, X.assign(dwi=scan_column(masks)), y, cv=KFold(2))
    assert study.excluded.empty
