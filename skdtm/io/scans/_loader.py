"""Learn a grid and a normalisation from training scans; apply them to any."""

import functools
import math
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self, TypeAlias

import joblib
import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from skdtm.exceptions import ScanError
from skdtm.io.scans._cells import has_no_scan
from skdtm.io.scans._formats import MAX_SIDE, MAX_VOXELS
from skdtm.io.scans._grid import Grid, choose_grid
from skdtm.io.scans._normalize import METHODS, Moments, choose_scaling, moments
from skdtm.io.scans._source import Region, Resampled, Source, segmenter_key
from skdtm.io.scans._stack import Channel, ScanStack

__all__ = ["ScanLoader"]

Mask: TypeAlias = pd.Series | Callable[..., Any] | None

AUTO_VOXELS = 128 * 128 * 28
_MAX_THREADS = 8


class ScanLoader:
    """Bring scans of any orientation and resolution onto one normalised grid.

    Estimators build one from their `image_shape`, `normalize` and `mask`. Use it
    directly to see what a model sees.

    Parameters
    ----------
    image_shape : "auto" or sequence of three int, default="auto"
        Voxels towards right, anterior and superior, spread over the field of view
        of the training scans; two numbers mean one slice. "auto" keeps the scans'
        own grid up to `max_voxels`, and shrinks it beyond.
    normalize : str, None or dict, default="auto"
        "zscore" standardises each scan by itself. "cohort" standardises by the
        training scans together, which keeps the units of CT and ADC comparable.
        "mask" takes the square root of the covered part of each voxel. "none" or
        None keeps the values. "auto" chooses "zscore" for intensities and "mask"
        for binary masks, and keeps probability maps. A dict gives a method for
        some columns and leaves the rest on "auto".
    max_voxels : int, default=128 * 128 * 28
        The most voxels that ``image_shape="auto"`` gives.

    Attributes
    ----------
    grid_ : Grid
        The model's `shape` and `voxel_size`.
    scalings_ : list of Scaling
        The normalisation of each channel.
    """

    def __init__(
        self,
        image_shape: str | Sequence[int] = "auto",
        normalize: str | Mapping[Any, str | None] | None = "auto",
        max_voxels: int = AUTO_VOXELS,
    ) -> None:
        self.image_shape = image_shape
        self.normalize = normalize
        self.max_voxels = max_voxels

    def fit(
        self, scans: pd.DataFrame, mask: Mask = None, allow_missing: bool = False
    ) -> Self:
        """Choose the grid and the normalisation.

        Parameters
        ----------
        scans : DataFrame
            One row for each patient and one column for each channel. The first
            channel decides where the grid lies.
        mask : Series or callable, default=None
            Each row's brain or organ mask, or a function from the first channel's
            nibabel image to a mask. Everything outside is dropped.
        allow_missing : bool, default=False
            Whether to pass over rows that lack a scan.

        Returns
        -------
        self : ScanLoader
            The fitted loader, which holds no path and no voxel.

        Raises
        ------
        ScanError
            Listing every scan that cannot be used.
        """
        shape, methods = self._shape(), self._methods(scans.columns)
        cohort = _Cohort(scans, mask, allow_missing)
        if not cohort.patients:
            cohort.raise_problems()
            raise ScanError("No patient has a scan to learn from.")
        headers = [patient.sources[0].header for patient in cohort.patients]
        grid = choose_grid(headers, shape, max(self.max_voxels, 1))

        def measure(channel: int, _: Resampled, layers: np.ndarray) -> Moments:
            return moments(layers) if methods[channel] == "cohort" else (0.0, 0.0)

        spreads = cohort.read(grid, measure)
        cohort.raise_problems()
        self.grid_ = grid
        self.scalings_ = [
            choose_scaling(
                method,
                [patient.sources[channel].content for patient in cohort.patients],
                [row[channel] for row in spreads.values()],
            )
            for channel, method in enumerate(methods)
        ]
        return self

    def load(
        self, scans: pd.DataFrame, mask: Mask = None, allow_missing: bool = False
    ) -> ScanStack:
        """Check every scan, and return them on the fitted grid.

        Parameters
        ----------
        scans : DataFrame
            The channels, in the order of `fit`.
        mask : Series or callable, default=None
            As in `fit`.
        allow_missing : bool, default=False
            Whether a row that lacks any of its scans is served as zeros.

        Returns
        -------
        ScanStack
            The scans, backed by the cache.

        Raises
        ------
        ScanError
            Listing every scan that cannot be used.
        """
        if scans.shape[1] != len(self.scalings_):
            raise ScanError(
                f"Expected {len(self.scalings_)} scan columns, got {scans.shape[1]}."
            )

        def scale(channel: int, scan: Resampled, layers: np.ndarray) -> Channel:
            scaling, content = self.scalings_[channel], scan.source.content
            if scaling.binarises(content):
                scan = replace(scan, binarised=True)
                layers = scan.layers()
            return Channel(scan, *scaling.terms(content, layers))

        cohort = _Cohort(scans, mask, allow_missing)
        channels = cohort.read(self.grid_, scale)
        cohort.raise_problems()
        rows = [channels.get(row) for row in range(len(scans))]
        return ScanStack(self.grid_, self.scalings_, rows)

    def _shape(self) -> tuple[int, ...] | None:
        shape = self.image_shape
        if isinstance(shape, str) and shape == "auto":
            return None
        sides: list[Any] = list(shape) if np.iterable(shape) else []
        if (
            len(sides) not in (2, 3)
            or not all(
                isinstance(n, Integral) and 0 < int(n) <= MAX_SIDE for n in sides
            )
            or math.prod(sides) > MAX_VOXELS
        ):
            raise ValueError(
                "image_shape must be 'auto' or three positive whole numbers, of at "
                f"most {MAX_SIDE:,} each and {MAX_VOXELS:,} voxels; got {shape!r}."
            )
        return tuple(map(int, sides))

    def _methods(self, columns: pd.Index) -> list[str]:
        given = self.normalize
        chosen = given if isinstance(given, Mapping) else dict.fromkeys(columns, given)
        if unknown := [name for name in chosen if name not in columns]:
            raise ValueError(
                f"normalize names {unknown}, but the scan columns are {list(columns)}."
            )
        if any(method not in (*METHODS, None) for method in chosen.values()):
            raise ValueError(
                f"normalize must be one of {METHODS}, or a dict of those by column; "
                f"got {given!r}."
            )
        return [chosen.get(name, "auto") or "none" for name in columns]


