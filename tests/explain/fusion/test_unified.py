import numpy as np
import pytest

from skdtm.exceptions import DataError
from skdtm.explain import (
    AttentionRelevance,
    UnifiedExplainer,
)
from skdtm.io import scan_column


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


def test_unified_explainer_takes_a_cnn(train, new):
    X, y = new.frame[["scan", "age"]], new.frame["outcome"]
    model = train(X, y, image="scan", backbone=(4, 4), validation_fraction=0)
    with pytest.raises(DataError, match="GradCAM"):
        AttentionRelevance(model).explain(X[:1])
    assert UnifiedExplainer(model).explain(X[:6]).maps.any()


def test_a_column_and_a_gene_of_one_name_stay_apart(train, new):
    X = new.frame[["age", "G01_rna", "G02_rna"]].rename(columns={"age": "G01"})
    model = train(X, new.frame["outcome"], genes=["G01_rna", "G02_rna"])
    names = list(UnifiedExplainer(model).transform(X[:1]))
    assert names == ["G01 (clinical)", "G01 (genes)", "G02"]
