"""Standardisation of pooled image features."""

import torch
from torch import Tensor, nn

_MOMENTUM = 0.2


class Standardise(nn.Module):
    """Give each feature mean 0 and variance 1 over patients.

    Averaged over a whole scan, features differ between patients by a hundredth of
    their size, which a dense layer takes very long to find. Training uses batch
    renormalisation (Ioffe, 2017), which bears small batches and rare large lesions.
    In evaluation this is a fixed affine map, set by `settle`.
    """

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.fixed = nn.BatchNorm1d(n_features, eps=1e-12, affine=False)
        self._recent: tuple[Tensor, Tensor] | None = None

    def settle(self, features: Tensor) -> None:
        """Fix the map to the mean and variance of these features."""
        variance, mean = torch.var_mean(features, dim=0, correction=0)
        self.fixed.running_mean, self.fixed.running_var = mean, _floored(variance)
        self._recent = None

    def forward(self, features: Tensor) -> Tensor:
        """Standardise a batch of shape (n, n_features)."""
        if not self.training:
            return self.fixed(features)
        mean = features.mean(0)
        recent_mean, recent_variance = self._update(features.detach())
        recent_sd = _floored(recent_variance).sqrt()
        if len(features) == 1:
            return (features - recent_mean) / recent_sd
        sd = _floored(features.var(0)).sqrt()
        # The batch's own statistics shape the gradient, recent ones the value.
        stretch = (sd / recent_sd).detach()
        offset = ((mean - recent_mean) / recent_sd).detach().clamp(-1, 1)
        return (features - mean) / sd * stretch + offset

    def _update(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean = features.mean(0)
        if len(features) > 1:
            variance = features.var(0)
        else:
            variance = (mean - (self._recent or (mean,))[0]) ** 2
        if self._recent is not None:
            mean = self._recent[0].lerp(mean, _MOMENTUM)
            variance = self._recent[1].lerp(variance, _MOMENTUM)
        self._recent = mean, variance
        return self._recent


def _floored(variance: Tensor) -> Tensor:
    """Keep a nearly silent feature from exploding on the one patient who wakes it."""
    return variance + 0.01 * variance.mean() + 1e-10
