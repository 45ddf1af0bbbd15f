"""A small Vision Transformer for slices and volumes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skdtm.nn.backbones._attention import Transformer

__all__ = ["VisionTransformer"]


class VisionTransformer(nn.Module):
    """A Vision Transformer behind a two-layer convolutional stem.

    The patch size follows from the scan's shape, so the number of tokens, and
    with it the cost of attention, does not grow with resolution.

    Parameters
    ----------
    in_channels : int
        Channels of the scans.
    shape : tuple of three ints
        Voxels along each axis. A 2D scan has a last axis of one.
    width : int, default=16
        Length of a token; an even number.
    depth : int, default=2
        Number of transformer layers.
    max_tokens : int, default=64
        Upper limit on the number of patches.

    Attributes
    ----------
    patch, grid : tuple of three ints
        Voxels in a patch, and patches in a scan, along each axis. Scans are
        padded at their far ends to a whole number of patches.
    out_features : int
        Features per scan.

    Examples
    --------
    >>> import torch
    >>> from skdtm.nn import VisionTransformer
    >>> encoder = VisionTransformer(1, shape=(128, 128, 1))
    >>> encoder.grid, encoder(torch.zeros(2, 1, 128, 128, 1)).shape
    ((8, 8, 1), torch.Size([2, 16]))
    """

    def __init__(
        self,
        in_channels: int,
        shape: Sequence[int],
        width: int = 16,
        depth: int = 2,
        max_tokens: int = 64,
    ) -> None:
        super().__init__()
        halves = tuple(min(n, 2) for n in shape)
        slots = split_evenly(
            [math.ceil(n / h) for n, h in zip(shape, halves, strict=True)], max_tokens
        )
        kernel = [
            math.ceil(n / (h * s)) for n, h, s in zip(shape, halves, slots, strict=True)
        ]
        self.patch = tuple(k * h for k, h in zip(kernel, halves, strict=True))
        self.grid = tuple(
            math.ceil(n / p) for n, p in zip(shape, self.patch, strict=True)
        )
        self.padding = [
            pad
            for n, p in zip(shape[::-1], self.patch[::-1], strict=True)
            for pad in (0, -n % p)
        ]
        self.out_features = width
        self.stem = nn.Sequential(
            nn.Conv3d(in_channels, 8, kernel, stride=kernel),  # type: ignore[arg-type]
            nn.ReLU(),
            nn.Conv3d(8, width, halves, stride=halves),  # type: ignore[arg-type]
        )
        self.position = nn.Parameter(0.1 * torch.randn(math.prod(self.grid), width))
        self.transformer = Transformer(width, depth)

    def forward(self, image: Tensor) -> Tensor:
        """Encode a batch of scans.

        Parameters
        ----------
        image : Tensor of shape (n, channels, x, y, z)
            The scans.

        Returns
        -------
        Tensor of shape (n, out_features)
            The class token of each.
        """
        return self.attend(image)[0]

    def attend(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Encode a batch of scans, and return the attention that was paid.

        Parameters
        ----------
        image : Tensor of shape (n, channels, x, y, z)
            The scans.

        Returns
        -------
        features : Tensor of shape (n, out_features)
            As from `forward`.
        attention : list of Tensor of shape (n, heads, queries, 1 + patches)
            Each layer's, on the class token and then the flattened `grid`. The
            features can be differentiated with respect to it.
        """
        patches = self.stem(F.pad(image, self.padding))
        return self.transformer.attend(patches.flatten(2).mT + self.position)


def split_evenly(shape: Sequence[int], limit: int) -> tuple[int, ...]:
    """Count the pieces along each axis for at most `limit` boxes, near to cubes."""
    counts = [1] * len(shape)
    while True:
        axis = max(range(len(shape)), key=lambda a: shape[a] / counts[a])
        grown = math.prod(counts) // counts[axis] * (counts[axis] + 1)
        if grown > limit or counts[axis] == shape[axis]:
            return tuple(counts)
        counts[axis] += 1
