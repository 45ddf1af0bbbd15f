import numpy as np
import pandas as pd
import pytest
import shap
import torch
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from sklearn.metrics import log_loss, recall_score, roc_auc_score

from skdtm import CausalCNNClassifier, XGBFeatureRanker
from skdtm.datasets import make_subtype_cohort
from skdtm.exceptions import DataError
from skdtm.explain import DeepSHAP

COHORT = make_subtype_cohort(4000, random_state=0)
TABLE = COHORT.frame[[*COHORT.truth.informative, "education", "lab_01"]]
X, X_TEST = TABLE[:1000], TABLE[1000:]
Y, Y_TEST = COHORT.frame["subtype"][:1000], COHORT.frame["subtype"][1000:]
RISK_ERROR = 0.04  # three standard errors of a mean risk on 200 validation rows


def network(**settings):
    return CausalCNNClassifier(random_state=0, verbose=0, **settings)


@pytest.fixture(scope="module")
def model():
    return network(n_members=2).fit(X, Y)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"variant": "V1", "loss": "focal"},
        {"variant": "V2", "loss": "cross_entropy"},
        {"variant": "V3", "n_members": 3},
    ],
)
def test_comes_close_to_the_true_probabilities(settings):
    proba = network(**settings).fit(X, Y).predict_proba(X_TEST)
    best = log_loss(Y_TEST, COHORT.truth.probabilities[1000:])
    assert log_loss(Y_TEST, proba) < best + 0.07


@pytest.mark.parametrize("settings", [{"loss": "kl"}, {"scale": False}])
def test_harder_settings_still_learn(settings):
    proba = network(**settings).fit(X, Y).predict_proba(X_TEST)
    assert roc_auc_score(Y_TEST, proba, multi_class="ovr") > 0.7


def test_learns_an_interaction_of_neighbours():
    table = np.random.default_rng(0).normal(size=(900, 6))
    y = table[:, 0] * table[:, 1] > 0
    assert network().fit(table[:600], y[:600]).score(table[600:], y[600:]) > 0.9


@pytest.mark.parametrize(
    ("settings", "samplers"),
    [
        ({"gamma": 5}, []),
        ({"class_weight": "balanced"}, []),
        ({}, [RandomOverSampler(random_state=0)]),
    ],
)
def test_mean_risk_matches_prevalence_only_when_recalibrated(settings, samplers):
    def error(calibrate):
        model = make_pipeline(*samplers, network(calibrate=calibrate, **settings))
        risk = model.fit(X, Y).predict_proba(X_TEST).mean(axis=0)
        return np.abs(risk - Y.value_counts(normalize=True).sort_index()).max()

    assert error(True) < RISK_ERROR
    assert error(False) > 0.08


def test_columns_are_not_chosen_on_the_validation_rows():
    rng = np.random.default_rng(0)
    table, y = rng.normal(size=(500, 400)), rng.random(500) < 0.4
    ranker = XGBFeatureRanker(max_features=40, n_estimators=20)
    model = make_pipeline(ranker, RandomOverSampler(random_state=0), network())
    held_out = model.fit(table, y)[-1].validation_mask_[:500]
    assert held_out.sum() == 100
    assert model[-1].validation_auc_ == pytest.approx(0.5, abs=0.15)
    importances = ranker.feature_importances_
    table[held_out] = rng.normal(size=(100, 400))
    np.testing.assert_array_equal(
        ranker.fit(table, y).feature_importances_, importances
    )


def test_class_weights_raise_the_recall_of_rare_classes(model):
    balanced = network(class_weight="balanced").fit(X, Y)
    plain, weighted = (
        recall_score(Y_TEST, m.predict(X_TEST), average="macro")
        for m in (model, balanced)
    )
    assert weighted > plain + 0.04


def test_a_missing_cell_gets_the_mode(model):
    columns = ["nihss", "education"]
    filled = X_TEST[:5].assign(**X[columns].mode().iloc[0])
    empty = X_TEST[:5].assign(**dict.fromkeys(columns, np.nan))
    np.testing.assert_allclose(model.predict_proba(empty), model.predict_proba(filled))


