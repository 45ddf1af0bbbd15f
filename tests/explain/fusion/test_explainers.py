import itertools
import math

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator

from skdtm import DTMClassifier, MultimodalFusionClassifier
from skdtm.datasets import make_multimodal_cohort
from skdtm.exceptions import DataError
from skdtm.explain import (
    AttentionRelevance,
    ClinicalSHAP,
    GeneExplainer,
    UnifiedExplainer,
    localization,
)
from skdtm.io import scan_column

SHAPE = (12, 12, 12)


def train(X, y, **settings):
    settings = {"max_epochs": 2, "augment": False, "random_state": 0} | settings
    return MultimodalFusionClassifier(verbose=0, **settings).fit(X, y)


@pytest.fixture(scope="module")
def cohort():
    # With fewer patients, a column of noise can rank level with a driver.
    return make_multimodal_cohort(1200, shape=SHAPE, missing_rate=0.05, random_state=0)


@pytest.fixture(scope="module")
def model(cohort):
    X, y = cohort.frame.drop(columns=["outcome", "site"]), cohort.frame["outcome"]
    genes = {"genes": cohort.genes, "gene_graph": cohort.gene_graph}
    settings = {"n_members": 2, "max_epochs": 1, "validation_fraction": 0}
    return train(X, y, image="scan", **settings, **genes)


@pytest.fixture(scope="module")
def new():
    return make_multimodal_cohort(24, shape=SHAPE, random_state=1)


def test_relevance_peaks_in_the_lesion(model, new):
    maps = AttentionRelevance(model, target=1).explain(new.frame).maps
    peaks = np.abs(maps).reshape(len(maps), -1).argmax(axis=1)
    assert (
        new.truth.masks.reshape(len(maps), -1)[np.arange(len(maps)), peaks].mean() > 0.6
    )


def test_attention_alone_finds_a_bright_patch():
    rng = np.random.default_rng(0)
    scans, masks = rng.normal(size=(200, 16, 16, 1)), np.zeros((200, 16, 16, 1), bool)
    for mask, (x, y) in zip(
        masks[::2], 2 * rng.integers(8, size=(100, 2)), strict=True
    ):
        mask[x : x + 2, y : y + 2] = True
    scans += 6 * masks
    y = masks.any(axis=(1, 2, 3))
    model = train(scans, y, shortcuts=False, max_epochs=12, learning_rate=0.01)
    explanation = AttentionRelevance(model, target=True).explain(scans[:40:2])
    assert (explanation.details["attention_share"] == 1).all()
    assert localization(explanation, scan_column(masks[:40:2]))["hit"].mean() > 0.8


def test_clinical_values_match_shapleys_formula(model, new):
    X, reference = new.frame[:1], new.frame[1:2].assign(marker=np.nan)
    columns = ["age", "sex", "marker", "albumin"]
    coalitions = [c for k in range(5) for c in itertools.combinations(columns, k)]
    worth = {}
    for own in coalitions:
        others = {c: reference[c].iloc[0] for c in columns if c not in own}
        worth[frozenset(own)] = model.predict_proba(X.assign(**others))[0, 1]
    expected = [
        sum(
            (worth[s | {c}] - worth[s]) / (4 * math.comb(3, len(s)))
            for s in worth
            if c not in s
        )
        for c in columns
    ]
    exact = ClinicalSHAP(model, background=reference, target=1).explain(X)
    np.testing.assert_allclose(exact.features.iloc[0], expected, atol=1e-5)
    sampled = ClinicalSHAP(model, background=reference, n_permutations=4, target=1)
    np.testing.assert_allclose(sampled.explain(X).features.iloc[0], expected, atol=2e-3)


def test_clinical_values_add_up_and_rank_the_planted_columns(model, new):
    explanation = ClinicalSHAP(model, target=1).explain(new.frame)
    total = explanation.features.sum(axis=1) + explanation.details["base_value"]
    np.testing.assert_allclose(total, model.predict_proba(new.frame)[:, 1], atol=1e-5)
    assert set(explanation.features.abs().mean().nlargest(2).index) == {"age", "marker"}


def test_masks_find_the_drivers_and_their_edges(model, new):
    genes = GeneExplainer(model).explain(new.frame)
    assert set(genes.features.mean().nlargest(4).index) <= set(new.truth.drivers)
    assert genes.details["log_odds_change"].median() < 0.2
    edges = GeneExplainer(model, over="edges").explain(new.frame).features
    assert edges.mean().nlargest(4).index.str.endswith(new.truth.pathway).all()
    alone = GeneExplainer(model).explain(new.frame[3:4]).features
    np.testing.assert_allclose(alone, genes.features[3:4], atol=0.05)


def test_unified_shares_add_up_and_skip_what_is_absent(model, cohort):
    frame = cohort.frame
    X = frame[frame["scan"].isna() & frame["G01_rna"].notna()][:2]
    X = frame.loc[[*X.index, *frame.dropna().index[:3]]]
    explanation = UnifiedExplainer(model).explain(X)
    np.testing.assert_allclose(explanation.features.sum(axis=1), 1, atol=1e-5)
    scan = explanation.details["scan_share"]
    np.testing.assert_allclose(explanation.maps.sum(axis=(1, 2, 3)), scan, atol=1e-5)
    assert (scan > 0).tolist() == [False, False, True, True, True]
    assert explanation.details["consistency"].between(0, 1, "neither").all()


def test_one_ranking_holds_only_planted_causes_at_its_top(model, new):
    ranking = UnifiedExplainer(model).ranking(new.frame)
    assert set(ranking["feature"][:5]) <= {"scan", "age", "marker", *new.truth.drivers}
    assert set(ranking["modality"][:5]) == {"scan", "clinical", "genes"}
    atlas = scan_column(1 + new.truth.masks[:1].astype(np.uint8))[0]
    by_region = UnifiedExplainer(model).ranking(new.frame[:1], regions=atlas)
    assert (by_region["modality"] == "scan").sum() == 2
    assert by_region["score"].sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "kind", [AttentionRelevance, ClinicalSHAP, GeneExplainer, UnifiedExplainer]
)
def test_explainers_are_transformers_for_this_model_only(kind, model, new):
    X, y = new.frame[:2], new.frame["outcome"]
    explainer = kind(FrozenEstimator(model)).fit(X, y[:2])
    assert list(explainer.transform(X)) == list(explainer.get_feature_names_out())
    other = DTMClassifier().fit(new.frame[["age"]], y)
    with pytest.raises(DataError, match="DeepSHAP"):
        kind(other).explain(X)


def test_unified_explainer_takes_a_cnn(new):
    X, y = new.frame[["scan", "age"]], new.frame["outcome"]
    model = train(X, y, image="scan", backbone=(4, 4), validation_fraction=0)
    with pytest.raises(DataError, match="GradCAM"):
        AttentionRelevance(model).explain(X[:1])
    assert UnifiedExplainer(model).explain(X[:6]).maps.any()


def test_a_column_and_a_gene_of_one_name_stay_apart(new):
    X = new.frame[["age", "G01_rna", "G02_rna"]].rename(columns={"age": "G01"})
    model = train(X, new.frame["outcome"], genes=["G01_rna", "G02_rna"])
    names = list(UnifiedExplainer(model).transform(X[:1]))
    assert names == ["G01 (clinical)", "G01 (genes)", "G02"]
