"""Do the maps find a planted lesion, and do they reflect the model?

Non-cubic phantoms with one off-centre lesion are stored in five orientations. A
DTM is trained on some, and the rest are explained if they are correctly
predicted to have a poor outcome. Peaks are read from the exported NIfTI maps and
compared with the stored masks.
"""

import argparse
import tempfile
from itertools import combinations, cycle

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel import orientations
from scipy import ndimage

from skdtm import DTMClassifier, explain
from skdtm.datasets import make_stroke_cohort

ORIENTATIONS = ["RAS", "LPS", "LAS", "PIL", "RSP"]
SHAPES = [(20, 24, 16), (37, 45, 26), (64, 74, 21)]


def store_in_turn(frame):
    for row, codes in zip(frame.itertuples(), cycle(ORIENTATIONS), strict=False):
        turn = orientations.ornt_transform(
            *map(orientations.axcodes2ornt, ["RAS", codes])
        )
        for path in (row.dwi, row.lesion):
            nib.load(path).as_reoriented(turn).to_filename(path)


def pointing(explanation, masks):
    """Say where each exported map's peak lies, beside a point anywhere in the scan."""
    rows = []
    for i, patient in enumerate(explanation.index):
        values = explanation.to_nifti(i).get_fdata()
        mask = nib.load(masks[patient]).get_fdata() > 0
        peak = np.unravel_index(values.argmax(), values.shape) if values.any() else None
        allowed = mask
        if "cell" in explanation.details:
            cell = explanation.details["cell"].iloc[i][0]  # a cube of voxels
            allowed = ndimage.distance_transform_edt(~mask) <= cell
        found = peak is not None
        rows.append([found and mask[peak], found and allowed[peak], allowed.mean()])
    return pd.DataFrame(
        rows, explanation.index, ["in lesion", "on target", "by chance"]
    )


def study(shape, n_train, folder, seed, **options):
    n_patients = n_train + n_train // 2
    frame = make_stroke_cohort(
        n_patients, shape=shape, folder=folder, random_state=seed
    ).frame
    store_in_turn(frame)
    X, y = frame[["dwi", "age", "sex", "nihss"]], frame["poor_outcome"]
    model = DTMClassifier("dwi", cross_fit=0, verbose=0, random_state=seed, **options)
    model.fit(X[:n_train], y[:n_train])
    X, y = X[n_train:], y[n_train:]
    X = X[(y == 1) & (model.predict(X) == 1)]
    explainers = {
        "Occlusion": explain.Occlusion(model),
        "DeepSHAP": explain.DeepSHAP(model),
        "GradCAM": explain.GradCAM(model),
        "GradCAM, mean gradients": explain.GradCAM(model, gradients="mean"),
        "GradCAM, as published": explain.GradCAM(
            model, layer="blocks.3.conv", gradients="mean"
        ),
    }
    results = {name: method.explain(X) for name, method in explainers.items()}
    scores, few = {}, X[: n_train // 30]
    for name, result in results.items():
        areas = explain.faithfulness(explainers[name], few).mean()
        survived = explain.randomization_check(explainers[name], few, n_stages=1)
        scores[name] = {
            **pointing(result, frame["lesion"]).mean(),
            "dice": explain.localization(result, frame["lesion"])["dice"].mean(),
            "area": areas["map"],
            "random area": areas["random"],
            "after randomising": survived.iloc[:, 0].mean(),
        }
    pairs = {
        f"{a} and {b}": explain.agreement(results[a], results[b]).mean()
        for a, b in combinations(list(results)[:3], 2)
    }
    print(f"\n{shape}: {len(X)} patients")
    print(f"Largest SHAP residual {results['DeepSHAP'].details['residual'].max():.1e}")
    for table in (scores, pairs):
        print(pd.DataFrame(table).T.round(3).to_string(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="run in a few seconds")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    print("On target: the peak is in the lesion, or within a cell of it for Grad-CAM.")
    for shape in SHAPES[:1] if args.small else SHAPES:
        options = {"max_epochs": 3} if args.small else {}
        with tempfile.TemporaryDirectory() as folder:
            study(shape, 60 if args.small else 240, folder, args.seed, **options)
