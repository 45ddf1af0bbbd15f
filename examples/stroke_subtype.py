"""Classify the cause of a stroke from a table, then label a cohort economically.

The cohort is synthetic: 122 features, twelve of which carry signal, and five
imbalanced TOAST subtypes.
"""

import argparse
from pathlib import Path

from imblearn.over_sampling import RandomOverSampler
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

from skdtm import CausalCNNClassifier, XGBFeatureRanker, save
from skdtm.active import ActiveLearner, ActiveLearningClassifier, active_learning_curve
from skdtm.datasets import make_subtype_cohort
from skdtm.plot import ActiveLearningDisplay

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="run in a few seconds")
parser.add_argument("--out", type=Path, default=Path("out/stroke_subtype"))
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
n_patients, epochs, batch, n_rounds = (
    (400, 3, 40, 2) if args.small else (2310, 100, 100, 4)
)

cohort = make_subtype_cohort(n_patients, random_state=0)
X, y = cohort.frame.drop(columns="subtype"), cohort.frame["subtype"]
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)


def auc(proba):
    return f"{roc_auc_score(y_test, proba, multi_class='ovr'):.3f}"


# Rank the columns, balance the classes, and train with one cycle of active learning.
# All three happen inside the Pipeline, so no step learns from a held-out fold.
network = CausalCNNClassifier(
    sampler=RandomOverSampler(), max_epochs=epochs, random_state=0
)
pipeline = Pipeline(
    [
        ("rank", XGBFeatureRanker()),
        ("active", ActiveLearningClassifier(network)),
    ]
)
grid = {"rank__threshold": [0.005, 0.012]}
if not args.small:
    grid |= {"active__estimator__gamma": [1, 2], "active__alpha": [0.3, 0.7]}
search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(X, y)
print("Chosen:", search.best_params_)
print("Test AUC:", auc(search.predict_proba(X_test)))
print(
    "AUC of the true probabilities:", auc(cohort.truth.probabilities.loc[X_test.index])
)

# See the ranking, and how one patient's probabilities move as it is read out.
model = search.best_estimator_
model["rank"].plot().figure_.savefig(args.out / "ranking.png")
patient = model["rank"].transform(X_test[y_test == "CE"][:1])
model["active"].estimator_.plot_reveal(patient).figure_.savefig(args.out / "reveal.png")
save(model, args.out / "subtype.skdtm")


# Now suppose that only a few charts have been reviewed. The learner asks for the
# patients it is least sure of; in a real study, a neurologist would answer.
def review(charts):
    return y[charts.index]


learner = ActiveLearner(network, X_training=X[: batch * 2], y_training=y[: batch * 2])
pool = X[batch * 2 :]
for _ in range(n_rounds):
    _, charts = learner.query(pool, n_instances=batch)
    learner.teach(charts, review(charts))
    pool = pool.drop(charts.index)
    print(f"{len(learner.X_training)} labels: AUC {auc(learner.predict_proba(X_test))}")

# Did asking that way help? Replay the labelling on each fold, beside random picks.
curve = active_learning_curve(
    network,
    X,
    y,
    n_initial=batch,
    n_instances=batch,
    n_rounds=n_rounds,
    cv=3,
    random_state=0,
)
ActiveLearningDisplay(curve, "Macro AUC").plot().figure_.savefig(args.out / "curve.png")
print("Figures and the model are in", args.out)
