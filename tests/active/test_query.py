import numpy as np
import pytest
from modAL.uncertainty import entropy_sampling, margin_sampling
from sklearn.linear_model import LogisticRegression

from skdtm.active import mixed_uncertainty, mixed_uncertainty_sampling, random_sampling
from skdtm.exceptions import DataError

X = np.random.default_rng(0).normal(size=(300, 5))
MODEL = LogisticRegression().fit(X, X.argmax(axis=1))


@pytest.mark.parametrize(
    ("alpha", "reference"), [(1, entropy_sampling), (0, margin_sampling)]
)
def test_the_extremes_are_modals_strategies(alpha, reference):
    chosen = mixed_uncertainty_sampling(MODEL, X, 30, alpha=alpha)
    assert set(chosen) == set(reference(MODEL, X, 30))
    assert set(chosen) != set(mixed_uncertainty_sampling(MODEL, X, 30))


def test_both_terms_run_from_zero_to_one():
    proba = [[1, 0, 0, 0], [0.25] * 4, [0.5, 0.5, 0, 0]]
    np.testing.assert_allclose(mixed_uncertainty(proba), [0, 1, 0.3 * 0.5 + 0.7])


def test_most_uncertain_comes_first():
    chosen = mixed_uncertainty_sampling(MODEL, X, len(X))
    assert (np.diff(mixed_uncertainty(MODEL.predict_proba(X[chosen]))) <= 0).all()


def test_an_unfitted_model_gets_rows_from_all_over_the_pool():
    chosen = mixed_uncertainty_sampling(LogisticRegression(), X, 3)
    assert chosen.tolist() == [0, 100, 200]


def test_random_rows_are_distinct():
    assert sorted(random_sampling(None, X, 300, random_state=0)) == list(range(300))


def test_bad_requests_are_named():
    with pytest.raises(DataError, match="only 300 rows"):
        mixed_uncertainty_sampling(MODEL, X, 301)
    with pytest.raises(ValueError, match="alpha"):
        mixed_uncertainty_sampling(MODEL, X, alpha=2)
