"""Methods says what a study did, and nothing that it did not."""

import pickle
from importlib.metadata import version
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from sklearn.linear_model import LogisticRegression

from skdtm import DTMClassifier, SurvivalCNNRegressor, survival_target
from skdtm.study import Study
from skdtm.study.report._blocks import Gap, Paragraph
from skdtm.study.report._contents import Contents
from tests.heads import MNI, head
from tests.io.scans.test_dicom import write_series
from tests.study.helpers import FEATURES, evaluate


def section(study, name):
    return next(s for s in Contents(study).sections if s.name == name)


def methods(study):
    """The text of each paragraph, by its lead."""
    blocks = section(study, "methods").blocks
    return {b.lead[:-1]: " ".join(b.parts) for b in blocks if isinstance(b, Paragraph)}


def test_a_plain_study_claims_no_step_that_it_did_not_take(table):
    y = table["poor"].mask(np.arange(240) < 10)
    study = evaluate({"m": DTMClassifier()}, table[FEATURES], y)
    said, events = methods(study), int(y.sum())
    assert (
        "240 patients" in said["Patients"] and "10 patients with no" in said["Patients"]
    )
    assert f"observed in {events} ({events / 230:.0%})" in said["Patients"]
    assert f"{min(events, 230 - events) / 2:.1f} events per" in said["Sample size"]
    assert "“m” was a logistic regression" in said["Models"]
    assert "3-fold cross-validation" in said["Validation"]
    assert not {"Scans", "Training", "Class imbalance", "Sites", "Maps"} & set(said)
    for step in ("neural", "imputation", "lacked a class", "penalty", "Brant", "dcm2"):
        assert step not in " ".join(said.values())
    rows = section(study, "tripod").blocks[1].rows
    assert len(rows) == 27 and isinstance(rows[16][2].text, Gap)
    assert f"observed in {events}" in rows[19][1].text


def test_each_option_is_told(table):
    X = table[FEATURES].assign(age=table["age"].mask(np.arange(240) < 30))
    model = DTMClassifier(threshold=0.3, sampler=RandomOverSampler(), n_imputations=2)
    said = methods(evaluate({"m": model}, X, table["poor"], n_repeats=2, cv=2))
    assert "missing in age." in said["Missing values"]
    assert "2 or 20 tables from chained" in said["Missing values"]  # with its baseline
    assert "from a probability of 0.30" in said["Threshold"]
    assert "RandomOverSampler" in said["Class imbalance"]
    assert "2-fold" in said["Validation"] and "repeated 2 times" in said["Validation"]


@pytest.mark.filterwarnings("ignore:.*no training row had")
def test_an_absent_class_is_told_where_one_was_absent(table):
    y = table["grade"].mask(np.arange(240) == 0, 4)
    said = methods(evaluate(LogisticRegression(max_iter=500), table[["age"]], y, cv=2))
    assert "In 1 fold the training rows lacked a class" in said["Validation"]
    assert "multinomial logistic" in said["Models"]


def test_survival_is_told_in_its_unit(table):
    y = survival_target(900 - 9 * table["age"], table["poor"] == 1)
    labels = {"survival": {"unit": "days", "event": "death"}}
    study = evaluate(SurvivalCNNRegressor(), table[["sex"]], y, cut=300, labels=labels)
    said = methods(study)
    assert "time to death" in said["Outcome"] and "300 days" in said["Outcome"]
    assert "proportional-hazards" in said["Models"] and "Threshold" not in said


def test_a_network_is_told_with_its_training(stroke, dtm):
    X, y = stroke[["dwi", "age"]], stroke["poor_outcome"]
    dtm.set_params(image_shape=(8, 6, 4))
    said = methods(evaluate({"m": dtm}, X, y, cv=2, simpler=False))
    assert "convolutional neural network with 4 and 4 filters" in said["Models"]
    assert "8 × 6 × 4 voxels" in said["Scans"] and "SD 1" in said["Scans"]
    assert "at most 2 epochs" in said["Training"]
    assert "augmented" not in said["Training"] and "stopped" not in said["Training"]


def test_dicom_is_told_and_none_of_its_text_is_kept(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(16) % 2
    scans = [
        write_series(tmp_path / f"p{i}", head(rng)[::2, ::2, ::4], MNI)
        for i in range(16)
    ]
    X = pd.DataFrame({"t1": scans, "age": rng.normal(size=16)})
    model = DTMClassifier("t1", backbone="fixed")
    study = evaluate({"m": model}, X, y, cv=2, simpler=False)
    assert "converted with dcm2niix" in methods(study)["Scans"]
    assert f"dcm2niix {version('dcm2niix')}" in methods(study)["Software"]
    kept = pickle.dumps([study, model.fit(X, y)])
    assert b"Secret" not in kept and b"Head3" not in kept


def test_frozen_features_are_told_without_training(stroke, lesions):
    X = stroke[["dwi", "age"]].assign(mask=lesions.X["mask"][:48].to_numpy())
    X.loc[X.index[:6], "mask"] = None
    shapes = {"dwi": (8, 8, 6), "mask": (6, 7, 5)}
    model = DTMClassifier(["dwi", "mask"], backbone="fixed", image_shape=shapes)
    said = methods(evaluate({"m": model}, X, stroke["poor_outcome"], simpler=False))
    assert "never trained" in said["Models"] and "penalised" in said["Models"]
    assert "Training" not in said and "neural" not in said["Models"]
    for fact in ("8 × 8 × 6", "6 × 7 × 5", "square root", "lacking for 6 patients"):
        assert fact in said["Scans"]
    assert "features of the scans, under a ridge" in said["Statistical analysis"]
    assert "predict of each tabular term" in said["Statistical analysis"]


def test_a_study_of_the_first_format_leaves_a_gap_for_what_it_lacks(tmp_path):
    saved = Path(__file__).parents[2] / "persistence/fixtures/studies"
    path = Study.load(saved / "survival_format_1.npz").to_docx(tmp_path / "a.docx")
    runs = [run for part in docx.Document(path).paragraphs for run in part.runs]
    (gap,) = (run for run in runs if "did not record" in run.text)
    assert gap.font.highlight_color
    assert not any("both sides of a split" in run.text for run in runs)