def test_members_differ(model):
    assert model.predict_spread(X_TEST[:50]).mean() > 1e-3


def test_revealing_ends_at_the_prediction_and_never_looks_ahead(model):
    patients = X_TEST[:2].copy()
    patients.iloc[1, :5] = patients.iloc[0, :5]
    path = model.reveal_proba(patients)
    first, second = (path.loc[name] for name in patients.index)
    assert list(first.index) == ["(none)", *X.columns]
    np.testing.assert_allclose(first[:6], second[:6])
    np.testing.assert_allclose(
        [first.iloc[-1], second.iloc[-1]], model.predict_proba(patients)
    )
    assert not np.allclose(first.iloc[-1], second.iloc[-1], atol=0.01)


def test_revealing_atrial_fibrillation_raises_cardioembolism(model):
    patients = X_TEST[X_TEST["atrial_fibrillation"] == 1]
    steps = model.reveal_proba(patients)["CE"].diff().xs("atrial_fibrillation", level=1)
    assert steps.min() > 0 and steps.mean() > 0.1
    display = model.plot_reveal(patient := patients[:1], top=3)
    step = display.path["CE"].diff()["atrial_fibrillation = 1"]
    assert step == pytest.approx(steps.iloc[0])
    labels = [label.get_text() for label in display.ax_.get_yticklabels()]
    assert labels[-1] == "the other 11 features"
    drawn = [line.get_xdata()[-1] for line in display.ax_.lines]
    np.testing.assert_allclose(drawn, model.predict_proba(patient)[0])
    with pytest.raises(DataError, match="pass one"):
        model.plot_reveal(X_TEST[:2])


@pytest.mark.filterwarnings("error:unrecognized nn.Module")
@pytest.mark.parametrize("variant", ["V1", "V2", "V3", "V4"])
def test_shaps_deep_explainer_is_exact(variant):
    view = network(variant=variant, max_epochs=2).fit(X, Y).view(X[:25])
    module, table = view.networks[0], view.batch(range(25))["table"]
    explainer = shap.DeepExplainer(module, table[:20])
    values = explainer.shap_values(table[20:])
    change = module(table[20:]).detach().numpy() - explainer.expected_value
    np.testing.assert_allclose(values.sum(axis=1), change, rtol=1e-4, atol=1e-7)


def test_deepshap_credits_the_planted_cause(model):
    patients = X_TEST[X_TEST["atrial_fibrillation"] == 1][:5]
    values = DeepSHAP(model, background=X[:20], target="CE").explain(patients).features
    assert list(values) == list(X)
    assert values.mean().idxmax() == "atrial_fibrillation"


def test_fine_tuning_keeps_the_split_and_counts_repeats_once():
    model = network().fit(X[:600], Y[:600])
    held_out, encoder = model.validation_mask_, model.encoder_
    model.fine_tune(X, Y, repeats=np.where(Y == "SAO", 6, 1))
    assert model.encoder_ is encoder
    np.testing.assert_array_equal(model.validation_mask_[:600], held_out)
    risk = pd.DataFrame(model.predict_proba(X_TEST), columns=model.classes_).mean()
    assert risk["SAO"] == pytest.approx((Y == "SAO").mean(), abs=RISK_ERROR)
    # Recalibration has had to undo the repeats, so they did train.
    assert model.classes_[model.logit_bias_.argmin()] == "SAO"
    with pytest.raises(DataError, match="whole numbers"):
        model.fine_tune(X, Y, repeats=np.full(len(X), -1))


def test_fit_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    CausalCNNClassifier(max_epochs=1, n_members=2).fit(X, Y)
    assert torch.equal(torch.get_rng_state(), before)


def test_tables_without_features_or_with_scans_are_refused():
    with pytest.raises(DataError, match="no feature"):
        network().fit(X[[]], Y)
    with pytest.raises(DataError, match="dwi"):
        network().fit(X.assign(dwi="scan.nii.gz"), Y)
