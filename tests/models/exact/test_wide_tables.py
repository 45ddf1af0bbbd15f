"""Ridge penalties, against scikit-learn and scikit-survival."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from sksurv.linear_model import CoxPHSurvivalAnalysis

from skdtm import DTMClassifier, SurvivalCNNRegressor, load, save, survival_target
from skdtm.exceptions import DataError
from skdtm.io import scan_column


def cohort(n, width, seed=0, reach=1.5):
    """Age and many genes with small effects, and the true shift."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (n, width)) * 3**0.5).add_prefix("g")
    shift = X @ rng.normal(0, reach / width**0.5, width)
    X.insert(0, "age", rng.uniform(40, 80, n))
    return X, (shift + 0.06 * (X["age"] - 60)).to_numpy(), rng


def binary(n, width, **settings):
    X, shift, rng = cohort(n, width, **settings)
    return X, shift + rng.logistic(size=n) > 0


@pytest.mark.parametrize("width", [20, 300])
def test_a_given_penalty_is_scikit_learn_s_ridge(width):
    X, y = binary(100, width)
    model = DTMClassifier(penalty=7.0).fit(X, y)
    peer = LogisticRegression(C=1 / 7, tol=1e-10, max_iter=999).fit(scale(X), y)
    np.testing.assert_allclose(model.coef_ * X.std(ddof=0), peer.coef_[0], atol=1e-5)
    assert model.penalty_ == {"table": pytest.approx(7)}


def test_a_narrow_table_is_not_penalised():
    X, y = binary(400, 19)
    model = DTMClassifier().fit(X, y)
    peer = sm.Logit(y, sm.add_constant(X)).fit(disp=False)
    np.testing.assert_allclose(model.coef_, peer.params[1:], atol=1e-7)
    assert model.penalty_ == {}


def test_the_chosen_penalty_is_about_the_best_in_hindsight():
    X, y = binary(3200, 150)

    def loss(penalty):
        model = DTMClassifier(penalty=penalty).fit(X[:200], y[:200])
        return log_loss(y[200:], model.predict_proba(X[200:]))

    assert loss("auto") < min(map(loss, [3.0, 10.0, 30.0, 100.0, 300.0])) + 0.01


def test_survival_is_level_with_ridge_cox_even_with_outliers():
    X, shift, rng = cohort(2300, 200, reach=1)
    time, end = np.exp(shift) * rng.exponential(size=2300), rng.exponential(2, 2300)
    y, new = survival_target(np.minimum(time, end), time < end), slice(300, None)
    best = max(
        CoxPHSurvivalAnalysis(alpha)
        .fit(scale(X)[:300], y[:300])
        .score(scale(X)[new], y[new])
        for alpha in (30, 100, 300)
    )
    model = SurvivalCNNRegressor().fit(X[:300], y[:300])
    assert model.score(X[new], y[new]) > best - 0.005
    X.iloc[300:310, 1:20] = 1e4
    assert model.log_likelihood(X[new], y[new]).mean() > -3


def test_tcga_is_level_with_the_best_ridge_cox(shared_data):
    slides = pd.read_csv(shared_data / "tcga_glioma/tcga_gbmlgg_all_clean.csv.zip")
    patients = slides.drop_duplicates("case_id").query("survival_months > 0")
    y = survival_target(patients["survival_months"], patients["censorship"] == 0)
    X = patients[["age", *list(patients.filter(like="_rnaseq"))[:200]]]
    model = SurvivalCNNRegressor().fit(X[::2], y[::2])
    peers = (
        CoxPHSurvivalAnalysis(alpha).fit(scale(X)[::2], y[::2])
        for alpha in (30, 100, 300)
    )
    best = max(peer.score(scale(X)[1::2], y[1::2]) for peer in peers)
    assert model.score(X[1::2], y[1::2]) > best
    assert model.log_likelihood(X[1::2], y[1::2]).mean() > -2


def test_twenty_thousand_genes_need_no_square_of_them():
    X, y = binary(60, 20_000)
    model = DTMClassifier(genes=list(X)[1:]).fit(X, y)
    assert model.coef_.shape == (20_001,)
    assert model.summary().index.tolist() == ["age"]
    with pytest.raises(DataError, match="at most 2000 terms"):
        DTMClassifier(penalty=None).fit(X, y)


