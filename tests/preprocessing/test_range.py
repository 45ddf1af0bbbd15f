import numpy as np
import pandas as pd
import pytest

from skdtm import DTMClassifier
from skdtm.exceptions import DataError
from skdtm.preprocessing import beyond_limits, learn_limits


def beyond(training, new, **settings):
    limits = learn_limits(pd.DataFrame(training), **settings)
    return {row for row, *_ in beyond_limits(pd.DataFrame(new), limits)}


@pytest.mark.parametrize("width", [1, 5, 100])
@pytest.mark.parametrize("draw", ["normal", "lognormal", "exponential"])
def test_few_sound_patients_are_beyond_the_limits(draw, width):
    sample = getattr(np.random.default_rng(0), draw)
    counts = [
        len(beyond(sample(size=(300, width)), sample(size=(500, width))))
        for _ in range(10)
    ]
    assert np.mean(counts) / 500 < 0.02


def test_no_training_value_is_beyond_them():
    values = np.random.default_rng(0).standard_cauchy((200, 8))
    assert not beyond(values, values)


def test_limits_do_not_tell_the_largest_value():
    values = np.random.default_rng(0).lognormal(size=300)
    (limits,) = learn_limits(pd.DataFrame(values)).values()
    steps = np.emath.logn(1.5, (limits[1] - values.mean()) / (6.1 * values.std()))
    assert steps == pytest.approx(round(steps))


def test_a_negative_code_is_beyond_a_score_that_is_never_negative():
    scores = np.random.default_rng(0).poisson(6, 200)
    assert beyond(scores, [-9, 0, np.nan, 99]) == {0, 3}


def test_constant_and_scarce_columns_have_no_limits():
    assert not beyond(np.full(50, 0.1), [7]) | beyond(np.arange(9), [1e6])


@pytest.mark.parametrize("n", [15, 400])
def test_robust_limits_find_the_odd_value_among_their_own(n):
    rng = np.random.default_rng(0)
    table = {"age": rng.normal(68, 12, n), "rare": np.arange(n) == 2}
    table["age"][[3, 7]] = 768, 900
    assert beyond(table, table, robust=True) == {3, 7}


def test_genes_count_together():
    genes = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 200))).add_prefix(
        "g"
    )
    new = genes[:2].copy()
    new.iloc[0, 5], new.iloc[1] = 1e4, 1e4
    limits = learn_limits(genes, list(genes))
    ((row, _, reason),) = beyond_limits(new, limits, list(genes))
    assert row == 1
    assert "one of 200" in reason


@pytest.mark.parametrize(("code", "n_coded"), [(999, 12), (99, 2), (-99, 40)])
def test_a_code_that_patients_share_is_no_measurement(code, n_coded):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"nihss": random.integers(0, 30, 130), "age": np.arange(130) % 60 + 40}
    )
    X.loc[: n_coded - 1, "nihss"], y = code, np.arange(130) % 2
    with pytest.raises(DataError, match=f"'nihss' is {code} for 0, 1.*--missing"):
        DTMClassifier().fit(X, y)
    # Two patients are 99 years old.
    assert (
        DTMClassifier(missing={"nihss": [code]}).fit(X, y).summary()["se"].min() > 0.005
    )
