import shutil
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skdtm
from skdtm.active import ActiveLearningClassifier
from skdtm.datasets import make_multimodal_cohort
from skdtm.explain import Occlusion

TABLE = "participants.tsv"
IMAGE = "--image 'dwi={participant_id}/dwi.nii.gz'"
CLINICAL = "--target poor_outcome --features age,sex,nihss"
QUICK = "--set max_epochs=1 --set backbone=4,4"


def rewrite(change, name=TABLE):
    table = pd.read_csv(TABLE, sep="\t")
    change(table).to_csv(name, sep="\t", index=False)


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from skdtm.cli import main\n"
        "try: main(['evaluate', '--help'])\n"
        "finally: print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    )
    assert result.returncode == 0
    assert "--features" in result.stdout
    assert result.stdout.endswith("set()\n")


def test_fit_and_predict_are_logistic_regression(stroke, run):
    output = run(f"fit {TABLE} --target 'mrs>2' --features age,sex,nihss --out m.skdtm")
    run(f"predict m.skdtm {TABLE} --out p.csv")
    reference = smf.logit("poor_outcome ~ age + sex + nihss", stroke).fit(disp=0)
    found = pd.read_csv("p.csv", index_col="id")
    assert_allclose(found.loc[stroke.index, "p_1"], reference.predict(), atol=1e-6)
    assert (found["predicted"] == (found["p_1"] > 0.5)).all()
    assert f"{np.exp(reference.params['age']):.4g}" in output


def test_evaluate_with_scans(stroke, run):
    shutil.rmtree(stroke.index[0])
    output = run(f"evaluate {TABLE} {CLINICAL} {IMAGE} {QUICK} --cv 2 --out study")
    assert "47 held out, 1 left out" in output
    assert "Odds ratios" in output
    assert set(pd.read_csv("study/predictions.csv")["id"]) == set(stroke.index[1:])
    assert "dtm" in set(pd.read_csv("study/metrics.csv")["model"])
    assert stroke.index[1] not in Path("study/report.html").read_text("utf-8")


def test_a_resaved_table_gives_the_same_study_and_predictions(stroke, run):
    table = pd.read_csv(TABLE, sep="\t").assign(age=lambda t: t["age"] + 0.25)
    table.to_csv("clean.csv", index=False)
    table.to_excel("book.xlsx", index=False, startrow=2)
    table.loc[::5, "sex"] = " " + table["sex"].str.lower()
    text = table.iloc[:, ::-1].rename(columns=str.upper).to_csv(sep=";", decimal=",")
    Path("windows.csv").write_text(f"Cohort Zürich\n\n{text}", "cp1252", newline="\r\n")

    run(f"fit clean.csv {CLINICAL} --out m.skdtm")
    results = set()
    for name in ("clean.csv", "book.xlsx", "windows.csv"):
        run(f"predict m.skdtm {name} --out p.csv")
        results.add(Path("p.csv").read_text())
    assert len(results) == 1
    first, second = (
        run(f"evaluate {name} {CLINICAL} --cv 2 --out study")
        for name in ("clean.csv", "windows.csv")
    )
    assert first == second


def test_text_classes_keep_their_order(stroke, run):
    words = np.array(["Good"] * 3 + ["fair"] * 2 + ["bad"] * 2)
    rewrite(
        lambda t: t.assign(word=words[t["mrs"]], code=np.digitize(t["mrs"], [3, 5]))
    )
    for target in ("word --classes good,fair,bad", "code"):
        run(f"fit {TABLE} --target {target} --features age --out m.skdtm")
        run(f"predict m.skdtm {TABLE} --out {target[:4]}.csv")
    by_word, by_code = pd.read_csv("word.csv"), pd.read_csv("code.csv")
    assert list(by_word)[2:5] == ["p_good", "p_fair", "p_bad"]
    assert_allclose(by_word.iloc[:, 2:5], by_code[["p_0", "p_1", "p_2"]])


