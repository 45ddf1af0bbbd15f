"""A network's terms count as far as held-out patients support them."""

import numpy as np
import pandas as pd
import pytest
import torch

from skdtm import DTMClassifier, SurvivalCNNRegressor, survival_target
from skdtm.io import scan_column


def cohort(n, width, signal, seed=0):
    """A table, scans whose bright corner holds `signal`, and the latent outcome."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, width))).add_prefix("x")
    voxels, size = rng.normal(size=(n, 6, 6, 4)), rng.uniform(size=n)
    voxels[:, :3, :3] += 4 * bool(signal) * size[:, None, None, None]
    latent = X["x0"] + signal * (size - 0.5) + rng.logistic(size=n)
    return X.assign(scan=scan_column(voxels)), latent.to_numpy()


def small(kind=DTMClassifier, **settings):
    quick = {"backbone": (4,), "max_epochs": 8, "cross_fit": 0, "random_state": 0}
    return kind("scan", **quick | settings)


@pytest.mark.parametrize("width", [3, 30])
def test_noise_scans_leave_the_model_of_the_table(width):
    gaps = []
    for seed in range(3):
        X, latent = cohort(300, width, signal=0, seed=seed)
        X, y, new = X[:100], latent[:100] > 0, X[100:]
        table = DTMClassifier().fit(X.drop(columns="scan"), y).predict_proba(new)
        gaps.append(np.abs(small().fit(X, y).predict_proba(new) - table).mean())
    assert np.median(gaps) < 0.01


def test_telling_scans_keep_their_weight():
    X, latent = cohort(300, 3, signal=12)
    model = small(learning_rate=0.003).fit(X, latent > 0)
    assert model.network_weights_["image"] > 0.7
    assert model.feature_importances_.argmax() == 3


def test_a_channel_that_all_patients_share_has_no_importance():
    X, latent = cohort(100, 1, signal=12)
    X["template"] = scan_column(
        np.tile(np.arange(144.0).reshape(6, 6, 4), (100, 1, 1, 1))
    )
    model = small(max_epochs=2).set_params(image=["template", "scan"])
    _, scan, template = model.fit(X, latent > 0).feature_importances_
    assert scan > 100 * template


@pytest.mark.parametrize("kind", ["binary", "ordinal", "survival"])
def test_linear_terms_are_the_best_for_all_training_rows(kind):
    X, latent = cohort(200, 3, signal=8)
    y = np.searchsorted([0] if kind == "binary" else [-2, 0, 2], latent)
    model = small(learning_rate=0.003)
    if kind == "survival":
        y = survival_target(np.exp(latent / 3), np.arange(200) % 4 > 0)
        model = small(SurvivalCNNRegressor, order=1)
    best = model.fit(X, y).log_likelihood(X, y).sum()
    network = model.nets_[0].module_
    # Where the scan stretches the gaps, their refit is right only to first order.
    slack = 0.03 if kind == "ordinal" else 0.001
    for parameter in (network.beta, network.intercept):
        for j in range(len(parameter)):
            for step in (0.03, -0.06, 0.03):
                with torch.no_grad():
                    parameter[j] += step
                assert model.log_likelihood(X, y).sum() < best + slack


def test_without_validation_rows_the_network_counts_in_full():
    X, latent = cohort(40, 3, signal=0)
    model = small(validation_fraction=0, max_epochs=1).fit(X, latent > 0)
    assert model.network_weights_ == {"image": 1}


def test_new_patients_alone_do_not_replace_the_linear_terms():
    X, latent = cohort(330, 3, signal=0)
    model = small(max_epochs=1).fit(X[:300], latent[:300] > 0)
    before = model.coef_
    model.fine_tune(X[300:], latent[300:] < 0)
    np.testing.assert_allclose(model.coef_, before, atol=0.05)
