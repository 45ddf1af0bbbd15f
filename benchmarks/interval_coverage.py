"""Do intervals for odds ratios hold their level beside a network?

Each cohort has a lesion whose size raises the odds of a poor outcome and grows with
age, so age's odds ratio is confounded unless the network finds the lesion. The
yardstick is logistic regression given the true size.
"""

import argparse

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from skdtm import DTMClassifier, evaluate
from skdtm.datasets import make_stroke_cohort


def log_width(summary):
    return np.log(summary["ci_high"] / summary["ci_low"])


def intervals(seed, n_patients, correlation):
    cohort = make_stroke_cohort(
        n_patients, shape=(12, 12, 8), age_correlation=correlation, random_state=seed
    )
    X, y = cohort.frame[["dwi", "age", "sex", "nihss"]], cohort.frame["poor_outcome"]
    table = X.drop(columns="dwi")
    model = DTMClassifier(image="dwi", verbose=0, random_state=seed)
    study = evaluate(model, X, y, cv=3, explainer=None, n_resamples=2, verbose=False)
    oracle = table.assign(size=cohort.truth.lesion_size)
    summaries = {
        "given the true size": DTMClassifier().fit(oracle, y).summary().drop("size"),
        "table alone": DTMClassifier().fit(table, y).summary(),
        "summary()": model.fit(X, y).summary(),
        "Study": study.odds_ratios.query("imaging").set_index("term"),
    }
    truth = cohort.truth.odds_ratios
    best = summaries["given the true size"]
    results = {
        method: pd.DataFrame(
            {
                "coverage": (rows["ci_low"] <= truth) & (truth <= rows["ci_high"]),
                "relative width": log_width(rows) / log_width(best),
                "bias in se": (rows["coef"] - np.log(truth)) / best["se"],
            }
        )
        for method, rows in summaries.items()
    }
    return pd.concat(results, names=["method", "term"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=100)
    parser.add_argument("--patients", type=int, default=300)
    parser.add_argument("--correlation", type=float, default=0.5)
    parser.add_argument("--n-jobs", type=int, default=-1)
    args = parser.parse_args()
    results = Parallel(args.n_jobs, verbose=5)(
        delayed(intervals)(seed, args.patients, args.correlation)
        for seed in range(args.cohorts)
    )
    print(pd.concat(results).groupby(["method", "term"], sort=False).mean().round(3))
