import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.naive_bayes import GaussianNB
from statsmodels.stats.multitest import multipletests

from skdtm import DTMClassifier
from skdtm.exceptions import DataError
from skdtm.metrics import delong_test
from tests.study.helpers import evaluate


@pytest.fixture
def study(table):
    X = table[["age"]].assign(male=table["sex"] == "M")
    models = {"dtm": DTMClassifier(), "bayes": GaussianNB()}
    return evaluate(models, X, table["poor"], n_resamples=2000)


def risk(study, model):
    return study.predictions.set_index("id").query("model == @model")["p[1]"]


def test_comparisons_are_paired_and_corrected(study, table):
    found = study.compare("bayes", "dtm").set_index("metric")
    y, a, b = table["poor"], risk(study, "bayes"), risk(study, "dtm")
    delong = delong_test(y, a, b)
    assert found.loc["auc", "test"] == "DeLong"
    assert found.loc["auc", ["difference", "ci_low", "ci_high", "p"]].tolist() == (
        pytest.approx([*delong.difference, delong.p])
    )
    gaps = np.log(np.where(y, b / a, (1 - b) / (1 - a)))
    assert found.loc["nll", "difference"] == pytest.approx(gaps.mean())
    width = found.loc["nll", "ci_high"] - found.loc["nll", "ci_low"]
    assert width == pytest.approx(3.92 * gaps.std() / np.sqrt(len(y)), rel=0.06)

    everything = study.compare()
    assert set(everything["model"] + "/" + everything["against"]) == {
        "dtm/null",
        "bayes/dtm",
    }
    expected = multipletests(everything["p"], method="holm")[1]
    np.testing.assert_allclose(everything["p_adjusted"], expected)
    with pytest.raises(DataError, match="no model 'cnn'; it has 'dtm'"):
        study.compare("cnn")


def test_subgroups_score_their_own_rows(study, table):
    old = (table["age"] > 65).rename("old")
    found = study.by_subgroup(old[::-1]).set_index(["level", "model", "metric"])[
        "value"
    ]
    pair = table["poor"][old], risk(study, "dtm")[old]
    assert found["True", "dtm", "auc"] == pytest.approx(roc_auc_score(*pair))
    assert found["True", "dtm", "nll"] == pytest.approx(log_loss(*pair))
    men = study.subgroups.query("column == 'male' and level == '1'")
    assert set(men["n"]) == {(table["sex"] == "M").sum()}


def test_referral_removes_the_least_certain(study, table):
    found = study.referral().query("model == 'dtm'").set_index("n_kept")["accuracy"]
    p = risk(study, "dtm")
    right = ((p > 0.5) == table["poor"])[(p - 0.5).abs().sort_values().index]
    assert found[240] == pytest.approx(right.mean())
    assert found[120] == pytest.approx(right[120:].mean())
