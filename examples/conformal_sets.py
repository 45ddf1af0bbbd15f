"""Turn a model's probabilities into sets of mRS scores that hold the true one.

MAPIE wraps the classifier like any other in scikit-learn, scans included. Install it
with `pip install mapie`.
"""

import argparse

import numpy as np
from mapie.classification import CrossConformalClassifier
from scipy.stats import betabinom

from skdtm import DTMClassifier
from skdtm.datasets import make_stroke_cohort

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--small", action="store_true", help="run in a few seconds")
args = parser.parse_args()

n = 150 if args.small else 500
shape = (12, 12, 8) if args.small else (20, 24, 16)
cohort = make_stroke_cohort(2 * n, shape=shape, random_state=0).frame
train, test = cohort[:n], cohort[n:]

level = 0.8
clinical = ["age", "sex", "nihss"]
image_model = DTMClassifier(image="dwi", cross_fit=0, verbose=0, random_state=0)
if args.small:
    image_model.set_params(max_epochs=3)

# Coverage varies with the patients who set the sets' size and those who test them.
# This is its law for a split-conformal method, which cross-conformal ones come near.
rank = np.ceil((n + 1) * level)
lowest = betabinom(n, rank, n + 1 - rank).ppf(0.005) / n
print(f"Coverage should be {level:.0%}; chance allows as little as {lowest:.1%}.")

for name, model, columns in [
    ("table only", DTMClassifier(), clinical),
    ("scans and table", image_model, ["dwi", *clinical]),
]:
    # SplitConformalClassifier would first try the model on a row of zeros, which is
    # neither a scan nor a category. This one also trains on every patient.
    conformal = CrossConformalClassifier(model, level, cv=3, random_state=0)
    conformal.fit_conformalize(train[columns], train["mrs"])
    sets = conformal.predict_set(test[columns], agg_scores="crossval")[1][:, :, 0]

    coverage = sets[np.arange(n), test["mrs"]].mean()
    size = sets.sum(axis=1).mean()
    print(f"\n{name}: coverage {coverage:.1%}, {size:.2f} of 7 scores in a set")
    for patient, chosen in zip(test.index[:3], sets, strict=False):
        scores, truth = np.flatnonzero(chosen).tolist(), test.loc[patient, "mrs"]
        print(f"  {patient}: mRS in {scores}, truly {truth}")
    if coverage < lowest:
        raise SystemExit(f"The coverage of {name} is lower than chance allows.")
