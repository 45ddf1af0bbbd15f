import numpy as np
import pytest
import torch
from scipy.special import rel_entr, softmax
from skorch import NeuralNetClassifier
from torch.nn import functional as F

from skdtm.exceptions import DataError
from skdtm.nn import KLFocalLoss

LOGITS = np.random.default_rng(0).normal(scale=2, size=(20, 4))
LABELS = np.arange(20) % 4


@pytest.mark.parametrize(
    ("gamma", "kl_weight", "focal_weight"),
    [(2, 0.5, 1), (0.5, 0, 1), (0, 0, 1), (2, 1, 0)],
)
def test_value_follows_the_formula(gamma, kl_weight, focal_weight):
    p, hot = softmax(LOGITS, axis=1), np.eye(4)[LABELS]
    hit = (p * hot).sum(axis=1)
    focal = -((1 - hit) ** gamma) * np.log(hit)
    divergence = rel_entr(p, 0.9 * hot + 0.1 / 4).sum(axis=1)
    loss = KLFocalLoss(gamma, kl_weight, focal_weight=focal_weight, reduction="none")
    np.testing.assert_allclose(
        loss(torch.tensor(LOGITS), torch.tensor(LABELS)),
        focal_weight * focal + kl_weight * divergence,
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_class_weights_act_as_in_cross_entropy(reduction):
    logits, labels = torch.tensor(LOGITS).float(), torch.tensor(LABELS)
    weight = torch.tensor([1, 2, 0, 5.0])
    torch.testing.assert_close(
        KLFocalLoss(0, 0, weight.tolist(), reduction=reduction)(logits, labels),
        F.cross_entropy(logits, labels, weight, reduction=reduction),
    )


@pytest.mark.parametrize("gamma", [0, 0.3, 1, 2, 5])
@pytest.mark.parametrize("size", [30, 1e4, 1e30])
def test_extreme_logits_keep_a_useful_gradient(gamma, size):
    logits = torch.tensor([[size, -size, 0.0]] * 2, requires_grad=True)
    loss = KLFocalLoss(gamma, reduction="none")(logits, torch.tensor([0, 1]))
    loss.sum().backward()
    assert loss.isfinite().all()
    expected = torch.tensor([[0.0, 0, 0], [1, -1, 0]])
    torch.testing.assert_close(logits.grad, expected)


def test_a_stock_skorch_net_learns_and_gives_probabilities():
    torch.manual_seed(0)
    X, y = LOGITS.astype("float32"), LOGITS.argmax(axis=1)
    net = NeuralNetClassifier(
        torch.nn.Linear(4, 4),
        criterion=KLFocalLoss,
        criterion__gamma=1,
        criterion__weight=[1, 2, 1, 1],
        lr=0.5,
        max_epochs=40,
        train_split=None,
        verbose=0,
    ).fit(X, y)
    np.testing.assert_allclose(net.predict_proba(X).sum(axis=1), 1, rtol=1e-5)
    assert net.score(X, y) >= 0.9


@pytest.mark.parametrize(
    "settings",
    [
        {"gamma": -1},
        {"label_smoothing": 0},
        {"weight": [1, -1]},
        {"kl_weight": 0, "focal_weight": 0},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        KLFocalLoss(**settings)


def test_bad_shapes_are_refused():
    labels = torch.zeros(3, dtype=torch.long)
    with pytest.raises(DataError, match="two columns"):
        KLFocalLoss()(torch.zeros(3), labels)
    with pytest.raises(DataError, match="2 entries for 4 classes"):
        KLFocalLoss(weight=[1, 2])(torch.zeros(3, 4), labels)
