"""Torch modules, losses and the transformation likelihood."""

from skdtm.nn._augment import Augment
from skdtm.nn._backbone import ConvBackbone, plain

__all__ = ["Augment", "ConvBackbone", "plain"]
