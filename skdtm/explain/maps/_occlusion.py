"""Occlusion: hide a window of the scan and see how the prediction changes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import product
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from skdtm._validation import Interval
from skdtm.explain._base import (
    MAX_BATCH,
    Attribution,
    BaseExplainer,
    blend,
    in_double,
    output,
    repeat,
    scans_per_batch,
)
from skdtm.nn import ConvBackbone, LocalEncoder, averages_blocks, one_thread, spread

if TYPE_CHECKING:
    from skdtm.models import ModelView

PAPER_GRID, PAPER_WINDOW, PAPER_STRIDE = np.array(
    [[128, 128, 28], [18, 18, 4], [10, 10, 3]]
)
# Boxes in a batch: few enough that their activations stay in the processor's cache.
_BOX_VOXELS = 2**16
_WINDOWS_PER_ROUND = 2048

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
        assert view.scans is not None
        windows = _Windows(view.scans.shape[2:], self.window, self.stride)
        local = averages_blocks(view.networks[0].backbone)
        make_hider: Any = _LocalHider if local else _Hider
        # A small window moves the latent by less than float32 resolves.
        heads = [deepcopy(network).double() for network in view.networks]
        for row in range(len(view.index)):
            rest = in_double(view.batch([row]))
            image = rest.pop("image")
            # A window that holds nothing but the fill changes nothing.
            active = np.flatnonzero(windows.sum((image[0] != self.fill).any(0)))
            drops, latents = np.zeros((len(heads), len(windows.corners))), []
            for network, top, own in zip(view.networks, heads, drops, strict=True):
                hider = make_hider(network.backbone, image, windows, self.fill)
                latents.append(top.head(hider.clean, **rest))
                before = output(view, latents[-1], row)
                for chosen in _split(active, _WINDOWS_PER_ROUND):
                    batches = hider.features(windows.corners[chosen]).split(MAX_BATCH)
                    after = [top.head(f, **repeat(rest, len(f))) for f in batches]
                    own[chosen] = (before - output(view, torch.cat(after), row)).cpu()
            yield Attribution(
                maps=np.stack([windows.average(own) for own in drops]),
                details={"prediction": output(view, blend(view, latents), row).item()},
            )


class _Windows:
    """The windows that tile a grid, with z changing slowest."""

    def __init__(self, grid: Sequence[int], window: Triple, stride: Triple) -> None:
        self.grid = np.array(grid)
        scaled = self.grid * PAPER_WINDOW / PAPER_GRID
        self.size = np.minimum(_triple("window", window, scaled), self.grid)
        step = _triple("stride", stride, self.size * PAPER_STRIDE / PAPER_WINDOW)
        if ((step > self.size) & (self.size < self.grid)).any():
            raise ValueError(
                f"stride {step.tolist()} exceeds window {self.size.tolist()}, "
                "which would leave voxels unexplained."
            )
        starts = [
            np.arange(0, n - w + s, s)
            for n, w, s in zip(grid, self.size, step, strict=True)
        ]
        self.corners = np.array(list(product(*starts[::-1])))[:, ::-1]
        # Per axis, which window holds which voxel: sums over boxes factorise.
        self.covers = [
            torch.from_numpy(_within(np.arange(n), start[:, None], w)).double()
            for n, start, w in zip(grid, starts, self.size, strict=True)
        ]

    def sum(self, volume: Tensor) -> np.ndarray:
        """Add up a volume within each window."""
        sums = torch.einsum("xyz,ax,by,cz->cba", volume.cpu().double(), *self.covers)
        return sums.numpy().ravel()

    def average(self, values: np.ndarray) -> np.ndarray:
        """Give each voxel the mean value of the windows that hold it."""
        shares = [cover / cover.sum(0) for cover in self.covers]
        table = torch.from_numpy(values).reshape([len(s) for s in shares[::-1]])
        return torch.einsum("cba,cz,by,ax->xyz", table, *shares[::-1]).numpy()

    def masks(self, corners: np.ndarray, box: np.ndarray) -> Tensor:
        """Mark each window within a box, as an array of (n, 1, *box)."""
        x, y, z = (
            _within(np.arange(n), offset[:, None], w)
            for n, offset, w in zip(box, corners.T, self.size, strict=True)
        )
        mask = x[:, :, None, None] & y[:, None, :, None] & z[:, None, None, :]
        return torch.from_numpy(mask[:, None])


class _Hider:
    """A backbone's features for one scan with windows hidden, by full passes."""

    def __init__(
        self, backbone: nn.Module, image: Tensor, windows: _Windows, fill: float
    ) -> None:
        self.backbone, self.image, self.windows, self.fill = (
            backbone,
            image,
            windows,
            fill,
        )
        self.clean = backbone(image).double()

    def features(self, corners: np.ndarray) -> Tensor:
        batches = _split(corners, scans_per_batch(self.image))
        return torch.cat([self._batch(batch) for batch in batches]).double()

    def _batch(self, corners: np.ndarray) -> Tensor:
        masks = self.windows.masks(corners, self.windows.grid).to(self.image.device)
        return self.backbone(torch.where(masks, self.fill, self.image))


class _LocalHider:
    """The same for a `ConvBackbone`, recomputing only what a window changes."""

    def __init__(
        self, backbone: ConvBackbone, image: Tensor, windows: _Windows, fill: float
    ) -> None:
        self.encoder, self.windows = LocalEncoder(backbone, image), windows
        self.clean = self.encoder.features
        self.box = windows.size.copy()
        if backbone.conv == "2d":
            self.box[2] = windows.grid[2]  # slices are channels
        self.changes = fill - image[0]
        for axis, n in enumerate(self.box, start=1):
            self.changes = self.changes.unfold(axis, n, 1)

    def features(self, corners: np.ndarray) -> Tensor:
        size = _BOX_VOXELS // (self.box + 4).prod()
        batches = _split(corners, int(np.clip(size, 1, MAX_BATCH)))
        with one_thread():
            run = spread if self.changes.is_cpu else map
            return torch.cat(list(run(self._batch, batches)))

    def _batch(self, corners: np.ndarray) -> Tensor:
        # A window cut off at the edge lies in a whole box, moved back inside.
        origins = np.minimum(corners, self.windows.grid - self.box)
        changes = torch.stack(
            [self.changes[:, x, y, z] for x, y, z in origins.tolist()]
        )
        masks = self.windows.masks(corners - origins, self.box).to(changes.device)
        return self.encoder(changes * masks, origins)


def _split(values: np.ndarray, size: int) -> list[np.ndarray]:
    return [values[start : start + size] for start in range(0, len(values), size)]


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
