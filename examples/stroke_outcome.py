"""Does the lesion add anything to the table in predicting outcome after stroke?

The data are the Stroke Outcome Optimization Project (Absher, Rorden and colleagues,
Scientific Data 11:839, 2024): a folder with participants.tsv and the lesion masks.

    python examples/stroke_outcome.py path/to/soop --out out/stroke

With --small it runs on phantoms instead, in seconds.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from sklearn.model_selection import StratifiedKFold

from skdtm import DTMClassifier, evaluate, read_cohort
from skdtm.datasets import make_stroke_cohort
from skdtm.plot import ForestDisplay

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("soop", nargs="?", type=Path, help="the cohort's folder")
parser.add_argument("--out", type=Path, default=Path("out/stroke"))
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--outcome", choices=["binary", "ordinal"], help="default: both")
parser.add_argument("--n-jobs", type=int, help="folds to fit at once")
parser.add_argument("--small", action="store_true", help="run on phantoms")
args = parser.parse_args()

# A scan is a column of paths, so the cohort is an ordinary DataFrame.
if args.small:
    cohort = make_stroke_cohort(100, random_state=0).frame
    X, mrs = cohort[["lesion", "age", "sex", "nihss"]], cohort["mrs"]
    model = DTMClassifier(image="lesion", backbone=(8, 8), max_epochs=3)
    args.seeds = args.seeds[:1]
elif args.soop is None:
    parser.error("give the cohort's folder, or --small")
else:
    cohort = read_cohort(
        args.soop / "participants.tsv",
        id="participant_id",
        images={"lesion": "lesions/bwsr{participant_id}_lesion.nii.gz"},
    ).dropna(subset=["lesion", "gs_rankin_6isdeath"])
    X = cohort[["lesion", "age", "sex", "priorstroke", "bmi", "nihss"]]
    mrs = cohort["gs_rankin_6isdeath"].astype(int)
    # Voxels of 8 mm are enough for a mask, and make a fit take seconds.
    model = DTMClassifier(image="lesion", image_shape=(20, 24, 17), n_members=3)

outcomes = {"binary": (mrs > 2).astype(int), "ordinal": mrs}
for name in [args.outcome] if args.outcome else outcomes:
    scores = []
    for seed in args.seeds:
        # evaluate adds the null model and the same model without scans by itself.
        start = time.perf_counter()
        study = evaluate(
            {"combined": model},
            X,
            outcomes[name],
            cv=StratifiedKFold(5, shuffle=True, random_state=seed),
            n_jobs=args.n_jobs,
            explainer=None,
            random_state=seed,
        )
        minutes = (time.perf_counter() - start) / 60
        print(f"\n{name} mRS, seed {seed}, {minutes:.1f} minutes\n{study}", flush=True)
        scores.append(study.metrics)

    means = pd.concat(scores).pivot_table("value", "model", "metric")
    print(f"\n{name} mRS, mean over seeds\n{means[['auc', 'nll']].round(4)}")

    # The lesion explains part of what NIHSS seemed to: compare the odds ratios.
    summaries = {
        "With the lesion" if imaging else "Table alone": rows.set_index("term")
        for imaging, rows in study.odds_ratios.groupby("imaging")
    }
    for summary in summaries.values():
        summary.attrs["ratio"] = "odds ratio"
    args.out.mkdir(parents=True, exist_ok=True)
    ForestDisplay(summaries).plot().figure_.savefig(args.out / f"forest_{name}.png")