def test_survival_with_repeated_patients(stroke, run):
    days = np.random.default_rng(0).exponential(300, 48).round() + 1
    censored = np.arange(48) % 4 == 0
    rewrite(lambda t: pd.concat([t.assign(days=days, censorship=censored * 1)] * 2))
    options = f"{TABLE} --repeated --target days --event censorship=0 --features age"
    assert "72 events" in run(f"check {options}")
    run(f"evaluate {options} --cv 2 --out study")
    folds = pd.read_csv("study/predictions.csv").groupby("id")["fold"]
    assert (folds.nunique() == 1).all()

    run(f"fit {options} --out m.skdtm")
    run(f"predict m.skdtm {TABLE} --repeated --times 90,365 --out p.csv")
    X, y = stroke[["age"]], skdtm.survival_target(days, ~censored)
    expected = skdtm.SurvivalCNNRegressor().fit(X, y)
    found = pd.read_csv("p.csv")[:48]
    assert_allclose(found["predicted"], expected.predict(X), rtol=1e-3)
    curves = expected.predict_survival_function(X, [90, 365])
    assert_allclose(found[["survival_90", "survival_365"]], curves, atol=1e-3)


def test_two_models_and_an_outside_cohort(stroke, run):
    rewrite(lambda t: t[36:], "outside.tsv")
    rewrite(lambda t: t[:36])
    models = "--model dtm --model causal --set causal.max_epochs=1"
    run(f"evaluate {TABLE} {CLINICAL} {models} --cv 2 --test outside.tsv --out study")
    outside = pd.read_csv("study/outside_predictions.csv")
    assert outside.groupby("model").size()[["dtm", "causal"]].tolist() == [12, 12]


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


def test_cuts_are_taken_and_worded_as_typed(stroke, run, fail):
    line = f"evaluate {TABLE} --features age --cv 2 --out study"
    for target in ("mrs --classes 0,1,2,3,4,5,6 --cut 2", "'mrs>2'"):
        run(f"{line} --target {target}")
        assert "risk of mrs &gt; 2." in Path("study/report.html").read_text("utf-8")
    assert "needs an --image" in fail(f"{line} --target mrs --show-scans 3")


def test_explain_writes_maps_and_ids_stay_text(stroke, run):
    run(f"fit {TABLE} {CLINICAL} {IMAGE} {QUICK} --set cross_fit=0 --out m.skdtm")
    ids = ["../x", "=1+1", "a", "A", "007"]
    rewrite(lambda t: t[:5].assign(folder=t["participant_id"], participant_id=ids))
    files = f"m.skdtm {TABLE} --image 'dwi={{folder}}/dwi.nii.gz'"
    before = set(Path().iterdir())
    run(f"explain {files} --method occlusion --class 1 --out maps")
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


def test_check_describes_a_sound_cohort(stroke, run):
    output = run(f"check {TABLE} --target mrs --features sex,poor_outcome {IMAGE}")
    assert f"M ({(stroke['sex'] == 'M').sum()})" in output
    assert "8x8x8" in output
    assert "'poor_outcome' nearly determines the outcome" in output


def test_check_lists_every_fault(stroke, fail):
    rewrite(lambda t: t.assign(lab=["<5", *range(47)], onset="03/04/2021"))
    shutil.copy(stroke["dwi"].iloc[0], stroke["dwi"].iloc[1])
    line = f"check {TABLE} --target mrs --features lab,onset {IMAGE}"
    output = fail(line)
    assert f"'lab' holds '<5' in row {stroke.index[0]}" in output
    assert "'onset' holds '03/04/2021'" in output
    assert f"belong to {stroke.index[0]} and {stroke.index[1]}" in output
    Path(stroke["dwi"].iloc[2]).write_bytes(b"")
    assert f"'dwi' of {stroke.index[2]}" in fail(line)


