import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from sklearn import metrics as sk
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    PredefinedSplit,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC
from sksurv.linear_model import CoxPHSurvivalAnalysis
from xgboost import XGBClassifier

import skdtm
from skdtm import DTMClassifier, SurvivalCNNRegressor, survival_target
from skdtm import metrics as ours
from skdtm.datasets import make_multimodal_cohort
from skdtm.exceptions import DataError, DataWarning
from skdtm.io import read_table, scan_column
from skdtm.study.report._words import answers, attrition

evaluate = partial(skdtm.evaluate, cv=3, n_resamples=30, explainer=None)
FEATURES = ["age", "sex"]


def values(study, model):
    return study.metrics.set_index(["model", "metric"]).loc[model, "value"]


def rows(study, model):
    return study.predictions[study.predictions["model"] == model]


def test_predictions_are_those_of_cross_val_predict(table):
    X, y = table[FEATURES], table["grade"]
    study = evaluate({"dtm": DTMClassifier()}, X, y)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    expected = cross_val_predict(
        DTMClassifier(), X, y, cv=folds, method="predict_proba"
    )
    found = rows(study, "dtm")
    np.testing.assert_allclose(found.filter(like="p["), expected)
    assert found["id"].tolist() == X.index.tolist()
    assert values(study, "dtm")["nll"] == pytest.approx(sk.log_loss(y, expected))
    assert list(study.metrics) == ["model", "metric", "value", "ci_low", "ci_high"]
    assert list(study.models) == ["dtm", "null"]
    assert study.outcome.kind == "ordinal"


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
    assert dtm.random_state is None and dtm.cross_fit == 3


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


def test_scans_in_an_array_are_held_against_the_null(quick):
    scans = np.random.default_rng(0).normal(size=(16, 6, 6, 6))
    study = evaluate(DTMClassifier(**quick), scans, np.arange(16) % 2, cv=2)
    assert study.models["DTMClassifier"]["baseline"] == "null"
    assert study.models["DTMClassifier"]["scans"] == ["image0"]


def test_all_models_lose_the_same_patients_who_are_compared(stroke, dtm):
    X, y = stroke[["dwi", *FEATURES]].copy(), stroke["poor_outcome"].astype(object)
    oldest = X["age"].nlargest(6).index
    X.loc[oldest, "dwi"] = None
    unknown = X.index.difference(oldest)[:2]
    y[unknown] = [None, " n/a"]
    study = evaluate({"dtm": dtm, "table": DTMClassifier()}, X, y)

    reasons = study.excluded.set_index("id")["reason"].to_dict()
    assert reasons == dict.fromkeys(oldest, "no scan") | dict.fromkeys(
        unknown, "no outcome"
    )
    for name in study.models:
        assert set(rows(study, name)["id"]) == set(X.index) - set(reasons)
    assert study.outcome.labels == [0, 1]
    age = study.cohort[study.cohort["column"] == "age"].set_index("group")
    assert age.loc["no scan", "median"] == X.loc[oldest, "age"].median()
    assert age.loc["no scan", "smd"] > 1
    assert np.isnan(age.loc["no outcome", "median"])  # it would show two patients
    assert "poor_outcome = 1" not in attrition(study)[1]  # all but one of six had it


def test_the_outcome_of_those_without_a_scan_is_compared(stroke, dtm):
    X, y = stroke[["dwi", "age"]].copy(), np.r_[[1] * 15, [0] * 5, [0, 1] * 14]
    X.iloc[:20, 0] = None
    words = attrition(evaluate(dtm, X, y, cv=2))[0]
    assert "75% had outcome = 1, against 50%" in words


