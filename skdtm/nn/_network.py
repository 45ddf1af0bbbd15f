"""What the training loop and the explainers expect of a network."""

from collections.abc import Mapping

from torch import Tensor, nn

__all__ = ["Network"]


class Network(nn.Module):
    """One ensemble member: an optional image backbone, a head and a loss.

    A subclass defines `head` and `loss`. Its output, the latent, has one row per
    patient and is the scale on which members are averaged.

    Parameters
    ----------
    backbone : torch.nn.Module, optional
        Turns scans into the features that `head` receives.

    Attributes
    ----------
    standardise : Standardise, optional
        If `head` passes the features through one, training keeps it settled.
    rates : dict of str to float
        Factors on the learning rate, by the name of a parameter.
    """

    rates: dict[str, float] = {}

    def __init__(self, backbone: nn.Module | None = None) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, image: Tensor | None = None, **inputs: Tensor) -> Tensor:
        """Return the latent, of shape (n_patients, n_outputs)."""
        features = None if self.backbone is None else self.backbone(image)
        return self.head(features, **inputs)

    def head(self, features: Tensor | None, table: Tensor) -> Tensor:
        """Return the latent from the backbone's features and the other inputs."""
        raise NotImplementedError

    def loss(self, latent: Tensor, targets: Mapping[str, Tensor]) -> Tensor:
        """Return each patient's loss, which also decides when training stops."""
        raise NotImplementedError

    def objective(
        self, inputs: Mapping[str, Tensor], targets: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the named terms whose sum a training step lowers.

        The history logs each of them. Weights average one over the training rows.
        """
        return {"task": (self.loss(self(**inputs), targets) * targets["weight"]).mean()}

    def end_epoch(self) -> None:
        """Advance any schedule that the network keeps."""
