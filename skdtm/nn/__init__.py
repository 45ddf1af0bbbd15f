"""Torch modules, losses and the transformation likelihood."""

from skdtm.nn._network import Network
from skdtm.nn.backbones._augment import Augment
from skdtm.nn.backbones._conv import ConvBackbone, plain
from skdtm.nn.backbones._vit import VisionTransformer
from skdtm.nn.causal._kl_focal import KLFocalLoss
from skdtm.nn.causal._network import CausalNetwork
from skdtm.nn.fusion._gcn import GeneEncoder, GraphConvolution, NormalizedAdjacency
from skdtm.nn.fusion._layer import FusionLayer
from skdtm.nn.fusion._tabular import TabularTransformer
from skdtm.nn.transformation._distributions import DISTRIBUTIONS, Distribution
from skdtm.nn.transformation._likelihood import interval_log_prob, log_likelihood
from skdtm.nn.transformation._network import TransformationNetwork
from skdtm.nn.transformation._time_regression import TimeRegressionNetwork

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
