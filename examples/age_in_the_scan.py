"""A feature of the scan that tracks age fades from the maps once age is a column.

In these phantoms the ventricles widen with age. Age and the lesion decide the
outcome; the ventricles do nothing. A model that sees only the scan must read age
from them, and its maps say so. A model that is told the age has no need to.

    python examples/age_in_the_scan.py --out out/age
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.base import clone

from skdtm import DTMClassifier
from skdtm.datasets import make_stroke_cohort
from skdtm.explain import DeepSHAP, Explanation

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--out", type=Path, default=Path("out/age"))
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--small", action="store_true", help="run in a few seconds")
args = parser.parse_args()

n_train, n_test = (60, 20) if args.small else (800, 150)
cohort = make_stroke_cohort(
    n_train + n_test, age_odds_ratio=1.15, atrophy=True, random_state=args.seed
)
train, test = cohort.frame[:n_train], cohort.frame[n_train:]
model = DTMClassifier(
    image="dwi", image_term="shift", cross_fit=0, random_state=args.seed
)
if args.small:
    model.set_params(backbone=(8, 8), max_epochs=2)

# Against young patients, the maps show what makes an old patient's risk higher.
young, old = train.nsmallest(4, "age"), test.nlargest(n_test // 3, "age")
explanations = {}
for name, columns in {"Scan alone": ["dwi"], "Scan and age": ["dwi", "age"]}.items():
    fitted = clone(model).fit(train[columns], train["mrs"])
    explainer = DeepSHAP(fitted, background=young[columns], target=">2")
    explanations[name] = explainer.explain(old[columns])

print(f"Mean SHAP value for P(mRS > 2) in the {len(old)} oldest held-out patients")
for name, explanation in explanations.items():
    ventricles = explanation.maps[:, cohort.truth.ventricles].sum(axis=1).mean()
    age = explanation.features.sum(axis=1).mean()
    print(f"  {name}: ventricles {ventricles:+.3f}, age column {age:+.3f}")

both = Explanation.concat(explanations.values())
display = both.plot_means(np.repeat(list(explanations), len(old)))
display.figure_.suptitle("Mean SHAP maps of old patients, for mRS > 2")
args.out.mkdir(parents=True, exist_ok=True)
display.figure_.savefig(args.out / "age.png", dpi=130)