def test_given_splits_count_the_rows_of_the_user(table):
    y = table["poor"].mask(np.arange(len(table)) < 10)
    fold = np.arange(len(table)) % 3
    for cv in (PredefinedSplit(fold), PredefinedSplit(fold).split()):
        found = rows(evaluate(DTMClassifier(), table[FEATURES], y, cv=cv), "null")
        assert found["fold"].tolist() == fold[10:].tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"n_repeats": 3},
        {"cv": ShuffleSplit(3, test_size=0.4)},
        {"cv": TimeSeriesSplit(3)},
    ],
)
def test_repeats_are_scored_apart_and_averaged(table, options):
    study = evaluate({"m": DTMClassifier()}, table[FEATURES], table["poor"], **options)
    repeats = rows(study, "m").groupby("repeat")
    aucs = [sk.roc_auc_score(part["observed"], part["p[1]"]) for _, part in repeats]
    assert values(study, "m")["auc"] == pytest.approx(np.mean(aucs))
    assert all(part["row"].is_unique for _, part in repeats)
    gap = study.compare("m", "null", "auc")["difference"].item()
    assert gap == pytest.approx(np.mean(aucs) - values(study, "null")["auc"])


class Spy(ClassifierMixin, BaseEstimator):
    """Refuses to predict a patient, told by the first column, whom it was fitted on."""

    def fit(self, X, y):
        self.classes_, self.seen_ = np.unique(y), set(X.iloc[:, 0])
        assert "patient" not in X
        return self

    def predict_proba(self, X):
        assert not self.seen_ & set(X.iloc[:, 0])
        return np.full((len(X), 2), 0.5)

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


@pytest.mark.parametrize("how", ["array", "column", "index", "model"])
def test_patients_stay_whole_in_outer_and_inner_splits(table, how):
    table = table.assign(age=np.arange(len(table))).iloc[np.arange(480) % 240]
    X, y, groups = table[["age"]], table["poor"].to_numpy(), None
    models = {"search": GridSearchCV(Spy(), {}, cv=2, error_score="raise")}
    if how != "index":
        X = X.reset_index()[["age", "patient"]]
        groups = {"array": X["patient"].to_numpy(), "column": "patient"}.get(how)
        X = X[["age"]] if how == "array" else X
    if how == "model":
        models["dtm"] = DTMClassifier(group="patient")
    study = evaluate(models, X, y, groups=groups)
    assert (study.predictions.groupby("group")["fold"].nunique() == 1).all()


def test_groups_reach_a_model_behind_a_search_or_sampler(table):
    twice = table.iloc[np.arange(480) % 240]
    models = {
        "search": GridSearchCV(DTMClassifier(threshold="gmean"), {}, cv=2),
        "sampled": make_sampling_pipeline(RandomOverSampler(), DTMClassifier()),
    }
    study = evaluate(models, twice[FEATURES], twice["poor"])
    once = DTMClassifier().fit(table[FEATURES], table["poor"]).summary()
    errors = study.odds_ratios.set_index(["model", "term"])["se"]
    np.testing.assert_allclose(errors["search"], once["se"], rtol=0.1)


class InnerSpy(Spy):
    """Insists on being told the patient behind each row, as its own split would."""

    def __init__(self, group=None):
        self.group = group

    def fit(self, X, y, groups=None):
        told = pd.Series(np.asarray(X[self.group] if self.group else groups))
        patient = np.asarray(X)[:, 0]
        assert told.nunique() == len(set(patient)) < len(X)
        assert (told.groupby(patient).nunique() == 1).all()
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.full((len(X), 2), 0.5)


def searched(model):
    return GridSearchCV(model, {}, cv=2, error_score="raise")


@pytest.fixture
def visits(table):
    twice = table.assign(age=np.arange(240.0)).iloc[np.arange(480) % 240]
    return twice[["age"]], twice["poor"]


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), InnerSpy()),
        searched(InnerSpy()),
        searched(make_pipeline(StandardScaler(), InnerSpy())),
        make_pipeline(StandardScaler(), searched(InnerSpy())),
        make_sampling_pipeline(RandomOverSampler(), InnerSpy()),
        searched(make_sampling_pipeline(RandomOverSampler(), InnerSpy())),
    ],
)
def test_the_innermost_split_is_told_the_patients(visits, model):
    assert len(rows(evaluate({"m": model}, *visits), "m")) == 480


