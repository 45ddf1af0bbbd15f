"""The fusion model's dropout passes, explainers and graph layer, and a large graph."""

import importlib.util
import warnings
from functools import partial

import numpy as np
import pandas as pd
import psutil
import shap
import torch
from _harness import arguments, compare, measure

from skdtm import MultimodalFusionClassifier, explain
from skdtm.datasets import make_multimodal_cohort
from skdtm.io import GeneGraph
from skdtm.nn import GraphConvolution, NormalizedAdjacency

# torch says that its CSR tensors, which one peer uses, are in beta.
warnings.filterwarnings("ignore", "Sparse")


def dropout_passes(n_patients):
    cohort = make_multimodal_cohort(n_patients, random_state=0)
    frame, clinical = cohort.frame, ["age", "sex", "marker", "albumin"]
    genes = {"genes": cohort.genes, "gene_graph": cohort.gene_graph}
    cases = {
        "all three modalities": (
            ["scan", *clinical, *cohort.genes],
            {"image": "scan", **genes},
        ),
        "clinical and genes": ([*clinical, *cohort.genes], genes),
        "clinical only": (clinical, {}),
    }
    print(f"\nFifty dropout passes against one prediction, {n_patients} patients")
    for name, (columns, settings) in cases.items():
        X = frame[columns]
        model = MultimodalFusionClassifier(max_epochs=1, verbose=0, **settings)
        model.fit(X, frame["outcome"])
        once, fifty = (
            measure(lambda call=call, X=X: call(X), repeats=5).seconds
            for call in (model.predict_proba, model.predict_uncertainty)
        )
        print(f"  {name:<24}{once:8.4f} s {fifty:8.4f} s  {fifty / once:.2f}x")


def explainers(shape, n_patients):
    cohort = make_multimodal_cohort(100, shape=shape, random_state=0)
    clinical = ["age", "marker", "albumin"]
    X = cohort.frame[["scan", *clinical, *cohort.genes]]
    model = MultimodalFusionClassifier(
        "scan", genes=cohort.genes, gene_graph=cohort.gene_graph, verbose=0
    )
    grid = "x".join(map(str, shape))
    fit = partial(model.set_params(random_state=0).fit, X, cohort.frame["outcome"])
    compare(f"Fusion fit, 100 patients, {grid}", fit, {})
    X, background = X[:n_patients], X[-4:]

    def with_shap(row):
        def risk(values):
            patient = X.iloc[[row] * len(values)]
            columns = dict(zip(clinical, values.T, strict=True))
            return model.predict_proba(patient.assign(**columns))[:, 1]

        explainer = shap.ExactExplainer(risk, background[clinical].to_numpy())
        return explainer(X[clinical].to_numpy()[[row]], silent=True).values[0]

    with_shap(0)  # numba compiles
    ours = explain.ClinicalSHAP(model, background=background, target=1)
    compare(
        f"ClinicalSHAP, {n_patients} patients, {grid}",
        lambda: ours.explain(X).features,
        {"shap": lambda: [with_shap(row) for row in range(n_patients)]},
        agree=partial(np.allclose, atol=1e-5),
        target=2,
    )
    # No library explains this network's attention, or its genes beside other inputs.
    for name in ("AttentionRelevance", "GeneExplainer", "UnifiedExplainer"):
        work = partial(getattr(explain, name)(model).explain, X)
        compare(f"{name}, {n_patients} patients, {grid}", work, {})


def random_graph(n_genes, n_edges):
    rng = np.random.default_rng(0)
    pairs = np.unique(np.sort(rng.integers(n_genes, size=(2 * n_edges, 2))), axis=0)
    pairs = rng.permutation(pairs[pairs[:, 0] < pairs[:, 1]])[:n_edges]
    return GeneGraph.from_edges(*np.char.add("G", pairs.astype(str)).T)


def graph_layer(graph):
    if not importlib.util.find_spec("torch_geometric"):
        print("\nSkipped the graph layer: pip install torch-geometric")
        return
    from torch_geometric.nn import GCNConv
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_geometric.utils import to_torch_csr_tensor

    n_nodes = len(graph.genes)
    nodes = torch.randn(n_nodes, 32, 4, requires_grad=True)
    layer, adjacency = GraphConvolution(4, 4), NormalizedAdjacency(n_nodes, graph.edges)
    peer = GCNConv(4, 4, normalize=False)
    peer.lin.weight, peer.bias = layer.linear.weight, layer.linear.bias
    both_ways = torch.tensor(np.r_[graph.edges, graph.edges[:, ::-1]]).T
    index, weights = gcn_norm(both_ways, num_nodes=n_nodes)
    matrix = to_torch_csr_tensor(index, weights, n_nodes)

    def step(forward):
        return lambda: torch.autograd.grad(forward().square().sum(), nodes)[0].numpy()

    compare(
        "One graph convolution on 32 patients, forward and backward",
        step(lambda: layer(nodes, adjacency)),
        {
            "GCNConv, edge index": step(
                lambda: peer(nodes.transpose(0, 1), index, weights)
            ),
            "GCNConv, CSR, by patient": step(
                lambda: torch.stack([peer(x, matrix) for x in nodes.unbind(1)])
            ),
        },
        agree=lambda ours, theirs: np.allclose(ours, theirs, atol=1e-4),
        target=2,
        repeats=2,
    )


def large_graph(graph, n_patients):
    values = np.random.default_rng(0).normal(size=(n_patients, len(graph.genes)))
    X, y = pd.DataFrame(values, columns=graph.genes), values[:, :5].sum(axis=1) > 0
    model = MultimodalFusionClassifier(
        genes=graph.genes, gene_graph=graph, verbose=0, random_state=0
    )
    before = psutil.Process().memory_info().rss / 1e6
    result = measure(lambda: model.fit(X, y))
    print(
        f"\nFit on {graph}, {n_patients} patients: {result.seconds:.0f} s, "
        f"{len(model.nets_[0].history)} epochs, peak {before + result.peak_mb:.0f} MB"
    )


if __name__ == "__main__":
    args = arguments(__doc__)
    graph = random_graph(*((300, 2000) if args.small else (20_000, 500_000)))
    dropout_passes(60 if args.small else 500)
    explainers((16, 16, 16), 4)
    if not args.small:
        explainers((45, 54, 45), 32)
    large_graph(graph, 60 if args.small else 400)
    graph_layer(graph)
