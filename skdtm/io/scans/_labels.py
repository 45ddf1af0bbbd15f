"""An atlas, a segmentation or a mask in the world of one patient's scan."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from skdtm.exceptions import ScanError
from skdtm.io.scans._formats import explained, read_voxels
from skdtm.io.scans._source import Resampled, Source


class PlacedLabels:
    """A label image beside one row's grid, made by `ScanStack.place`.

    Attributes
    ----------
    source : Source
        The label image.
    to_labels : ndarray of shape (4, 4)
        The affine from the grid's voxels to those that `read` returns.
    """

    def __init__(self, labels: Any, scan: Resampled) -> None:
        self._name = f" {labels}" if isinstance(labels, str | os.PathLike) else ""
        with self._named():
            self.source = Source(labels)
            self.source.check_meets(scan.source.header)
        self.to_labels = self.source.follow(scan.source.header, scan.to_scan)

    def read(self) -> np.ndarray:
        """Return the labels at their own resolution, with zero for NaN."""
        with self._named(), explained():
            stored, slope, shift = read_voxels(self.source.scan, self.source.header)
        return np.nan_to_num(stored.astype(float) * slope + shift, copy=False)

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except ScanError as error:
            raise ScanError(f"The label image{self._name}: {error}.") from error
