"""A loader for each scan column, so that volumes and pictures can serve together."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from skdtm.exceptions import ScanError, listing
from skdtm.io import ScanLoader, Source, has_no_scan


def loaders_by_column(shared: ScanLoader, scans: pd.DataFrame) -> list[ScanLoader]:
    """Give each column its part of the settings.

    Among volumes and pictures, one `image_shape` is for those that have its axes.
    """
    names = list(scans)
    shape = _by_column(shared, "image_shape", names)
    normalize = _by_column(shared, "normalize", names)
    shapes = shape if isinstance(shape, Mapping) else dict.fromkeys(names, shape)
    if not isinstance(shape, str | Mapping) and np.iterable(shape):
        flat = len([*shape]) == 2 or 1 in shape
        suited = [name for name in names if _is_flat(scans[name]) == flat]
        shapes = dict.fromkeys(suited or names, shape)
    loaders = [copy(shared) for _ in names]
    for name, loader in zip(names, loaders, strict=True):
        loader.image_shape = shapes.get(name, "auto")
        if isinstance(normalize, Mapping):
            loader.normalize = normalize.get(name, "auto")
    return loaders


def require_one_grid(shared: ScanLoader, scans: pd.DataFrame) -> None:
    """Refuse what a network that trains cannot take as channels, and name the rest."""
    flat = (
        {_is_flat(cells) for _, cells in scans.items()} if scans.shape[1] > 1 else set()
    )
    if isinstance(shared.image_shape, Mapping) or {True, False} <= flat:
        raise ValueError(
            "A network that trains needs one image_shape for all its scans, and cannot "
            "mix pictures with volumes. For a grid by column, use backbone='fixed'."
        )
    shared.normalize = _by_column(shared, "normalize", list(scans))


def _by_column(shared: ScanLoader, parameter: str, names: list[str]) -> Any:
    """Key a setting by the scan columns, which a transformer may have prefixed."""
    if not isinstance(given := getattr(shared, parameter), Mapping):
        return given
    found = {}
    for key, value in given.items():
        own = [key] if key in names else [n for n in names if n.endswith(f"__{key}")]
        if len(own) != 1 or own[0] in found:
            raise ValueError(
                f"{parameter} names {key!r}, but the scan columns are "
                f"{listing(map(repr, names))}. Name each at most once."
            )
        found[own[0]] = value
    return found


def _is_flat(cells: pd.Series) -> bool | None:
    for cell in cells:
        with suppress(ScanError):  # the loader will name every faulty file
            if not has_no_scan(cell):
                return 1 in Source(cell).header.shape
    return None
