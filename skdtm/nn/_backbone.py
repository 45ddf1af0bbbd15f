"""The default image encoder: plain convolution blocks and a global average."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from numbers import Integral

from torch import Tensor, nn

__all__ = ["ConvBackbone", "plain"]

_LAYERS = {
    "2d": (nn.Conv2d, nn.MaxPool2d, nn.AdaptiveAvgPool2d),
    "3d": (nn.Conv3d, nn.MaxPool3d, nn.AdaptiveAvgPool3d),
}


class ConvBlock(nn.Module):
    """Same-padded convolution of width 3, max pooling of width 2, then ReLU.

    Pooling and ReLU commute, and in this order ReLU sees an eighth of the voxels.
    """

    def __init__(self, in_channels: int, out_channels: int, conv: str) -> None:
        super().__init__()
        convolution, pooling, _ = _LAYERS[conv]
        self.conv = convolution(in_channels, out_channels, 3, padding=1)
        self.pool = pooling(2, ceil_mode=True)
        self.relu = nn.ReLU()
        nn.init.kaiming_normal_(self.conv.weight, nonlinearity="relu")
        nn.init.zeros_(self.conv.bias)

    def forward(self, volume: Tensor) -> Tensor:
        """Halve each spatial axis, rounding up."""
        return self.relu(self.pool(self.conv(volume)))


class ConvBackbone(nn.Module):
    """Convolution blocks followed by a global average.

    Each block is a same-padded 3×3×3 convolution, 2×2×2 max pooling that keeps
    an odd last slice, and ReLU. There is no normalisation layer, so every block
    acts locally and a scan's features do not depend on the rest of its batch.

    Parameters
    ----------
    in_channels : int
        Channels of the scans; with ``conv="2d"``, channels times slices.
    filters : sequence of int, default=(32, 32, 64, 64)
        Output channels of each block.
    conv : {"3d", "2d"}, default="3d"
        With ``"2d"``, axial slices are channels and the blocks act in plane.

    Attributes
    ----------
    blocks : torch.nn.Sequential
        The blocks, each with the modules ``conv``, ``pool`` and ``relu``.
    pool : torch.nn.Module
        The global average.
    out_features : int
        Features per scan.

    Examples
    --------
    >>> import torch
    >>> from skdtm.nn import ConvBackbone
    >>> ConvBackbone(1, filters=(8, 16))(torch.zeros(2, 1, 20, 24, 17)).shape
    torch.Size([2, 16])
    """

    def __init__(
        self,
        in_channels: int,
        filters: Sequence[int] = (32, 32, 64, 64),
        conv: str = "3d",
    ) -> None:
        super().__init__()
        if conv not in _LAYERS:
            raise ValueError(f"conv must be '3d' or '2d', got {conv!r}.")
        widths = [in_channels, *filters]
        if len(widths) < 2 or not all(
            isinstance(w, Integral) and w > 0 for w in widths
        ):
            raise ValueError(
                "in_channels and at least one entry of filters must be positive "
                f"integers, got in_channels={in_channels!r} and filters={filters!r}."
            )
        self.in_channels = int(in_channels)
        self.filters = tuple(map(int, filters))
        self.conv = conv
        self.out_features = self.filters[-1]
        self.blocks = nn.Sequential(
            *(ConvBlock(a, b, conv) for a, b in pairwise(map(int, widths)))
        )
        self.pool = _LAYERS[conv][2](1)
        self._plain = False

    def forward(self, image: Tensor) -> Tensor:
        """Encode a batch of scans.

        Parameters
        ----------
        image : Tensor of shape (n, channels, x, y, z)
            The scans.

        Returns
        -------
        Tensor of shape (n, out_features)
            Their features.
        """
        if self.conv == "2d":
            image = image.movedim(-1, 2).flatten(1, 2)
        return self.pool(self.blocks(image)).flatten(1)


@contextmanager
def plain(module: nn.Module) -> Iterator[nn.Module]:
    """Evaluate every `ConvBackbone` in `module` layer by layer, in float32.

    The fused path calls no submodule, so hooks on them fire only in this context.

    Parameters
    ----------
    module : torch.nn.Module
        A backbone, or any module that holds some.

    Yields
    ------
    torch.nn.Module
        The same module.
    """
    before = {m: m._plain for m in module.modules() if isinstance(m, ConvBackbone)}
    for backbone in before:
        backbone._plain = True
    try:
        yield module
    finally:
        for backbone, was_plain in before.items():
            backbone._plain = was_plain
