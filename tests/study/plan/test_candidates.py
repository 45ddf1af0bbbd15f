from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skdtm import DTMClassifier
from skdtm.nn import KLFocalLoss
from skdtm.study.report._words import answers
from tests.study.helpers import FEATURES, evaluate, rows


def test_image_model_is_held_against_itself_without_scans(stroke, dtm):
    X, y = stroke[["dwi", *FEATURES]], stroke["poor_outcome"]
    dtm.set_params(distribution="cloglog")
    study = evaluate({"dtm": dtm}, X, y)
    alone = evaluate(DTMClassifier(distribution="cloglog"), X[FEATURES], y)
    assert list(study.models) == ["dtm", "table only", "null"]
    assert study.models["dtm"]["same_model"]
    np.testing.assert_array_equal(
        rows(study, "table only")["p[1]"], rows(alone, "DTMClassifier")["p[1]"]
    )
    assert set(study.history["model"]) == {"dtm"}
    assert dtm.random_state is None and dtm.n_imputations == 20


def test_baselines_reach_through_pipelines_and_searches(stroke, dtm):
    def pick(*columns):
        step = make_column_transformer(("passthrough", list(columns)))
        return step.set_output(transform="pandas")

    def size(cells):
        return np.array([[len(str(cell))] for cell in cells["dwi"]])

    measured = make_column_transformer(
        (FunctionTransformer(size), ["dwi"]), ("passthrough", ["age"])
    )
    models = {
        "search": GridSearchCV(dtm, {"image_shape": [(6, 6, 6)]}, cv=2),
        "image only": make_pipeline(pick("dwi"), dtm),
        "measured": make_pipeline(measured, LogisticRegression()),
        "table": DTMClassifier(),
    }
    study = evaluate(models, stroke[["dwi", *FEATURES]], stroke["poor_outcome"], cv=2)
    baselines = {name: model["baseline"] for name, model in study.models.items()}
    assert baselines == {
        "search": "table",
        "image only": "table",
        "measured": "table only",
        "table": "null",
        "table only": "null",
        "null": None,
    }
    assert not study.models["image only"]["same_model"]
    assert "LogisticRegression" in study.models["table only"]["settings"]

    # A model that never saw the table cannot say what the scans add to it.
    assert study.models["image only"]["columns"] == ["dwi"]
    question, found = answers(study)
    assert "add anything" in question
    assert [answer.model for answer in found] == ["search", "measured"]
    alone = {n: m for n, m in study.models.items() if n not in ("search", "measured")}
    question, found = answers(replace(study, models=alone))
    assert "scans alone" in question and found[0].model == "image only"


@pytest.mark.parametrize("key", ["dwi", "remainder__dwi"])
def test_settings_by_column_hold_behind_a_prefix(stroke, key):
    step = make_column_transformer(("passthrough", ["age"]), remainder="passthrough")
    settings = {"normalize": {key: "cohort"}, "image_shape": {key: (4, 4, 4)}}
    final = DTMClassifier("dwi", backbone="fixed", **settings)
    model = make_pipeline(step.set_output(transform="pandas"), final)
    X, y = stroke[["dwi", "age"]][:20], stroke["poor_outcome"][:20]
    study = evaluate({"m": model}, X, y, cv=2, scans_only=True)
    for name in "m", "m, scans only":
        (scan,) = study.models[name]["facts"]["scans"].values()
        assert (scan["normalize"], scan["shape"]) == ("cohort", [4, 4, 4])


def test_scans_in_an_array_are_held_against_the_null(quick):
    scans = np.random.default_rng(0).normal(size=(16, 6, 6, 6))
    study = evaluate(DTMClassifier(**quick), scans, np.arange(16) % 2, cv=2)
    assert study.models["DTMClassifier"]["baseline"] == "null"
    assert study.models["DTMClassifier"]["scans"] == ["image0"]


def test_a_wide_table_of_noise_gives_no_easy_baseline():
    X = np.random.default_rng(0).normal(size=(150, 100))
    study = evaluate(LogisticRegression(), X, np.arange(150) % 3)
    nll = study.metrics.query("metric == 'nll'").set_index("model")["value"]
    assert nll["table only"] < nll["null"] + 0.05 < nll["LogisticRegression"]


def test_the_twin_keeps_its_genes(stroke, dtm):
    model = dtm.set_params(genes=["nihss"])
    study = evaluate(
        model, stroke[["dwi", "age", "nihss"]], stroke["poor_outcome"], cv=2
    )
    assert "genes=['nihss']" in study.models["table only"]["settings"]


def test_nested_parameters_are_searched_recorded_and_resumed(stroke, dtm, tmp_path):
    dtm.set_params(
        augment=True,
        augment__zoom=0.05,
        optimizer=torch.optim.SGD,
        optimizer__momentum=0.5,
        module__dropout=0.1,
        criterion=KLFocalLoss,
        criterion__gamma=1.0,
    )
    search = GridSearchCV(dtm, {"augment__rotation": [0, 5]}, cv=2, error_score="raise")
    X, y = stroke[["dwi", "age"]], stroke["poor_outcome"]
    study = evaluate({"m": search}, X, y, cv=2, out=tmp_path)
    own, twin = (study.models[name]["settings"] for name in ("m", "table only"))
    for setting in ("optimizer=SGD", "criterion=KLFocalLoss", "module__dropout=0.1"):
        assert setting in own
    assert "augment__rotation" in own and "augment__rotation" not in twin
    assert len(list(tmp_path.glob("folds/*.npz"))) == 6
