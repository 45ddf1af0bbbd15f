"""Fit the folds."""
