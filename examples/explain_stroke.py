"""Where in the brain does a stroke outcome model find its evidence?

The data are the Stroke Outcome Optimization Project (Absher, Rorden and colleagues,
Scientific Data 11:839, 2024): a folder with participants.tsv and the lesion masks.

    python examples/explain_stroke.py path/to/soop --out out/explain

With --small it runs on phantoms instead, in seconds.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from skdtm import DTMClassifier, read_cohort
from skdtm.datasets import make_stroke_cohort
from skdtm.explain import (
    DeepSHAP,
    Explanation,
    GradCAM,
    MapEmbedder,
    Occlusion,
    agreement,
    plot_similarity,
)

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("soop", nargs="?", type=Path, help="the cohort's folder")
parser.add_argument("--out", type=Path, default=Path("out/explain"))
parser.add_argument("--resnet", help="microsoft/resnet-50, or a folder that holds it")
parser.add_argument("--small", action="store_true", help="run on phantoms")
args = parser.parse_args()

model = DTMClassifier(image="lesion", cross_fit=0, random_state=0)
if args.small:
    cohort = make_stroke_cohort(60, shape=(12, 12, 8), random_state=0).frame
    X, mrs = cohort[["lesion", "age", "sex", "nihss"]], cohort["mrs"]
    model.set_params(backbone=(8, 8), max_epochs=3)
elif args.soop is None:
    parser.error("give the cohort's folder, or --small")
else:
    images = {"lesion": "lesions/bwsr{participant_id}_lesion.nii.gz"}
    cohort = read_cohort(args.soop / "participants.tsv", images=images)
    mrs = cohort.dropna(subset="lesion")["gs_rankin_6isdeath"].dropna()
    X = cohort.loc[mrs.index, ["lesion", "age", "sex", "priorstroke", "bmi", "nihss"]]
    model.set_params(image_shape=(20, 24, 17))
y = (mrs > 2).map({False: "good", True: "poor"})

# A model's maps of its training patients show what it memorised, so each patient
# is explained by the fold that left them out. One target for all keeps one meaning
# for the colours: warm is evidence of a poor outcome.
parts, predicted = {GradCAM: [], Occlusion: [], DeepSHAP: []}, []
for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
    fitted, held_out = clone(model).fit(X.iloc[train], y.iloc[train]), X.iloc[test]
    predicted.append(pd.Series(fitted.predict(held_out), held_out.index))
    for explainer, folds in parts.items():
        folds.append(explainer(fitted, target="poor").explain(held_out))
gradcam, occlusion, shap = map(Explanation.concat, parts.values())
predicted = pd.concat(predicted)
y, risk = y[predicted.index], shap.details["prediction"]
print(f"Held-out AUC: {roc_auc_score(y, risk):.3f}")
print("\nMean size of each column's SHAP value, in probability")
print(shap.features.abs().mean().round(3).to_string())
print("\nMedian agreement of occlusion with SHAP, and with Grad-CAM")
for other in (shap, gradcam):
    print(agreement(occlusion, other).median().round(2).to_dict())

# One patient, by three methods: the one whose scan raised the risk most.
args.out.mkdir(parents=True, exist_ok=True)
patient = int(shap.maps.sum(axis=(1, 2, 3)).argmax())
figure, axes = plt.subplots(3, figsize=(9, 9.5), layout="constrained")
for ax, explanation in zip(axes, (gradcam, occlusion, shap), strict=True):
    explanation.plot(patient, outline=X["lesion"], ax=ax)
figure.savefig(args.out / "patient.png")
occlusion.plot(patient, "mosaic").figure_.savefig(args.out / "mosaic.png")
occlusion.to_nifti(patient).to_filename(args.out / "occlusion.nii.gz")

# Mean maps by predicted class, and by whether the prediction was right.
verdict = (predicted == y).map({True: "right", False: "wrong"})
groups = pd.DataFrame({"predicted": predicted, "verdict": verdict})
figure = plt.figure(figsize=(12, 10), layout="constrained")
for row, explanation in zip(
    figure.subfigures(3), (gradcam, occlusion, shap), strict=True
):
    explanation.plot_means(groups, figure=row)
    row.suptitle(f"{explanation.details['method'].iloc[0]}, by predicted outcome")
figure.savefig(args.out / "means.png")

# Patients whose maps look alike, and what their maps have in common.
display = plot_similarity(gradcam, y, predicted, embedder=MapEmbedder(args.resnet))
display.figure_.savefig(args.out / "similarity.png")
print(f"\nFigures are in {args.out}")
