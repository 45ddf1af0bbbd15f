"""Check, encode and rank the columns of a table."""

from skdtm.preprocessing._ranker import XGBFeatureRanker

__all__ = ["XGBFeatureRanker"]
