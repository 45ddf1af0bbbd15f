"""Random affine augmentation of a batch of scans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np
import torch
from numpy import ndarray
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from skdtm.nn.fast._threads import spread
from skdtm.nn.fast._warp import warp

__all__ = ["Augment"]

_AXES = {"LR": 0, "RL": 0, "AP": 1, "PA": 1, "IS": 2, "SI": 2}
_LIMITS = {"zoom": 0.5, "shift": 0.5, "rotation": 180, "probability": 1}
_VOXELS_PER_THREAD = 2**16


@dataclass(frozen=True)
class Augment:
    """Random zoom, shift, rotation and flip of training scans.

    Each scan gets its own transform, shared by its channels and rigid in
    millimetres whatever the shape of the voxels. Space that comes into view
    repeats the nearest border voxel, so no edge appears in a z-scored scan.
    The defaults are about the size of a registration error, which makes them
    safe for scans in a standard space.

    Parameters
    ----------
    zoom : float, default=0.03
        Largest change of scale, as a fraction; the same along every axis.
    shift : float, default=0.02
        Largest shift along each axis, as a fraction of the field of view.
    rotation : float, default=3.0
        Largest rotation about each axis, in degrees. An image of one slice
        turns only in its plane.
    flip : str or tuple of str, default=()
        Axes to mirror, each in half of the scans: ``"LR"`` (left-right),
        ``"AP"`` (anterior-posterior), ``"IS"`` (inferior-superior). None by
        default, since the side of a lesion matters.
    probability : float, default=0.5
        Chance that a scan is zoomed, shifted and rotated. Interpolation blurs,
        so the others keep the sharpness that the model meets in prediction.

    Examples
    --------
    >>> import torch
    >>> from skdtm.nn import Augment
    >>> augment = Augment(rotation=10, flip="LR")
    >>> scans = torch.zeros(4, 1, 16, 16, 8)
    >>> augment(scans, (2, 2, 5), torch.Generator().manual_seed(0)).shape
    torch.Size([4, 1, 16, 16, 8])
    """

    zoom: float = 0.03
    shift: float = 0.02
    rotation: float = 3.0
    flip: str | tuple[str, ...] = ()
    probability: float = 0.5

    def __post_init__(self) -> None:
        for name, limit in _LIMITS.items():
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) <= limit:
                raise ValueError(
                    f"Augment's {name} must be a number from 0 to {limit}, "
                    f"got {value!r}."
                )
        self._flip_axes()

    def __call__(
        self, images: Tensor, voxel_size: Sequence[float], generator: torch.Generator
    ) -> Tensor:
        """Transform a batch, leaving `images` as it is.

        Parameters
        ----------
        images : Tensor of shape (n, channels, x, y, z)
            Scans whose axes run right, anterior and superior.
        voxel_size : sequence of 3 float
            Size of a voxel along each axis.
        generator : torch.Generator
            The only source of randomness. One on the CPU serves any device
            without making it wait.

        Returns
        -------
        Tensor of shape (n, channels, x, y, z)
            The transformed scans, on the device of `images`.
        """
        draws = torch.rand(
            len(images), 11, generator=generator, device=generator.device
        )
        chance, flips, amounts = draws.cpu().split([1, 3, 7], dim=1)
        images = images.detach().contiguous()
        result = images.clone()
        rows = _where(chance[:, 0] < self.probability, images)
        if len(rows) and (self.zoom or self.shift or self.rotation):
            affines = self._affines(2 * amounts - 1, images.shape[2:], voxel_size)
            affines = affines.to(images, non_blocking=True)
            if images.is_cpu and images.dtype == torch.float32:
                arrays = images.numpy(), affines.numpy(), result.numpy()
                scans = math.ceil(_VOXELS_PER_THREAD / images[0].numel())
                list(spread(partial(_warp_rows, *arrays), rows.split(scans)))
            else:
                result[rows] = _warp(images[rows], affines[rows])
        for axis in self._flip_axes():
            rows = _where(flips[:, axis] < 0.5, images)
            result[rows] = result[rows].flip(2 + axis)
        return result

    def _flip_axes(self) -> list[int]:
        names = self.flip if isinstance(self.flip, tuple | list) else (self.flip,)
        if not all(isinstance(name, str) and name in _AXES for name in names):
            raise ValueError(
                "Augment's flip must be 'LR', 'AP', 'IS' or a tuple of these, "
                f"got {self.flip!r}."
            )
        return sorted({_AXES[name] for name in names})

    def _affines(
        self, amounts: Tensor, shape: Sequence[int], voxel_size: Sequence[float]
    ) -> Tensor:
        """Turn draws in [-1, 1] into (n, 3, 4) maps of the cube [-1, 1]³."""
        zoom, shift, angles = np.split(amounts.numpy(), [1, 4], axis=1)
        size = np.array(shape)
        # A rotation mixes two axes, and both need more than one voxel.
        angles = angles * ((size[[2, 0, 1]] > 1) & (size[[1, 2, 0]] > 1))
        linear = Rotation.from_rotvec(angles * self.rotation, degrees=True).as_matrix()
        extent = size * np.array(voxel_size, float)
        linear = linear * extent / extent[:, None] / (1 + self.zoom * zoom[:, None])
        return torch.from_numpy(np.dstack([linear, 2 * self.shift * shift]))


def _where(chosen: Tensor, images: Tensor) -> Tensor:
    return chosen.nonzero()[:, 0].to(images.device, non_blocking=True)


def _warp_rows(images: ndarray, affines: ndarray, out: ndarray, rows: Tensor) -> None:
    for row in rows.tolist():
        warp(images[row], affines[row], out[row])


def _warp(images: Tensor, affines: Tensor) -> Tensor:
    """Sample each scan at its affine map of the voxel centres, on any device."""
    # grid_sample lists coordinates from the last axis to the first.
    columns = affines.flip(1).mT[:, :, None, None, None]
    grid = columns[:, 3]
    # Broadcast sums are several times faster than affine_grid's matrix product.
    for axis, size in enumerate(images.shape[2:]):
        centres = (2 * torch.arange(size, device=images.device) + 1) / size - 1
        grid = grid + columns[:, axis] * centres.view(-1, *[1] * (3 - axis))
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
