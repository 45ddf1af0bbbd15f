"""The fusion model on real cohorts, at default settings, beside simpler models."""

import argparse
import time
import warnings

import pandas as pd
from _harness import shared_data
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from xgboost import XGBClassifier

from skdtm import MultimodalFusionClassifier, read_cohort
from skdtm.exceptions import DataWarning
from skdtm.io import read_gene_graph
from skdtm.metrics import auc_interval, expected_calibration_error

# Steps this small leave the network at its start, which is the linear model.
LINEAR = {"max_epochs": 1, "learning_rate": 1e-12}


def fusion(**settings):
    return MultimodalFusionClassifier(**settings, verbose=0, random_state=0)


def tcga():
    slides = pd.read_csv(shared_data("tcga_glioma/tcga_gbmlgg_all_clean.csv.zip"))
    patients = slides.drop_duplicates("case_id")
    genes = list(patients.filter(like="_rnaseq"))
    graph = read_gene_graph(shared_data("pathways/ReactomePathways.gmt"))
    models = {
        "fusion": fusion(genes=genes, gene_graph=graph),
        "its linear start": fusion(genes=genes, gene_graph=graph, **LINEAR),
        "without the graph": fusion(genes=genes),
        "without shortcuts": fusion(genes=genes, gene_graph=graph, shortcuts=False),
        "XGBoost": XGBClassifier(random_state=0),
    }
    return patients[["age", "is_female", *genes]], patients["IDH1_mut"] == 1, models


def soop():
    images = {"lesion": "lesions/bwsr{participant_id}_lesion.nii.gz"}
    cohort = read_cohort(shared_data("soop/participants.tsv"), images=images)
    cohort = cohort.dropna(subset=["lesion", "gs_rankin_6isdeath"])
    models = {
        "fusion": fusion(image="lesion"),
        "its linear start": fusion(image="lesion", **LINEAR),
        "without shortcuts": fusion(image="lesion", shortcuts=False),
    }
    X = cohort[["lesion", "age", "sex", "priorstroke", "bmi", "nihss"]]
    return X, cohort["gs_rankin_6isdeath"] > 2, models


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", nargs="*", default=["tcga", "soop"])
    parser.add_argument("--split", type=int, default=0, help="seed of the folds")
    parser.add_argument("--models", type=int, help="run only the first so many")
    args = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)  # Reactome lacks some of the genes
    folds = StratifiedKFold(5, shuffle=True, random_state=args.split)
    for cohort in args.cohorts:
        X, y, models = {"tcga": tcga, "soop": soop}[cohort]()
        print(f"\n{cohort}: {len(y)} patients, pooled out-of-fold predictions")
        for name, model in list(models.items())[: args.models]:
            start = time.process_time()
            proba = cross_val_predict(model, X, y, cv=folds, method="predict_proba")
            seconds = time.process_time() - start
            auc = auc_interval(y, proba[:, 1])
            print(
                f"  {name:<20} AUC {auc.value:.3f} ({auc.ci_low:.3f} to "
                f"{auc.ci_high:.3f})  ECE {expected_calibration_error(y, proba):.3f}  "
                f"NLL {log_loss(y, proba):.3f}  {seconds:.0f} CPU s",
                flush=True,
            )
