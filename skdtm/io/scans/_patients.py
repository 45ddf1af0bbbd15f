"""One pass over a table of scans, which gathers all its problems."""

import functools
import os
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import joblib
import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from skdtm.exceptions import ScanError
from skdtm.io.scans._align import BusyError, from_template, is_volume
from skdtm.io.scans._brain import lay
from skdtm.io.scans._cells import has_no_scan
from skdtm.io.scans._grid import Grid, in_mni
from skdtm.io.scans._source import (
    GIVE_ORIENTATION,
    NO_ORIENTATION,
    Region,
    Resampled,
    Source,
    segmenter_key,
)

Mask: TypeAlias = pd.Series | Callable[..., Any] | None
Bands: TypeAlias = Sequence[int | None]
Layers: TypeAlias = Callable[[Resampled], np.ndarray]
Visit: TypeAlias = Callable[[int, list[Resampled], Layers], Any]

Place: TypeAlias = tuple[np.ndarray, np.ndarray | None]  # to the scan; to MNI space

_MAX_THREADS = 8
_QUICK = 0.001  # seconds an item
NO_VOLUME = (
    "is one slice, or an array without an affine, and so cannot be aligned; give a "
    "volume with its affine"
)


@dataclass
class Patient:
    """One row's scans, by the position of their column."""

    row: int
    sources: dict[int, Source]
    region: Region | None = None

    @property
    def first(self) -> Source:
        """The scan that places the grid."""
        return next(iter(self.sources.values()))


