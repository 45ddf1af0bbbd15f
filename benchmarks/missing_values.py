"""Do intervals for ratios hold their level when a confounder has gaps?

Severity is skewed, raises the outcome and decides who is treated. The treatment has no
effect. Each cohort is analysed whole, by skdtm with gaps, and with the gaps filled by
the median.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

from skdtm import DTMClassifier, SurvivalCNNRegressor, survival_target

TRUTH = pd.Series({"severity": 1.0, "treated": 0.0, "age": 0.5, "smoker": 0.5})
OUTCOMES = ["binary", "ordinal", "censored"]
PATTERNS = ["completely at random", "at random", "at random, three columns"]


def make_cohort(outcome, pattern, n, random):
    """Return the whole table, the same with gaps, and the outcome."""
    severity = (random.gamma(4, size=n) - 4) / 2
    whole = pd.DataFrame(
        {
            "severity": severity,
            "treated": 1.0 * (random.random(n) < expit(1.2 * severity)),
            "age": 0.5 * severity + random.normal(size=n),
            "smoker": 1.0 * (random.random(n) < expit(0.5 * severity - 1)),
        }
    )
    shift = (whole @ TRUTH).to_numpy()
    if outcome == "censored":
        time = np.exp(shift) * random.exponential(size=n)
        end = random.exponential(3, n)
        y, marked = survival_target(np.minimum(time, end), time <= end), time > end
    else:
        cuts = [0.5] if outcome == "binary" else [-1.5, 0, 1, 2.5]
        y = np.searchsorted(cuts, shift + random.logistic(size=n))
        marked = y > len(cuts) / 2
    chance = 0.3
    if pattern != "completely at random":
        chance = expit(-1.7 + 1.0 * marked + 0.8 * whole["treated"])
    gappy = ["severity", "age", "smoker"] if "three" in pattern else ["severity"]
    gaps = {name: whole[name].mask(random.random(n) < chance) for name in gappy}
    return whole, whole.assign(**gaps), y


def analyse(outcome, pattern, n, seed):
    whole, X, y = make_cohort(outcome, pattern, n, np.random.default_rng(seed))
    model = SurvivalCNNRegressor() if outcome == "censored" else DTMClassifier()
    truth = np.exp(-TRUTH if outcome == "censored" else TRUTH)
    results = {}
    for method, table in {
        "whole": whole,
        "skdtm": X,
        "median": X.fillna(X.median()),
    }.items():
        rows = model.fit(table, y).summary()
        covered = (rows["ci_low"] <= truth) & (truth <= rows["ci_high"])
        results[method] = pd.concat(
            [100 * covered, pd.Series({"log ratio": np.log(rows["ratio"]["treated"])})]
        )
    return pd.DataFrame(results).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--patients", type=int, default=2000)
    parser.add_argument("--n-jobs", type=int, default=-1)
    parser.add_argument("--outcomes", nargs="+", choices=OUTCOMES, default=OUTCOMES)
    args = parser.parse_args()
    tables = {}
    for case in product(args.outcomes, PATTERNS):
        each = Parallel(args.n_jobs)(
            delayed(analyse)(*case, args.patients, seed) for seed in range(args.cohorts)
        )
        tables[case] = sum(each) / len(each)
    table = pd.concat(tables)
    table["ratio of treated"] = np.exp(table.pop("log ratio"))
    print(f"Coverage of 95% intervals, in percent of {args.cohorts} cohorts")
    print(table.round(2).to_string())
