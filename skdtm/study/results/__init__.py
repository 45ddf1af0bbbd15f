"""Turn the folds' predictions into scores, ratios and tables."""
