import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import skdtm
from skdtm.datasets import make_multimodal_cohort
from skdtm.study import Study
from tests.cli.helpers import CLINICAL, IMAGE, QUICK, TABLE, rewrite


def test_fit_and_predict_are_logistic_regression(stroke, run):
    output = run(f"fit {TABLE} --target 'mrs>2' --features age,sex,nihss --out m.skdtm")
    run(f"predict m.skdtm {TABLE} --out p.csv")
    reference = smf.logit("poor_outcome ~ age + sex + nihss", stroke).fit(disp=0)
    found = pd.read_csv("p.csv", index_col="id")
    assert_allclose(found.loc[stroke.index, "p_1"], reference.predict(), atol=1e-6)
    assert (found["predicted"] == (found["p_1"] > 0.5)).all()
    assert f"{np.exp(reference.params['age']):.4g}" in output
    assert "exp(-coef)" not in output


def test_evaluate_with_scans(stroke, run):
    shutil.rmtree(stroke.index[0])
    output = run(f"evaluate {TABLE} {CLINICAL} {IMAGE} {QUICK} --cv 2 --out study")
    assert "47 held out, 1 left out" in output
    assert "Odds ratios" in output
    assert set(pd.read_csv("study/predictions.csv")["id"]) == set(stroke.index[1:])
    assert "dtm" in set(pd.read_csv("study/metrics.csv")["model"])
    assert stroke.index[1] not in Path("study/report.html").read_text("utf-8")


def test_survival_with_repeated_patients(stroke, run):
    days = np.random.default_rng(0).exponential(300, 48).round() + 1
    censored = np.arange(48) % 4 == 0
    rewrite(lambda t: pd.concat([t.assign(days=days, censorship=censored * 1)] * 2))
    options = f"{TABLE} --repeated --target days --event censorship=0 --features age"
    assert "72 events" in run(f"check {options}")
    run(f"evaluate {options} --cv 2 --out study")
    folds = pd.read_csv("study/predictions.csv").groupby("id")["fold"]
    assert (folds.nunique() == 1).all()

    assert "the ratio is exp(-coef)" in run(f"fit {options} --out m.skdtm")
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
    assert "given for scan" in run(f"predict m.skdtm {TABLE} --out p.csv")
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


def test_nested_parameters_reach_the_saved_model(stroke, run):
    nested = "--set optimizer__weight_decay=0.25 --set augment__rotation=3"
    run(f"fit {TABLE} {CLINICAL} {IMAGE} {QUICK} {nested} --set cross_fit=0 --out m")
    found = skdtm.load("m").get_params()
    assert (found["optimizer__weight_decay"], found["augment__rotation"]) == (0.25, 3)


def test_an_outcome_with_decimals_is_continuous(stroke, run):
    y = stroke["age"] / 7 - stroke["nihss"] + np.random.default_rng(0).normal(size=48)
    rewrite(lambda t: t.assign(score=y.to_numpy()))
    run(f"fit {TABLE} --target score --features age,nihss --out m.skdtm")
    run(f"predict m.skdtm {TABLE} --out p.csv")
    X, found = stroke[["age", "nihss"]], pd.read_csv("p.csv")
    expected = skdtm.DTMRegressor().fit(X, y)
    assert_allclose(found["predicted"], expected.predict(X), atol=1e-3)
    assert_allclose(
        found[["low_90", "high_90"]], expected.predict_interval(X), atol=1e-3
    )


def test_sites_subgroups_and_labels_reach_the_report(stroke, run, fail):
    rewrite(lambda t: t.assign(hospital=t.index % 3 + 1))
    Path("words.toml").write_text(
        'AGE = {name = "Age at onset", unit = "years", per = 10}\n'
        'nihss = "Not in this study"\nmrs = "Rankin scale"\nsex = "Recorded sex"'
    )
    line = (
        f"evaluate {TABLE} --target 'mrs>2' --features age --site hospital "
        "--subgroups sex --labels words.toml --title Trial --out study"
    )
    run(line)
    study = Study.load("study")
    folds = study.predictions.query("model == 'dtm'").set_index("id")["fold"]
    assert folds[stroke.index].groupby(np.arange(48) % 3).nunique().tolist() == [1] * 3
    assert study.odds_ratios["term"].tolist() == ["age"]
    assert study.labels == {
        "age": {"name": "Age at onset", "unit": "years", "per": 10},
        "mrs > 2": "Rankin scale > 2",
        "sex": "Recorded sex",
    }
    assert "<h1>Trial" in Path("study/report.html").read_text("utf-8")
    assert Path("study/report.docx").exists() and list(Path("study").glob("*/*.svg"))
    Path("words.toml").write_text('agee = "Age"')
    assert "'agee'" in fail(line)
    Path("words.toml").write_text("age: Age")
    assert "not valid TOML" in fail(line)
