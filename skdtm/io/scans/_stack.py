"""A cohort's scans on the model's grid, served batch by batch."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from skdtm.exceptions import ScanError
from skdtm.io.scans._grid import Grid
from skdtm.io.scans._labels import PlacedLabels
from skdtm.io.scans._normalize import Scaling
from skdtm.io.scans._resample import resample
from skdtm.io.scans._source import Resampled
from skdtm.io.scans._template import template
from skdtm.io.scans._volume import Volume

__all__ = ["ScanStack"]


@dataclass
class Channel:
    """One resampled scan, with the terms that normalise it."""

    scan: Resampled
    center: float
    factor: float


class ScanStack:
    """Scans as a model sees them, made by `ScanLoader.load`.

    ``stack[rows]`` gives float32 of shape (len(rows), channels, x, y, z). The voxels
    live in the cache, so a stack pickles lightly and may exceed memory.

    Parameters
    ----------
    grid : Grid
        The model's grid.
    scalings : sequence of Scaling
        One for each channel.
    patients : sequence
        For each row its channels, with None for each that it lacks.

    Attributes
    ----------
    shape : tuple of int
        Rows, channels, and voxels towards right, anterior and superior.
    has : ndarray of bool, of shape (rows, channels)
        Which scans are there.
    fill : ndarray of shape (channels,)
        The value at which the others are served; zero unless it is changed.
    present : ndarray of bool, of shape (rows,)
        Which rows have any scan.
    """

    def __init__(
        self,
        grid: Grid,
        scalings: Sequence[Scaling],
        patients: Sequence[Sequence[Channel | None]],
    ) -> None:
        self.grid = grid
        self.scalings = scalings
        self._patients = patients
        self.shape = (len(patients), len(scalings), *grid.shape)
        there = [[channel is not None for channel in row] for row in patients]
        self.has = np.array(there, dtype=bool).reshape(self.shape[:2])
        self.present = self.has.any(axis=1)
        self.fill = np.zeros(len(scalings))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        positions = np.arange(len(self))[rows]
        batch = np.empty((positions.size, *self.shape[1:]), np.float32)
        for images, row in zip(batch, positions.flat, strict=True):
            for out, channel, scaling, fill in zip(
                images, self._patients[row], self.scalings, self.fill, strict=True
            ):
                if channel is None:
                    out[...] = fill
                    continue
                try:
                    layers = channel.scan.layers()
                except ScanError as error:
                    raise ScanError(f"{channel.scan.source.scan}: {error}.") from error
                scaling.apply(layers, channel.center, channel.factor, out)
        return batch.reshape(positions.shape + self.shape[1:])

    def channels(self, positions: Sequence[int]) -> "ScanStack":
        """Return a stack of these channels alone."""
        patients = [[row[j] for j in positions] for row in self._patients]
        return ScanStack(self.grid, [self.scalings[j] for j in positions], patients)

    def key(self, i: int) -> Hashable:
        """Return a value that two rows share only if they are served alike.

        It stands for the files' state, the grid and its place, the mask and the
        scaling, so it can key a cache of whatever is computed from ``stack[i]``.
        """
        return self.grid.shape, *(
            channel and (channel.scan.key, channel.center, channel.factor, how.method)
            for channel, how in zip(self._patients[i], self.scalings, strict=True)
        )

    def source(self, i: int) -> Any:
        """Return the first scan that row `i` has, as a nibabel image of three axes."""
        return self._first(i).source.image()

    def affine(self, i: int) -> np.ndarray:
        """Return the affine from the model's grid to the world of row `i`."""
        first = self._first(i)
        return first.source.header.affine @ first.to_scan

    def to_source(self, i: int, volume: ArrayLike) -> nib.Nifti1Image:
        """Interpolate a volume on the model's grid onto row `i`'s first channel.

        The result is float32, has the scan's shape and affine, and is zero beyond
        the model's field of view.
        """
        first = self._first(i)
        header = first.source.header
        return header.image(self._spread(volume, first.to_scan, header.shape))

    def template_affine(self, i: int) -> np.ndarray | None:
        """Return the affine from row `i`'s grid to MNI space; None if it is unknown."""
        first = self._first(i)
        if first.to_template is not None:
            return first.to_template
        placed = self.grid.in_mni and self.grid.holds(first.source.header)
        return np.array(self.grid.space) if placed else None

    def to_template(self, i: int, volume: ArrayLike) -> nib.Nifti1Image:
        """Interpolate a volume on row `i`'s grid onto the MNI152 template at 2 mm."""
        target = template()
        to_target = np.linalg.inv(target.affine) @ self._to_mni(i)
        result = nib.Nifti1Image(self._spread(volume, to_target, target.shape), None)
        result.set_qform(target.affine, "mni")
        result.set_sform(target.affine, "mni")
        result.header.set_xyzt_units("mm")
        return result

    def place(self, i: int, labels: Any, mni: bool = False) -> PlacedLabels:
        """Relate a label image or atlas to row `i`'s grid, reading no voxel yet."""
        to_template = self._to_mni(i) if mni else self.template_affine(i)
        return PlacedLabels(labels, self._first(i), to_template, mni)

    def onto_grid(self, i: int, labels: Any, mni: bool = False) -> np.ndarray:
        """Sample a label image or atlas on row `i`'s grid, by nearest neighbour.

        `labels` is a path, a nibabel image or a `scan_column` handle, in the world
        of that row's scans; or in MNI space, if `mni` or its own header says so.
        """
        placed = self.place(i, labels, mni)
        to_labels = placed.to_labels.copy()
        # Rounding keeps storage orientation from deciding ties between two voxels.
        to_labels[:3, 3] = to_labels[:3, 3].round(3) + 1e-4
        return ndimage.affine_transform(
            placed.read(),
            to_labels,
            output_shape=self.grid.shape,
            order=0,
            mode="grid-constant",
        )

    def _spread(
        self, volume: ArrayLike, to_target: np.ndarray, shape: tuple[int, ...]
    ) -> np.ndarray:
        values = np.asarray(volume, np.float32)
        if values.shape != self.grid.shape:
            raise ValueError(f"Expected shape {self.grid.shape}, got {values.shape}.")
        whole = Volume(values, (0, 0, 0), values.shape)
        return resample(whole, np.linalg.inv(to_target), shape)

    def _to_mni(self, i: int) -> np.ndarray:
        if (affine := self.template_affine(i)) is None:
            raise ScanError(
                f"The scans of row {i} are not known to lie in MNI space. Fit with "
                "align='mni', or give scans that are registered to the template."
            )
        return affine

    def _first(self, i: int) -> Resampled:
        for channel in self._patients[i]:
            if channel is not None:
                return channel.scan
        raise ScanError(f"Row {i} has no scan.")
