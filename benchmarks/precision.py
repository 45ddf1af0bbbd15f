"""Does training in bfloat16 give as good a model as training in float32?

Each pair of fits shares its patients and its seed. Real data: the Stroke Outcome
Optimization Project (Absher and colleagues, 2024), under SKDTM_DATA.
"""

import argparse
import sys

import pandas as pd
import torch
from _cases import use_bfloat16
from _cohorts import soop_outcome
from scipy import stats
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold

from skdtm import DTMClassifier
from skdtm.datasets import make_stroke_cohort
from skdtm.nn._backbone import _has_bfloat16


def phantoms(n_pairs):
    """Train on 200 phantoms and test on 400, with a new cohort for each pair."""
    for seed in range(n_pairs):
        frame = make_stroke_cohort(600, random_state=seed).frame
        X, y = frame[["dwi"]], frame["poor_outcome"]
        yield {"image": "dwi"}, X, y, slice(200), slice(200, None)


def soop(n_pairs):
    """Predict mRS > 2 from the lesion mask alone, over repeated five-fold splits."""
    X, mrs = soop_outcome()
    X, y = X[["lesion"]], mrs > 2
    splits = RepeatedStratifiedKFold(n_repeats=n_pairs, random_state=0).split(X, y)
    for _ in range(n_pairs):
        yield {"image": "lesion", "image_shape": (20, 24, 17)}, X, y, *next(splits)


def scores(splits):
    for pair, (settings, X, y, train, test) in enumerate(splits):
        for precision in ("float32", "bfloat16"):
            use_bfloat16(precision == "bfloat16")
            model = DTMClassifier(
                **settings, device="cpu", verbose=0, random_state=pair
            )
            risk = model.fit(X.iloc[train], y.iloc[train]).predict_proba(X.iloc[test])[
                :, 1
            ]
            truth = y.iloc[test]
            yield precision, pair, roc_auc_score(truth, risk), log_loss(truth, risk)


def main():
    cohorts = {"phantoms": phantoms, "soop": soop}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", nargs="+", choices=cohorts, default=list(cohorts))
    parser.add_argument("--pairs", type=int, default=10)
    args = parser.parse_args()
    if not _has_bfloat16(torch.device("cpu")):
        print("Skipped: this processor has no bfloat16 instructions.")
        sys.exit()
    for name in args.cohorts:
        table = pd.DataFrame(
            scores(cohorts[name](args.pairs)),
            columns=["precision", "pair", "AUC", "NLL"],
        )
        for metric in ("AUC", "NLL"):
            runs = table.pivot(index="pair", columns="precision", values=metric)
            low, high = stats.ttest_rel(
                runs["bfloat16"], runs["float32"]
            ).confidence_interval()
            print(
                f"{name} {metric}: float32 {runs['float32'].mean():.3f}, bfloat16 "
                f"{runs['bfloat16'].mean():.3f}, difference {low:+.3f} to {high:+.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
