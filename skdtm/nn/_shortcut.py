"""Fixed linear models that run beside the fusion model's encoders."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skdtm.nn._vit import VisionTransformer, split_evenly

_MAX_CELLS = 512


class Shortcut(nn.Module):
    """A linear score for each class but the first.

    `fit` holds the terms' ``center``, and the ``coef`` of shape (folds + 1, terms,
    scores) from the fits without each fold and, last, from the fit to all rows.
    """

    center: Tensor
    coef: Tensor

    def __init__(self, fit: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        for name in ("center", "coef"):
            self.register_buffer(name, torch.tensor(fit[name]), persistent=False)

    def forward(self, terms: Tensor) -> Tensor:
        """Map terms (n, terms) to scores (n, scores)."""
        return (terms - self.center) @ self.coef[-1]

    def jitter(self, terms: Tensor, n_draws: int, generator: torch.Generator) -> Tensor:
        """Draw errors (draws, n, scores) with the jackknife covariance of the folds."""
        folds = self.coef[:-1]
        spread = (folds - folds.mean(0)) * math.sqrt(1 - 1 / len(folds))
        draws = torch.randn(n_draws, len(folds), generator=generator).to(folds)
        errors = torch.einsum("nt,ftk->fnk", terms - self.center, spread)
        return torch.tensordot(draws, errors, dims=1)


class ScanEncoder(nn.Module):
    """A Vision Transformer's features, followed by the terms of the scan's shortcut.

    Both come from one module, so whatever alters or differentiates a scan meets the
    whole of its effect. The terms are mean intensities in ever larger boxes.
    """

    def __init__(self, in_channels: int, shape: Sequence[int], width: int) -> None:
        super().__init__()
        self.vit = VisionTransformer(in_channels, shape, width)
        self.pool = nn.AdaptiveAvgPool3d(split_evenly(shape, _MAX_CELLS))
        self.out_features = width

    def forward(self, image: Tensor) -> Tensor:
        """Return the features and then the terms, side by side."""
        levels = [self.pool(image)]
        while (shape := levels[-1].shape[2:]).numel() > 1:
            halved = [math.ceil(n / 2) for n in shape]
            levels.append(F.adaptive_avg_pool3d(levels[-1], halved))  # type: ignore[arg-type]
        return torch.cat([self.vit(image), *(level.flatten(1) for level in levels)], 1)
