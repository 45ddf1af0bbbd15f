from pathlib import Path

import nibabel
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import skdtm
from skdtm.active import ActiveLearningClassifier
from skdtm.explain import IntegratedGradients, Occlusion
from tests.cli.helpers import CLINICAL, IMAGE, QUICK, TABLE, rewrite


def test_explain_writes_maps_and_ids_stay_text(stroke, run):
    run(f"fit {TABLE} {CLINICAL} {IMAGE} {QUICK} --set cross_fit=0 --out m.skdtm")
    ids = ["../x", "=1+1", "a", "A", "007"]
    rewrite(lambda t: t[:5].assign(folder=t["participant_id"], participant_id=ids))
    files = f"m.skdtm {TABLE} --image 'dwi={{folder}}/dwi.nii.gz'"
    before = set(Path().iterdir())
    assert "give --method shap" in run(f"explain {files} --class 1 --out maps")
    assert set(Path().iterdir()) - before == {Path("maps")}

    listed = pd.read_csv("maps/occlusion.csv")
    assert listed["id"].tolist() == ["../x", "'=1+1", "a", "A", "007"]
    assert listed["file"].str.lower().is_unique
    assert listed["file"][4] == "007_occlusion.nii.gz"
    expected = Occlusion(skdtm.load("m.skdtm"), target=1).explain(stroke[:5])
    for i, name in enumerate(listed["file"]):
        found = nibabel.load(Path("maps", name)).get_fdata()
        assert_allclose(found, expected.to_nifti(i).get_fdata(), atol=1e-7)
    assert len(list(Path("maps").glob("*.png"))) == 5

    run(f"predict {files} --out p.csv")
    assert pd.read_csv("p.csv")["id"].equals(listed["id"])


def test_explain_a_table_model(stroke, run):
    run(f"fit {TABLE} {CLINICAL} --out m.skdtm")
    run(f"explain m.skdtm {TABLE} --patients {stroke.index[3]} --out shares")
    (details,) = pd.read_csv("shares/shap.csv").itertuples()
    shares = pd.read_csv("shares/shap_features.csv", index_col="id")
    total = shares.loc[stroke.index[3], ["age", "sex", "nihss"]].sum()
    assert total == pytest.approx(details.prediction - details.base_value, abs=1e-3)


def test_explain_an_actively_trained_model(stroke, run):
    X = stroke[["age", "nihss"]]
    model = ActiveLearningClassifier(skdtm.DTMClassifier())
    skdtm.save(model.fit(X, stroke["poor_outcome"]), "m.skdtm")
    assert "in shap_features.csv." in run(f"explain m.skdtm {TABLE} --out maps")
    assert list(pd.read_csv("maps/shap_features.csv")) == ["id", "age", "nihss"]


def test_a_chosen_scan_is_mapped_in_template_space(stroke, run, fail):
    scans = f"{IMAGE} --image 'again={{participant_id}}/dwi.nii.gz'"
    run(f"fit {TABLE} {CLINICAL} {scans} {QUICK} --set cross_fit=0 --out m.skdtm")
    first = stroke.index[0]
    line = f"explain m.skdtm {TABLE} {scans} --patients {first} --method integrated"
    run(f"{line} --scan again --space template --out maps")
    explainer = IntegratedGradients(skdtm.load("m.skdtm"), scan="again")
    expected = explainer.explain(stroke[:1].assign(again=stroke["dwi"]))
    found = nibabel.load(f"maps/{first}_integrated.nii.gz")
    assert found.header.get_value_label("sform_code") == "mni"
    assert_allclose(found.get_fdata(), expected.to_nifti(0, "template").get_fdata())
    shares = pd.read_csv("maps/integrated_sequences.csv", index_col="id")
    assert_allclose(shares[["dwi", "again"]], expected.sequences, atol=1e-9)
    assert "has dwi, again" in fail(f"{line} --scan flair --out maps")
