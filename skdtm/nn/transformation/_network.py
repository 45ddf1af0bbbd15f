"""The network of a deep transformation model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from skdtm.nn._network import Network, with_scores
from skdtm.nn.backbones._standardise import Standardise

__all__ = ["TransformationNetwork"]


def dense_head(n_inputs: int, n_outputs: int, width: int, dropout: float) -> nn.Module:
    """Build two dense layers and an output layer that starts at zero."""
    layers: list[nn.Module] = []
    for n_features in (n_inputs, width):
        dense = nn.Linear(n_features, width)
        nn.init.kaiming_normal_(dense.weight, nonlinearity="relu")
        nn.init.zeros_(dense.bias)
        layers += [dense, nn.ReLU(), nn.Dropout(dropout)]
    output = nn.Linear(width, n_outputs)
    nn.init.zeros_(output.weight)
    nn.init.zeros_(output.bias)
    return nn.Sequential(*layers, output)


class TransformationNetwork(Network):
    """Increasing coefficients of a transformation, less the patient's shift.

    The image and nonlinear terms start at zero, so a new network is exactly the
    linear model given to `start_at`.

    Parameters
    ----------
    n_coefficients : int
        Number of cut-points, or of Bernstein coefficients.
    n_terms : int
        Number of columns of the encoded table. Each has a linear shift.
    distribution : str
        The latent distribution.
    backbone : torch.nn.Module, optional
        Turns scans into features.
    n_features : int, default=0
        Number of features that `backbone` returns. Without a backbone, the number of
        ``"scores"`` that a frozen one has given each scan column.
    image_term : {"intercept", "shift"}, default="shift"
        Whether the image moves each coefficient separately, or all together.
    nonlinear : sequence of int, default=()
        Columns of the table that also shift through a small perceptron.
    standardise : bool, default=True
        Whether to standardise the backbone's features over patients.
    width : int, default=128
        Units in each dense layer of the image's head; the perceptron has a quarter.
    dropout : float, default=0.3
        Dropout after them; the perceptron has a third.

    Attributes
    ----------
    fixed : Tensor of bool or None
        The linear terms that training leaves as they are.
    """

    # The linear terms must make way in the few epochs that the image term needs.
    rates = {"beta": 10, "intercept": 10}
    settings = ("dropout", "width")
    fixed: Tensor | None

    def __init__(
        self,
        n_coefficients: int,
        n_terms: int,
        distribution: str,
        backbone: nn.Module | None = None,
        n_features: int = 0,
        image_term: str = "shift",
        nonlinear: Sequence[int] = (),
        standardise: bool = True,
        width: int = 128,
        dropout: float = 0.3,
    ) -> None:
        super().__init__(backbone)
        self.distribution = distribution
        self.image_term = image_term
        self.nonlinear = list(nonlinear)
        self.register_buffer("fixed", None, persistent=False)
        # The first coefficient, then the gaps to the next ones before softplus.
        self.intercept = nn.Parameter(torch.zeros(n_coefficients))
        self.beta = nn.Parameter(torch.zeros(n_terms))
        self.positive = nn.Softplus()
        if backbone is not None:
            n_outputs = n_coefficients if image_term == "intercept" else 1
            if standardise:
                self.standardise = Standardise(n_features)
            self.image_head = dense_head(n_features, n_outputs, width, dropout)
        elif n_features:
            gain = nn.Linear(n_features, n_features, bias=False).requires_grad_(False)
            nn.init.eye_(gain.weight)
            self.image_head = nn.Sequential(gain)
        if self.nonlinear:
            self.table_head = dense_head(
                len(nonlinear), 1, width // 4 or 1, dropout / 3
            )

    @torch.no_grad()
    def start_at(self, theta: Tensor, beta: Tensor, min_gap: float = 1e-12) -> None:
        """Set the coefficients and the linear shifts to those of a linear model."""
        self.intercept.copy_(unconstrained(theta, min_gap))
        self.beta.copy_(beta)

    @torch.no_grad()
    def shrink(self, weights: Mapping[str, float]) -> None:
        """Multiply the output of heads, by the names of `outputs`."""
        for name, weight in weights.items():
            head: Any = self.image_head if name == "image" else self.table_head
            for parameter in head[-1].parameters():
                parameter.mul_(weight)

    def outputs(
        self, features: Tensor | None, table: Tensor, scores: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Run the heads that there are, ``"image"`` and ``"nonlinear"``.

        The first output of each shifts; any others stretch the gaps around it.
        """
        outputs = {}
        if (features := with_scores(features, scores)) is not None:
            if hasattr(self, "standardise"):
                features = self.standardise(features)
            outputs["image"] = self.image_head(features)
        if self.nonlinear:
            outputs["nonlinear"] = self.table_head(table[:, self.nonlinear])
        return outputs

    def head(
        self, features: Tensor | None, table: Tensor, scores: Tensor | None = None
    ) -> Tensor:
        """Return the coefficients less the shift, one row per patient."""
        raw, beta = self.intercept.expand(len(table), -1), self.beta
        if self.fixed is not None and self.training:
            beta = beta.where(~self.fixed, beta.detach())  # type: ignore[assignment]
        shift = table @ beta[:, None]
        for output in self.outputs(features, table, scores).values():
            shift = shift + output[:, :1]
            if output.shape[1] > 1:
                raw = raw + nn.functional.pad(output[:, 1:], (1, 0))
        return increasing(raw, self.positive) - shift

    def effects(self, latent: Tensor) -> Tensor:
        """Reduce the latent to the shift."""
        return latent.mean(1, keepdim=True)


def increasing(
    raw: Tensor, positive: Callable[[Tensor], Tensor] = nn.functional.softplus
) -> Tensor:
    """Turn a first coefficient, and gaps before softplus, into the coefficients."""
    if raw.shape[-1] == 1:
        return raw
    return torch.cat([raw[..., :1], positive(raw[..., 1:])], -1).cumsum(-1)


def unconstrained(theta: Tensor, min_gap: float = 1e-12) -> Tensor:
    """Undo `increasing`."""
    gaps = theta.diff().clamp(min=min_gap)
    return torch.cat([theta[..., :1], gaps + torch.log(-torch.expm1(-gaps))], -1)
