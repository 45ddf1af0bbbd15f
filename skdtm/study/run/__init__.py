"""Fit each model on each fold, or read that fold from disk."""
