import pytest
from sklearn.frozen import FrozenEstimator

from skdtm import DTMClassifier
from skdtm.exceptions import DataError
from skdtm.explain import (
    AttentionRelevance,
    ClinicalSHAP,
    GeneExplainer,
    UnifiedExplainer,
)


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
