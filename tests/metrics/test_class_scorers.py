import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer

from skdtm.metrics import neg_log_loss_scorer


def test_it_equals_scikit_learn_where_all_classes_occur():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)), rng.choice(["b", "a", "c"], 60)
    model = LogisticRegression().fit(X, y)
    expected = get_scorer("neg_log_loss")(model, X, y)
    assert neg_log_loss_scorer(model, X, y) == pytest.approx(expected)


def test_classes_may_be_absent_from_either_side():
    model = DummyClassifier().fit(np.zeros((4, 1)), [0, 0, 1, 2])
    score = neg_log_loss_scorer(model, np.zeros((3, 1)), [0, 2, 5])
    assert score == pytest.approx(np.log([1 / 2, 1 / 4, 1 / 6]).mean())
