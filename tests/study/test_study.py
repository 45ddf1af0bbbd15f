from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import LeaveOneOut, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from statsmodels.stats.multitest import multipletests

import skdtm
from skdtm import DTMClassifier
from skdtm.exceptions import DataError
from skdtm.metrics import delong_test
from skdtm.study import Study, _archive
from skdtm.study.plan._outcomes import Classes
from skdtm.study.results._ratios import brant_test

evaluate = partial(skdtm.evaluate, cv=3, n_resamples=30, explainer=None)
DATA = Path(__file__).parent / "data"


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


def test_ratios_adjust_for_held_out_image_scores(stroke, dtm):
    X, y = stroke[["dwi", "age"]], stroke["poor_outcome"]
    ratios = evaluate({"dtm": dtm}, X, y).odds_ratios.set_index("imaging")
    scores = np.zeros(len(X))
    for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y):
        dtm.set_params(random_state=0, cross_fit=0).fit(X.iloc[train], y.iloc[train])
        held_out = dtm.network_score(X.iloc[test])
        scores[test] = (held_out - held_out.mean()) / held_out.std()
    for imaging, design in {True: X.assign(dwi=scores), False: X[["age"]]}.items():
        fit = sm.Logit(y, sm.add_constant(design)).fit(disp=False)
        assert ratios.loc[imaging, ["coef", "se"]].tolist() == pytest.approx(
            [fit.params["age"], fit.bse["age"]], rel=1e-4
        )


@pytest.mark.filterwarnings("ignore::skdtm.exceptions.SeparationWarning")
def test_leave_one_out_ratios_are_adjusted_too(stroke, dtm):
    X, y = stroke[["dwi", "age"]][:12], np.arange(12) % 2
    coef = evaluate(dtm, X, y, cv=LeaveOneOut()).odds_ratios["coef"]
    assert coef[0] != pytest.approx(coef[1], rel=1e-3)


def test_no_ratio_is_called_adjusted_without_image_scores(stroke, dtm):
    model = CalibratedClassifierCV(dtm, cv=2)
    study = evaluate(model, stroke[["dwi", "age"]], stroke["poor_outcome"], cv=2)
    assert study.odds_ratios.empty


def test_brant_test_holds_its_level_and_finds_the_guilty_term():
    rng, outcome = np.random.default_rng(0), Classes("y", [0, 1, 2], 0)

    def p_values(n, tilt):
        X = pd.DataFrame({"fair": rng.normal(size=n), "guilty": rng.random(n)})
        odds = X.sum(axis=1).to_numpy()[:, None] - [-0.5, 1.5]
        odds[:, 0] += tilt * X["guilty"]
        y = (rng.random((n, 1)) < expit(odds)).sum(axis=1)
        return brant_test(X, outcome, y).set_index("term")

    chance = [p_values(300, 0).loc["all terms", "chi2"] for _ in range(60)]
    assert np.mean(chance) == pytest.approx(2, abs=0.6)
    tilted = p_values(3000, 1.5)
    assert tilted.loc["guilty", "p"] < 1e-4 < 0.01 < tilted.loc["fair", "p"]
    assert np.log(tilted.loc["guilty", ["ratio[> 0]", "ratio[> 1]"]].tolist()) == (
        pytest.approx([2.5, 1], abs=0.4)
    )


def test_a_saved_study_is_the_same_and_holds_no_features(table, tmp_path):
    X, y = table[["age", "sex"]].assign(age=table["age"] + 0.0123), table["grade"]
    study = evaluate(DTMClassifier(), X[:160], y[:160], test=(X[160:], y[160:]))
    study.save(tmp_path / "study.npz")
    loaded = Study.load(tmp_path)
    for a, b in [(study, loaded), (study.outside, loaded.outside)]:
        assert (a.outcome, a.models, a.settings) == (b.outcome, b.models, b.settings)
        for name in ("metrics", "predictions", "subgroups"):
            pd.testing.assert_frame_equal(getattr(a, name), getattr(b, name))
        pd.testing.assert_frame_equal(a.compare(), b.compare())
    with np.load(tmp_path / "study.npz") as arrays:
        content = b"".join(array.tobytes() for array in arrays.values())
    # Quartiles of an even count are interpolated, but a few may fall on a value.
    assert sum(age.tobytes() in content for age in X["age"].unique()) <= 6


@pytest.mark.parametrize("path", sorted(DATA.glob("*.npz")), ids=lambda path: path.name)
def test_studies_saved_by_earlier_versions_open(path, tmp_path):
    study = Study.load(path)
    expected = pd.read_csv(path.with_suffix(".csv"), keep_default_na=False)
    found = expected.merge(study.metrics, on=["model", "metric"])
    assert len(found) == len(expected) > 0
    np.testing.assert_allclose(found["value_x"], found["value_y"])
    assert study.compare()["p"].notna().any()
    page = study.to_html(tmp_path / "report.html", scans=bool(study.maps))
    assert study.outcome.name in page.read_text(encoding="utf-8")


def test_the_current_format_has_a_fixture():
    assert list(DATA.glob(f"*_format_{_archive.FORMAT}.npz"))


def test_other_files_are_refused(study, tmp_path, monkeypatch):
    path = tmp_path / "study.npz"
    study.save(path)
    whole = path.read_bytes()
    for content in (b"", b"model,metric", whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(DataError, match="damaged, or is not a study"):
            Study.load(path)
    np.savez(path, header=np.array([print], dtype=object))
    with pytest.raises(DataError, match="damaged, or is not a study"):
        Study.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(_archive, "FORMAT", _archive.FORMAT + 1)
        study.save(path)
    with pytest.raises(DataError, match="Upgrade skdtm"):
        Study.load(path)
