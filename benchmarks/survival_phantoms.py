"""How much of a planted hazard the survival model finds, with 40% censored."""

import argparse

import numpy as np
import pandas as pd

from skdtm import SurvivalCNNRegressor
from skdtm.datasets import make_glioma_cohort
from skdtm.metrics import concordance_index

SEQUENCES = ["t1", "t1ce", "t2", "flair"]


def trial(seed, n_train, n_test, **settings):
    train = make_glioma_cohort(n_train, random_state=seed)
    test = make_glioma_cohort(n_test, random_state=1000 + seed)
    columns = [*SEQUENCES, "age"]
    X, y = test.frame[columns], test.target
    age_only = SurvivalCNNRegressor().fit(train.frame[["age"]], train.target)
    model = SurvivalCNNRegressor(SEQUENCES, random_state=seed, verbose=0, **settings)
    model.fit(train.frame[columns], train.target)
    floor, ceiling = (
        age_only.score(X[["age"]], y),
        concordance_index(y, test.truth.risk),
    )
    c_index = model.score(X, y)
    low, high = model.predict_interval(X, 0.9).T
    age = model.summary().loc["age"]
    return {
        "C age": floor,
        "C scans": c_index,
        "C truth": ceiling,
        "gap closed": (c_index - floor) / (ceiling - floor),
        "90% covers": np.mean(test.truth.time.between(low, high)),
        "HR age": age["ratio"],
        "ci_low": age["ci_low"],
        "ci_high": age["ci_high"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="run in a few seconds")
    parser.add_argument("--seeds", type=int, default=5, help="number of cohorts")
    args = parser.parse_args()
    if args.small:
        trials = [trial(0, 60, 60, max_epochs=2)]
    else:
        trials = [trial(seed, 300, 1000) for seed in range(args.seeds)]
    table = pd.DataFrame(trials).rename_axis("seed")
    print(pd.concat([table, table.agg(["mean"])]).round(3).to_string())
