"""Cross-validated studies and their report."""

from skdtm.study._evaluate import evaluate
from skdtm.study._study import Study

__all__ = ["Study", "evaluate"]
