"""A model's scan columns: finding them and reading them."""

import re
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import PurePath
from typing import Any, Self

import numpy as np
import pandas as pd

from skdtm.exceptions import DataError, ScanError, listing
from skdtm.io import (
    SCAN_SUFFIXES,
    Grid,
    Scaling,
    ScanLoader,
    ScanStack,
    has_no_scan,
    is_scan_column,
)
from skdtm.models._mean_scan import MAX_SCANS, mean_scan
from skdtm.models.frozen._backbone import Frozen
from skdtm.models.frozen._features import Features
from skdtm.models.frozen._grids import loaders_by_column, require_one_grid
from skdtm.preprocessing import require_columns


@dataclass
class ScanInputs:
    """A model's scan `columns`, and how they are read.

    A network that trains takes them as channels from one loader. With a `frozen`
    backbone each has its own. `mask` is a column, a segmenter or None. A patient may
    lack some of the scans if `partial`, and all if `optional`.
    """

    columns: list[str]
    mask: Any
    loaders: list[ScanLoader]
    optional: bool = False
    partial: bool = False
    frozen: Frozen | None = None
    means: list[np.ndarray | None] = field(default_factory=lambda: [None])

    @classmethod
    def find(
        cls,
        frame: pd.DataFrame,
        named: bool,
        image: Any,
        mask: Any,
        loader: ScanLoader,
        frozen: Frozen | None,
    ) -> Self | None:
        """Resolve the parameters `image` and `mask`; `named` says if X had names."""
        if image is None:
            # These are the columns that an array of scans turns into.
            columns = [f"image{c}" for c in range(frame.shape[1])]
            if not (list(frame) == columns != [] and is_scan_column(frame.iloc[:, 0])):
                return None
        else:
            names = image if isinstance(image, list | tuple) else [image]
            columns = [_find_scans(frame, named, name) for name in names]
        if columns and isinstance(mask, str):
            mask = _find_scans(frame, named, mask)
        if not columns:
            return None
        if frozen is None:
            require_one_grid(loader, frame[columns])
        loaders = loaders_by_column(loader, frame[columns]) if frozen else [loader]
        return cls(columns, mask, loaders, partial=len(columns) > 1, frozen=frozen)

    @property
    def loader(self) -> ScanLoader:
        """What reads the first column."""
        return self.loaders[0]

    @property
    def groups(self) -> list[list[str]]:
        """The columns of each loader."""
        return [[name] for name in self.columns] if self.frozen else [self.columns]

    @property
    def readings(self) -> dict[str, tuple[Grid, Scaling]]:
        """Each column's grid and scaling."""
        return {
            names[j]: (loader.grid_, scaling)
            for names, loader in zip(self.groups, self.loaders, strict=True)
            for j, scaling in zip(loader.columns_, loader.scalings_, strict=True)
        }

    def channels(self, group: int = 0) -> list[str]:
        """Name the column behind each channel of one loader."""
        return [self.groups[group][j] for j in self.loaders[group].columns_]

    @property
    def mask_column(self) -> str | None:
        """The column of brain masks, if there is one."""
        return self.mask if isinstance(self.mask, str) else None

    @property
    def intensities(self) -> list[bool]:
        """Whether each channel is standardised, and so certainly no mask."""
        return [scaling.is_intensity for scaling in self.loader.scalings_]

    def fit(self, frame: pd.DataFrame) -> Self:
        """Learn the grids, the scalings and the mean scans."""
        self._require_any(frame)
        self.means, some = [], frame[:: -(-len(frame) // MAX_SCANS)]
        for group, loader in enumerate(self.loaders):
            loader.fit(*self._cells(frame, group))
            has_mean = any(scaling.is_intensity for scaling in loader.scalings_)
            self.means.append(mean_scan(self.load(some, group)) if has_mean else None)
        return self

    def load(self, frame: pd.DataFrame, group: int = 0) -> ScanStack:
        """Read these patients' scans, through one of the loaders."""
        self._require_any(frame)
        stack = self.loaders[group].load(*self._cells(frame, group))
        if self.partial and not self.frozen:
            stack.fill = self.fill
        return stack

    def features(self, frame: pd.DataFrame, device: str) -> list[Features]:
        """Give what a frozen backbone makes of each column."""
        frozen, groups = self.frozen, range(len(self.loaders))
        if frozen is None:
            return []
        return [frozen.features(self.load(frame, group), device) for group in groups]

    def present(self, frame: pd.DataFrame) -> np.ndarray:
        """Mark the patients whom the model sees a scan of."""
        lacks = frame[self.columns].map(has_no_scan).to_numpy(dtype=bool)
        return ~(lacks.all(axis=1) if self.partial else lacks.any(axis=1))

    @property
    def fill(self) -> np.ndarray:
        """The value of a missing channel; a mask of zeros would mean no lesion."""
        return np.where(self.intensities, 0.0, -1.0)

    def _cells(self, frame: pd.DataFrame, group: int) -> tuple[Any, ...]:
        """Give the arguments of a loader's methods."""
        mask = self.mask if self.mask_column is None else frame[self.mask]
        anchor = frame[self.columns] if len(self.loaders) > 1 else None
        return frame[self.groups[group]], mask, self.optional or self.partial, anchor

    def _require_any(self, frame: pd.DataFrame) -> None:
        if (
            self.partial
            and not self.optional
            and not (has := self.present(frame)).all()
        ):
            error = ScanError(
                f"No scan is given for {listing(frame.index[~has])}, in any of "
                f"{listing(map(repr, self.columns))}. Add one, or leave the row out."
            )
            problem = self.columns[0], "no scan is given; add one or leave the row out"
            error.problems = {int(row): [problem] for row in np.flatnonzero(~has)}
            raise error


def _find_scans(frame: pd.DataFrame, named: bool, name: Any) -> str:
    """Find a column of scans; where X has no names, by those of its files."""
    if named or not isinstance(name, str) or name in frame.columns:
        return find_column(frame, name)
    scans = [j for j, column in enumerate(frame) if is_scan_column(frame[column])]
    found = [j for j in scans if _files_are_named(frame.iloc[:, j], name)]
    if len(found) != 1:
        raise DataError(
            f"X has no column names, and its files do not say which column is "
            f"{name!r} (positions with scans: {listing(scans) or 'none'}). In a "
            "Pipeline, keep the names with set_output(transform='pandas'), and "
            f"check that the steps pass {name!r} on. `image` also takes positions."
        )
    return frame.columns[found[0]]


def find_column(frame: pd.DataFrame, name: Any) -> str:
    """Find a column by position, or by name with or without a transformer's prefix."""
    if isinstance(name, Integral) and 0 <= int(name) < frame.shape[1]:
        return frame.columns[int(name)]
    bare = list(map(str, frame.columns))
    # A ColumnTransformer prefixes every column. Any other "__" is part of a name.
    while name not in bare and bare and all("__" in column for column in bare):
        bare = [column.partition("__")[2] for column in bare]
    if bare.count(name) == 1:
        return frame.columns[bare.index(name)]
    require_columns(frame, [name])
    return name


def _files_are_named(cells: pd.Series, name: str) -> bool:
    """Tell whether each file is called `name`, alone or right after a patient's number.

    So flair.nii and sub-01_FLAIR.nii are "flair", but sub-01_mask_flair.nii is not.
    """
    suffixes = "|".join(map(re.escape, SCAN_SUFFIXES))
    pattern = re.compile(rf"(.*\d[-_.])?{re.escape(name)}({suffixes})", re.IGNORECASE)
    files = (
        PurePath(str(cell).strip()).name for cell in cells if not has_no_scan(cell)
    )
    return all(map(pattern.fullmatch, files))
