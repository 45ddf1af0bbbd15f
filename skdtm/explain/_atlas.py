"""Named regions in the space that a cohort's scans share."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import sparse

from skdtm.exceptions import DataError, ScanError, listing
from skdtm.explain._placing import in_mni
from skdtm.explain._regions import LabelImage
from skdtm.io import Source, read_region_names


@dataclass(frozen=True, eq=False)
class Atlas:
    """A label image, its voxels, and a distinct name for each label but 0."""

    source: Source
    labels: np.ndarray
    names: dict[int, str]

    @property
    def affine(self) -> np.ndarray:
        """From the voxels of `labels` to millimetres."""
        return self.source.header.affine

    @property
    def in_mni(self) -> bool:
        """Whether its header puts it in MNI space."""
        return in_mni(self.source)

    @property
    def volumes(self) -> np.ndarray:
        """Each region's millilitres."""
        counts = pd.Series(self.labels.ravel("K")).value_counts()[list(self.names)]
        return counts.to_numpy() * abs(np.linalg.det(self.affine)) / 1000

    def shares(self, affine: np.ndarray, shape: tuple[int, ...]) -> sparse.csr_array:
        """Give each region's share (regions, voxels) of each voxel of a grid."""
        to_labels = np.linalg.inv(self.affine) @ affine
        image = LabelImage(lambda: self.labels, self.labels.shape, to_labels, shape)
        found = image.regions()
        return found.shares[pd.Index(found.labels).get_indexer(list(self.names))]

    def reached(self, mask: Source, to_world: np.ndarray) -> np.ndarray:
        """Tell which regions a mask reaches into, at the mask's own resolution."""
        volume = mask.inside()
        voxels = np.argwhere(volume.core > 0)
        to_labels = np.linalg.inv(self.affine) @ to_world
        places = np.rint(apply_affine(to_labels, voxels + volume.start)).astype(int)
        inside = ((places >= 0) & (places < self.labels.shape)).all(axis=1)
        return np.isin(list(self.names), pd.unique(self.labels[*places[inside].T]))


def is_atlas(value: Any) -> bool:
    """Tell whether this is an atlas as nilearn fetches them."""
    return isinstance(value, Mapping) and "maps" in value


def read_atlas(atlas: Any) -> Atlas:
    """Read ``(image, names)``, or an atlas from ``nilearn.datasets``.

    The names are a lookup table's path or DataFrame, a mapping from label to name,
    or a list in the order of the labels.
    """
    if is_atlas(atlas):
        if atlas.get("atlas_type") == "probabilistic":
            raise DataError(
                "The atlas is probabilistic. Fetch its deterministic version, such as "
                "Harvard-Oxford's 'cort-maxprob-thr25-2mm'."
            )
        atlas = atlas["maps"], atlas.get("lut", atlas.get("labels"))
    if not (isinstance(atlas, tuple | list) and len(atlas) == 2):
        raise DataError(
            "atlas must be a label image with its names, such as ('atlas.nii.gz', "
            "'atlas.txt'), or an atlas from nilearn.datasets."
        )
    image, names = atlas
    try:
        source = Source(image)
        voxels = source.decode().dense()
    except ScanError as error:
        where = f" {image}" if isinstance(image, str | os.PathLike) else ""
        raise ScanError(f"The atlas{where}: {error}.") from error
    labels = np.rint(voxels).astype(np.int32)
    if not labels.any() or np.abs(voxels - labels).max() > 0.01:
        raise DataError(
            "The atlas must hold a whole number for each region, not probabilities or "
            "intensities. If it was resampled, take the nearest neighbour."
        )
    present = sorted(set(pd.unique(labels.ravel("K")).tolist()) - {0})
    return Atlas(source, labels, _distinct(_names(names, present)))


def _names(names: Any, labels: list[int]) -> dict[int, str]:
    if isinstance(names, str | os.PathLike):
        names = read_region_names(names, labels)
    elif isinstance(names, pd.DataFrame):
        if not {"index", "name"} <= set(names):
            raise DataError("The atlas's table needs the columns 'index' and 'name'.")
        names = dict(zip(names["index"], names["name"], strict=True))
    elif isinstance(names, list | tuple | np.ndarray):
        background = len(names) and str(names[0]).casefold() == "background"
        listed = names[1:] if background else names
        if len(listed) != len(labels):
            raise DataError(
                f"The atlas has {len(labels)} regions but {len(listed)} names. Give a "
                "dict from label to name."
            )
        names = dict(zip(labels, listed, strict=True))
    elif not isinstance(names, Mapping | pd.Series):
        raise DataError("The atlas's names must be a table, a dict or a list.")
    if unnamed := [label for label in labels if label not in names]:
        raise DataError(f"The atlas's labels {listing(unnamed)} have no name.")
    return {label: str(names[label]) for label in labels}


def _distinct(names: dict[int, str]) -> dict[int, str]:
    """Add the label to a name that repeats, as for the two hemispheres."""
    counts = Counter(names.values())
    return {n: x if counts[x] == 1 else f"{x} ({n})" for n, x in names.items()}
