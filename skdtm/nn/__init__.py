"""Torch modules, losses and the transformation likelihood."""

from skdtm.nn._network import Network
from skdtm.nn.backbones._augment import Augment
from skdtm.nn.backbones._conv import ConvBackbone, plain
from skdtm.nn.backbones._conv import gpu_autocast as gpu_autocast
from skdtm.nn.backbones._fixed import WHOLE as WHOLE
from skdtm.nn.backbones._fixed import FixedFilters
from skdtm.nn.backbones._frozen import Described as Described
from skdtm.nn.backbones._frozen import Dinov2 as Dinov2
from skdtm.nn.backbones._frozen import OverSlices as OverSlices
from skdtm.nn.backbones._frozen import Readout as Readout
from skdtm.nn.backbones._frozen import Together as Together
from skdtm.nn.backbones._frozen_rules import deeplift_scores as deeplift_scores
from skdtm.nn.backbones._frozen_rules import has_frozen_rules as has_frozen_rules
from skdtm.nn.backbones._pretrained import load_pretrained as load_pretrained
from skdtm.nn.backbones._vit import VisionTransformer
from skdtm.nn.causal._kl_focal import KLFocalLoss
from skdtm.nn.causal._network import VARIANTS as VARIANTS
from skdtm.nn.causal._network import CausalNetwork
from skdtm.nn.fast._deeplift_rules import deeplift_features as deeplift_features
from skdtm.nn.fast._frozen_occlusion import FixedOcclusion as FixedOcclusion
from skdtm.nn.fast._frozen_occlusion import remembering as remembering
from skdtm.nn.fast._local_occlusion import LocalOcclusion as LocalOcclusion
from skdtm.nn.fast._local_occlusion import averages_blocks as averages_blocks
from skdtm.nn.fast._threads import one_thread as one_thread
from skdtm.nn.fast._threads import spread as spread
from skdtm.nn.fast._through_layer import features_through as features_through
from skdtm.nn.fusion._gcn import GeneEncoder, GraphConvolution, NormalizedAdjacency
from skdtm.nn.fusion._layer import FUSIONS as FUSIONS
from skdtm.nn.fusion._layer import FusionLayer
from skdtm.nn.fusion._network import N_FACTORS as N_FACTORS
from skdtm.nn.fusion._network import FusionNetwork as FusionNetwork
from skdtm.nn.fusion._notears import correlation as correlation
from skdtm.nn.fusion._shortcut import ScanEncoder as ScanEncoder
from skdtm.nn.fusion._tabular import TabularTransformer
from skdtm.nn.transformation._bernstein import BernsteinBasis as BernsteinBasis
from skdtm.nn.transformation._bernstein import LogTimeBasis as LogTimeBasis
from skdtm.nn.transformation._distributions import DISTRIBUTIONS, Distribution
from skdtm.nn.transformation._likelihood import (
    NegativeLogLikelihood as NegativeLogLikelihood,
)
from skdtm.nn.transformation._likelihood import interval_log_prob, log_likelihood
from skdtm.nn.transformation._network import TransformationNetwork
from skdtm.nn.transformation._network import increasing as increasing
from skdtm.nn.transformation._network import unconstrained as unconstrained
from skdtm.nn.transformation._time_regression import SquaredError as SquaredError
from skdtm.nn.transformation._time_regression import TimeRegressionNetwork

__all__ = [
    "DISTRIBUTIONS",
    "Augment",
    "CausalNetwork",
    "ConvBackbone",
    "Distribution",
    "FixedFilters",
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
