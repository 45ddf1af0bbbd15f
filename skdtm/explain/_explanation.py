"""What an explainer returns."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import ndimage

from skdtm.exceptions import DataError, listing
from skdtm.explain._atlas import is_atlas, read_atlas
from skdtm.explain._placing import label_image, takes_as_mni
from skdtm.io import has_no_scan
from skdtm.plot import MapDisplay, MeanMapDisplay

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase
    from nibabel import Nifti1Image

    from skdtm.io import ScanStack


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Why a model predicted what it did, patient by patient.

    Positive values support the target. Nothing is normalised. Where a method takes
    a `patient`, an integer is a position and anything else is a label of `index`.

    Attributes
    ----------
    maps : ndarray of shape (patients, x, y, z) or None
        On the model's grid, along the right, anterior and superior axes. None if
        the method or the model looks at no scan.
    spread : ndarray of shape (patients, x, y, z) or None
        Weighted standard deviation of the members' maps; zero for one network.
    features : DataFrame
        A value per patient and table column. Methods that explain only the scan
        leave it without columns.
    feature_spread : DataFrame
        Weighted standard deviation of the members' `features`.
    details : DataFrame
        Per patient: the ``method`` used, the ``target`` explained, the model's
        ``prediction`` for it, whether the map is ``empty`` (all zero), and what the
        method adds, such as SHAP's ``base_value``.
    scans : sequence of (ScanStack, int)
        Where each patient's scan is read from, for plots and export.
    sequences : DataFrame
        Each scan column's total for each patient, from the methods whose values add
        up. The others leave it without columns.
    channel : int
        The channel of the scans that the maps are drawn over.
    """

    maps: np.ndarray | None
    spread: np.ndarray | None
    features: pd.DataFrame
    feature_spread: pd.DataFrame
    details: pd.DataFrame
    scans: Sequence[tuple[ScanStack, int]] = ()
    sequences: pd.DataFrame = field(default_factory=pd.DataFrame)
    channel: int = 0

    def __len__(self) -> int:
        return len(self.details)

    def __repr__(self) -> str:
        maps = "no maps" if self.maps is None else f"maps of {self.maps.shape[1:]}"
        return (
            f"<Explanation by {listing(self.details['method'].unique())}: "
            f"{len(self)} patients, {maps}, {self.features.shape[1]} features>"
        )

    @property
    def index(self) -> pd.Index:
        """The patients, in the order of the rows explained."""
        return self.details.index

    @property
    def voxel_size(self) -> tuple[float, ...]:
        """Millimetres per voxel of the maps, along each axis."""
        self._require_maps()
        return self.scans[0][0].grid.voxel_size

    def take(self, rows: ArrayLike) -> Explanation:
        """Keep some patients.

        Parameters
        ----------
        rows : array-like
            Their positions or labels, or a boolean per patient.

        Returns
        -------
        Explanation
            Of these patients alone.
        """
        if np.asarray(rows).dtype == bool:
            kept = np.flatnonzero(self._align(rows, "rows"))
        else:
            kept = np.array([self._position(row) for row in np.atleast_1d(rows)], int)
        return Explanation(
            None if self.maps is None else self.maps[kept],
            None if self.spread is None else self.spread[kept],
            self.features.iloc[kept],
            self.feature_spread.iloc[kept],
            self.details.iloc[kept],
            [self.scans[i] for i in kept.tolist()] if self.scans else (),
            self.sequences.iloc[kept] if len(self.sequences) else self.sequences,
            self.channel,
        )

    @staticmethod
    def concat(parts: Iterable[Explanation]) -> Explanation:
        """Join explanations, such as those of each fold's held-out patients.

        Parameters
        ----------
        parts : iterable of Explanation
            Their maps must be of one shape.

        Returns
        -------
        Explanation
            Of all their patients, in turn.
        """
        parts = list(parts)
        shapes = {None if p.maps is None else p.maps.shape[1:] for p in parts}
        if len(shapes) != 1:
            raise DataError(
                f"Only maps of one shape can be joined, got [{listing(shapes)}]. "
                "Give every model the same image_shape."
            )

        def join(name: str, how: Any) -> Any:
            values = [getattr(part, name) for part in parts]
            return None if values[0] is None else how(values)

        return Explanation(
            join("maps", np.concatenate),
            join("spread", np.concatenate),
            join("features", pd.concat),
            join("feature_spread", pd.concat),
            join("details", pd.concat),
            [scan for part in parts for scan in part.scans],
            join("sequences", pd.concat),
            parts[0].channel,
        )

    def smooth(self, width: float | None = None) -> Explanation:
        """Blur the maps, which brings out the regions in voxelwise values.

        Parameters
        ----------
        width : float, default=None
            The Gaussian's full width at half maximum, in millimetres. By default a
            fourteenth of the field of view, which for a head is about 14 mm.

        Returns
        -------
        Explanation
            With maps of the same totals, and their spread blurred alike.
        """
        if width is not None and not width >= 0:
            raise ValueError(f"width must be 0 or more millimetres, got {width!r}.")
        maps, spread = (
            blur(np.asarray(volumes), self.voxel_size, width)
            for volumes in (self._require_maps(), self.spread)
        )
        return replace(self, maps=maps, spread=spread)

    def anatomy(self, patient: Hashable) -> np.ndarray:
        """Return the scan under a patient's map, as the model sees it.

        Parameters
        ----------
        patient : int or label
            Whose scan to read.

        Returns
        -------
        ndarray of shape (x, y, z)
            The normalised scan on the grid of the maps.
        """
        _, stack, row = self._locate(patient)
        # By default the first of the scans that the patient has.
        channel = self.channel + stack.has[row, self.channel :].argmax()
        return stack[np.array([row])][0, channel]

    def on_grid(self, patient: Hashable, labels: Any) -> np.ndarray:
        """Resample an atlas, a segmentation or a mask onto a patient's map.

        Parameters
        ----------
        patient : int or label
            Whose grid to use.
        labels : path, image, or a column of them with one per patient
            In the patient's space or in MNI space, as for `region_totals`.

        Returns
        -------
        ndarray of shape (x, y, z)
            The label nearest to each voxel of the map.
        """
        stack, row, own, mni = self._place(patient, labels)
        return stack.onto_grid(row, own, mni)

    def to_nifti(self, patient: Hashable, space: str = "scan") -> Nifti1Image:
        """Put a map on the patient's own scan, or on the template, to save it.

        Parameters
        ----------
        patient : int or label
            Whose map to export.
        space : {"scan", "template"}, default="scan"
            ``"template"`` needs scans in MNI space, or a model that aligns them.

        Returns
        -------
        nibabel.Nifti1Image
            Float32, with the shape and affine of the first channel's file or of the
            2 mm MNI152 template. Values are interpolated, so they keep their scale
            but not their sum.
        """
        if space not in ("scan", "template"):
            raise ValueError(f"space must be 'scan' or 'template', got {space!r}.")
        values, stack, row = self._locate(patient)
        return (stack.to_source if space == "scan" else stack.to_template)(row, values)

    def plot(
        self,
        patient: Hashable,
        kind: str = "planes",
        *,
        outline: Any = None,
        ax: Axes | None = None,
    ) -> MapDisplay:
        """Draw a patient's map over the scan.

        In MNI space, slices are named in millimetres, and a mask is drawn as an
        outline on the template.

        Parameters
        ----------
        patient : int or label
            Whose map to draw.
        kind : {"planes", "mosaic", "row", "average"}, default="planes"
            Three planes through the peak, twelve or six axial slices, or their average.
        outline : path, image or column of them, default=None
            A mask whose border is drawn, such as the lesion, if the patient has one.
        ax : matplotlib.axes.Axes, default=None
            Where to draw; by default a new figure.

        Returns
        -------
        skdtm.plot.MapDisplay
            The drawn display.
        """
        drawn = self._own_labels(patient, outline) is not None
        outline = self._mask(patient, outline) if drawn else None
        (values, stack, place), scan = self._locate(patient), self.anatomy(patient)
        affine = stack.template_affine(place)
        if affine is not None and stack.scalings[self.channel].method == "mask":
            if outline is None:
                outline = scan > 0.7 * scan.max()  # its values are square roots
            display = MapDisplay.on_template(values, affine, outline=outline)
        else:
            display = MapDisplay(
                values, scan, outline=outline, affine=affine, **self._geometry
            )
        row = self.details.iloc[self._position(patient)]
        title = "{0}: {method}, target {target}, predicted {prediction:.2f}"
        if str(row["target"]).startswith("predicted"):
            title = "{0}: {method}, {target} {prediction:.2f}"
        title += ", empty map" if row["empty"] else ""
        return display.plot(kind, ax=ax, title=title.format(row.name, **row))

    def mean_maps(self, by: Any = None) -> dict[Hashable, np.ndarray]:
        """Average the maps within groups of patients who have a scan and a group.

        Parameters
        ----------
        by : array-like, Series or DataFrame, default=None
            Each patient's group; the columns of a DataFrame are crossed. By default
            the target explained, which is the predicted class unless one was chosen.

        Returns
        -------
        dict
            Each group's mean map, of shape (x, y, z).
        """
        maps = self._require_maps()
        return {group: maps[rows].mean(0) for group, rows in self._groups(by).items()}

    def plot_means(
        self, by: Any = None, kind: str = "average", *, figure: FigureBase | None = None
    ) -> MeanMapDisplay:
        """Draw each group's mean map, on one colour scale.

        They lie over the template in MNI space, and else over the group's mean scan.

        Parameters
        ----------
        by : array-like, Series or DataFrame, default=None
            As in `mean_maps`.
        kind : {"average", "row", "planes", "mosaic"}, default="average"
            As in `plot`.
        figure : matplotlib.figure.Figure or SubFigure, default=None
            Where to draw; by default a new figure.

        Returns
        -------
        skdtm.plot.MeanMapDisplay
            The drawn display.
        """
        return MeanMapDisplay(self._mean_displays(by)).plot(kind, figure=figure)

    def region_totals(
        self,
        labels: Any,
        names: Mapping[int, str] | str | os.PathLike[str] | None = None,
    ) -> pd.DataFrame:
        """Add up each map within the regions of an atlas or a segmentation.

        A voxel of the map is shared among the regions by how much of it each covers,
        so a region may be smaller than a voxel.

        Parameters
        ----------
        labels : path, image, a column of them, or an atlas from nilearn
            Integer labels. A column gives each patient's own. An image's header
            tells whether it lies in the world of the scan or in MNI space, which
            needs scans in that space or a model that aligns them.
        names : mapping of int to str, or path, default=None
            Names for the labels, or an atlas's table of them.

        Returns
        -------
        DataFrame
            Patients by regions, label 0 included, so a row adds up to its map. A
            region that lies outside a patient's grid totals 0; a patient without a
            scan or without labels has NaN.
        """
        totals, regions = {}, None
        if is_atlas(labels):
            names = read_atlas(labels).names
        elif isinstance(names, str | os.PathLike):
            names = read_atlas((labels, names)).names
        for i in self._labelled(labels):
            values = self._locate(i)[0]
            image = label_image(*self._place(i, labels))
            regions = image.regions(self.index[i], earlier=regions)
            totals[i] = pd.Series(regions.shares @ values.ravel(), regions.labels)
        table = pd.DataFrame(totals).sort_index().T.fillna(0.0)
        table = table.reindex(range(len(self))).set_axis(self.index)
        return table.rename(columns=names or {})

    @property
    def _geometry(self) -> dict[str, Any]:
        grid = self.scans[0][0].grid
        sides = grid.oriented or 1 not in grid.shape
        return {"voxel_size": grid.voxel_size, "sides": sides}

    def _mask(self, patient: Hashable, mask: Any) -> np.ndarray:
        """Mark the voxels at least half as full of a mask as the fullest one.

        Unlike the nearest label, this keeps a lesion that is smaller than a voxel.
        """
        covered = label_image(*self._place(patient, mask)).covered()
        return (covered > 0) & (covered >= covered.max() / 2)

    def _place(
        self, patient: Hashable, labels: Any
    ) -> tuple[ScanStack, int, Any, bool]:
        """Give a patient's stack, row and labels, and whether these are in MNI."""
        _, stack, row = self._locate(patient)
        name = self.index[self._position(patient)]
        if (own := self._own_labels(patient, labels)) is None:
            raise DataError(f"Patient {name} has no label image.")
        how = "column" if _is_column(labels) else "image"
        how = "atlas" if is_atlas(labels) else how
        return stack, row, own, takes_as_mni(stack, row, own, name, how)

    def _mean_displays(self, by: Any) -> dict[str, MapDisplay]:
        means, displays = self.mean_maps(by), {}
        grid: Any = self.scans[0][0].grid
        for group, rows in self._groups(by).items():
            name = listing(group) if isinstance(group, tuple) else group
            if grid.in_mni:
                display = MapDisplay.on_template(means[group], grid.space)
            else:
                scan = sum(self.anatomy(i) for i in rows) / len(rows)
                display = MapDisplay(means[group], scan, **self._geometry)
            displays[f"{name} (n = {len(rows)})"] = display
        return displays

    def _groups(self, by: Any) -> dict[Hashable, np.ndarray]:
        by = self.details["target"] if by is None else by
        rows = np.flatnonzero(self._scanned())
        keys = pd.DataFrame(self._align(by, "by")).iloc[rows].reset_index(drop=True)
        groups = keys.groupby(list(keys.columns)).indices
        if not groups:
            raise DataError("No patient has both a scan and a group.")
        return {group: rows[members] for group, members in groups.items()}

    def _own_labels(self, patient: Hashable, labels: Any) -> Any:
        """Return a patient's entry of a column, or a shared image; None if missing."""
        if _is_column(labels):
            labels = self._align(labels, "labels").iloc[self._position(patient)]
        elif is_atlas(labels):
            labels = labels["maps"]
        return None if has_no_scan(labels) else labels

    def _labelled(self, labels: Any) -> list[int]:
        """Return the positions of the patients who have both a scan and labels."""
        scanned = np.flatnonzero(self._scanned()).tolist()
        rows = [i for i in scanned if self._own_labels(i, labels) is not None]
        if not rows:
            raise DataError("No patient has both a scan and a label image.")
        return rows

    def _align(self, values: Any, name: str) -> Any:
        """Order per-patient values as the explanation: by label if they have any."""
        if isinstance(values, str):
            raise DataError(f"{name} needs a value per patient, got {values!r}.")
        if not isinstance(values, pd.Series | pd.DataFrame):
            if len(values) != len(self):
                raise DataError(
                    f"{name} has {len(values)} entries for {len(self)} patients."
                )
            return pd.Series(list(values), self.index)
        if values.index.equals(self.index):
            return values
        absent = self.index.difference(values.index)
        if len(absent):
            raise DataError(f"{name} has no entry for patients {listing(absent)}.")
        if not values.index.is_unique:
            raise DataError(
                f"{name} repeats patients, so give it in the order of the explanation."
            )
        return values.loc[self.index]

    def _position(self, patient: Hashable) -> int:
        if isinstance(patient, Integral):
            if not -len(self) <= int(patient) < len(self):
                raise IndexError(
                    f"There is no position {patient} among {len(self)}. For a patient "
                    f"with that label, give explanation.index.get_loc({patient})."
                )
            return int(patient)
        matches = self.index.get_indexer_for(pd.Index([patient]))
        if len(matches) != 1 or matches[0] < 0:
            raise KeyError(
                f"{patient!r} does not name one patient of this explanation."
            )
        return int(matches[0])

    def _require_maps(self) -> np.ndarray:
        if self.maps is None:
            raise DataError("This explanation has no maps; see its features instead.")
        return self.maps

    def _scanned(self) -> np.ndarray:
        self._require_maps()
        return np.array([stack.has[row].any() for stack, row in self.scans])

    def _locate(self, patient: Hashable) -> tuple[np.ndarray, ScanStack, int]:
        maps, position = self._require_maps(), self._position(patient)
        stack, row = self.scans[position]
        if not stack.has[row].any():
            raise DataError(f"Patient {self.index[position]} has no scan, so no map.")
        return maps[position], stack, row


def blur(maps: np.ndarray, voxel_size: Any, width: float | None = None) -> np.ndarray:
    """Do what `Explanation.smooth` does, along the last three axes."""
    sides = np.array(maps.shape[-3:])
    if width is None:
        width = np.max(sides * voxel_size, where=sides > 1, initial=0) / 14
    sigma = np.divide(width, voxel_size) / np.sqrt(8 * np.log(2)) * (sides > 1)
    return ndimage.gaussian_filter(maps, sigma, axes=(-3, -2, -1))


def _is_column(labels: Any) -> bool:
    return isinstance(labels, list | tuple) or getattr(labels, "ndim", 0) == 1
