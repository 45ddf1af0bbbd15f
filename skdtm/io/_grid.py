"""The model's voxel grid: chosen from the training scans, laid over any scan."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from skdtm.exceptions import ScanError
from skdtm.io._scan_formats import Header

AUTO_VOXELS = 128 * 128 * 28

# Two heads do not differ this many times in size along every axis.
_IMPLAUSIBLE = 5


@dataclass(frozen=True)
class Grid:
    """The voxels that a model sees. Axes run right, anterior and superior.

    Attributes
    ----------
    shape : tuple of int
        Voxels along each axis.
    voxel_size : tuple of float
        Millimetres along each axis.
    space : tuple of tuple of float, or None
        The grid's affine, if the training scans share one space. Otherwise None,
        and the grid is centred on each scan.
    """

    shape: tuple[int, ...]
    voxel_size: tuple[float, ...]
    space: tuple[tuple[float, ...], ...] | None = None

    @property
    def extent(self) -> np.ndarray:
        """The field of view in millimetres."""
        return np.multiply(self.shape, self.voxel_size)

    def onto(self, header: Header) -> np.ndarray:
        """Return the affine from grid indices to a scan's reoriented indices."""
        if 1 in header.shape and 1 not in self.shape:
            raise ScanError("is a single slice, but the model's scans are volumes")
        if not header.measured:
            return stretch(self.shape, header.shape)
        if self.space is not None:
            space = np.array(self.space)
            if _lies_in(header, space, self.shape):
                return np.linalg.inv(header.affine) @ space
        ratio = _extent(header) / self.extent
        if ratio.min() > _IMPLAUSIBLE or ratio.max() < 1 / _IMPLAUSIBLE:
            raise ScanError(
                f"spans {_millimetres(_extent(header))}, but the model's field of view "
                f"is {_millimetres(self.extent)}; check the voxel size in the headers"
            )
        linear = _axes(header) * self.voxel_size
        centre = apply_affine(header.affine, _middle(header.shape))
        centred = from_matvec(linear, centre - linear @ _middle(self.shape))
        return np.linalg.inv(header.affine) @ centred


def choose_grid(headers: Sequence[Header], shape: Sequence[int] | None) -> Grid:
    """Cover the scans' fields of view, with `shape` or at their own resolution."""
    headers = [header for header in headers if header.measured] or headers
    headers = [header for header in headers if 1 not in header.shape] or headers
    extents = np.array([_extent(header) for header in headers])
    widest = headers[extents.prod(axis=1).argmax()]
    shared = [
        header
        for header in headers
        if header.measured
        and np.abs(_axes(header) - _axes(widest)).max() < 1e-3
        and _lies_in(header, widest.affine, widest.shape)
    ]
    extent, space = extents.max(axis=0), None
    if common := len(shared) > len(headers) / 2:
        axes = _axes(widest)
        corners = np.vstack([_corners(h.affine, h.shape) for h in shared]) @ axes
        centre = axes @ (corners.min(axis=0) + corners.max(axis=0)) / 2
        extent = np.maximum(extent, np.ptp(corners, axis=0))
    if shape is None:
        native = np.quantile([h.voxel_size for h in headers], 0.5, 0, method="lower")
        flat = np.array([header.shape for header in headers]).max(axis=0) == 1
        shape = _automatic_shape(extent, np.where(flat, extent, native))
    voxel_size = extent / shape
    if common:
        linear = axes * voxel_size
        affine = from_matvec(linear, centre - linear @ _middle(shape))
        space = tuple(map(tuple, affine.tolist()))
    return Grid(tuple(map(int, shape)), tuple(voxel_size.tolist()), space)


def stretch(shape: Sequence[int], onto: Sequence[int]) -> np.ndarray:
    """Return the affine between two grids that have the same outer edges."""
    step = np.divide(onto, shape)
    return from_matvec(np.diag(step), (step - 1) / 2)


def overlaps(to_scan: np.ndarray, shape: Sequence[int], scan: Sequence[int]) -> bool:
    """Tell whether a grid of `shape` reaches into a scan's field of view."""
    corners = _corners(to_scan, shape) + 0.5
    return bool((corners.max(axis=0) > 0).all() and (corners.min(axis=0) < scan).all())


def _automatic_shape(extent: np.ndarray, native: np.ndarray) -> list[int]:
    """Coarsen the finest axes first, until the voxels are few enough."""
    shape = [max(round(side), 1) for side in extent / native]
    while math.prod(shape) > AUTO_VOXELS:
        sizes = np.where(np.greater(shape, 1), extent / shape, np.inf)
        for axis in np.flatnonzero(sizes < sizes.min() * (1 + 1e-5)):
            shape[axis] = min(shape[axis] - 1, max(4096, shape[axis] // 2))
    return shape


def _lies_in(header: Header, affine: np.ndarray, shape: Sequence[int]) -> bool:
    """Tell whether a scan shares the space of a grid.

    It does if it says that it is in a standard space, or if along each axis one
    field of view contains the other, as after cropping or padding. Scans straight
    from a scanner are shifted against each other instead.
    """
    to_grid = np.linalg.inv(affine) @ header.affine
    if header.in_template and overlaps(to_grid, header.shape, shape):
        return True
    corners = _corners(to_grid, header.shape) + 0.5
    below, above = -corners.min(axis=0), corners.max(axis=0) - shape
    # Resampling to another resolution moves the edges by up to a voxel.
    slack = np.abs(to_grid[:3, :3]).max(axis=1)
    slack = np.where(np.abs(below + above) < 1e-3, 1e-3, slack + 1e-3)
    inside = (below <= slack) & (above <= slack)
    around = (below >= -slack) & (above >= -slack)
    return bool((inside | around).all())


def _axes(header: Header) -> np.ndarray:
    """Return the perpendicular unit vectors closest to a scan's axes."""
    left, _, right = np.linalg.svd(header.affine[:3, :3] / header.voxel_size)
    return left @ right


def _extent(header: Header) -> np.ndarray:
    return header.voxel_size * header.shape


def _middle(shape: Sequence[int]) -> np.ndarray:
    return np.subtract(shape, 1) / 2


def _corners(affine: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    edges = itertools.product(*[(-0.5, side - 0.5) for side in shape])
    return apply_affine(affine, np.array(list(edges)))


def _millimetres(extent: np.ndarray) -> str:
    return " x ".join(f"{side:.3g}" for side in extent) + " mm"
