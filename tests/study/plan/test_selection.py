import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import (
    KFold,
)

import skdtm
from skdtm import DTMClassifier
from skdtm.datasets import make_multimodal_cohort
from skdtm.exceptions import DataError
from skdtm.io import read_table
from skdtm.study.report._cohort import _attrition
from tests.study.helpers import FEATURES, evaluate, rows


def test_all_models_lose_the_same_patients_who_are_compared(stroke, dtm):
    X, y = stroke[["dwi", *FEATURES]].copy(), stroke["poor_outcome"].astype(object)
    oldest = X["age"].nlargest(6).index
    X.loc[oldest, "dwi"] = None
    unknown = X.index.difference(oldest)[:2]
    y[unknown] = [None, " n/a"]
    study = evaluate({"dtm": dtm, "table": DTMClassifier()}, X, y)

    reasons = study.excluded.set_index("id")["reason"].to_dict()
    assert reasons == dict.fromkeys(oldest, "no scan") | dict.fromkeys(
        unknown, "no outcome"
    )
    for name in study.models:
        assert set(rows(study, name)["id"]) == set(X.index) - set(reasons)
    assert study.outcome.labels == [0, 1]
    age = study.cohort[study.cohort["column"] == "age"].set_index("group")
    assert age.loc["no scan", "median"] == X.loc[oldest, "age"].median()
    assert age.loc["no scan", "smd"] > 1
    assert np.isnan(age.loc["no outcome", "median"])  # it would show two patients
    assert "poor_outcome = 1" not in _attrition(study)[1]  # all but one of six had it


def test_the_outcome_of_those_without_a_scan_is_compared(stroke, dtm):
    X, y = stroke[["dwi", "age"]].copy(), np.r_[[1] * 15, [0] * 5, [0, 1] * 14]
    X.iloc[:20, 0] = None
    words = _attrition(evaluate(dtm, X, y, cv=2))[0]
    assert "75% had outcome = 1, against 50%" in words


@pytest.mark.parametrize("text", [False, True])
def test_a_column_passed_as_groups_is_no_feature(table, text):
    patient = pd.Series(np.arange(240) // 8, table.index)
    X = table[["age"]].assign(who=patient.map("p{}".format) if text else patient)
    study = evaluate({"m": DTMClassifier()}, X, table["poor"], groups=X["who"])
    assert study.models["m"]["columns"] == ["age"]
    assert "who" not in set(study.cohort["column"])
    by_index = X.set_index("who", drop=False)
    study = evaluate({"m": DTMClassifier()}, by_index, table["poor"].to_numpy())
    assert study.models["m"]["columns"] == ["age"]


def test_row_numbers_of_two_files_are_not_patients(table, tmp_path):
    table[:160].to_csv(tmp_path / "a.csv")
    table[160:].to_csv(tmp_path / "b.csv")
    a, b = read_table(tmp_path / "a.csv"), read_table(tmp_path / "b.csv")
    test = b[FEATURES], b["poor"]
    study = evaluate(DTMClassifier(), a[FEATURES], a["poor"], test=test)
    assert len(rows(study.outside, "null")) == 80


def test_every_unreadable_scan_is_named_before_training(stroke, dtm):
    X = stroke[["dwi", "age"]].copy()
    X.iloc[[0, -1], 0] = ["gone.nii.gz", "lost.nii.gz"]
    with pytest.raises(DataError, match=r"(?s)gone.*lost"):
        evaluate(dtm, X, stroke["poor_outcome"], cv=KFold(2))


def test_a_scan_that_its_fold_would_refuse_is_named_before_training(
    stroke, dtm, monkeypatch
):
    X, like = stroke[["dwi", "age"]].copy(), stroke["dwi"].iloc[0]
    blank = nib.Nifti1Image(np.zeros((10, 10, 8)), nib.load(like).affine)
    X["dwi"] = [*X["dwi"][:-1], blank]
    monkeypatch.setattr(DTMClassifier, "fit", lambda *_: pytest.fail("It trained."))
    with pytest.raises(DataError, match=f"'dwi' of {X.index[-1]} is blank; give the"):
        evaluate(dtm, X, stroke["poor_outcome"])


def test_fusion_keeps_patients_without_a_scan(tmp_path):
    data = make_multimodal_cohort(40, shape=(8, 8, 8), missing_rate=0.2, random_state=0)
    X, y = data.frame[["scan", "age", *data.genes]], np.arange(40) % 2
    model = skdtm.MultimodalFusionClassifier(
        "scan", genes=data.genes, gene_graph=data.gene_graph, max_epochs=1
    )
    study = evaluate({"m": model}, X, y, cv=2, explainer="auto", out=tmp_path)
    assert study.excluded.empty and study.models["m"]["same_model"]
    assert study.maps["m"]["method"] == "integrated gradients"
    assert sorted(study.maps["m"]["rows"]) == np.flatnonzero(X["scan"].notna()).tolist()


@pytest.mark.parametrize("code", [999, "lost"])
def test_codes_for_missing_values_hold_for_the_whole_study(table, code):
    X, gaps = table[["age"]], np.arange(len(table)) < 30
    coded = X.assign(
        age=[code if gap else x for gap, x in zip(gaps, X["age"], strict=True)]
    )
    found, expected = (
        evaluate(DTMClassifier(missing=missing, n_imputations=2), given, table["poor"])
        for missing, given in [
            ({"age": [code]}, coded),
            (None, X[~gaps].reindex(X.index)),
        ]
    )
    pd.testing.assert_frame_equal(found.cohort, expected.cohort)
    pd.testing.assert_frame_equal(found.metrics, expected.metrics)
