"""Torch modules, losses and the transformation likelihood."""

from skdtm.nn._augment import Augment
from skdtm.nn._backbone import ConvBackbone, plain
from skdtm.nn._causal import CausalNetwork
from skdtm.nn._distributions import DISTRIBUTIONS, Distribution
from skdtm.nn._fusion_layer import FusionLayer
from skdtm.nn._gcn import GeneEncoder, GraphConvolution, NormalizedAdjacency
from skdtm.nn._kl_focal import KLFocalLoss
from skdtm.nn._likelihood import interval_log_prob, log_likelihood
from skdtm.nn._network import Network
from skdtm.nn._tabular import TabularTransformer
from skdtm.nn._time_regression import TimeRegressionNetwork
from skdtm.nn._transformation import TransformationNetwork
from skdtm.nn._vit import VisionTransformer

__all__ = [
    "DISTRIBUTIONS",
    "Augment",
    "CausalNetwork",
    "ConvBackbone",
    "Distribution",
    "FusionLayer",
    "GeneEncoder",
    "GraphConvolution",
    "KLFocalLoss",
    "Network",
    "NormalizedAdjacency",
    "TabularTransformer",
    "TimeRegressionNetwork",
    "TransformationNetwork",
    "VisionTransformer",
    "interval_log_prob",
    "log_likelihood",
    "plain",
]