@dataclass
class _Patient:
    row: int
    sources: list[Source] = field(default_factory=list)
    region: Region | None = None


class _Cohort:
    """One pass over a table of scans, which gathers all its problems."""

    def __init__(self, scans: pd.DataFrame, mask: Mask, allow_missing: bool) -> None:
        self._index = scans.index
        self._columns: list[Hashable] = list(scans.columns)
        self._cells = scans.to_numpy(dtype=object)
        self._n_channels = scans.shape[1]
        if isinstance(mask, pd.Series):
            self._columns.append("mask" if mask.name is None else mask.name)
            self._cells = np.column_stack([self._cells, mask.to_numpy(dtype=object)])
        self._problems: dict[tuple[int, int], str] = {}
        segmenter = mask if callable(mask) else None
        key = None if segmenter is None else segmenter_key(segmenter)
        opened = (
            self._open(row, segmenter, key)
            for row, cells in enumerate(self._cells)
            if not (allow_missing and any(map(has_no_scan, cells[: self._n_channels])))
        )
        self.patients = [patient for patient in opened if patient is not None]

    def read(
        self, grid: Grid, visit: Callable[[int, Resampled, np.ndarray], Any]
    ) -> dict[int, list[Any]]:
        """Resample every scan; return what `visit` makes of each, by row."""
        # Where geometries differ, the next fold may well choose another grid.
        firsts = [patient.sources[0].header for patient in self.patients]
        keep = len({(h.shape, *h.voxel_size.round(3)) for h in firsts}) > 1

        def read_one(patient: _Patient) -> list[Any]:
            first, region = patient.sources[0].header, patient.region
            mask = None if region is None else functools.cache(region.read)
            results, to_first = [], None
            with self._noting(patient.row, 0):
                to_first = grid.onto(first)
            if to_first is not None:
                for channel, source in enumerate(patient.sources):
                    to_scan = source.follow(first, to_first) if channel else to_first
                    scan = Resampled(source, to_scan, grid.shape, region)
                    with self._noting(patient.row, channel):
                        results.append(visit(channel, scan, scan.layers(keep, mask)))
            return results

        rows = [patient.row for patient in self.patients]
        return dict(zip(rows, _in_threads(read_one, self.patients), strict=True))

    def raise_problems(self) -> None:
        """Raise one error for everything noted so far, grouped by cause."""
        if not self._problems:
            return
        groups: dict[tuple[Hashable, str], list[str]] = {}
        for (row, column), cause in sorted(self._problems.items()):
            cell = self._cells[row, column]
            named = isinstance(cell, str | os.PathLike) and not has_no_scan(cell)
            patient = f"{self._index[row]}{f' ({cell})' if named else ''}"
            groups.setdefault((self._columns[column], cause), []).append(patient)
        count = len({row for row, _ in self._problems})
        lines = [f"The scans of {count} of {len(self._index)} patients cannot be used."]
        for (name, cause), patients in groups.items():
            lines.append(f"- {name!r} of {', '.join(patients)}: {cause}.")
        raise ScanError("\n".join(lines))

    def _open(
        self, row: int, segmenter: Callable[..., Any] | None, key: Hashable
    ) -> _Patient | None:
        sources: list[Source] = []
        for column, cell in enumerate(self._cells[row]):
            with self._noting(row, column):
                if has_no_scan(cell):
                    raise ScanError("no scan is given; add one or leave the row out")
                source = Source(cell)
                if sources:
                    source.check_meets(sources[0].header)
                sources.append(source)
        if len(sources) < len(self._columns):
            return None
        patient = _Patient(row, sources[: self._n_channels])
        if segmenter is not None:
            patient.region = Region(sources[0], (key, sources[0].state), segmenter)
        elif len(sources) > self._n_channels:
            patient.region = Region(sources[-1], sources[-1].state)
        return patient

    @contextmanager
    def _noting(self, row: int, column: int) -> Iterator[None]:
        try:
            yield
        except ScanError as error:
            self._problems[row, column] = str(error)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Map over as many threads as BLAS may use, which joblib limits in workers."""
    pools = _thread_pools()
    allowed = [pool["num_threads"] for pool in pools.info()] or [joblib.cpu_count()]
    n_threads = min(*allowed, len(items), _MAX_THREADS)
    with pools.limit(limits=1):
        if n_threads < 2:
            return [function(item) for item in items]
        with ThreadPoolExecutor(n_threads) as executor:
            return list(executor.map(function, items))
