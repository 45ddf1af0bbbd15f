"""An outcome in numbers: its cuts, and the values that are no steps of its scale."""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from skdtm.exceptions import DataError, listing
from skdtm.io import is_number

_CUT = re.compile(r"(.+?)\s*([<>]=?)\s*(-?\d+(?:\.\d+)?)")
_SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LONG_CODE = re.compile(r"-?(7{2,}|8{2,}|9+[789])")
_NEGATIVE_CODES = {-1, -7, -8, -9}
_MAX_SHOWN, _MAX_STEPS = 20, 50


class Cut(NamedTuple):
    """A condition on a column, such as ``mrs>2``, which class 1 meets."""

    column: str
    sign: str
    at: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Read a cut; None if the text is none."""
        return cls(*found.groups()) if (found := _CUT.fullmatch(text)) else None

    def __str__(self) -> str:
        return " ".join(self)

    def classes(self, numbers: pd.Series) -> pd.Series:
        """Give each row its class, or NaN."""
        met = _SIGNS[self.sign](numbers, float(self.at))
        return met.astype(float).where(numbers.notna()).rename(str(self))

    def sides(self, numbers: pd.Series) -> str:
        """Say which values fall into each class."""
        classes = self.classes(numbers)
        ones, zeros = (_values(numbers[classes == k]) for k in (1, 0))
        return f"Class 1 is {self}: {ones}. Class 0: {zeros}."


def refuse_codes(
    numbers: pd.Series, classes: Sequence[str] = (), labels: pd.Series | None = None
) -> None:
    """Refuse values such as 9 or -1 that stand apart, unless `classes` lists them.

    `labels` holds what SPSS or Stata shows in place of each number.
    """
    sizes = numbers.value_counts().sort_index()
    listed = [float(label) for label in classes if is_number(label)]
    codes = [x for x in _codes(sizes, counted=labels is None) if x not in listed]
    if not codes:
        return
    found = [
        f"code {code:g}"
        + ("" if labels is None else f", labelled {labels[numbers == code].iloc[0]!r},")
        + f" in {sizes[code]} row{'s' * bool(sizes[code] > 1)}"
        for code in codes
    ]
    scale = f" {_typed(sizes.index)}" * (len(sizes) <= _MAX_SHOWN)
    raise DataError(
        f"Column {numbers.name!r} has the {' and the '.join(found)}, apart from its "
        f"other values ({_values(numbers[~numbers.isin(codes)])}). If that means "
        f"missing, give --missing {numbers.name}={_typed(codes)}. If not, list the "
        f"scale with --classes{scale}."
    )


def refuse_stray_fractions(numbers: pd.Series) -> None:
    """Refuse a few fractions in a scale of whole numbers, which may be slips."""
    stray = numbers % 1 > 0
    steps = numbers[~stray].dropna()
    if 0 < stray.sum() <= numbers.count() / 10 and steps.nunique() <= _MAX_STEPS:
        cells = listing((f"{x:g} in row {row}" for row, x in numbers[stray].items()), 5)
        raise DataError(
            f"Column {numbers.name!r} is a scale of whole numbers ({_values(steps)}), "
            f"but for {cells}. Correct such cells, list every step with --classes, or "
            "give --model regression for a continuous outcome."
        )


def _codes(sizes: pd.Series, counted: bool) -> list[float]:
    """Find the usual codes for a missing value that are detached from the others.

    `sizes` counts the rows of each value, in order. What may be `counted` can have a
    tail, where so few patients remain that chance leaves gaps.
    """
    used = sizes.index.to_numpy(float)
    long = np.array([bool(_LONG_CODE.fullmatch(f"{x:g}")) for x in used], bool)
    far = long & (np.abs(used) > 2 * max(np.abs(used[~long]), default=np.inf))
    codes, used = used[far].tolist(), used[~far]
    below, steps, above = (
        used[used < 0],
        used[(used >= 0) & (used < 8)],
        used[used >= 8],
    )
    if set(below) <= _NEGATIVE_CODES and len(used) - len(below) > 1:
        codes += below.tolist()
    if above.tolist() in ([9], [8, 9]) and len(steps) > 1:
        apart = above[0] - steps[-1] > max(1, np.median(np.diff(steps)))
        tail = sizes[above].sum() <= 2 and sizes[steps[-1]] <= 3
        tail &= sizes[steps[-2:]].sum() <= sizes.sum() / 8
        if apart and not (counted and tail):
            codes += above.tolist()
    return sorted(codes)


def _values(numbers: pd.Series) -> str:
    """List the distinct values, or of many the lowest and the highest."""
    texts = [f"{x:g}" for x in np.unique(numbers.dropna())]
    shown = texts if len(texts) <= _MAX_SHOWN else [*texts[:3], "...", *texts[-3:]]
    return listing(shown, _MAX_SHOWN) or "none"


def _typed(values: Sequence[float] | pd.Index) -> str:
    return ",".join(f"{x:g}" for x in values)
