"""The estimators beside their baselines on real cohorts, over repeated folds.

Each task is one call of skdtm.evaluate, so a stopped run resumes from --out.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
from _cohorts import (
    baseline,
    ist_tasks,
    ixi,
    soop_flair,
    soop_outcome,
    tcga,
    tumour_slices,
)
from _harness import shared_data
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis
from xgboost import XGBClassifier

from skdtm import (
    CausalCNNClassifier,
    DTMClassifier,
    DTMRegressor,
    MultimodalFusionClassifier,
    SurvivalCNNRegressor,
    XGBFeatureRanker,
    evaluate,
)
from skdtm.exceptions import DataWarning
from skdtm.io import read_gene_graph

GRID, HEAD = (20, 24, 17), (32, 40, 32)
# Steps this small leave the fusion network at its start, which is a linear model.
LINEAR = {"max_epochs": 1, "learning_rate": 1e-12}
Fusion = partial(MultimodalFusionClassifier, verbose=0)


def stroke(cut=True):
    X, mrs = soop_outcome()
    models = {
        "network": DTMClassifier("lesion", image_shape=GRID),
        "fixed": DTMClassifier("lesion", image_shape=GRID, backbone="fixed"),
    }
    if not cut:
        study = {"models": models, "X": X, "y": mrs, "cut": 2}
        return study, "fixed", ["auc_at_cut", "nll"]
    models["fusion"] = Fusion("lesion")
    return {"models": models, "X": X, "y": mrs > 2}, "fixed", ["auc", "nll"]


def stroke_flair():
    X, mrs = soop_flair()
    shapes = {"lesion": GRID, "flair": (124, 48)}
    model = DTMClassifier(list(shapes), image_shape=shapes, backbone="fixed")
    return {"models": {"fixed": model}, "X": X, "y": mrs > 2}, "fixed", ["auc", "nll"]


def brain_age(backbone, **settings):
    X, age = ixi()
    name = backbone or "network"
    models = {name: DTMRegressor("t1", backbone=backbone, **settings)}
    return {"models": models, "X": X, "y": age, "simpler": False}, name, ["mae"]


def tumour(backbone, **settings):
    X, y, patients = tumour_slices()
    models = {backbone: Fusion("t1", backbone=backbone, **settings)}
    study = {"models": models, "X": X, "y": y, "groups": patients, "simpler": False}
    return study, backbone, ["accuracy", "auc"]


def glioma_survival():
    patients, genes, y = tcga()
    clinical = ("passthrough", ["age", "is_female"])
    components = make_pipeline(StandardScaler(), PCA(20, random_state=0))
    columns = {
        "": [clinical],
        " and IDH1": [clinical, ("passthrough", ["IDH1_mut"])],
        " and RNA": [clinical, (components, genes)],
    }
    regressions = {"skdtm": SurvivalCNNRegressor(), "Cox": CoxPHSurvivalAnalysis()}
    models = {
        f"{name}, age, sex{more}": make_pipeline(make_column_transformer(*parts), model)
        for more, parts in columns.items()
        for name, model in regressions.items()
    }
    X = patients[["age", "is_female", "IDH1_mut", *genes]]
    study = {"models": models, "X": X, "y": y}
    return study, "Cox, age, sex", ["c_index", "integrated_brier"]


def glioma_wide():
    patients, genes, y = tcga()
    genes, grid = genes[:200], {"alpha": [10, 30, 100, 300, 1000]}
    search = GridSearchCV(CoxPHSurvivalAnalysis(), grid, cv=3)
    models = {
        "age alone": make_pipeline(
            make_column_transformer(("passthrough", ["age"])), SurvivalCNNRegressor()
        ),
        "tuned ridge Cox": make_pipeline(StandardScaler(), search),
        "skdtm": SurvivalCNNRegressor(),
        "skdtm, genes=": SurvivalCNNRegressor(genes=genes),
    }
    study = {"models": models, "X": patients[["age", *genes]], "y": y}
    return study, "tuned ridge Cox", ["c_index", "integrated_brier"]


def glioma_idh1():
    patients, genes, _ = tcga()
    graph = read_gene_graph(shared_data("pathways/ReactomePathways.gmt"))
    models = {
        "fusion": Fusion(genes=genes, gene_graph=graph),
        "fusion, linear start": Fusion(genes=genes, gene_graph=graph, **LINEAR),
        "fusion, no graph": Fusion(genes=genes),
        "DTM": DTMClassifier(genes=genes, gene_graph=graph),
        "XGBoost": XGBClassifier(),
    }
    X, y = patients[["age", "is_female", *genes]], patients["IDH1_mut"] == 1
    return {"models": models, "X": X, "y": y}, "XGBoost", ["auc", "nll"]


def ist(task):
    X, y = ist_tasks()[task]
    models = {
        "ranker and causal CNN": make_pipeline(
            XGBFeatureRanker(), CausalCNNClassifier(verbose=0)
        ),
        "logistic": baseline(LogisticRegression(max_iter=500)),
        "extra trees": baseline(ExtraTreesClassifier(300, min_samples_leaf=20)),
        "XGBoost": baseline(
            XGBClassifier(n_estimators=300, max_depth=3, learning_rate=0.05)
        ),
    }
    study = {"models": models, "X": X, "y": pd.factorize(y, sort=True)[0]}
    return study, "logistic", ["auc", "nll"]


# Each gives the arguments of `evaluate`, the model to compare with, and two metrics.
TASKS = {
    "stroke": stroke,
    "stroke-scale": partial(stroke, cut=False),
    "stroke-flair": stroke_flair,
    "age-network": partial(brain_age, None, image_shape=HEAD),
    "age-fixed": partial(brain_age, "fixed", image_shape=HEAD),
    "age-aligned-fixed": partial(brain_age, "fixed", align="mni"),
    "age-aligned-dinov2": partial(brain_age, "dinov2", align="mni"),
    "tumour-vit": partial(tumour, "vit"),
    "tumour-fixed": partial(tumour, "fixed"),
    "tumour-dinov2": partial(tumour, "dinov2"),
    "glioma-survival": glioma_survival,
    "glioma-wide": glioma_wide,
    "glioma-idh1": glioma_idh1,
    "ist-outcome": partial(ist, "IST outcome"),
    "ist-subtype": partial(ist, "IST subtype"),
}


def show(study, against, metrics):
    """Print each model's scores, and their paired differences from one model's."""
    scores = study.metrics.query("metric in @metrics")
    changes = study.compare(b=against, metrics=metrics)
    columns = {}
    for metric in metrics:
        for label, rows, value, sign in [
            (metric, scores, "value", ""),
            (f"{metric} change", changes, "difference", "+"),
        ]:
            rows = rows[rows["metric"] == metric].set_index("model")
            text = "{0:{3}.3f} ({1:{3}.3f} to {2:{3}.3f})"
            cells = rows[[value, "ci_low", "ci_high"]].itertuples()
            columns[label] = {name: text.format(*row, sign) for name, *row in cells}
    print(pd.DataFrame(columns).to_string(na_rep=""), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--repeats", type=int, default=3, help="of five folds")
    parser.add_argument("--jobs", type=int, default=-1, help="folds to fit at once")
    parser.add_argument("--out", type=Path, default=Path("out/accuracy"))
    parser.add_argument("--small", action="store_true", help="only check that it runs")
    args = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)  # Reactome lacks some of the genes
    for name in args.only:
        given, against, metrics = TASKS[name]()
        settings = {"n_repeats": args.repeats, "out": args.out / name}
        if args.small:
            step, settings = len(given["y"]) // 150, {"n_resamples": 20}
            given |= {
                key: given[key][::step] for key in given.keys() & {"X", "y", "groups"}
            }
        study = evaluate(
            **given, **settings, cv=5, n_jobs=args.jobs, explainer=None, verbose=False
        )
        print(f"\n{name}: {len(given['y'])} rows; changes are from {against!r}")
        show(study, against, metrics)


if __name__ == "__main__":
    main()
