"""Explainers: scikit-learn transformers that say why a model predicts what it does."""

from skdtm.explain._checks import (
    agreement,
    faithfulness,
    localization,
    randomization_check,
)
from skdtm.explain._clinical import ClinicalSHAP
from skdtm.explain._embedder import MapEmbedder, plot_similarity
from skdtm.explain._explanation import Explanation
from skdtm.explain._genes import GeneExplainer
from skdtm.explain._gradcam import GradCAM
from skdtm.explain._occlusion import Occlusion
from skdtm.explain._relevance import AttentionRelevance
from skdtm.explain._shap import DeepSHAP
from skdtm.explain._unified import UnifiedExplainer

__all__ = [
    "AttentionRelevance",
    "ClinicalSHAP",
    "DeepSHAP",
    "Explanation",
    "GeneExplainer",
    "GradCAM",
    "MapEmbedder",
    "Occlusion",
    "UnifiedExplainer",
    "agreement",
    "faithfulness",
    "localization",
    "plot_similarity",
    "randomization_check",
]