def test_age_keeps_its_ratio_among_genes():
    X, y = binary(300, 400, reach=0)
    alone = DTMClassifier().fit(X[["age"]], y).summary().loc["age"]
    summary = DTMClassifier(genes=list(X)[1:]).fit(X, y).summary()
    assert summary["coef"]["age"] == pytest.approx(alone["coef"], abs=alone["se"])
    assert summary["se"]["age"] == pytest.approx(alone["se"], rel=0.25)


def test_ratios_never_rest_on_shrunk_confounders():
    X, y = binary(200, 25)
    X.iloc[0, 1] = 9
    model = DTMClassifier().fit(X, y)
    peer = sm.Logit(y, sm.add_constant(X)).fit(disp=False)
    assert list(model.penalty_) == ["table"]
    np.testing.assert_allclose(model.summary()["coef"], peer.params[1:], atol=1e-6)
    too_wide = DTMClassifier().fit(X[:60], y[:60]).summary()
    assert too_wide["ratio"].isna().all() and "genes=" in too_wide.attrs["meaning"]


def test_small_weights_do_not_make_a_table_wide():
    X, y = binary(400, 12)
    assert DTMClassifier().fit(X, y, sample_weight=1 / 400).penalty_ == {}


def test_repeated_rows_do_not_loosen_the_penalty():
    X, y = binary(100, 60, reach=0)
    once = DTMClassifier().fit(X, y).predict_proba(X)
    thrice = DTMClassifier().fit(pd.concat([X] * 3), np.tile(y, 3)).predict_proba(X)
    np.testing.assert_allclose(thrice, once, atol=1e-6)


def test_a_true_graph_helps_and_is_saved_without_its_path(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2200, 400))).add_prefix("G")
    y = X.iloc[:, :40].sum(axis=1) / 3 + rng.logistic(size=2200) > 0
    sets = np.reshape(list(X), (10, 40))
    path = tmp_path / "sets.gmt"
    path.write_text("\n".join(f"s{i}\t\t" + "\t".join(s) for i, s in enumerate(sets)))
    plain, model = (
        DTMClassifier(genes=list(X), gene_graph=graph).fit(X[:200], y[:200])
        for graph in (None, path)
    )
    assert model.score(X[200:], y[200:]) > plain.score(X[200:], y[200:]) + 0.05
    save(model, tmp_path / "model.skdtm")
    assert b"sets.gmt" not in (tmp_path / "model.skdtm").read_bytes()
    again = load(tmp_path / "model.skdtm")
    np.testing.assert_array_equal(again.predict_proba(X), model.predict_proba(X))


def test_training_a_network_does_not_undo_the_penalty():
    X, y = binary(120, 200)
    plain = DTMClassifier().fit(X, y)
    X["scan"] = scan_column(np.random.default_rng(1).normal(size=(120, 4, 4, 4)))
    model = DTMClassifier("scan", backbone=(2,), cross_fit=0, random_state=0)
    model.set_params(max_epochs=20, patience=None).fit(X, y)
    losses = model.nets_[0].history[:, "valid_loss"]
    assert max(losses) < losses[0] + 0.1
    assert np.corrcoef(model.coef_, plain.coef_)[0, 1] > 0.99


def test_survival_from_many_genes_is_not_predicted_too_surely():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(500, 300))).add_prefix("gene")
    X += random.normal(size=(500, 1))
    shift = (X - X.to_numpy().mean(1, keepdims=True)) @ random.normal(0, 0.2, 300)
    time = random.exponential(np.exp(shift + 2 * X.mean(axis=1)))
    y = survival_target(time, np.ones(500, bool))
    models = SurvivalCNNRegressor(genes=list(X)), SurvivalCNNRegressor(penalty=1e9)
    ours, blind = (m.fit(X[:80], y[:80]).log_likelihood(X[80:], y[80:]) for m in models)
    assert ours.mean() > blind.mean()


def test_shrunk_genes_do_not_hand_their_effect_to_a_column():
    random = np.random.default_rng(0)
    genes = pd.DataFrame(random.normal(size=(200, 60))).add_prefix("gene")
    score = genes.sum(axis=1) / 60**0.5
    X = genes.assign(idle=score + random.normal(0, 0.5, 200))
    y = 1.5 * score + random.logistic(size=200) > 0
    model = DTMClassifier(genes=list(genes)).fit(X, y)
    idle = model.summary().loc["idle"]
    assert idle["ci_low"] < 1 < idle["ci_high"]
    assert model.coef_[-1] > 2 * idle["se"]  # as the penalised fit alone would have it
