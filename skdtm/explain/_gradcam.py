"""Grad-CAM for three-dimensional scans."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from skdtm.explain._base import Attribution, BaseExplainer, blend, output
from skdtm.explain._layers import find_layer
from skdtm.explain._local import arrange
from skdtm.nn import ConvBackbone, Network, plain

if TYPE_CHECKING:
    from skdtm.models import ModelView


class GradCAM(BaseExplainer):
    """Map the feature cells that drive the prediction.

    Each channel of a layer is weighted by the mean gradient of the target's
    probability, taken through the whole model with the patient's covariates in
    place. The weighted sum is interpolated between the true centres of its cells.
    The map is no finer than they are; ``details["cell"]`` gives their width.

    Parameters
    ----------
    model : estimator
        An skdtm estimator that reads scans, or a Pipeline that ends in one.
    layer : str, default=None
        A module of the backbone, named as by ``named_modules``: ``"blocks.1"`` is
        the second block of the built-in one. By default the last layer that has
        more than one cell.
    signed : bool, default=False
        Keep negative values, which speak against the target. The method as
        published sets them to zero, so a map can be empty.
    target : label or str, default=None
        A class, or an ordinal cut such as ``">2"``. By default each patient's
        predicted class, or the median time for a survival model.

    Attributes
    ----------
    model_ : estimator
        The model trained by `fit`. `explain` needs no `fit` if `model` is trained.

    Examples
    --------
    >>> from skdtm import DTMClassifier
    >>> from skdtm.datasets import make_stroke_cohort
    >>> from skdtm.explain import GradCAM
    >>> frame = make_stroke_cohort(40, shape=(12, 14, 8), random_state=0).frame
    >>> X, y = frame[["dwi", "age"]], frame["mrs"]
    >>> model = DTMClassifier(image="dwi", max_epochs=2, random_state=0).fit(X, y)
    >>> GradCAM(model, layer="blocks.1", target=">2").explain(X[:2]).maps.shape
    (2, 12, 14, 8)
    """

    _parameter_constraints = {
        **BaseExplainer._parameter_constraints,
        "layer": [str, None],
        "signed": ["boolean"],
    }

    def __init__(
        self,
        model: Any,
        *,
        layer: str | None = None,
        signed: bool = False,
        target: Any = None,
    ) -> None:
        self.model = model
        self.layer = layer
        self.signed = signed
        self.target = target

    def _attribute(self, view: ModelView) -> Iterator[Attribution]:
        image = view.batch([0])["image"]
        layer = find_layer(view.networks[0].backbone, image, self.layer)
        details = {"layer": layer.name, "cell": tuple(layer.step.tolist())}
        for row in range(len(view.index)):
            inputs = view.batch([row])
            cells, latents = [], []
            for network in view.networks:
                with torch.enable_grad():
                    latent, activation = _run(network, layer.name, inputs)
                    value = output(view, latent, row)
                    (gradient,) = torch.autograd.grad(
                        value, activation, materialize_grads=True
                    )
                weights = gradient[0].flatten(1).mean(1)
                cam = torch.tensordot(weights, activation.detach()[0], dims=1)
                cells.append(cam if self.signed else cam.relu())
                latents.append(latent.detach())
            coarse = torch.stack(cells).reshape(-1, *layer.shape).cpu().numpy()
            prediction = output(view, blend(view, latents), row).item()
            yield Attribution(
                maps=layer.upsample(coarse, image.shape[2:]),
                details={"prediction": prediction, **details},
            )


def _run(
    network: Network, name: str, inputs: dict[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the latent, and the layer's output as the only leaf of its graph."""
    rest, backbone, leaves = dict(inputs), network.backbone, []
    image = rest.pop("image")

    def cut(module: torch.nn.Module, arguments: tuple, result: Tensor) -> Tensor:
        leaves.append(result.detach().requires_grad_())
        # A copy, since the next module may work in place.
        return leaves[-1].clone()

    with backbone.get_submodule(name).register_forward_hook(cut):
        if type(backbone) is ConvBackbone:
            # The blocks before the layer need no hook, so they take the fast path.
            n_before = int(name.split(".")[1])
            volume = backbone.blocks[:n_before](arrange(backbone, image))
            with plain(backbone):
                features = backbone.pool(backbone.blocks[n_before:](volume)).flatten(1)
        else:
            with plain(backbone):
                features = backbone(image)
    return network.head(features, **rest), leaves[-1]
