"""Fuse scans, clinical columns and genes, without leaning on the hospital.

The cohort is synthetic, so each answer can be checked against what was planted.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from skdtm import MultimodalFusionClassifier
from skdtm.datasets import make_multimodal_cohort
from skdtm.explain import AttentionRelevance, GeneExplainer, UnifiedExplainer
from skdtm.plot import CausalGraphDisplay, RiskCoverageDisplay

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="run in a few seconds")
parser.add_argument("--out", type=Path, default=Path("multimodal_fusion"))
args = parser.parse_args()
n, side, epochs = (400, 8, 3) if args.small else (1000, 16, 30)

# In the past, most patients with the outcome were referred to site B, which leaves
# its mark on scans, a lab value and some genes. Today the referrals are reversed.
# One patient in ten has no scan, and one in ten no genes.
settings = {"shape": (side, side, side), "missing_rate": 0.1}
past = make_multimodal_cohort(n, site_shortcut=0.6, random_state=0, **settings)
today = make_multimodal_cohort(n, site_shortcut=-0.6, random_state=1, **settings)
X, y = past.frame.drop(columns="outcome"), past.frame["outcome"]
X_new, y_new = today.frame.drop(columns=["outcome", "site"]), today.frame["outcome"]

# Dropping the site is not enough, since the model finds it in the other inputs.
# Naming it as a confounder takes away the reward for doing so.
naive = MultimodalFusionClassifier(
    image="scan",
    genes=past.genes,
    gene_graph=past.gene_graph,
    max_epochs=epochs,
    random_state=0,
).fit(X.drop(columns="site"), y)
model = clone(naive).set_params(confounders=["site"]).fit(X, y)
for name, fitted in {"site dropped": naive, "site as a confounder": model}.items():
    auc = roc_auc_score(y_new, fitted.predict_proba(X_new)[:, 1])
    print(f"AUC on today's patients, {name}: {auc:.2f}")

# Gates differ between patients. The lesion matters most where the driver pathway is
# active, and a missing modality has a closed gate.
gates = model.gate_values(X_new).assign(pathway_activity=today.truth.activity)
print("\nGates\n", gates.head(6).round(2))

# The model passes on the patients it is unsure of, and errs less on the rest.
uncertainty = model.predict_uncertainty(X_new)
referred, correct = uncertainty.refer(max_risk=0.35), model.predict(X_new) == y_new
print(f"\nReferred: {referred.mean():.0%}")
print(
    f"Right: {correct.mean():.0%} of all, {correct[~referred].mean():.0%} of the rest"
)

# One ranking spans the modalities, and the edge masks name the pathway.
some = X_new[:40]
print("\n", UnifiedExplainer(model).ranking(some).head(8).round(3))
edges = GeneExplainer(model, over="edges").explain(some).features.mean()
needed = edges[edges > 0.01].nlargest(3)
print("\nMost needed edges:", ", ".join(needed.index) or "none")
print(f"Planted: {', '.join(today.truth.drivers)} in {today.truth.pathway}")

figure, axes = plt.subplot_mosaic(
    [["scan", "risk"], ["graph", "graph"]],
    figsize=(11, 7),
    width_ratios=[3, 2],
    layout="constrained",
)
patient = today.truth.log_odds[some.dropna().index].sub(1).abs().idxmin()
relevance = AttentionRelevance(model, target=1).explain(X_new.loc[[patient]])
relevance.plot(patient, ax=axes["scan"])
RiskCoverageDisplay.from_predictions(correct, uncertainty.risk, ax=axes["risk"])
CausalGraphDisplay(model.causal_graph()).plot(axes["graph"])
axes["graph"].set_title("The learned graph, which is a hypothesis")
args.out.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out / "fusion.png", dpi=120)
print(f"\nWrote {args.out / 'fusion.png'}")
