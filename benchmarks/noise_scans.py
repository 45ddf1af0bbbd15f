"""How often does a study say that scans of pure noise help, or harm?

Each cohort has a binary outcome that depends on three of the table's columns. The
answer counted is the one at the top of the report.
"""

import argparse

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from skdtm import DTMClassifier, MultimodalFusionClassifier, evaluate
from skdtm.io import scan_column
from skdtm.study.report._words import answers

WIDTHS = [3, 10, 30, 100]
MODELS = {"dtm": DTMClassifier, "fusion": MultimodalFusionClassifier}


def make_cohort(n_patients, width, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_patients, width))).add_prefix("x")
    y = X[["x0", "x1", "x2"]] @ [1.0, -0.7, 0.5] + random.logistic(size=n_patients) > 0
    X["scan"] = scan_column(random.normal(100, 10, (n_patients, 10, 10, 8)))
    return X, y


def answer(name, n_patients, seed):
    width = WIDTHS[seed % len(WIDTHS)]
    X, y = make_cohort(n_patients, width, seed)
    study = evaluate(MODELS[name]("scan"), X, y, cv=5, explainer=None, verbose=False)
    tone = answers(study)[1][0].tone
    return {
        "columns": width,
        "cohorts": 1,
        "yes": tone == "better",
        "worse": tone == "worse",
        "NLL change": study.compare(metrics="nll")["difference"].item(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="dtm")
    parser.add_argument("--cohorts", type=int, default=100)
    parser.add_argument("--patients", type=int, default=120)
    parser.add_argument("--n-jobs", type=int, default=-1)
    args = parser.parse_args()
    results = pd.DataFrame(
        Parallel(args.n_jobs, verbose=2)(
            delayed(answer)(args.model, args.patients, seed)
            for seed in range(args.cohorts)
        )
    )
    both = pd.concat([results, results.assign(columns="all")])
    how = {"cohorts": "sum", "yes": "sum", "worse": "sum", "NLL change": "mean"}
    print(both.groupby("columns", sort=False).agg(how).round(4))