def test_demo(tmp_path, run, fail):
    output = run(f"demo --patients 30 --out '{tmp_path}'")
    for text in ("combined", "image only", "table only", "Odds ratios", "age 1.050"):
        assert text in output
    assert (tmp_path / "report.html").is_file()
    assert "holds other data" in fail(f"demo --patients 31 --out '{tmp_path}'")


def test_a_table_without_ids(stroke, run):
    rewrite(lambda t: t.drop(columns="participant_id"))
    options = f"{TABLE} --no-id --target mrs --missing mrs=0,6 --features age"
    usable = stroke["mrs"].between(1, 5).sum()
    assert f"{usable} are usable" in run(f"fit {options} --out m.skdtm")
    run(f"predict m.skdtm {TABLE} --no-id --out p.csv")
    assert pd.read_csv("p.csv")["id"].tolist() == list(range(2, 50))


@pytest.mark.parametrize("again", ["", "--missing NIHSS=88"])
def test_a_model_remembers_the_codes_for_missing_values(stroke, run, again):
    rewrite(lambda t: t.assign(nihss=[99, 88, *t["nihss"][2:]]))
    options = "--target mrs --features age,nihss --missing Nihss=99 --missing mrs=9"
    run(f"fit {TABLE} {options} --out m.skdtm")
    X = stroke[["age"]].assign(nihss=[None, 88, *stroke["nihss"][2:]])
    expected = skdtm.DTMClassifier().fit(X, stroke["mrs"])
    assert_allclose(skdtm.load("m.skdtm").coef_, expected.coef_)
    rewrite(lambda t: t.drop(columns="mrs"))
    run(f"predict m.skdtm {TABLE} {again} --out p.csv")
    missing = pd.read_csv("p.csv")["missing_inputs"]
    assert missing[:3].tolist() == [1, int(bool(again)), 0]


def test_fusion_of_scans_genes_and_a_table(tmp_path, monkeypatch, run, fail):
    monkeypatch.chdir(tmp_path)
    cohort = make_multimodal_cohort(
        40, shape=(8, 8, 8), folder=tmp_path, missing_rate=0.2, random_state=0
    )
    rna = [name for name in cohort.genes if name.endswith("_rna")]
    genes = [name.removesuffix("_rna") for name in rna]
    Path("sets.gmt").write_text("\t".join(["first", "", *genes[:5]]))
    files = f"{TABLE} --image 'scan={{participant_id}}/scan.nii.gz'"
    options = (
        f"{files} --target outcome --features age,site --genes '*_rna' "
        "--gene-graph sets.gmt --set confounders=site --set max_epochs=1"
    )
    assert "40 are usable" in run(f"fit {options} --out m.skdtm")
    run(f"predict m.skdtm {files} --out p.csv")
    expected = skdtm.load("m.skdtm").predict_proba(cohort.frame)
    assert_allclose(pd.read_csv("p.csv")[["p_0", "p_1"]], expected, atol=1e-5)

    scanned = cohort.frame["scan"].notna()
    nowhere = (
        f"predict m.skdtm {TABLE} --image 'scan={{participant_id}}.nii' --out p.csv"
    )
    assert "leave out --image" in fail(nowhere)
    assert "without a scan" in run(f"predict m.skdtm {TABLE} --out p.csv")
    found = pd.read_csv("p.csv")[["p_0", "p_1"]]
    assert_allclose(found[~scanned.to_numpy()], expected[~scanned], atol=1e-5)
    run(f"explain m.skdtm {TABLE} --patients {scanned.idxmin()} --out unscanned")
    assert not list(Path("unscanned").glob("*.nii.gz"))

    explain = (
        f"explain m.skdtm {files} --patients {scanned.idxmax()},{scanned.idxmin()}"
    )
    for method in ("shap", "attention", "genes"):
        run(f"{explain} --method {method} --out why")
    assert len(list(Path("why").glob("*.nii.gz"))) == 2
    assert set(genes) <= set(pd.read_csv("why/genes_features.csv"))