class Patients:
    """The rows of `scans` whose headers are sound; see `ScanLoader.fit`."""

    def __init__(
        self,
        scans: pd.DataFrame,
        mask: Mask,
        allow_missing: bool,
        anchor: pd.DataFrame | None,
    ) -> None:
        self._index = scans.index
        self._columns: list[Hashable] = list(scans.columns)
        self._cells = scans.to_numpy(dtype=object)
        self._n_scans = scans.shape[1]
        self._allow_missing = allow_missing
        if isinstance(mask, pd.Series):
            self._columns.append("mask" if mask.name is None else mask.name)
            self._cells = np.column_stack([self._cells, mask.to_numpy(dtype=object)])
        self._n_read = len(self._columns)
        self._kin = range(self._n_scans)
        if anchor is not None:
            self._columns += list(anchor.columns)
            self._cells = np.column_stack([self._cells, anchor.to_numpy(dtype=object)])
            self._kin = range(self._n_read, len(self._columns))
        self._problems: dict[tuple[int, int], str] = {}
        segmenter = mask if callable(mask) else None
        key = None if segmenter is None else segmenter_key(segmenter)
        opening = functools.partial(self._open, segmenter=segmenter, key=key)
        opened = _in_threads(opening, range(len(scans)))
        self.patients = [patient for patient in opened if patient is not None]

    def sources(self, column: int) -> list[Source]:
        """Return the scans of one column."""
        return [p.sources[column] for p in self.patients if column in p.sources]

    def in_colour(self, column: int) -> Iterator[str]:
        """Name the patients whose scan in this column is a colour picture."""
        for patient in self.patients:
            with self._noting(patient.row, column):
                if column in patient.sources and patient.sources[column].has_colour:
                    yield str(self._index[patient.row])

    def read(
        self, grid: Grid, bands: Sequence[Bands], visit: Visit
    ) -> dict[int, dict[int, Any]]:
        """Place every scan; return what `visit` makes of each, by row and column.

        `visit` is given the column, the scan in each of its `bands`, and a function
        that resamples a scan.
        """
        # Where geometries differ, the next fold may well choose another grid.
        firsts = {p.first.header.geometry: p.first.header for p in self.patients}
        keep = len({(h.shape, *h.voxel_size.round(3)) for h in firsts.values()}) > 1

        def read_one(patient: Patient, wait: bool) -> None:
            region = patient.region
            mask = None if region is None else functools.cache(region.read)
            with ExitStack() as held:
                for source in patient.sources.values():
                    held.enter_context(source.held())
                try:
                    places = self._places(patient, grid, laid, wait)
                except BusyError:
                    return
                found = results[patient.row] = {}
                for j, (to_scan, to_template) in places.items():
                    with self._noting(patient.row, j):
                        place = to_scan, grid.shape, region, to_template
                        sources = map(patient.sources[j].in_band, bands[j])
                        scans = [Resampled(source, *place) for source in sources]
                        found[j] = visit(j, scans, lambda s: s.layers(keep, mask))

        results: dict[int, dict[int, Any]] = {}
        laid: dict[Hashable, np.ndarray] = {}
        # A scan that another worker is registering is left until last.
        for wait in False, True:
            left = [patient for patient in self.patients if patient.row not in results]
            _in_threads(functools.partial(read_one, wait=wait), left)
        return dict(sorted(results.items()))

    def _places(
        self, patient: Patient, grid: Grid, laid: dict[Hashable, np.ndarray], wait: bool
    ) -> dict[int, Place]:
        """Lay the grid over a patient's scans; `laid` keeps it for each geometry."""
        first, column = patient.first, min(patient.sources)
        if grid.align and is_volume(first):
            return self._aligned(patient, grid, wait)
        with self._noting(patient.row, column):
            if grid.align:
                raise ScanError(NO_VOLUME)
            lost = grid.oriented and not first.header.space.oriented
            if lost and first.content.values not in ("intensity", "blank"):
                raise ScanError(f"{NO_ORIENTATION}; {GIVE_ORIENTATION}")
            if (to_first := laid.get(first.header.geometry)) is None:
                to_first = laid[first.header.geometry] = grid.onto(first.header)
            return {
                j: (source.follow(first.header, to_first), None)
                for j, source in patient.sources.items()
            }
        return {}

    def _aligned(self, patient: Patient, grid: Grid, wait: bool) -> dict[int, Place]:
        row = patient.row
        places: dict[int, Place] = {}
        column, anchor = self._anchor(patient)
        with self._noting(row, column):
            leader = (anchor or patient.first).header
            if anchor is None and not in_mni(leader):
                raise ScanError(
                    "is not in MNI space, and this patient has no intensity scan to "
                    "align it by; add the scan that it was drawn on as a column"
                )
            found = np.eye(4) if anchor is None else from_template(anchor, wait)
            to_world, to_template = lay(grid, found)
            to_leader = np.linalg.inv(leader.affine) @ to_world
            for j, source in patient.sources.items():
                own = source.header
                # A mask already in MNI space must not follow a scan that is not.
                apart = not (
                    in_mni(leader) or np.allclose(own.affine, leader.affine, atol=0.01)
                )
                if apart and in_mni(own):
                    places[j] = np.linalg.inv(own.affine) @ to_template, to_template
                    continue
                with self._noting(row, j):
                    source.check_meets(leader)
                    places[j] = source.follow(leader, to_leader), to_template
        return places

    def _anchor(self, patient: Patient) -> tuple[int, Source | None]:
        """Find a patient's first intensity scan, and the column to blame."""
        found: tuple[int, Source | None] = min(patient.sources), None
        for column, source in self._relatives(patient.row, patient.sources):
            with self._noting(patient.row, column):
                values = is_volume(source) and source.content.values
                # Intensities from 0 to 1 look like probabilities.
                if values == "intensity" or (values == "probability" and not found[1]):
                    found = column, self._oriented(source, patient.row, patient.sources)
                if values == "intensity":
                    break
        return found

    def _oriented(self, source: Source, row: int, own: dict[int, Source]) -> Source:
        if source.header.space.oriented:
            return source
        kin = [scan for _, scan in self._relatives(row, own)]
        return source.beside([*kin, *own.values()])

    def _relatives(self, row: int, own: dict[int, Source]) -> list[tuple[int, Source]]:
        """Open all of a patient's scans, also those that other loaders read."""
        opened = {id(self._cells[row, j]): source for j, source in own.items()}
        found = []
        for column in self._kin:
            if not has_no_scan(cell := self._cells[row, column]):
                with self._noting(row, column):
                    found.append((column, opened.get(id(cell)) or Source(cell)))
        return found

    def raise_problems(self) -> None:
        """Raise one error for everything noted so far, grouped by cause."""
        if not self._problems:
            return
        problems: dict[int, list[tuple[Hashable, str]]] = {}
        groups: dict[tuple[Hashable, str], list[str]] = {}
        for (row, column), cause in sorted(self._problems.items()):
            cell, problem = self._cells[row, column], (self._columns[column], cause)
            if problem not in problems.setdefault(row, []):
                named = isinstance(cell, str | os.PathLike) and not has_no_scan(cell)
                patient = f"{self._index[row]}{f' ({cell})' if named else ''}"
                groups.setdefault(problem, []).append(patient)
                problems[row].append(problem)
        count = len(problems)
        lines = [f"The scans of {count} of {len(self._index)} patients cannot be used."]
        for (name, cause), patients in groups.items():
            lines.append(f"- {name!r} of {', '.join(patients)}: {cause}.")
        error = ScanError("\n".join(lines))
        error.problems = problems
        raise error

    def _open(
        self, row: int, segmenter: Callable[..., Any] | None, key: Hashable
    ) -> Patient | None:
        cells = dict(enumerate(self._cells[row, : self._n_read]))
        if self._allow_missing:
            absent = [j for j in range(self._n_scans) if has_no_scan(cells[j])]
            if len(absent) == self._n_scans:
                return None
            cells = {j: cell for j, cell in cells.items() if j not in absent}
        sources: dict[int, Source] = {}
        for column, cell in cells.items():
            with self._noting(row, column):
                if has_no_scan(cell):
                    raise ScanError("no scan is given; add one or leave the row out")
                sources[column] = Source(cell)
        placed: dict[int, Source] = {}
        for column, source in sources.items():
            with self._noting(row, column):
                source = self._oriented(source, row, sources)
                if placed:
                    source.check_meets(placed[min(placed)].header)
                placed[column] = source
        if len(sources := placed) < len(cells):
            return None
        mask = sources.pop(self._n_scans, None)
        patient = Patient(row, sources)
        if segmenter is not None:
            # Where each column has a loader, all go by the patient's first scan.
            kin = (scan for _, scan in self._relatives(row, sources) if is_volume(scan))
            first = patient.first
            if is_volume(first):
                first = self._oriented(next(kin, first), row, sources)
            patient.region = Region(first, (key, first.state), segmenter)
        elif mask is not None:
            patient.region = Region(mask, mask.state)
        return patient

    @contextmanager
    def _noting(self, row: int, column: int) -> Iterator[None]:
        try:
            yield
        except ScanError as error:
            self._problems.setdefault((row, column), str(error))  # the first cause


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Map over as many threads as BLAS may use, which joblib limits in workers."""
    pools = _thread_pools()
    allowed = [pool["num_threads"] for pool in pools.info()] or [joblib.cpu_count()]
    results = _mapped(function, items, min(*allowed, len(items), _MAX_THREADS))
    with pools.limit(limits=1):
        # Shown only in a terminal or notebook, once the wait is long.
        return list(
            tqdm(results, "Reading scans", len(items), False, delay=5, disable=None)
        )


def _mapped(
    function: Callable[[Any], Any], items: Sequence[Any], n_threads: int
) -> Iterator[Any]:
    """Start threads only for slow items; they would double the time of cached ones."""
    start = time.perf_counter()
    for done, item in enumerate(items):
        if n_threads > 1 and time.perf_counter() - start > _QUICK * (done + 10):
            with ThreadPoolExecutor(n_threads) as executor:
                yield from executor.map(function, items[done:])
            return
        yield function(item)
