"""Additive attributions."""
