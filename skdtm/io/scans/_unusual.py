"""Hold a scan against what is usual in its column.

Every rule needs a difference that is large both in itself and against the cohort's
own spread. A refusal rests only on what anatomy and scanners do not vary in.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from skdtm.io.scans._grid import Grid
from skdtm.io.scans._normalize import Scaling
from skdtm.io.scans._source import Source
from skdtm.io.scans._usual import AXES, Usual, readable, traits

# SOOP's largest lesion has 860 mL, in template space, where a brain has 1,800.
_BRAIN_ML, _HEAD_ML = 1000, 2500

_ANATOMY = ("likeness", "tissue", "contrast", "turned_y", "turned_z")

_CONTRAST = "has another contrast; is it the same sequence?"
# For each trait the least difference that matters, and what more and less look like.
_ODDITIES: dict[str, tuple[float, str | None, str | None]] = {
    "likeness": (0.15, None, "does not look like the cohort's scans"),
    "roughness": (0.15, "is much noisier than the cohort's scans", None),
    "contrast": (0.15, _CONTRAST, _CONTRAST),
    "thickness": (1.0, "has much thicker slices than the cohort's scans", None),
}


@dataclass(frozen=True)
class Verdict:
    """What is odd about a scan, if anything; a `score` above 1 comes with a reason."""

    score: float
    reason: str | None = None
    refused: bool = False


def judge_scans(
    cells: Iterable[Any],
    usual: Usual,
    grid: Grid,
    scaling: Scaling | None,
    tissue: Mapping[int, float] | None = None,
) -> dict[int, Verdict]:
    """Judge each readable scan, by position; `scaling` is None for a brain mask."""
    tissue = tissue or {}
    return {
        row: _Case(source, usual, grid, scaling, tissue.get(row, np.nan)).verdict()
        for row, source in readable(cells).items()
    }


@functools.cache
def _spreads(n: float) -> float:
    """Give how many standard deviations a sound scan stays within; at least 4.3."""
    return 1.15 * float(stdtrit(n - 1, 1 - 1e-4)) * (1 + 1 / n) ** 0.5


def _about(number: float) -> str:
    return f"about {float(f'{number:.2g}'):,g}"


class _Case:
    """One scan beside its column. A trait that either lacks is NaN, and so no sign."""

    def __init__(
        self,
        source: Source,
        usual: Usual,
        grid: Grid,
        scaling: Scaling | None,
        tissue: float,
    ) -> None:
        self.source, self.grid = source, grid
        self.own, self.usual = traits(source, usual["picture"]), usual["traits"]
        self.own = self.own | {"tissue": tissue}
        if self.mean("roughness") > 0.8 or self.mean("likeness") < 0.7:
            # Scans that are mostly noise have no usual anatomy to differ from.
            self.own |= dict.fromkeys(_ANATOMY, np.nan)
        method = "mask" if scaling is None else scaling.method
        self.keeps_units = method in ("cohort", "map", "none")
        # A map is a soft lesion if it is small, and else tissue or an intensity.
        small = method == "map" and not self.mean("fill") ** 3 > 0.1
        self.among_masks = method == "mask" or small or self.mean("mask") > 0.5

    def verdict(self) -> Verdict:
        score, reason = max(self._doubts(), default=(0.0, None))
        for rule in (self._other_kind, self._other_unit, self._other_space):
            if cause := rule():
                return Verdict(max(score, 1.0), cause, refused=True)
        return Verdict(score, reason if score > 1 else None)

    def value(self, name: str) -> float:
        return self.own.get(name, np.nan)

    def mean(self, name: str) -> float:
        return self.usual[name][1] if name in self.usual else np.nan

    def gap(self, name: str) -> float:
        return self.value(name) - self.mean(name)

    def distance(self, name: str, least: float) -> float:
        """Give the signed gap as a share of the allowed one, of `least` or more."""
        if name not in self.usual:
            return np.nan
        n, _, sd = self.usual[name]
        return self.gap(name) / max(least, _spreads(n) * sd, 1e-12)

    def novel(self, name: str) -> bool:
        """Tell whether the scan has a property that none of the cohort has."""
        return self.value(name) == 1 and self.mean(name) == 0

    def _other_kind(self) -> str | None:
        if self.among_masks:
            return self._other_mask()
        if self.novel("blank") and self.mean("grey") > 0.3:
            return "is blank; give the scan, or leave the cell empty"
        binary = self.source.content.values == "binary"
        if self.novel("mask") and (binary or self.mean("level") > 2):
            return "is a mask or label image, among intensity scans; check the file"
        if self.value("roughness") > 0.8 and self.distance("roughness", 0.4) > 1:
            return "is noise, and shows no anatomy; check the file"
        if self.value("likeness") < 0.25 and self.distance("likeness", 0.6) < -1:
            return "has no likeness to the cohort's scans; check the file"
        if self._other_sequence():
            return "is another kind of scan than the cohort's; check its sequence"
        return None

    def _other_sequence(self) -> bool:
        if any(map(self._is_turned, "yz")):
            return False
        if self.value("tissue") < self.mean("tissue") / 3:
            return self.distance("tissue", 0.4) < -1
        # Unaligned, skull and neck count too. Unlike noise, their lack shrinks a head.
        shrunk = self.gap("size") < -self.mean("size") / 8
        return not self.grid.align and shrunk and self.distance("likeness", 0.15) < -1

    def _is_turned(self, axis: str) -> bool:
        """Tell whether turning makes good most of what the scan lacks in likeness."""
        return self.value(f"turned_{axis}") > max(0.02, -self.gap("likeness") / 2)

    def _other_mask(self) -> str | None:
        heads = self.mean("room") > _HEAD_ML and "size" in self.own
        name, whole = ("size", _BRAIN_ML) if heads else ("fill", 0.2)
        own, usual = self.value(name) ** 3, self.mean(name) ** 3
        # Not `distance`: lesions vary so widely that few would ever reach it.
        apart = name in self.usual and abs(self.gap(name)) > 3.5 * self.usual[name][2]
        if not apart:
            return None
        if self.source.content.values != "labels" and self.gap("grey") > 0.5:
            if own > max(whole / 2, 5 * usual):
                return "is an intensity scan, among masks; check the file"
        elif own > max(whole, 5 * usual) or self.value("fill") ** 3 > 0.6 > 2 * usual:
            full = self.value("fill") ** 3 > 0.6
            return (
                f"{self._covers(name)}: is it {'inverted' if full else 'a brain mask'}?"
            )
        elif heads and usual > whole and 0 < own < usual / 5:
            return f"{self._covers(name)}: is it a lesion mask?"
        return None

    def _covers(self, name: str) -> str:
        own, usual = self.value(name) ** 3, self.mean(name) ** 3
        if name == "size":
            return f"covers {_about(own)} mL, against {_about(usual)} mL"
        return f"covers {own:.0%} of its image, against about {usual:.1%}"

    def _other_unit(self) -> str | None:
        if self.keeps_units and not self.among_masks:
            return self._scale() if abs(self.distance("level", 1.7)) > 1 else None
        return None

    def _scale(self) -> str:
        own, usual = 10 ** self.value("level"), 10 ** self.mean("level")
        return (
            f"has values up to {_about(own)}, against {_about(usual)}; check its units"
        )

    def _other_space(self) -> str | None:
        if self.grid.align or self.grid.space is None:
            return None
        sign = self._sign_of_another_space()
        if sign and self.grid.in_mni:
            return (
                f"is not in MNI space like the cohort's scans ({sign}); register it to "
                "the template, or fit with align='mni'"
            )
        # Equal headers alone do not show that a cohort's heads were registered.
        if sign and self.distance("likeness", 0.15) < -1:
            return f"is not in the cohort's space ({sign}); register it to that"
        return None

    def _sign_of_another_space(self) -> str | None:
        moved, grown = (
            np.array([self.gap(f"{name}_{axis}") for axis in AXES])
            for name in ("middle", "extent")
        )
        apart = max(abs(self.distance(f"middle_{axis}", 8)) for axis in AXES) > 1
        # Cropping or padding moves the middle by at most half of what it takes or adds.
        if apart and (np.abs(moved) - np.abs(grown) / 2).max() > 15:
            return f"its field of view is {np.linalg.norm(moved):.0f} mm off"
        if self.source.header.in_template:
            return None
        if self.distance("tilt", 1) > 1:
            return f"its axes are tilted by {self.value('tilt'):.0f}°"
        reaches_out = (np.abs(moved) + grown / 2).max() > 8
        scanners = reaches_out and self.novel("off_lattice")
        if apart and (scanners or not self.grid.holds(self.source.header)):
            return "it lies on another grid"
        if apart and not self.among_masks and self._off_centre(20)[0] > 1:
            return self._off_centre(20)[1]
        return None

    def _off_centre(self, least: float) -> tuple[float, str]:
        shares = [abs(self.distance(f"centre_{axis}", least)) for axis in AXES]
        length = np.linalg.norm([self.gap(f"centre_{axis}") for axis in AXES])
        return max(shares), f"what it shows lies {length:.0f} mm from the usual place"

    def _doubts(self) -> Iterator[tuple[float, str]]:
        return ((score, why) for score, why in self._measured() if score >= 0)

    def _measured(self) -> Iterator[tuple[float, str]]:
        """Yield how far the scan is out in each respect, and what that would mean."""
        name = "size" if "size" in self.own and "size" in self.usual else "fill"
        yield abs(self.distance(name, self.mean(name) / 5)), self._covers(name)
        if not self.grid.align and self.grid.space is not None:
            yield self._off_centre(15)
            if sign := self._sign_of_another_space():
                yield 2.0, f"does not share the cohort's space ({sign})"
        if self.among_masks:
            return
        yield abs(self.distance("level", 0.7 if self.keeps_units else 2)), self._scale()
        for name, (least, more, less) in _ODDITIES.items():
            if name == "contrast" and self.gap("likeness") > 0:
                continue  # it merely lacks the bright lesion that the others have
            distance = self.distance(name, least)
            if reason := more if distance > 0 else less:
                yield abs(distance), reason
        flat = 1 in self.source.header.shape
        for axis, how in zip("yz", ("back to front", "upside down"), strict=True):
            if self._is_turned(axis):
                looks = f"looks {'upside down' if flat else how}; check its orientation"
                yield self.distance(f"turned_{axis}", 0.08), looks
