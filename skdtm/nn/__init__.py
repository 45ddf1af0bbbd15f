"""Torch modules, losses and the transformation likelihood."""
