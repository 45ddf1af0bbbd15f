"""Repeat the causal CNN paper's ablations on IST and on SOOP's TOAST subtypes.

IST: each seed draws 2,310 training patients, as many as the paper had, and 6,000
others for testing. SOOP: repeated five-fold cross-validation. Each change is given
as its mean paired difference from the default, with a 95% t interval. Folds share
most of their training patients, so for SOOP the variance has Nadeau and Bengio's
correction.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from _cohorts import baseline, ist_tasks, soop_subtype
from _harness import arguments
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss, roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    RepeatedStratifiedKFold,
    StratifiedShuffleSplit,
)

from skdtm import CausalCNNClassifier, XGBFeatureRanker
from skdtm.active import (
    ActiveLearningClassifier,
    active_learning_curve,
    mixed_uncertainty_sampling,
)
from skdtm.exceptions import DataWarning

ALPHAS = {"mixed": 0.3, "entropy": 1.0, "margin": 0.0}


def candidates(X, y, network):
    """Yield each model's name, the model and the columns that it gets."""
    ranked = XGBFeatureRanker().fit(X, y).get_feature_names_out()
    yield "default", network(), ranked
    for variant in ["V1", "V2", "V3"]:
        yield variant, network(variant=variant), ranked
    yield "kept columns, unranked", network(), X.columns[X.columns.isin(ranked)]
    yield "kept columns, reversed", network(), ranked[::-1]
    yield "all columns, unranked", network(), X.columns
    yield "no scaling", network(scale=False), ranked
    for loss in ["cross_entropy", "focal", "kl"]:
        yield f"loss {loss}", network(loss=loss), ranked
    yield "no recalibration", network(calibrate=False), ranked
    for name, alpha in ALPHAS.items():
        yield f"cycle, {name}", ActiveLearningClassifier(network(), alpha=alpha), ranked
    seed = network().random_state
    cycle = ActiveLearningClassifier(
        network(), query_strategy="random", random_state=seed
    )
    yield "cycle, random", cycle, ranked
    ridge = GridSearchCV(
        LogisticRegression(max_iter=500),
        {"C": [0.01, 0.1, 1]},
        scoring="neg_log_loss",
        cv=3,
    )
    yield "ridge logistic regression", baseline(ridge), X.columns


def ablate(X, y, train, test, network):
    scores = {}
    for name, model, columns in candidates(X.iloc[train], y[train], network):
        model.fit(X.iloc[train][columns], y[train])
        proba = model.predict_proba(X.iloc[test][columns])
        scores[name] = {
            "AUC": roc_auc_score(y[test], proba, multi_class="ovr"),
            "NLL": log_loss(y[test], proba),
            "F1": f1_score(y[test], proba.argmax(axis=1), average="macro"),
        }
    return pd.DataFrame(scores).T


def label(X, y, train, test, network, seed, step):
    """Label from a pool; give each strategy's mean scores over four rounds."""
    strategies = {
        name: partial(mixed_uncertainty_sampling, alpha=alpha)
        for name, alpha in ALPHAS.items()
    }
    curve = active_learning_curve(
        network(),
        X,
        y,
        strategies=strategies,
        n_initial=step,
        n_instances=step,
        n_rounds=4,
        cv=[(train, test)],
        random_state=seed,
    )
    rounds = curve[curve.n_labels > step].groupby("strategy", sort=False)
    return rounds.score.mean().to_frame("AUC")


def report(title, runs, reference, overlap):
    runs = pd.concat(dict(enumerate(runs)))
    base = runs.xs(reference, level=1)
    print(f"\n{title}, {len(base)} splits; {reference}:", end="")
    print("".join(f" {name} {value:.3f}" for name, value in base.mean().items()))
    for name, scores in runs.drop(reference, level=1).groupby(level=1, sort=False):
        change, n = scores.droplevel(1) - base, len(base)
        half = stats.t.ppf(0.975, n - 1) * change.std() * np.sqrt(1 / n + overlap)
        cells = [f"{m} {change[m].mean():+.4f} ± {half[m]:.4f}" for m in change]
        print(f"  {name:<27}" + "   ".join(cells), flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--splits", type=int, default=10, help="splits of each cohort")
    args = arguments(__doc__, parser)
    # Small samples lack some rare categories.
    warnings.filterwarnings("ignore", ".*no training row had", DataWarning)
    n_splits, epochs, step = (2, 1, 20) if args.small else (args.splits, 100, 100)
    sizes = (200, 200) if args.small else (2310, 6000)
    tasks = ist_tasks() | {"SOOP subtype": soop_subtype(150 if args.small else None)}
    for task, (X, y) in tasks.items():
        y = pd.factorize(y, sort=True)[0]
        cv = StratifiedShuffleSplit(
            n_splits, train_size=sizes[0], test_size=sizes[1], random_state=1
        )
        overlap = 0
        if task.startswith("SOOP"):
            cv = RepeatedStratifiedKFold(n_repeats=n_splits, random_state=1)
            overlap = 1 / 4  # test rows over training rows
        ablations, curves = [], []
        for seed, split in zip(range(n_splits), cv.split(X, y), strict=False):
            network = partial(
                CausalCNNClassifier, max_epochs=epochs, verbose=0, random_state=seed
            )
            ablations.append(ablate(X, y, *split, network))
            curves.append(label(X, y, *split, network, seed, step))
        report(task, ablations, "default", overlap)
        report(f"{task}, labelling from a pool", curves, "random", overlap)


if __name__ == "__main__":
    main()
