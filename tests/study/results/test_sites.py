import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit, ndtri
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline

from skdtm import (
    DTMClassifier,
    DTMRegressor,
    MultimodalFusionClassifier,
    SurvivalCNNRegressor,
    survival_target,
)
from skdtm.exceptions import DataError
from skdtm.study import Study
from skdtm.study.report import _sites
from skdtm.study.results._sites import pool_sites
from tests.study.helpers import evaluate, rows, values

OFFSETS = {"north": -1.0, "east": -0.3, "south": 0.3, "west": 1.0, "Dr Solo": 0.0}


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    site = np.repeat(list(OFFSETS), [300, 300, 300, 300, 3])
    frame = pd.DataFrame({"x": rng.normal(size=len(site)).round(2), "hospital": site})
    frame["shift"] = frame["x"] + frame["hospital"].map(OFFSETS)
    return frame.assign(poor=(rng.random(len(site)) < expit(frame["shift"])) * 1)


@pytest.fixture(scope="module")
def study(cohort):
    X, y = cohort[["x", "hospital"]], cohort["poor"]
    options = {"site": "hospital", "cv": None, "n_resamples": 400}
    return evaluate({"dtm": DTMClassifier()}, X, y, **options)


def test_each_site_is_held_out_and_scored_as_by_hand(study):
    assert study.models["dtm"]["columns"] == ["x"]
    assert study.settings["n_folds"] == 5
    table = study.by_site.set_index(["site", "metric"])
    for site, part in rows(study, "dtm").groupby("site"):
        assert part["fold"].nunique() == 1
        if len(part) < 10:
            assert table.loc[site, "value"].isna().all()
            continue
        y, z = part["observed"], logit(part["p[1]"])
        level = sm.GLM(y, np.ones(len(y)), sm.families.Binomial(), offset=z).fit()
        slope = sm.Logit(y, sm.add_constant(z)).fit(disp=0).params.iloc[1]
        expected = [roc_auc_score(y, z), slope, level.params.iloc[0]]
        np.testing.assert_allclose(table.loc[site, "value"], expected, atol=1e-5)
        found = table.loc[site, "calibration_intercept"]
        assert found["se"] == pytest.approx(level.bse.iloc[0], rel=0.2)
        assert (found["n"], found["events"]) == (len(y), y.sum())


def test_the_summary_shows_what_pooling_hides(study):
    assert abs(values(study, "dtm")["calibration_intercept"]) < 0.1
    pooled = study.across_sites.set_index("metric")
    level, auc = pooled.loc["calibration_intercept"], pooled.loc["auc"]
    assert level["pi_low"] < -1 < 1 < level["pi_high"]
    assert level["i2"] > 0.9
    assert level["n_sites"] == 4
    assert 0.5 < auc["pi_low"] < auc["ci_low"] < auc["value"] < auc["pi_high"] < 1


def test_sites_that_rank_perfectly_are_pooled_too():
    rng, found = np.random.default_rng(0), []
    sizes = {"model": "m", "metric": "auc", "n": 20, "events": 10}
    for _ in range(60):
        true, new = expit(rng.normal(logit(0.95), 0.5, (2, 12, 1, 1)))
        cases = rng.normal(2**0.5 * ndtri(true), 1, (12, 10, 1))
        ahead = cases > rng.normal(size=(12, 1, 10))
        se = np.sqrt((ahead.mean(1).var(1) + ahead.mean(2).var(1)) / 10)
        sites = pd.DataFrame({"value": ahead.mean((1, 2)), "se": se, **sizes})
        row = pool_sites(sites).iloc[0]
        inside = np.mean((row.pi_low < new) & (new < row.pi_high))
        found.append([row.n_sites, row.value, row.ci_low < 0.95 < row.ci_high, inside])
    n_sites, value, *coverage = np.mean(found, axis=0)
    assert n_sites == 12
    assert value == pytest.approx(0.95, abs=0.012)
    assert min(coverage) > 0.9


def test_the_section_names_no_small_site(study, tmp_path):
    study.save(tmp_path / "study.npz")
    text, summary, forest, table = _sites.sites(Study.load(tmp_path)).blocks
    assert "Each of 5 sites" in text.parts[0]
    assert b"Prediction interval" in summary.csv
    assert len(summary.rows) == 4
    said = _sites.spread(study, "dtm")
    assert "over 4 sites. That is too few" in said and "site, expect" not in said
    assert b"north" in forest.svg
    assert b"north" in table.csv
    assert table.csv.count(b"not shown") == 2  # or the total would give its size away
    assert b"Solo" not in forest.svg + table.csv + table.data.to_csv().encode()


def test_the_site_is_no_feature_however_it_is_given(cohort):
    code = pd.factorize(cohort["hospital"])[0]
    X, y = cohort[["x"]].assign(code=code), cohort["poor"]
    picks = make_column_transformer(("passthrough", ["x", "code"]))
    model = {"lr": make_pipeline(picks, LogisticRegression())}
    test = X[:50].drop(columns="code"), y[:50]
    study = evaluate(model, X[50:], y[50:], site=code[50:], test=test)
    assert all("code" not in model["columns"] for model in study.models.values())
    assert study.settings["n_folds"] == 3
    assert not study.settings["site_folds"]
    assert study.outside.by_site.empty
    assert evaluate(model, X, y, site="code", cv=GroupKFold(2)).settings["site_folds"]


def test_the_site_may_be_a_confounder(cohort):
    X, y = cohort[["x", "hospital"]][:1200:20], cohort["poor"][:1200:20]
    model = MultimodalFusionClassifier(confounders=["hospital"], max_epochs=1)
    study = evaluate({"m": model}, X, y, site="hospital", cv=2)
    assert all("hospital" not in model["columns"] for model in study.models.values())
    search = GridSearchCV(model, {"confounders": [None, ["hospital"]]})
    with pytest.raises(DataError, match="a model for each choice"):
        evaluate(search, X, y, site="hospital")


@pytest.mark.parametrize("kind", ["survival", "number"])
def test_other_outcomes_find_the_planted_offsets(cohort, kind):
    rng, shift = np.random.default_rng(1), cohort["shift"].to_numpy()
    model, y = DTMRegressor(), shift + rng.normal(size=len(shift))
    if kind == "survival":
        time, end = rng.exponential(np.exp(-shift)), rng.exponential(3, len(shift))
        model, y = (
            SurvivalCNNRegressor(),
            survival_target(time.clip(0, end), time < end),
        )
    study = evaluate(model, cohort[["x"]], y, site=cohort["hospital"], cv=None)
    found = study.by_site.query("metric == 'calibration_intercept'").dropna(subset="se")
    assert found.sort_values("value")["site"].tolist() == list(OFFSETS)[:4]
    assert study.across_sites["pi_low"].notna().all()
    assert len(_sites.sites(study).blocks) == 4


def test_unusable_sites_are_refused(cohort):
    X, y, site = cohort[["x"]], cohort["poor"], cohort["hospital"]
    for message, given in {
        "no column 'centre'": "centre",
        "missing in row 7": site.mask(site.index == 7, " "),
        "none to compare": np.where(y, "North", "north "),
        "site has 10": site[:10].to_numpy(),
    }.items():
        with pytest.raises(DataError, match=message):
            evaluate(DTMClassifier(), X, y, site=given)
