"""The network that regresses survival time by least squares."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from skdtm.nn._network import Network
from skdtm.nn.backbones._standardise import Standardise
from skdtm.nn.transformation._network import dense_head

__all__ = ["TimeRegressionNetwork"]


class TimeRegressionNetwork(Network):
    """A dense head on the scan's features and the table, trained on squared error.

    The latent is the logit of survival as a fraction of the longest in training,
    so that a predicted time is never negative.

    Parameters
    ----------
    n_terms : int
        Number of columns of the encoded table.
    backbone : torch.nn.Module, optional
        Turns scans into features.
    n_features : int, default=0
        Number of features that `backbone` returns.
    width : int, default=128
        Units in each of the two dense layers.
    dropout : float, default=0.3
        Dropout after them.
    """

    settings = ("dropout", "width")

    def __init__(
        self,
        n_terms: int,
        backbone: nn.Module | None = None,
        n_features: int = 0,
        width: int = 128,
        dropout: float = 0.3,
    ) -> None:
        super().__init__(backbone)
        if backbone is not None:
            self.standardise = Standardise(n_features)
        self.dense = dense_head(n_features + n_terms, 1, width, dropout)
        self.intercept = nn.Parameter(torch.zeros(1))

    @torch.no_grad()
    def start_at(self, fraction: Tensor) -> None:
        """Make the new network predict this fraction for every patient."""
        self.intercept.copy_(fraction.logit(eps=1e-6))

    def head(self, features: Tensor | None, table: Tensor) -> Tensor:
        """Return the latent, of shape (n_patients, 1)."""
        if features is not None:
            table = torch.cat([self.standardise(features), table], dim=1)
        return self.dense(table) + self.intercept

    def effects(self, latent: Tensor) -> Tensor:
        """Return the latent, which has one column."""
        return latent


class SquaredError(nn.Module):
    """The criterion of `TimeRegressionNetwork`."""

    def forward(self, latent: Tensor, targets: Mapping[str, Tensor]) -> Tensor:
        """Return each patient's squared error on the target ``"fraction"``."""
        return (latent[:, 0].sigmoid() - targets["fraction"]) ** 2
