import itertools
import math

import numpy as np

from skdtm.explain import (
    ClinicalSHAP,
)


def test_clinical_values_match_shapleys_formula(model, new):
    X, reference = new.frame[:1], new.frame[1:2].assign(marker=np.nan)
    columns = ["age", "sex", "marker", "albumin"]
    coalitions = [c for k in range(5) for c in itertools.combinations(columns, k)]
    worth = {}
    for own in coalitions:
        others = {c: reference[c].iloc[0] for c in columns if c not in own}
        worth[frozenset(own)] = model.predict_proba(X.assign(**others))[0, 1]
    expected = [
        sum(
            (worth[s | {c}] - worth[s]) / (4 * math.comb(3, len(s)))
            for s in worth
            if c not in s
        )
        for c in columns
    ]
    exact = ClinicalSHAP(model, background=reference, target=1).explain(X)
    np.testing.assert_allclose(exact.features.iloc[0], expected, atol=1e-5)
    sampled = ClinicalSHAP(model, background=reference, n_permutations=4, target=1)
    np.testing.assert_allclose(sampled.explain(X).features.iloc[0], expected, atol=2e-3)


def test_clinical_values_add_up_and_rank_the_planted_columns(model, new):
    explanation = ClinicalSHAP(model, target=1).explain(new.frame)
    total = explanation.features.sum(axis=1) + explanation.details["base_value"]
    np.testing.assert_allclose(total, model.predict_proba(new.frame)[:, 1], atol=1e-5)
    assert set(explanation.features.abs().mean().nlargest(2).index) == {"age", "marker"}
