"""Occlusion: hide a window of the scan and see how the prediction changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from skdtm._validation import Interval
from skdtm.explain._base import (
    MAX_BATCH,
    Attribution,
    BaseExplainer,
    output,
    repeat,
    scans_per_batch,
)
from skdtm.explain._local import LocalEncoder
from skdtm.nn import ConvBackbone, Network

if TYPE_CHECKING:
    from skdtm.models import ModelView

PAPER_GRID, PAPER_WINDOW, PAPER_STRIDE = np.array(
    [[128, 128, 28], [18, 18, 4], [10, 10, 3]]
)
# Boxes in a batch: few enough that their activations stay in the processor's cache.
_BOX_VOXELS = 2**17

Triple = int | Sequence[int] | None


class Occlusion(BaseExplainer):
    """Map how much the prediction falls when each part of the scan is hidden.

    A window slides over the scan and covers all channels at once. Each voxel gets
    the mean drop over the windows that hide it. The last window along an axis is
    cut off at the edge, so every voxel is covered. For the built-in convolutional
    backbone, only what a window changes is recomputed, with the same result.

    Parameters
    ----------
    model : estimator
        An skdtm estimator that reads scans, or a Pipeline that ends in one.
    window : int or tuple of three ints, default=None
        In voxels of the model's grid. By default 18×18×4 on a grid of 128×128×28,
        and the same share of any other.
    stride : int or tuple of three ints, default=None
        At most the window. By default in the proportion of 10×10×3 to 18×18×4.
    fill : float, default=0.0
        The value of hidden voxels, after normalisation.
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
    >>> from skdtm.explain import Occlusion
    >>> frame = make_stroke_cohort(40, shape=(12, 14, 8), random_state=0).frame
    >>> X, y = frame[["dwi", "age"]], frame["poor_outcome"]
    >>> model = DTMClassifier(image="dwi", max_epochs=2, random_state=0).fit(X, y)
    >>> Occlusion(model, window=4, stride=2).explain(X[:2]).maps.shape
    (2, 12, 14, 8)
    """

    _parameter_constraints = {
        **BaseExplainer._parameter_constraints,
        "window": [Integral, "array-like", None],
        "stride": [Integral, "array-like", None],
        "fill": [Interval(Real, None, None, closed="neither")],
    }

    def __init__(
        self,
        model: Any,
        *,
        window: Triple = None,
        stride: Triple = None,
        fill: float = 0.0,
        target: Any = None,
    ) -> None:
        self.model = model
        self.window = window
        self.stride = stride
        self.fill = fill
        self.target = target

    def _attribute(self, view: ModelView) -> Iterator[Attribution]:
        windows = _Windows(view.scans.shape[2:], self.window, self.stride)
        for row in range(len(view.index)):
            inputs = view.batch(np.array([row]))
            drops = [
                self._drops(view, net, inputs, row, windows) for net in view.networks
            ]
            yield Attribution(maps=np.stack([windows.average(drop) for drop in drops]))

    @torch.no_grad()
    def _drops(
        self,
        view: ModelView,
        network: Network,
        inputs: dict[str, Tensor],
        row: int,
        windows: _Windows,
    ) -> np.ndarray:
        """Return how far one member's output falls under each window."""
        rest = dict(inputs)
        image = rest.pop("image")
        encode = (
            _encode_locally if type(network.backbone) is ConvBackbone else _encode_whole
        )
        clean, hidden, batch_size = encode(network.backbone, image, windows, self.fill)
        # A window that holds nothing but the fill changes nothing.
        differs = (image[0] != self.fill).any(0).cpu().numpy()
        active = np.flatnonzero(windows.sum(differs))
        drops = np.zeros(len(windows.corners))
        before = output(view, network.head(clean, **rest), row)
        for start in range(0, len(active), batch_size):
            chosen = active[start : start + batch_size]
            features = hidden(windows.corners[chosen])
            after = output(
                view, network.head(features, **repeat(rest, len(chosen))), row
            )
            drops[chosen] = (before - after).cpu().numpy()
        return drops


