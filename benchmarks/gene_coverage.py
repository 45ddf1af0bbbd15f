"""Do a clinical column's intervals hold beside genes that confound it?

Each cohort has 200 patients and 200 correlated genes. A score of all the genes moves
the outcome, and goes with age, by a weak or a strong link. Pass the number of
cohorts; by default 100.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

from skdtm import DTMClassifier, SurvivalCNNRegressor, survival_target

N = 200


def trial(link, gene_effect, age_effect, random):
    genes = random.normal(size=(N, 8)) @ random.normal(size=(8, N)) / 4
    genes = pd.DataFrame(genes + random.normal(size=(N, N))).add_prefix("gene")
    score = genes @ random.normal(size=N)
    score /= score.std()
    X = genes.assign(age=link * score + random.normal(size=N))
    shift = gene_effect * score + age_effect * X["age"]
    time, end = random.exponential(np.exp(-shift)), random.exponential(2, N)
    outcomes = {
        DTMClassifier: shift + random.logistic(size=N) > 0,
        SurvivalCNNRegressor: survival_target(np.minimum(time, end), time < end),
    }
    found = {}
    for model, y in outcomes.items():
        age = np.log(model(genes=list(genes)).fit(X, y).summary().loc["age", "ratio":])
        found[model.__name__, "coverage"] = age.ci_low <= age_effect <= age.ci_high
        found[model.__name__, "bias"] = age.ratio - age_effect
    return found


if __name__ == "__main__":
    n_cohorts = int(sys.argv[1]) if sys.argv[1:] else 100
    random, rows = np.random.default_rng(0), {}
    for effects in product((0.4, 2), (0.7, 1.5), (0, 0.5)):
        trials = [trial(*effects, random) for _ in range(n_cohorts)]
        rows[effects] = pd.DataFrame(trials).mean()
    print(
        pd.DataFrame(rows).T.rename_axis(["link", "genes", "age"]).round(2).to_string()
    )
