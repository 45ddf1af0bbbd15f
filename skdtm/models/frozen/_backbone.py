"""A model's frozen backbone, and the weights that it has learned for its features."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any, Self

import joblib
import numpy as np
import torch
from torch import Tensor, nn

from skdtm._training import prediction_device
from skdtm.exceptions import ModelFileError
from skdtm.io import ScanStack
from skdtm.models.frozen._features import Features, features_of
from skdtm.nn import (
    Described,
    Dinov2,
    FixedFilters,
    OverSlices,
    Readout,
    Together,
    load_pretrained,
)

_DINOV2 = "facebook/dinov2-small"
_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"


@dataclass
class Frozen:
    """A backbone that is not trained.

    Attributes
    ----------
    source : str or torch.nn.Module
        ``"fixed"``, a DINOv2 by name or folder, or the user's module.
    revision : str or None
        Of a DINOv2 from the hub; or, of one in a folder, the digest of its weights.
    channels : int or None
        How many a 2D module takes.
    state : dict of ndarray
        The weights of the user's module.
    weights, biases : list of ndarray
        For each scan column, the map from its features to its scores.
    """

    source: Any
    revision: str | None = None
    channels: int | None = None
    state: dict[str, np.ndarray] = field(default_factory=dict)
    weights: list[np.ndarray] = field(default_factory=list)
    biases: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def of(cls, backbone: Any, image_shape: Any) -> Self | None:
        """Resolve the parameter `backbone`; None if it is one that trains."""
        if isinstance(backbone, nn.Module):
            channels = _planar_channels(backbone, image_shape)
            if not channels and _needs_training(backbone):
                return None
            state = {
                k: x.cpu().numpy().copy() for k, x in backbone.state_dict().items()
            }
            return cls(backbone, channels=channels, state=state)
        if not isinstance(backbone, str | os.PathLike):
            return None
        if backbone == "fixed":
            return cls(backbone)
        if backbone == "dinov2":
            return cls(_DINOV2, _REVISION)
        if not Path(backbone).is_dir():
            raise ValueError(
                "backbone must be 'fixed', 'dinov2', the folder of a DINOv2, a torch "
                f"module or a tuple of filters; there is no folder {str(backbone)!r}."
            )
        return cls(str(Path(backbone).absolute()))

    @property
    def name(self) -> str:
        """``"fixed"``, ``"dinov2"``, or the class of the user's module."""
        if isinstance(self.source, nn.Module):
            return type(self.source).__name__
        return "fixed" if self.source == "fixed" else "dinov2"

    def features(self, stack: ScanStack, device: str) -> Features:
        """Describe one column's scans."""
        describer, (_, key) = self._describer(stack), self._module
        return features_of(stack, describer, key, prediction_device(device))

    def learn(self, columns: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Keep each column's weights and bias."""
        self.weights = [weight.numpy() for weight, _ in columns]
        self.biases = [bias.numpy() for _, bias in columns]

    def scores(self, features: Sequence[Features]) -> Tensor:
        """Give (rows, columns, outputs); a scan that is not there scores zero."""
        parts = [
            (own.values @ torch.tensor(weight) + torch.tensor(bias)) * own.has[:, None]
            for own, weight, bias in zip(
                features, self.weights, self.biases, strict=True
            )
        ]
        return torch.stack(parts, dim=1).double()

    def readout(self, stack: ScanStack, column: int) -> Readout:
        """Give a differentiable module from one column's scans to their scores."""
        weight, bias = (torch.tensor(x[column]) for x in (self.weights, self.biases))
        return Readout(self._describer(stack), weight, bias)

    def _describer(self, stack: ScanStack) -> nn.Module:
        module, (n_channels, *shape) = self._module[0], stack.shape[1:]
        if isinstance(self.source, nn.Module):
            own = Described(module)
            return OverSlices(own, self.channels) if self.channels else own
        fixed = _fixed_filters(n_channels, tuple(shape))
        if module is None:
            return fixed
        slices = OverSlices(Dinov2(module, 1 not in shape), 3)
        # Ten slices miss most of a volume, and the fixed filters cost little beside.
        return slices if 1 in shape else Together([slices, fixed])

    @cached_property
    def _module(self) -> tuple[Any, Any]:
        """The pretrained network, if any, and a key that only its equals share."""
        if self.source == "fixed":
            return None, "fixed"
        if isinstance(self.source, nn.Module):
            module = deepcopy(self.source).cpu()
            module.load_state_dict({k: torch.tensor(x) for k, x in self.state.items()})
            module.float().eval().requires_grad_(False)
            return module, _key(module)
        if self.source == _DINOV2:
            return _from_hub(self.source, self.revision), self.revision
        if not Path(self.source).is_dir():
            raise ModelFileError(
                f"The model needs its DINOv2 in {self.source}. Copy or link the folder "
                "there; a saved model looks for it beside its own file."
            )
        module = load_pretrained("Dinov2Model", self.source, "dinov2")
        digest = _digest(module)
        if self.revision not in (None, digest):
            raise ModelFileError(
                f"The DINOv2 in {self.source} is not the one that this model was "
                "fitted with. Put that one back, or fit again."
            )
        self.revision = digest
        return module, digest

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "_module"}


_fixed_filters = lru_cache(8)(FixedFilters)


@lru_cache(1)
def _from_hub(name: str, revision: str) -> nn.Module:
    return load_pretrained("Dinov2Model", name, "dinov2", revision)


def _digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for values in [*module.parameters(), *module.buffers()]:
        digest.update(values.numpy(force=True).tobytes())
    return digest.hexdigest()


def _key(value: Any) -> Any:
    """Tell modules apart by their code, weights, hooks and all other attributes."""
    if isinstance(value, nn.Module):
        return type(value), _key(vars(value))
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    if isinstance(value, str | int | float | FunctionType | None):
        return value
    # What cannot be pickled cannot be compared, and then shares no features.
    with suppress(Exception):
        return joblib.hash(value.numpy(force=True) if torch.is_tensor(value) else value)
    return object()


def _needs_training(module: nn.Module) -> bool:
    """Tell if a module learns, or takes several channels and so no single column."""
    first = next((x for x in module.modules() if isinstance(x, nn.Conv3d)), None)
    several = first is not None and first.in_channels > 1
    return several or any(x.requires_grad for x in module.parameters())


def _planar_channels(module: nn.Module, image_shape: Any) -> int | None:
    """Give the channels of a module that takes pictures, and cannot take volumes."""
    first = next((x for x in module.modules() if isinstance(x, nn.Conv2d)), None)
    if first is None or first.in_channels not in (1, 3):
        return None
    probe = deepcopy(module).cpu().float().eval()

    def takes(*shape: int) -> bool:
        # Whatever the user's code raises, it has not taken this shape.
        with suppress(Exception), torch.no_grad():
            probe(torch.zeros(1, first.in_channels, *shape))
            return True
        return False

    sizes = [tuple(image_shape[1::-1])] if isinstance(image_shape, list | tuple) else []
    size = next((size for size in [*sizes, (224, 224)] if takes(*size)), None)
    return first.in_channels if size and not takes(*size, 1) else None
