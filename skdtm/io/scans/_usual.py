"""What a column's scans are usually like, as means and spreads over a cohort."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from skdtm.exceptions import ScanError
from skdtm.io.scans._cells import has_no_scan
from skdtm.io.scans._content import Content
from skdtm.io.scans._header import Header
from skdtm.io.scans._profile import Profile
from skdtm.io.scans._source import Source

Traits = dict[str, float]
Usual = dict[str, Any]

AXES = "xyz"

# The mean of fewer would come close to a patient's own value, or picture.
_FEWEST, _FEWEST_FOR_A_PICTURE = 5, 10


def readable(cells: Iterable[Any]) -> dict[int, Source]:
    """Read the scans by position; `ScanLoader` reports those that cannot be."""
    sources = {}
    for row, cell in enumerate(cells):
        try:
            if not has_no_scan(cell) and (source := Source(cell)).content:
                sources[row] = source
        except ScanError:
            continue
    return sources


def learn_usual(
    cells: Iterable[Any],
    robust: bool = False,
    tissue: Mapping[int, float] | None = None,
) -> Usual:
    """Summarise a column of scans.

    The result has `traits`, which gives the count, mean and standard deviation of
    each, and `picture`, the mean thumbnail or None. A `robust` summary passes over
    the odd scans, so that a cohort can be held against itself. `tissue` is a further
    trait, by position: the likeness to a model's mean scan in MNI space.
    """
    sources = list({s.state: s for s in readable(cells).values()}.values())
    small = [s.profile.thumbnail for s in sources if s.profile.thumbnail is not None]
    enough = len(small) >= max(_FEWEST_FOR_A_PICTURE, len(sources) / 2)
    total = np.sum(small, axis=0) if enough else None
    values = {"tissue": list(filter(math.isfinite, (tissue or {}).values()))}
    for source in sources:
        own = source.profile.thumbnail
        others = None if total is None or own is None else total - own
        for name, value in traits(source, others).items():
            values.setdefault(name, []).append(value)
    return {
        "traits": {
            name: _moments(np.array(found), robust)
            for name, found in values.items()
            if len(found) >= _FEWEST
        },
        "picture": None if total is None else total / len(small),
    }


def pool_usual(first: Usual, second: Usual) -> Usual:
    """Summarise two cohorts together."""
    pooled = first["traits"] | second["traits"]
    for name in first["traits"].keys() & second["traits"].keys():
        n, means, sds = np.transpose([first["traits"][name], second["traits"][name]])
        mean = np.average(means, weights=n)
        variance = np.average(sds**2 + (means - mean) ** 2, weights=n)
        pooled[name] = [float(n.sum()), float(mean), float(variance**0.5)]
    pictures = [u["picture"] for u in (first, second) if u["picture"] is not None]
    return {"traits": pooled, "picture": np.mean(pictures, 0) if pictures else None}


def traits(source: Source, picture: np.ndarray | None) -> Traits:
    """Measure a scan, leaving out what does not apply to it."""
    found, thumbnail = (
        _own_traits(source.header, source.content, source.profile),
        source.profile.thumbnail,
    )
    if thumbnail is None or picture is None:
        return found
    return found | _finite(_likeness(thumbnail, picture))


@functools.lru_cache(maxsize=10_000)  # every fold asks again
def _own_traits(header: Header, content: Content, profile: Profile) -> Traits:
    found = {
        "blank": float(content.values == "blank"),
        # Roots, since the sizes of lesions have a long tail.
        "fill": (profile.covered / np.prod(header.shape)) ** (1 / 3),
    }
    if profile.covered:
        found |= {
            "mask": float(content.values in ("binary", "labels")),
            "level": np.log10(profile.level),
            "grey": profile.grey,
            "contrast": profile.contrast,
            "roughness": profile.roughness,
        }
    if header.measured and 1 not in header.shape:
        found |= _geometry(header, profile)
    return _finite(found)


def _finite(found: Traits) -> Traits:
    return {name: float(x) for name, x in found.items() if math.isfinite(x)}


def _likeness(thumbnail: np.ndarray, picture: np.ndarray) -> Traits:
    """Correlate with the mean picture, and find what turning the scan would gain."""
    length = np.linalg.norm(picture) or np.nan
    views = thumbnail, thumbnail[:, ::-1], thumbnail[:, :, ::-1]
    upright, *turned = (np.vdot(view, picture) / length for view in views)
    return {"likeness": upright} | _by_axis(
        "turned", np.subtract(turned, upright), "yz"
    )


def _geometry(header: Header, profile: Profile) -> Traits:
    linear, origin = header.affine[:3, :3], header.affine[:3, 3]
    size = header.voxel_size
    millilitres = size.prod() / 1000
    sizes = {
        "size": (profile.covered * millilitres) ** (1 / 3),
        "room": np.prod(header.shape) * millilitres,
        "thickness": np.log2(size.max()),
    }
    if not header.oriented:
        return sizes
    middle = linear @ (np.subtract(header.shape, 1) / 2) + origin
    return sizes | {
        "tilt": np.degrees(np.arccos(min((linear.diagonal() / size).min(), 1))),
        # Templates put voxels on round coordinates; a scanner has no reason to.
        "off_lattice": float(np.abs(4 * origin - np.rint(4 * origin)).max() > 0.01),
        **_by_axis("centre", linear @ profile.centre + origin),
        **_by_axis("middle", middle),
        **_by_axis("extent", size * header.shape),
    }


def _by_axis(name: str, values: Any, axes: str = AXES) -> Traits:
    return {f"{name}_{axis}": x for axis, x in zip(axes, values, strict=True)}


def _moments(values: np.ndarray, robust: bool) -> list[float]:
    widen = 1.0
    if robust:
        # Winsorised by a tenth, a normal sample keeps four fifths of its spread.
        tail = max(len(values) // 10, 1)
        values, widen = values.clip(*np.sort(values)[[tail, -tail - 1]]), 1.25
    return [len(values), float(values.mean()), float(widen * values.std(ddof=1))]
