"""Predict glioma survival from MRI and age, and show what the model looked at.

Runs on phantoms by default. Give a BraTS folder to use real scans:

    python examples/glioma_survival.py MICCAI_BraTS2020_TrainingData
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skdtm import SurvivalCNNRegressor, metrics, plot, survival_target
from skdtm.datasets import make_glioma_cohort
from skdtm.explain import DeepSHAP
from skdtm.io import read_brats

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("brats", nargs="?", help="a BraTS folder with its survival table")
parser.add_argument("--small", action="store_true", help="run in a few seconds")
parser.add_argument("--out", type=Path, default=Path("out/glioma_survival"))
args = parser.parse_args()

# A cohort is a table: one column for each sequence, then age, time and event.
if args.brats:
    cohort = read_brats(args.brats)
    if "time" not in cohort:
        parser.error(f"{args.brats} has no survival table, such as survival_info.csv")
else:
    cohort = make_glioma_cohort(80 if args.small else 400, random_state=0).frame
sequences = [name for name in ("t1", "t1ce", "t2", "flair") if name in cohort]
cohort = cohort.dropna(subset=sequences)
X, y = cohort[[*sequences, "age"]], survival_target(cohort["time"], cohort["event"])
print(f"{len(y)} patients, of whom {(~y['event']).sum()} are censored")

# Hold out a quarter of the patients, with their share of the deaths.
folds = metrics.EventStratifiedKFold(4, shuffle=True, random_state=0)
patient = cohort.get("patient", cohort.index).to_numpy()  # some have several visits
train, test = next(folds.split(X, y, patient))
X_train, y_train, X_test, y_test = X.iloc[train], y[train], X.iloc[test], y[test]

# Scans are worth their trouble only if they beat age alone, so fit both.
age_only = SurvivalCNNRegressor().fit(X_train[["age"]], y_train)
model = SurvivalCNNRegressor(image=sequences, random_state=0)
if args.small:
    model.set_params(image_shape=(12, 14, 10), max_epochs=5)
model.fit(X_train, y_train, groups=patient[train])

scores = {
    name: {
        "C-index": fitted.score(inputs, y_test),
        "Brier score": -metrics.neg_integrated_brier_scorer(fitted, inputs, y_test),
        "BraTS accuracy on deaths": metrics.brats_metrics(
            y_test, fitted.predict(inputs)
        ).accuracy,
    }
    for name, fitted, inputs in [
        ("age alone", age_only, X_test[["age"]]),
        ("scans and age", model, X_test),
    ]
}
print("\nOn the held-out patients", pd.DataFrame(scores).T.round(3), sep="\n")
print("", model.summary(), sep="\n")

# Follow three patients: those with the shortest, a middling and the longest outlook.
median = model.predict(X_test)
three = X_test.iloc[median.argsort()[[0, len(test) // 2, -1]]]
days = np.linspace(0, y["time"].max(), 200)
horizon = round(np.median(y_test["time"]))

figure, axes = plt.subplots(2, 2, figsize=(10, 9), layout="constrained")
plot.SurvivalCurveDisplay.from_predictions(
    model.predict_survival_function(three, days),
    days,
    labels=three.index,
    ax=axes[0, 0],
)
plot.RiskGroupDisplay.from_predictions(
    y_test, model.predict_risk(X_test), ax=axes[0, 1]
)
plot.SurvivalCalibrationDisplay.from_predictions(
    y_test,
    model.predict_survival_function(X_test, horizon),
    horizon,
    n_bins=3,
    ax=axes[1, 0],
)
plot.SurvivalTimeDisplay.from_predictions(y_test, median, ax=axes[1, 1])
args.out.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out / "survival.png", dpi=120)

# SHAP shares each median out, in days, between the voxels and age.
explanation = DeepSHAP(model, background=X_train[:10]).explain(three)
shares = explanation.details[["base_value"]].assign(
    scan=explanation.maps.sum(axis=(1, 2, 3)),
    age=explanation.features["age"],
    median=model.predict(three),
)
shares[["90% from", "to"]] = model.predict_interval(three)
print("\nMedian survival in days, and where it comes from", shares.round(), sep="\n")
explanation.plot(0).figure_.savefig(args.out / "shap.png", dpi=120)
explanation.to_nifti(0).to_filename(args.out / "shap.nii.gz")
print(f"\nFigures and the overlay of {three.index[0]} are in {args.out}")