class _Windows:
    """The windows that tile a grid, with z changing slowest."""

    def __init__(self, grid: Sequence[int], window: Triple, stride: Triple) -> None:
        self.grid = np.array(grid)
        scaled = self.grid * PAPER_WINDOW / PAPER_GRID
        self.size = np.minimum(_triple("window", window, scaled), self.grid)
        step = _triple("stride", stride, self.size * PAPER_STRIDE / PAPER_WINDOW)
        if ((step > self.size) & (self.size < self.grid)).any():
            raise ValueError(
                f"stride {tuple(step.tolist())} exceeds window {tuple(self.size.tolist())}"
                ", which would leave voxels unexplained."
            )
        starts = [
            np.arange(0, n - w + s, s)
            for n, w, s in zip(grid, self.size, step, strict=True)
        ]
        self.corners = np.array(list(product(*starts[::-1])))[:, ::-1]
        # Per axis, which window holds which voxel: sums over boxes factorise.
        self.covers = [
            _within(np.arange(n), start[:, None], w).astype(np.float32)
            for n, start, w in zip(grid, starts, self.size, strict=True)
        ]

    def sum(self, volume: np.ndarray) -> np.ndarray:
        """Add up a volume within each window."""
        return np.einsum(
            "xyz,ax,by,cz->cba", volume, *self.covers, optimize=True
        ).ravel()

    def average(self, values: np.ndarray) -> np.ndarray:
        """Give each voxel the mean value of the windows that hold it."""
        shares = [cover / cover.sum(axis=0) for cover in self.covers]
        table = values.reshape([len(share) for share in shares[::-1]])
        return np.einsum("cba,ax,by,cz->xyz", table, *shares, optimize=True)

    def masks(
        self, corners: np.ndarray, origins: np.ndarray, box: np.ndarray
    ) -> Tensor:
        """Mark each window within a box at its origin: (n, 1, *box)."""
        x, y, z = (
            _within(np.arange(n), offset[:, None], w)
            for n, offset, w in zip(box, (corners - origins).T, self.size, strict=True)
        )
        mask = x[:, :, None, None] & y[:, None, :, None] & z[:, None, None, :]
        return torch.from_numpy(mask[:, None])


# The clean scan's features, those with given windows hidden, and a batch size.
_Encoding = tuple[Tensor, Callable[[np.ndarray], Tensor], int]


def _encode_locally(
    backbone: ConvBackbone, image: Tensor, windows: _Windows, fill: float
) -> _Encoding:
    encoder = LocalEncoder(backbone, image)
    box = windows.size.copy()
    if backbone.conv == "2d":
        box[2] = windows.grid[2]
    boxes = fill - image[0]
    for axis, n in enumerate(box, start=1):
        boxes = boxes.unfold(axis, n, 1)
    boxes = boxes.movedim(0, 3)

    def hidden(corners: np.ndarray) -> Tensor:
        origins = np.minimum(corners, windows.grid - box)
        changes = torch.stack([boxes[x, y, z] for x, y, z in origins.tolist()])
        masks = windows.masks(corners, origins, box).to(image.device)
        return encoder(changes * masks, origins)

    batch_size = np.clip(
        _BOX_VOXELS // (box[: encoder.n_axes] + 4).prod(), 1, MAX_BATCH
    )
    return encoder.features, hidden, int(batch_size)


def _encode_whole(
    backbone: torch.nn.Module, image: Tensor, windows: _Windows, fill: float
) -> _Encoding:
    def hidden(corners: np.ndarray) -> Tensor:
        masks = windows.masks(corners, np.zeros_like(corners), windows.grid)
        return backbone(torch.where(masks.to(image.device), fill, image))

    return backbone(image), hidden, scans_per_batch(image)


def _within(positions: np.ndarray, start: np.ndarray, length: int) -> np.ndarray:
    return (positions >= start) & (positions < start + length)


def _triple(name: str, value: Triple, default: np.ndarray) -> np.ndarray:
    if value is None:
        return np.maximum(np.floor(default + 0.5), 1).astype(int)
    given = np.asarray(value)
    if given.shape not in ((), (3,)) or given.dtype.kind not in "iu" or given.min() < 1:
        raise ValueError(
            f"{name} must be one or three positive integers, got {value!r}."
        )
    return np.broadcast_to(given, 3).astype(int)
