import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from skdtm import metrics
from skdtm.plot import ReliabilityDisplay

RNG = np.random.default_rng(0)
RISK = RNG.random(80)
EVENT = (RNG.random(80) < RISK).astype(int)
WORDS = ["survived", "died"]


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(pd.Categorical.from_codes(EVENT, WORDS, ordered=True)),
        pd.Categorical.from_codes(EVENT, [2, 1], ordered=True),
    ],
)
def test_the_event_is_the_last_declared(y):
    def results(y):
        ax = Figure().subplots()
        table = metrics.classification_metrics(y, RISK, n_resamples=5)["value"]
        return [
            metrics.auc_interval(y, RISK, 5).value,
            metrics.delong_test(y, RISK, -RISK).z,
            *metrics.net_benefit(y, RISK, [0.3]),
            *table[["nll", "auc", "sensitivity"]],
            *ReliabilityDisplay.from_predictions(y, {"m": RISK}, ax=ax).bins[
                "observed"
            ],
        ]

    assert results(y) == pytest.approx(results(EVENT))


def test_columns_are_sorted_as_in_predict_proba_and_scored_as_declared():
    names = ["mild", "severe", "dead"]
    codes, proba = RNG.integers(3, size=50), RNG.dirichlet([1, 1, 1], 50)
    y = pd.Categorical.from_codes(codes, names, ordered=True)
    score = metrics.ranked_probability_score
    expected = pytest.approx(score(codes, proba))
    assert score(y, proba[:, np.argsort(names)]) == expected
    assert score(y, proba, classes=names) == expected
