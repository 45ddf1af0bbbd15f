"""What each part of the fusion model is worth, on cohorts with a planted truth.

Each seed draws 600 patients to train on and 1,000 to test on. Intervals are 95%
t intervals over the seeds, and changes are paired by seed.
"""

import argparse

import numpy as np
import pandas as pd
import torch
from accuracy import LINEAR
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from skdtm import MultimodalFusionClassifier
from skdtm.datasets import make_multimodal_cohort
from skdtm.explain import (
    AttentionRelevance,
    GeneExplainer,
    UnifiedExplainer,
    faithfulness,
    localization,
)
from skdtm.io import scan_column

NO_CAUSAL = {"causal_weight": 0, "acyclicity_weight": 0}
BASELINE = {**NO_CAUSAL, "alignment_weight": 0}
CONFIGURATIONS = {
    "full model": {},
    "without the causal module": NO_CAUSAL,
    "without the alignment loss": {"alignment_weight": 0},
    "without gates": {"fusion": "attention"},
    "without dropout": {"dropout": 0},
    "without the gene graph": {"gene_graph": None},
    "without shortcuts": {"shortcuts": False},
    "linear start alone": LINEAR,
    "early fusion": {**BASELINE, "fusion": "early"},
    "late fusion": {**BASELINE, "fusion": "late"},
    "scan only": {"only": "scan"},
    "clinical only": {"only": "clinical"},
    "genes only": {"only": "genes"},
}
EXPLAINED = list(CONFIGURATIONS)[:5]


def fit(cohort, seed, only=None, **settings):
    columns = {
        "scan": ["scan"],
        "clinical": ["age", "sex", "marker", "albumin"],
        "genes": cohort.genes,
    }
    used = [only] if only else list(columns)
    if "genes" in used:
        settings = {"genes": cohort.genes, "gene_graph": cohort.gene_graph} | settings
    model = MultimodalFusionClassifier(
        "scan" if "scan" in used else None, verbose=0, random_state=seed, **settings
    )
    names = [name for m in used for name in columns[m]] + settings.get(
        "confounders", []
    )
    return model.fit(cohort.frame[names], cohort.frame["outcome"])


def scores(model, test):
    y, risk = test.frame["outcome"], model.predict_proba(test.frame)[:, 1]
    return {
        "accuracy": accuracy_score(y, risk > 0.5),
        "F1": f1_score(y, risk > 0.5),
        "AUC": roc_auc_score(y, risk),
    }


def scores_with_random_gates(model, test, seed):
    generator = torch.Generator().manual_seed(seed)

    def randomise(_, __, result):
        features, gates = result
        draws = torch.rand(*gates.shape[:2], 1, generator=generator)
        return features, draws.expand_as(gates)

    with model.nets_[0].module_.fusion.register_forward_hook(randomise):
        return scores(model, test)


def explanation_scores(model, test, n=40):
    X, masks = test.frame[:n], scan_column(test.truth.masks[:n])
    unified = UnifiedExplainer(model).explain(X)
    located = localization(unified, masks).mean()
    top_genes = GeneExplainer(model).explain(X).features.mean().nlargest(5).index
    causes = ["scan", "age", "marker", *test.truth.drivers]
    return {
        "faithfulness": faithfulness(AttentionRelevance(model), X, n_random=1)[
            "gain"
        ].mean(),
        "IoU": located["iou"],
        "peak in lesion": located["hit"],
        "drivers in top 5 genes": top_genes.isin(test.truth.drivers).sum(),
        "causes in top 8": unified.features.mean().nlargest(8).index.isin(causes).sum(),
        "consistency": unified.details["consistency"].mean(),
    }


def ablation(seed):
    train = make_multimodal_cohort(600, random_state=seed)
    test = make_multimodal_cohort(1000, random_state=1000 + seed)
    rows = {}
    for name, settings in CONFIGURATIONS.items():
        model = fit(train, seed, **settings)
        rows[name] = scores(model, test)
        if name in EXPLAINED:
            rows[name] |= explanation_scores(model, test)
        if name == "full model":
            rows["random gates"] = scores_with_random_gates(model, test, seed)
    table = pd.DataFrame(rows).T
    return table.assign(change=table["AUC"] - table.loc["full model", "AUC"])


def shortcut(seed):
    train = make_multimodal_cohort(600, site_shortcut=0.8, random_state=seed)
    tests = {
        name: make_multimodal_cohort(
            1000, site_shortcut=value, random_state=1000 + seed
        )
        for name, value in {"same shortcut": 0.8, "reversed": -0.8}.items()
    }
    models = {
        "site ignored": fit(train, seed),
        "confounders": fit(train, seed, confounders=["site"]),
        "confounders, offset only": fit(train, seed, confounders=["site"], **NO_CAUSAL),
    }
    table = pd.DataFrame(
        {
            name: {label: scores(model, test)["AUC"] for label, model in models.items()}
            for name, test in tests.items()
        }
    )
    before, after = table.loc["site ignored"]
    return table.assign(recovered=(table["reversed"] - after) / (before - after))


def with_interval(values):
    if values.isna().all():
        return ""
    half = values.sem() * stats.t.ppf(0.975, len(values) - 1)
    return f"{values.mean():.3f} ± {half:.3f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=["ablation", "shortcut"])
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    for name in args.studies:
        study = {"ablation": ablation, "shortcut": shortcut}[name]
        tables = pd.concat(study(seed) for seed in range(args.seeds))
        by_row = tables.groupby(level=0, sort=False)
        summary = by_row.agg(with_interval)
        summary[f"{tables.columns[-1]} by seed"] = by_row[tables.columns[-1]].agg(
            lambda values: str(np.round(values.to_numpy(), 3))
        )
        print(f"\n{name}\n{summary.to_string()}", flush=True)