@pytest.mark.parametrize(
    ("model", "hidden"),
    [
        (make_sampling_pipeline(SMOTE(), InnerSpy()), "InnerSpy"),
        (make_sampling_pipeline(RandomOverSampler(), searched(Spy())), "GridSearchCV"),
    ],
)
def test_a_split_that_cannot_be_told_the_patients_is_refused(visits, model, hidden):
    with pytest.raises(DataError, match=f"steps around {hidden} hide"):
        evaluate(model, *visits)


@pytest.mark.parametrize("text", [False, True])
def test_a_column_passed_as_groups_is_no_feature(table, text):
    patient = pd.Series(np.arange(240) // 8, table.index)
    X = table[["age"]].assign(who=patient.map("p{}".format) if text else patient)
    study = evaluate({"m": DTMClassifier()}, X, table["poor"], groups=X["who"])
    assert study.models["m"]["columns"] == ["age"]
    assert "who" not in set(study.cohort["column"])
    by_index = X.set_index("who", drop=False)
    study = evaluate({"m": DTMClassifier()}, by_index, table["poor"].to_numpy())
    assert study.models["m"]["columns"] == ["age"]


def test_row_numbers_of_two_files_are_not_patients(table, tmp_path):
    table[:160].to_csv(tmp_path / "a.csv")
    table[160:].to_csv(tmp_path / "b.csv")
    a, b = read_table(tmp_path / "a.csv"), read_table(tmp_path / "b.csv")
    test = b[FEATURES], b["poor"]
    study = evaluate(DTMClassifier(), a[FEATURES], a["poor"], test=test)
    assert len(rows(study.outside, "null")) == 80


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_patient_on_both_sides_is_refused(table):
    twice = table.iloc[np.arange(480) % 240]
    with pytest.raises(DataError, match=r"Patient p000.* both sides"):
        evaluate(DTMClassifier(), twice[FEATURES], twice["poor"], cv=KFold(2))
    with pytest.raises(DataError, match="KFold inside GridSearchCV"):
        search = GridSearchCV(DTMClassifier(), {}, cv=KFold(2))
        evaluate(search, twice[FEATURES], twice["poor"])
    with pytest.raises(DataError, match=r"Patient 5 is on both sides"):
        split = (np.arange(6), np.arange(5, 9))
        evaluate(
            DTMClassifier(), table[["age"]].to_numpy(), table["poor"].values, cv=[split]
        )
    with pytest.raises(DataError, match=r"Patient p100.* outside cohort"):
        X, y = table[FEATURES], table["poor"]
        evaluate(DTMClassifier(), X[:101], y[:101], test=(X[100:], y[100:]))


def test_identical_scans_are_refused_unless_empty(stroke, dtm, tmp_path):
    X, y = stroke[["dwi", "age"]].copy(), stroke["poor_outcome"]
    copy = tmp_path / "copy.nii.gz"
    shutil.copy(X["dwi"].iloc[0], copy)
    X.iloc[-1, 0] = str(copy)
    with pytest.raises(DataError, match=f"Identical.*{X.index[0]} and {X.index[-1]}"):
        evaluate(dtm, X, y, cv=KFold(2))

    masks = np.random.default_rng(0).random((48, 6, 6, 6)) < 0.2
    masks[::2] = False
    study = evaluate(dtm, X.assign(dwi=scan_column(masks)), y, cv=KFold(2))
    assert study.excluded.empty


def test_every_unreadable_scan_is_named_before_training(stroke, dtm):
    X = stroke[["dwi", "age"]].copy()
    X.iloc[[0, -1], 0] = ["gone.nii.gz", "lost.nii.gz"]
    with pytest.raises(DataError, match=r"(?s)gone.*lost"):
        evaluate(dtm, X, stroke["poor_outcome"], cv=KFold(2))


@pytest.mark.filterwarnings("ignore::skdtm.exceptions.SeparationWarning")
@pytest.mark.parametrize(
    ("outcome", "leak"),
    [
        ("poor", lambda t: t["grade"]),
        ("grade", lambda t: t["poor"].map({0: "home", 1: "ward"})),
        ("poor", lambda t: t["age"].where(t["poor"] == 1)),
    ],
)
def test_a_column_that_gives_the_outcome_away_is_flagged(table, outcome, leak):
    X = table[FEATURES].assign(later=leak(table))
    with pytest.warns(DataWarning, match="'later' nearly determines"):
        study = evaluate(DTMClassifier(), X, table[outcome])
    assert study.flags["column"].tolist() == ["later"]


def test_outside_cohort_is_scored_by_a_fit_on_everyone(table):
    X, y = table[FEATURES].assign(sex=table["sex"].astype("category")), table["poor"]
    test = X[160:].iloc[:, ::-1], y[160:].mask(X["age"][160:] > 80)
    study = evaluate({"m": DTMClassifier()}, X[:160], y[:160], test=test)
    kept = test[1].notna()
    expected = DTMClassifier().fit(X[:160], y[:160]).predict_proba(test[0][kept])
    np.testing.assert_allclose(rows(study.outside, "m")["p[1]"], expected[:, 1])
    assert len(study.outside.excluded) == (~kept).sum() > 0
    without = evaluate({"m": DTMClassifier()}, X[:160], y[:160])
    pd.testing.assert_frame_equal(study.metrics, without.metrics)


def test_text_classes_follow_their_declared_order(table):
    names = np.array(["none", "mild", "severe", "dead"])
    X, y = table[FEATURES], names[table["grade"]]
    expected = evaluate({"m": DTMClassifier()}, X, table["grade"], cut=2)
    ordered = pd.Series(pd.Categorical(y, names, ordered=True), X.index)
    for model, labels in [
        (DTMClassifier(classes=names), y),
        (DTMClassifier(), ordered),
    ]:
        study = evaluate({"m": model}, X, labels, cut="severe")
        np.testing.assert_allclose(values(study, "m"), values(expected, "m"))
    with pytest.raises(DataError, match="order of the classes"):
        evaluate(DTMClassifier(), X, y)


@pytest.mark.filterwarnings("ignore::skdtm.exceptions.SeparationWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("common", [1, 3])
def test_a_class_of_one_patient_breaks_nothing(table, common, tmp_path):
    y = table["grade"].clip(upper=common - 1).to_numpy(copy=True)
    y[7] = common
    models = {"dtm": DTMClassifier(), "logistic": LogisticRegression(max_iter=500)}
    study = evaluate(models, table[["age"]], y)
    proba = study.predictions.filter(like="p[")
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    assert rows(study, "dtm")[f"p[{common}]"].iloc[7] == pytest.approx(0.5 / 161)
    assert np.isfinite(study.compare(metrics="nll")["p"]).all()


def test_survival_metrics_match_their_plain_functions(table):
    rng = np.random.default_rng(0)
    time = np.ceil(rng.exponential(500 * np.exp((65 - table["age"]) / 15)))
    outcome = pd.DataFrame({"time": time, "event": rng.random(240) < 0.7}, table.index)
    outcome.iloc[:3, 0] = np.nan
    models = {"ours": SurvivalCNNRegressor(), "cox": CoxPHSurvivalAnalysis()}
    study = evaluate(
        models, table[["age"]], outcome, cv=ours.EventStratifiedKFold(3), cut=365
    )
    assert len(study.excluded) == 3

    found, times = rows(study, "ours"), study.outcome.times
    y, curves = (
        survival_target(found["time"], found["event"]),
        found.filter(like="surv"),
    )
    brats = ours.brats_metrics(y, found["predicted"])
    at_cut = found["survival[365]"]
    expected = {
        "c_index": ours.concordance_index(y, found["risk"]),
        "uno_c_index": ours.uno_concordance_index(y, found["risk"], tau=times[-1]),
        "auc_at_cut": ours.time_dependent_auc(y, 1 - at_cut, 365).item(),
        "integrated_brier": ours.integrated_brier_score(y, curves, times),
        "brier_at_cut": ours.brier_scores(y, at_cut, 365).item(),
        "brats_accuracy": brats["accuracy"],
        **brats[["mse", "median_se", "std_se", "spearman"]],
    }
    assert values(study, "ours")[list(expected)].to_dict() == pytest.approx(expected)
    assert values(study, "ours")["nll"] < values(study, "null")["nll"]
    by_age = ours.concordance_index(y, table["age"][3:])
    assert values(study, "cox")[["c_index", "integrated_brier"]].tolist() == (
        pytest.approx([by_age, expected["integrated_brier"]], abs=0.005)
    )
    assert set(study.odds_ratios["kind"]) == {"hazard ratio"}


def test_fusion_keeps_patients_without_a_scan(tmp_path):
    data = make_multimodal_cohort(40, shape=(8, 8, 8), missing_rate=0.2, random_state=0)
    X, y = data.frame[["scan", "age", *data.genes]], np.arange(40) % 2
    model = skdtm.MultimodalFusionClassifier(
        "scan", genes=data.genes, gene_graph=data.gene_graph, max_epochs=1
    )
    study = evaluate({"m": model}, X, y, cv=2, explainer="auto", out=tmp_path)
    assert study.excluded.empty and study.models["m"]["same_model"]
    assert study.maps["m"]["method"] == "AttentionRelevance"
    assert sorted(study.maps["m"]["rows"]) == np.flatnonzero(X["scan"].notna()).tolist()


def test_a_wide_table_of_noise_gives_no_easy_baseline():
    X = np.random.default_rng(0).normal(size=(150, 100))
    study = evaluate(LogisticRegression(), X, np.arange(150) % 3)
    nll = study.metrics.query("metric == 'nll'").set_index("model")["value"]
    assert nll["table only"] < nll["null"] + 0.05 < nll["LogisticRegression"]


def test_any_regressor_can_be_studied(table):
    study = evaluate({"m": LinearRegression()}, table[["grade"]], table["age"])
    pair = rows(study, "m")["observed"], rows(study, "m")["predicted"]
    assert values(study, "m")[["mse", "r2", "mae"]].tolist() == pytest.approx(
        [f(*pair) for f in (sk.mean_squared_error, sk.r2_score, sk.mean_absolute_error)]
    )


def test_mistakes_are_named(table):
    X, y, model = table[FEATURES], table["poor"], DTMClassifier()
    crp = y.astype(str).mask(y.index == "p007", "<5")
    for message, arguments, options in [
        ("different orders", (model, X, y[::-1]), {}),
        ("X has 240 rows, but y has 9", (model, X, y[:9]), {}),
        ("240 with no outcome", (model, X, y * np.nan), {}),
        ("from 2 to 50 classes", (model, X, y * 0), {}),
        ("no probabilities", (LinearSVC(), X, y), {}),
        ("is frozen", (FrozenEstimator(clone(model).fit(X, y)), X, y), {}),
        ("cannot share", ({"a": model, "b": LinearRegression()}, X, y), {}),
        ("no column 'dwi'", (DTMClassifier(image="dwi"), X, y), {}),
        ("groups is missing", (model, X, y), {"groups": y.where(y > 0)}),
        ("at most the 240 patients", (model, X, y), {"cv": 300}),
        ("cut=3", (model, X, table["grade"]), {"cut": 3}),
        ("'<5' in row p007", (model, X.assign(crp=crp), y), {"cv": [([1], [0])]}),
        ("no feature", (model, X, y), {"subgroups": ["site"]}),
    ]:
        with pytest.raises(DataError, match=message):
            evaluate(*arguments, **options)


def test_xgboost_takes_an_outcome_of_truth_values():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2))).add_prefix("x")
    y, model = X["x0"] + X["x1"] > 0, XGBClassifier(n_estimators=3)
    truths, numbers = (evaluate(model, X, t, cv=2).metrics for t in (y, y.astype(int)))
    np.testing.assert_allclose(truths["value"][:3], numbers["value"][:3])


def test_the_twin_keeps_its_genes(stroke, dtm):
    model = dtm.set_params(genes=["nihss"])
    study = evaluate(
        model, stroke[["dwi", "age", "nihss"]], stroke["poor_outcome"], cv=2
    )
    assert "genes=['nihss']" in study.models["table only"]["settings"]
