"""Explainers: scikit-learn transformers that say why a model predicted what it did."""

from skdtm.explain._explanation import Explanation

__all__ = ["Explanation"]
