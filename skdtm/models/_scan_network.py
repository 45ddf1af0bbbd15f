"""What a network needs to train on scans: a backbone, and augmentation."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from skdtm._training import under
from skdtm.exceptions import DataError
from skdtm.models._scans import ScanInputs
from skdtm.nn import Augment

# How often training hides one of several sequences, so that a patient may lack it.
_HIDDEN = 0.15


def build_backbone(
    scans: ScanInputs | None, given: Any, default: Callable[..., Any]
) -> tuple[nn.Module | None, int]:
    """Give a new backbone and its number of features; `default` builds our own."""
    if scans is None:
        return None, 0
    if scans.frozen:
        return None, len(scans.frozen.biases[0])
    if isinstance(given, nn.Module):
        return _adopt(scans, given)
    options = {"filters": given} if isinstance(given, list | tuple) else {}
    backbone = default(len(scans.channels()), **options)
    return backbone, backbone.out_features


def build_augmenter(
    scans: ScanInputs | None,
    given: bool | Augment,
    default: Augment,
    nested: Mapping[str, Any],
) -> Callable[..., torch.Tensor] | None:
    """Resolve the parameters `augment` and ``augment__*`` for the scans' grid."""
    if scans is None or scans.frozen:
        return None
    move = None
    if given:
        own = given if isinstance(given, Augment) else default
        own = replace(own, **under("augment", nested))
        move = partial(own, voxel_size=scans.loader.grid_.voxel_size)
    if not scans.partial:
        return move
    return partial(_hide_sequences, move, scans.loader.columns_, scans.fill)


def _adopt(scans: ScanInputs, backbone: nn.Module) -> tuple[nn.Module, int]:
    """Copy the user's backbone so that it gives features, and count them."""
    backbone = deepcopy(backbone).cpu().float().eval()
    shape = (2, len(scans.channels()), *scans.loader.grid_.shape)
    try:
        with torch.no_grad():
            output = backbone(torch.zeros(shape))
    except (RuntimeError, ValueError) as error:
        raise DataError(
            f"The backbone cannot take a batch of scans of shape {shape}: {error}. "
            "Match its input channels to `image`, and `image_shape` to its size."
        ) from error
    if not isinstance(output, torch.Tensor) or output.ndim not in (2, 5):
        raise DataError(
            "The backbone must return one tensor, of shape (n, features) or "
            "(n, features, x, y, z). Wrap it in a module that does."
        )
    if output.ndim == 5:
        backbone = nn.Sequential(backbone, nn.AdaptiveAvgPool3d(1), nn.Flatten())
    return backbone, output.shape[1]


def _hide_sequences(
    move: Callable[..., torch.Tensor] | None,
    owners: list[int],
    fill: np.ndarray,
    image: torch.Tensor,
    generator: torch.Generator,
) -> torch.Tensor:
    """Augment a batch, and serve some patients without one of their sequences."""
    blank = image.new_tensor(fill)[:, None, None, None]
    lacks = (image == blank).flatten(2).all(2)
    draws = torch.rand(len(image), 1, generator=generator).to(image.device)
    hidden = (draws / _HIDDEN * (owners[-1] + 1)).floor() == image.new_tensor(owners)
    hidden = lacks | (hidden & ~(hidden | lacks).all(1, keepdim=True))
    image = image if move is None else move(image, generator=generator)
    return torch.where(hidden[..., None, None, None], blank, image)
