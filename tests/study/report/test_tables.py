"""The numbers that the tables show, against the data and other libraries."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from skdtm import DTMClassifier
from skdtm.study import describe_study
from skdtm.study.report._blocks import PALETTE, Paragraph, number
from skdtm.study.report._cohort import _characteristics
from skdtm.study.report._contents import Contents
from skdtm.study.report._words import answers
from tests.study.helpers import FEATURES, evaluate

AGE = {"name": "Age", "unit": "years"}
SEX = {"name": "Sex", "levels": {"M": "male", "F": "female"}}


def blocks(study):
    found = (block for section in Contents(study).sections for block in section.blocks)
    return {block.name: block for block in found if not isinstance(block, Paragraph)}


def cells(table):
    return {str(row[0]): list(map(str, row[1:])) for row in table.grid}


@pytest.mark.parametrize("per", [10, "sd"])
def test_ratios_are_in_the_users_words_and_steps(table, per):
    labels = {"age": AGE | {"per": per}, "sex": SEX}
    shown = blocks(
        evaluate(DTMClassifier(), table[FEATURES], table["poor"], labels=labels)
    )
    design = np.column_stack([table["age"] - 65, table["sex"] == "M"])
    fit = LogisticRegression(C=1e9, tol=1e-9).fit(design, table["poor"])
    step, name = 10, "Age, per 10 years"
    if per == "sd":
        step = table["age"].std()
        name = f"Age, per SD ({step:.3g} years)"
    ratios = cells(shown["ratios"])
    found = [ratios[name][0], ratios["Sex: male against female"][0]]
    values = [float(text.split()[0]) for text in found]
    assert values == pytest.approx(np.exp(fit.coef_[0] * [step, 1]), abs=0.002)
    (ax,) = shown["forest"].figure.axes
    assert [text.get_text() for text in ax.texts] == found and 1 in ax.get_xticks()


def test_an_ordinal_study_by_its_cut_and_by_hand(table):
    X, y = table[FEATURES], table["grade"]
    study = evaluate({"m": DTMClassifier()}, X, y, cut=1, labels={"sex": SEX})
    shown, rows = blocks(study), study.predictions.query("model == 'm'")

    men = [(table["sex"][side] == "M").sum() for side in (y > -1, y <= 1, y > 1)]
    assert [int(x.split()[0]) for x in cells(shown["cohort"])["Sex: male"]] == men
    called = (rows["p[2]"] + rows["p[3]"] > 0.5)[rows["observed"] > 1]
    sensitivity = cells(shown["metrics"])["Sensitivity for grade > 1"][0]
    assert sensitivity.startswith(number(called.mean()))
    counts = shown["confusion_at_cut"].figure.axes[0].images[0].get_array()
    assert counts[1].tolist() == [(~called).sum(), called.sum()]

    printed = cells(shown["equation_m"]).items()
    value = {
        k: float(x[0].replace("−", "-")) for k, x in printed if x[0][-1:].isdigit()
    }
    shift = value["age"] * X["age"] + value["Sex: male (sex[M])"] * (X["sex"] == "M")
    expected = DTMClassifier().fit(X, y).predict_proba(X)[:, :2].sum(axis=1)
    np.testing.assert_allclose(expit(value["y ≤ 1"] - shift), expected, atol=1e-4)


def test_the_answer_tells_of_sites_that_the_pooled_figures_hide():
    rng = np.random.default_rng(0)
    site, x = np.repeat(np.arange(5), 120), rng.normal(size=600)
    y = rng.random(600) < expit(x + 0.8 * (site - 2))
    study = evaluate(DTMClassifier(), pd.DataFrame({"x": x}), y, cv=None, site=site)
    own = study.by_site.query("metric == 'calibration_intercept'")["value"]
    assert own.min() < -1 < 1 < own.max()
    ((_, answer),) = Contents(study).answers[1]
    assert (
        f"intercept ran from {number(own.min())} to {number(own.max())}" in answer.sites
    )
    assert "at a new site, expect" in answer.sites and "too few" not in answer.sites
    assert "Prediction interval" in "".join(describe_study(study))


@pytest.mark.filterwarnings("ignore::skdtm.exceptions.SeparationWarning")
def test_the_terminal_gives_no_ratio_for_a_separated_level(table):
    X = table[["age"]].assign(coma=table["poor"] * (np.arange(len(table)) % 5 == 0))
    study = evaluate(DTMClassifier(), X, table["poor"], cv=2, n_resamples=5)
    lines = "\n".join(describe_study(study)).splitlines()
    assert ["coma", "undetermined"] in [line.split() for line in lines]


def test_table_one_fills_every_cell_and_leaves_out_genes(table):
    rng, genes = np.random.default_rng(0), ["EGFR_mut", "TP53_mut"]
    X = pd.DataFrame(rng.normal(size=(len(table), 33))).add_prefix("x")
    X = pd.DataFrame(rng.integers(2, size=(len(X), 2)), columns=genes).join(X)
    model = DTMClassifier(genes=genes, penalty=1.0)
    study = evaluate(model, X, table["poor"].to_numpy(), cv=2, n_resamples=5)
    assert study.subgroups.empty
    shown = _characteristics(study)
    assert list(cells(shown))[1:] == [f"x{j}" for j in range(30)]
    assert all(map(all, cells(shown).values()))
    assert "Gene columns (2)" in shown.caption
    assert "the table and the genes" in answers(study)[1][0].sentences[0]


def test_a_model_keeps_its_colour_in_the_saved_forest(table):
    models = {"first": LogisticRegression(C=0.001), "second": DTMClassifier()}
    shown = blocks(evaluate(models, table[["age"]], table["poor"], n_resamples=5))
    assert PALETTE[1] in shown["forest"].svg.decode()
    assert PALETTE[0] not in shown["forest"].svg.decode()
    assert {"confusion", "confusion_second"} < set(shown)


def test_each_nonlinear_column_gets_a_curve(table):
    model = DTMClassifier(nonlinear=FEATURES, max_epochs=1)
    study = evaluate({"m": model}, table[FEATURES], table["poor"], cv=2, n_resamples=5)
    axes = blocks(study)["curves_m"].figure.axes
    for ax, column in zip(axes, FEATURES, strict=True):
        expected = study.curves.loc[study.curves["column"] == column, "ratio"]
        np.testing.assert_allclose(ax.lines[0].get_ydata(), expected)
        assert ax.get_xlabel() == column and 1 in ax.get_yticks()
