"""The default ranker and causal CNN against standard classifiers, on all of IST."""

import pandas as pd
from _harness import arguments
from _subtype_tasks import baseline, ist_tasks
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

from skdtm import CausalCNNClassifier, XGBFeatureRanker

AUC_MARGIN, NLL_MARGIN = 0.005, 0.01

args = arguments(__doc__)
trees = {"n_estimators": 20 if args.small else 300, "n_jobs": args.threads}
models = {
    "Logistic regression": baseline(LogisticRegression(max_iter=500)),
    "Extra trees": baseline(
        ExtraTreesClassifier(min_samples_leaf=20, random_state=0, **trees)
    ),
    "XGBoost": baseline(XGBClassifier(max_depth=3, learning_rate=0.05, **trees)),
    "skdtm": make_pipeline(
        XGBFeatureRanker(), CausalCNNClassifier(verbose=0, random_state=0)
    ),
}
folds = StratifiedKFold(5, shuffle=True, random_state=0)

for task, (X, y) in ist_tasks().items():
    if args.small:
        X, y = X[::40], y[::40]
    scores = pd.DataFrame(index=list(models), columns=["auc", "nll"], dtype=float)
    for name, model in models.items():
        proba = cross_val_predict(model, X, y, cv=folds, method="predict_proba")
        scores.loc[name] = (
            roc_auc_score(y, proba, multi_class="ovr"),
            log_loss(y, proba),
        )
    ours, peers = scores.loc["skdtm"], scores.drop("skdtm")
    auc, nll = ours.auc - peers.auc.max(), ours.nll - peers.nll.min()
    verdict = "met" if auc >= -AUC_MARGIN and nll <= NLL_MARGIN else "MISSED"
    print(f"\n{task}, {len(y)} patients\n{scores.round(4)}")
    print(f"Against the best peer: AUC {auc:+.4f}, NLL {nll:+.4f} ({verdict})")
