"""Does training in bfloat16 give as good a model as training in float32?

Each pair of fits shares its patients and its seed.
"""

import argparse
import sys

import pandas as pd
import torch
from _cases import use_bfloat16
from scipy import stats
from sklearn.metrics import log_loss, roc_auc_score

from skdtm import DTMClassifier
from skdtm.datasets import make_stroke_cohort
from skdtm.nn.backbones._conv import _has_bfloat16


def phantoms(n_pairs):
    """Train on 200 phantoms and test on 400, with a new cohort for each pair."""
    for seed in range(n_pairs):
        frame = make_stroke_cohort(600, random_state=seed).frame
        X, y = frame[["dwi"]], frame["poor_outcome"]
        yield {"image": "dwi"}, X, y, slice(200), slice(200, None)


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=8)
    args = parser.parse_args()
    if not _has_bfloat16(torch.device("cpu")):
        print("Skipped: this processor has no bfloat16 instructions.")
        sys.exit()
    table = pd.DataFrame(
        scores(phantoms(args.pairs)), columns=["precision", "pair", "AUC", "NLL"]
    )
    for metric in ("AUC", "NLL"):
        runs = table.pivot(index="pair", columns="precision", values=metric)
        test = stats.ttest_rel(runs["bfloat16"], runs["float32"])
        low, high = test.confidence_interval()
        print(
            f"{metric}: float32 {runs['float32'].mean():.3f}, bfloat16 "
            f"{runs['bfloat16'].mean():.3f}, difference {low:+.3f} to {high:+.3f}"
        )


if __name__ == "__main__":
    main()
