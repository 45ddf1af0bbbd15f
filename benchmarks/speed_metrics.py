"""Bootstrap intervals and a whole study, beside the loops that one would write."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _harness import arguments, compare
from scipy import stats
from scipy.special import expit
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from skdtm import DTMClassifier, evaluate
from skdtm.metrics import auc_interval, classification_metrics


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


def bootstrap(n, n_resamples):
    X, y = make_cohort(n)
    work = y, X["x0"].to_numpy(), n_resamples
    compare(
        f"{n_resamples} bootstrap draws of AUC on {n} patients",
        partial(auc_interval, *work),
        {
            "loop over roc_auc_score": partial(loop, *work),
            "scipy.stats.bootstrap": partial(vectorised_scipy, *work),
        },
        target={"loop over roc_auc_score": 20, "scipy.stats.bootstrap": 2},
        repeats=3,
    )

    risk = expit(work[1])
    scorers = {"auc": roc_auc_score, "nll": log_loss, "brier": brier_score_loss}

    def three_intervals():
        draws = np.random.default_rng(0).integers(n, size=(n_resamples, n))
        scores = [[f(y[i], risk[i]) for f in scorers.values()] for i in draws]
        return np.quantile(scores, [0.025, 0.975], axis=0).T

    compare(
        f"Intervals of all metrics, against a loop over three, {n} patients",
        lambda: classification_metrics(y, risk, n_resamples=n_resamples).loc[
            list(scorers), ["ci_low", "ci_high"]
        ],
        {"scikit-learn": three_intervals},
        target=2,
    )


def whole_study(n):
    """Time ten folds of logistic regression with 1,000 draws, then the report."""
    with tempfile.TemporaryDirectory() as out:
        run = partial(
            evaluate, DTMClassifier(), *make_cohort(n), out=out, verbose=False
        )
        study = compare(f"A study of {n} rows", run, {})["skdtm"].answer
        compare("Its report", partial(study.to_html, Path(out) / "report.html"), {})


if __name__ == "__main__":
    small = arguments(__doc__).small
    for n in [200] if small else [200, 2000]:
        bootstrap(n, 50 if small else 1000)
    for n in [500] if small else [2000, 20_000, 200_000]:
        whole_study(n)
