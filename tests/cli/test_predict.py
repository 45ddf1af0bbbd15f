import shutil

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skdtm
from skdtm.active import ActiveLearningClassifier
from tests.cli.helpers import CLINICAL, IMAGE, QUICK, TABLE


def test_predict_leaves_rows_without_a_scan_blank(stroke, run, fail):
    mask = "--mask '{participant_id}/dwi.nii.gz'"
    run(
        f"fit {TABLE} {CLINICAL} {IMAGE} {mask} {QUICK} --set cross_fit=0 --out m.skdtm"
    )
    assert "takes --image dwi=PATTERN --mask" in fail(
        f"predict m.skdtm {TABLE} --out p"
    )
    expected = skdtm.load("m.skdtm").predict_proba(
        stroke.assign(brain_mask=stroke["dwi"])
    )
    shutil.rmtree(stroke.index[1])
    assert "1 are blank" in run(f"predict m.skdtm {TABLE} {IMAGE} {mask} --out p.csv")
    expected[1] = np.nan
    assert_allclose(pd.read_csv("p.csv")[["p_0", "p_1"]], expected, atol=1e-6)


def test_predict_with_a_pipeline_saved_from_python(stroke, run):
    steps = [("n", StandardScaler(), ["age"]), ("s", "passthrough", ["dwi"])]
    model = make_pipeline(
        ColumnTransformer(steps).set_output(transform="pandas"),
        skdtm.DTMClassifier("dwi", max_epochs=1, backbone=(4,), cross_fit=0),
    ).fit(stroke[["age", "dwi"]], stroke["poor_outcome"])
    skdtm.save(model, "m.skdtm")
    run(f"predict m.skdtm {TABLE} {IMAGE} --out p.csv")
    assert_allclose(
        pd.read_csv("p.csv")["p_1"], model.predict_proba(stroke)[:, 1], 1e-6
    )


def test_predict_with_an_actively_trained_model(stroke, run):
    X = stroke[["age", "nihss"]]
    model = ActiveLearningClassifier(skdtm.CausalCNNClassifier(max_epochs=1))
    skdtm.save(model.fit(X, stroke["poor_outcome"]), "m.skdtm")
    run(f"predict m.skdtm {TABLE} --out p.csv")
    assert_allclose(pd.read_csv("p.csv")[["p_0", "p_1"]], model.predict_proba(X))
