"""The answer follows the tests, and the simpler explanations qualify it."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from skdtm import DTMClassifier
from skdtm.study.report._words import answers
from tests.study.helpers import evaluate


def test_the_answer_follows_the_interval(table):
    models = {
        "regression": DTMClassifier(),
        "same": LogisticRegression(),
        "blind": DummyClassifier(),
    }
    _, found = answers(evaluate(models, table[["age"]], table["poor"], n_resamples=100))
    assert [answer.tone for answer in found] == ["better", "unclear", "worse"]
    assert "better" in found[0].headline and "worse" in found[2].headline
    warned = ["knows nothing" in " ".join(answer.sentences[1:]) for answer in found]
    assert warned == [False, False, True]
    assert found[0].sentences[0].startswith("AUC was")
    assert "corrected for 3 models" in found[0].sentences[1]
    assert found[0].gain.min() > 0 > found[2].gain.max()


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    models = {name: LogisticRegression(C=c) for c, name in enumerate("msb", 1)}
    return evaluate(
        models, rng.normal(size=(60, 1)), np.arange(60) % 2, n_resamples=200
    )


def test_two_values_have_the_same_decimals(study):
    draws = {
        name: found | {"nll": np.full(201, 7.199 if name == "m" else 15.5)}
        for name, found in study.draws.items()
    }
    _, found = answers(replace(study, draws=draws))
    assert "was 7.2, against 15.5" in found[0].sentences[1]


@pytest.mark.parametrize(
    ("role", "model", "simpler", "headline", "finding"),
    [
        ("volume", 0.2, 0.1, "Yes. Predictions are better", "better"),
        ("volume", 0.1, 0.1, "Yes, but not clearly more than lesion", "not clearly"),
        ("volume", 0.0, 0.1, "Uncertain for this model, but lesion", "worse"),
        ("fixed", 0.1, 0.1, "Yes. Predictions are better", "not clearly"),
        ("acquisition", 0.1, 0.1, "Yes, but acquisition alone may", "not clearly"),
        ("acquisition", 0.2, 0.1, "Yes. Predictions are better", "better"),
        ("acquisition", 0.1, 0.0, "Yes. Predictions are better", "better"),
    ],
)
def test_a_simpler_explanation_qualifies_it(
    study, role, model, simpler, headline, finding
):
    """Plant gains in likelihood over the baseline "b", each with an error of 0.01."""
    rng, draws = np.random.default_rng(0), dict(study.draws)
    for name, gain in {"m": model, "s": simpler, "b": 0}.items():
        nll = 0.6 - gain + np.r_[0, rng.normal(0, 0.01, 200)]
        draws[name] = draws[name] | {"nll": nll}
    parts = {
        "m": {"baseline": "b", "same_model": True, "simpler": ["s"], "scans": ["dwi"]},
        "s": {"baseline": "b", "role": role},
        "b": {"role": "twin"},
    }
    models = {name: x | parts.get(name, {}) for name, x in study.models.items()}
    _, (answer,) = answers(replace(study, models=models, draws=draws))
    assert answer.headline.startswith(headline)
    assert f": {finding}" in answer.simpler[0][0]
    assert bool(answer.warning) == (role == "acquisition" and simpler > 0)
    assert ("50% of the model's gain" in answer.warning) == (
        role == "acquisition" and model == 2 * simpler
    )
