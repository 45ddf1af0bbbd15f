"""Explainers of the fusion model's parts."""
