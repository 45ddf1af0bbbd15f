"""Decide who is analysed, by which models, in which folds. Nothing trains here."""
