"""What estimators that read scans have in common."""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from skdtm._training import Recipe, Rows
from skdtm.exceptions import DataError, listing
from skdtm.io import AUTO_VOXELS, SCAN_SUFFIXES, ScanLoader, has_no_scan, is_scan_column
from skdtm.models._base import NetworkEstimator
from skdtm.nn import Augment, ConvBackbone
from skdtm.preprocessing import require_columns


class ScanMixin(NetworkEstimator):
    """Read the `image` columns, and leave the others to the table."""

    _parameter_constraints: dict[str, Any] = {
        "image": [str, Integral, list, tuple, None],
        "image_shape": "no_validation",  # the loader checks its own settings
        "normalize": "no_validation",
        "mask": [str, callable, None],
        "augment": ["boolean", Augment],
        "backbone": [nn.Module, list, tuple, None],
    }
    _structure: tuple[str, ...] = ("backbone", "mask")
    _allow_missing_scans = False
    _auto_voxels = AUTO_VOXELS

    image: str | int | Sequence[str | int] | None
    image_shape: Any
    normalize: Any
    mask: Any
    augment: bool | Augment
    backbone: Any

    def _fit_inputs(self, frame: pd.DataFrame, weight: np.ndarray) -> None:
        self.image_columns_ = self._find_images(frame)
        self.mask_column_ = None
        if isinstance(self.mask, str) and self.image_columns_:
            self.mask_column_ = self._find_scans(frame, self.mask)
        masks = [] if self.mask_column_ is None else [self.mask_column_]
        # The table goes first, since its faults are found in no time.
        super()._fit_inputs(frame.drop(columns=[*self.image_columns_, *masks]), weight)
        if self.image_columns_:
            self.loader_ = ScanLoader(
                self.image_shape, self.normalize, self._auto_voxels
            )
            self.loader_.fit(
                frame[self.image_columns_],
                self._mask(frame),
                allow_missing=self._allow_missing_scans,
            )

    def _find_images(self, frame: pd.DataFrame) -> list[str]:
        if self.image is None:
            # These are the columns that an array of scans turns into.
            from_array = all(
                name == f"image{c}" for c, name in enumerate(frame.columns)
            )
            scans = (
                from_array and len(frame.columns) and is_scan_column(frame.iloc[:, 0])
            )
            return list(frame.columns) if scans else []
        names = self.image if isinstance(self.image, list | tuple) else [self.image]
        return [self._find_scans(frame, name) for name in names]

    def _find_scans(self, frame: pd.DataFrame, name: Any) -> str:
        """Find a column of scans; where X has no names, by those of its files."""
        named = hasattr(self, "feature_names_in_")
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

    def _mask(self, frame: pd.DataFrame) -> Any:
        return self.mask if self.mask_column_ is None else frame[self.mask_column_]

    def _rows(self, frame: pd.DataFrame) -> Rows:
        rows = super()._rows(frame)
        if not self.image_columns_:
            return rows
        scans = self.loader_.load(
            frame[self.image_columns_],
            self._mask(frame),
            allow_missing=self._allow_missing_scans,
        )
        return replace(rows, scans=scans)

    def _default_augment(self) -> Augment:
        return Augment()

    def _recipe(self, n_rows: int) -> Recipe:
        recipe = super()._recipe(n_rows)
        if not self.image_columns_:
            return recipe
        # bfloat16 costs accuracy on masks, which any unstandardised channel may hold.
        masks = not all(scaling.is_intensity for scaling in self.loader_.scalings_)
        recipe = replace(recipe, float32=masks)
        if not self.augment:
            return recipe
        given = isinstance(self.augment, Augment)
        augment: Any = self.augment if given else self._default_augment()
        voxel_size = self.loader_.grid_.voxel_size
        return replace(recipe, augment=partial(augment, voxel_size=voxel_size))

    def _default_backbone(self, **options: Any) -> nn.Module:
        """Build the estimator's own network; `options` may hold its `filters`."""
        return ConvBackbone(len(self.image_columns_), **options)

    def _build_backbone(self) -> tuple[nn.Module | None, int]:
        """Return a new backbone and the number of features that it gives."""
        if not self.image_columns_:
            return None, 0
        if not isinstance(self.backbone, nn.Module):
            options = {} if self.backbone is None else {"filters": self.backbone}
            default: Any = self._default_backbone(**options)
            return default, default.out_features
        backbone = deepcopy(self.backbone).cpu().float().eval()
        shape = (2, len(self.image_columns_), *self.loader_.grid_.shape)
        try:
            with torch.no_grad():
                output = backbone(torch.zeros(shape))
        except (RuntimeError, ValueError) as error:
            raise DataError(
                f"The backbone cannot take a batch of scans of shape {shape}: {error}. "
                "Match its input channels to `image`, and `image_shape` to its size."
            ) from error
        if not isinstance(output, torch.Tensor) or output.ndim not in (2, 5):
            raise DataError(
                "The backbone must return one tensor, of shape (n, features) or "
                "(n, features, x, y, z). Wrap it in a module that does."
            )
        if output.ndim == 5:
            backbone = nn.Sequential(backbone, nn.AdaptiveAvgPool3d(1), nn.Flatten())
        return backbone, output.shape[1]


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
