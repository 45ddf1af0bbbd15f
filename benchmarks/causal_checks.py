"""Check the whole Pipeline for leaks and for biased risks, on synthetic cohorts.

The Pipeline is the ranker and the causal CNN, with RandomOverSampler and one cycle of
active learning. Each figure is a mean over cohorts, with a 95% t interval.
"""

import numpy as np
import pandas as pd
from _harness import arguments
from imblearn.over_sampling import RandomOverSampler
from scipy import stats
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

from skdtm import CausalCNNClassifier, XGBFeatureRanker
from skdtm.active import ActiveLearningClassifier
from skdtm.datasets import make_subtype_cohort

args = arguments(__doc__)
n_cohorts, n_patients, epochs = (2, 200, 1) if args.small else (10, 2310, 100)


def pipeline(seed, calibrate=True, **ranker):
    network = CausalCNNClassifier(
        max_epochs=epochs, calibrate=calibrate, sampler=RandomOverSampler(), verbose=0
    )
    return make_pipeline(
        XGBFeatureRanker(**ranker),
        ActiveLearningClassifier(network, random_state=seed),
    )


def cohort(seed):
    frame = make_subtype_cohort(n_patients, random_state=seed).frame
    return frame.drop(columns="subtype"), frame["subtype"]


def on_noise(seed, **settings):
    X, y = cohort(seed)
    y = np.random.default_rng(1000 + seed).permutation(y.to_numpy())
    model = pipeline(seed, **settings)
    folds = cross_validate(
        model, X, y, cv=3, scoring="roc_auc_ovr", return_estimator=True
    )
    inner = [fitted[-1].estimator_.validation_auc_ for fitted in folds["estimator"]]
    return {"cross-validated": folds["test_score"].mean(), "inner": np.mean(inner)}


def risk_error(seed, **settings):
    X, y = cohort(100 + seed)
    risk = pipeline(seed, **settings).fit(*cohort(seed)).predict_proba(X).mean(axis=0)
    return risk - y.value_counts(normalize=True).sort_index()


def report(title, measure, **settings):
    runs = pd.DataFrame([measure(seed, **settings) for seed in range(n_cohorts)])
    half = stats.t.ppf(0.975, n_cohorts - 1) * runs.sem()
    cells = [f"{name} {runs[name].mean():.3f} ± {half[name]:.3f}" for name in runs]
    print(f"{title}\n  {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    report("AUC on shuffled labels", on_noise)
    report("The same with max_features=10", on_noise, max_features=10)
    report("Mean risk minus prevalence, in new patients", risk_error)
    report("The same with calibrate=False", risk_error, calibrate=False)
