"""All four estimators beside their baselines on real cohorts, over repeated folds.

Each task is one call of skdtm.evaluate, so a stopped run resumes from --out.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _cohorts import baseline, ist_tasks, soop_outcome, tcga
from _harness import shared_data
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis
from xgboost import XGBClassifier

from skdtm import (
    CausalCNNClassifier,
    DTMClassifier,
    MultimodalFusionClassifier,
    SurvivalCNNRegressor,
    XGBFeatureRanker,
    evaluate,
)
from skdtm.exceptions import DataWarning
from skdtm.io import ScanLoader, read_gene_graph

GRID = (20, 24, 17)
# Steps this small leave the fusion network at its start, which is a linear model.
LINEAR = {"max_epochs": 1, "learning_rate": 1e-12}
Fusion = partial(MultimodalFusionClassifier, verbose=0)


def log_volume(masks):
    # The loader gives the square root of the lesioned part of each voxel.
    parts = ScanLoader(GRID, "mask").fit(masks).load(masks)[:] ** 2
    volume = parts.reshape(len(masks), -1).sum(axis=1)
    return pd.DataFrame({"log_volume": np.log(volume + 0.01)}, masks.index)


def stroke_models():
    volume = make_column_transformer(
        (FunctionTransformer(log_volume), ["lesion"]), remainder="passthrough"
    ).set_output(transform="pandas")
    return {
        "DTM": DTMClassifier("lesion", image_shape=GRID, n_members=3, verbose=0),
        "table and log volume": make_pipeline(volume, DTMClassifier()),
    }


def stroke():
    X, mrs = soop_outcome()
    models = stroke_models() | {
        "fusion": Fusion("lesion"),
        "fusion, linear start": Fusion("lesion", **LINEAR),
    }
    return {"models": models, "X": X, "y": mrs > 2}, "DTM without scans", ["auc", "nll"]


def stroke_scale():
    X, mrs = soop_outcome()
    study = {"models": stroke_models(), "X": X, "y": mrs, "cut": 2}
    return study, "table only", ["auc_at_cut", "nll"]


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
    "stroke-scale": stroke_scale,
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
    print(pd.DataFrame(columns).fillna("").to_string(), flush=True)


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
            given |= {key: given[key][::step] for key in ("X", "y")}
        study = evaluate(**given, **settings, cv=5, n_jobs=args.jobs, explainer=None)
        print(f"\n{name}: {len(given['y'])} patients; changes are from {against!r}")
        show(study, against, metrics)


if __name__ == "__main__":
    main()
