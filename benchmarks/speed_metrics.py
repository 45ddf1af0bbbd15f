"""Bootstrap intervals and a whole study, beside the loops that one would write."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _harness import arguments, compare, measure
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from skdtm import DTMClassifier, evaluate
from skdtm.metrics import auc_interval


def make_cohort(n):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 8))).add_prefix("x")
    X["sex"] = rng.choice(["F", "M"], n)
    return X, rng.random(n) < expit(X["x0"] - X["x1"] / 2).to_numpy()


def loop(y, score, n_resamples):
    draws = np.random.default_rng(0).integers(len(y), size=(n_resamples, len(y)))
    aucs = [roc_auc_score(y[rows], score[rows]) for rows in draws]
    return roc_auc_score(y, score), *np.quantile(aucs, [0.025, 0.975])


def vectorised_scipy(y, score, n_resamples):
    def auc(y, score, axis):
        cases, ranks = y.sum(axis), stats.rankdata(score, axis=axis)
        wins = (ranks * y).sum(axis) - cases * (cases + 1) / 2
        return wins / (cases * (y.shape[axis] - cases))

    result = stats.bootstrap(
        (y, score),
        auc,
        n_resamples=n_resamples,
        batch=50,
        paired=True,
        method="percentile",
        rng=0,
    )
    return auc(y, score, 0), *result.confidence_interval


def whole_study(X, y):
    with tempfile.TemporaryDirectory() as out:
        study = evaluate(DTMClassifier(), X, y, out=out, verbose=False)
        study.to_html(Path(out) / "report.html")


def main():
    args = arguments(__doc__)
    n_resamples = 50 if args.small else 1000
    X, y = make_cohort(2000)
    work = y, X["x0"].to_numpy(), n_resamples
    compare(
        f"{n_resamples} bootstrap draws of AUC on 2,000 patients",
        partial(auc_interval, *work),
        {
            "loop over roc_auc_score": partial(loop, *work),
            "scipy.stats.bootstrap": partial(vectorised_scipy, *work),
        },
        target={"loop over roc_auc_score": 20, "scipy.stats.bootstrap": 2},
        repeats=3,
    )

    print("\nTen folds of logistic regression, 1,000 draws, files and report")
    for n in [500] if args.small else [2000, 20_000, 200_000]:
        result = measure(partial(whole_study, *make_cohort(n)))
        print(f"  {n:>7,} rows {result.seconds:8.1f} s {result.peak_mb:7.0f} MB")


if __name__ == "__main__":
    main()
