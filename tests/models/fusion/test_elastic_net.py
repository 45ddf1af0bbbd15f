import numpy as np
import pytest
import statsmodels.api as sm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from skdtm.models.fusion import _elastic_net
from skdtm.models.fusion._elastic_net import Labels, cross_fit, stack


def problem(n_rows, n_terms, n_classes, effect=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_terms))
    y = (effect * X[:, :n_classes] + rng.gumbel(size=(n_rows, n_classes))).argmax(
        axis=1
    )
    outcome = Labels(
        torch.tensor(y),
        torch.tensor(rng.uniform(0.5, 2, n_rows)),
        torch.arange(n_rows) % 5,
        torch.zeros(n_rows, n_classes, dtype=torch.float64),
    )
    return torch.tensor(X - X.mean(axis=0)).float(), outcome


@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_fold_matches_scikit_learn(n_classes):
    X, outcome = problem(200, 6, n_classes)
    coef = _elastic_net._solve(X, outcome)
    ridge = _elastic_net._PENALTIES[1, 1].item()
    for fold in (0, 5):
        rows = outcome.folds != fold
        weight = outcome.weight[rows].numpy()
        oracle = LogisticRegression(C=1 / (ridge * weight.sum()), tol=1e-8)
        expected = oracle.fit(X[rows], outcome.codes[rows], weight).coef_
        expected = expected if n_classes == 2 else expected[1:] - expected[0]
        np.testing.assert_allclose(coef[:, fold, 1].T, expected, atol=2e-3)


def test_lasso_keeps_only_the_planted_terms():
    X, outcome = problem(600, 30, 2)
    coef = _elastic_net._solve(X, outcome)[:, -1, -1, 0]
    assert coef.nonzero().ravel().tolist() == [0, 1]


def test_stack_with_an_offset_matches_statsmodels():
    X, outcome = problem(2000, 3, 2)
    outcome.offset[:, 1] = -X[:, 0]
    weight, intercept, _ = stack(X[:, [1], None], outcome)
    oracle = sm.GLM(
        outcome.codes.numpy(),
        sm.add_constant(X[:, 1].numpy()),
        sm.families.Binomial(),
        offset=outcome.offset[:, 1].numpy(),
        var_weights=outcome.weight.numpy(),
    )
    np.testing.assert_allclose([*intercept, *weight], oracle.fit().params, atol=1e-3)


def test_held_out_scores_do_not_know_their_own_outcome():
    X, outcome = problem(200, 1000, 2, effect=0)
    _, scores = cross_fit(X, outcome)
    assert roc_auc_score(outcome.codes, scores[:, 0]) < 0.62
