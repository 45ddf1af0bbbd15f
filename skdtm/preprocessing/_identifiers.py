"""Tell a column of patient IDs from measurements and categories."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skdtm.exceptions import DataError
from skdtm.preprocessing._patients import holds_ids

MAX_LEVELS = 1000
# Fewer values than this show nothing, and may well be sites or grades.
_FEW = 10
# A patient has fewer rows than this on average.
_SMALL = 20

_NUMBER = "(id|identifier|no|nr|num|number|code|barcode)"
# These match a name as `_words` gives it.
_PATIENTS_NAME = re.compile(
    r"(.+ )?(mrn|ssn|usubjid|(patient|pat|pt|subject|subj|participant|person|case"
    rf"|record|chart|sample|nhs|accession) ?{_NUMBER})"
    r"|id|[ep]id|patient|subject|participant"
)
# Also the name of a site's code, which is short.
_CODES_NAME = re.compile(
    rf"(.+ )?(id|identifier|(hospital|account|admission|insurance|study) ?{_NUMBER})"
)
_QUANTITY = re.compile(
    r"\b(count|read|depth|size|volume|vol|mm3|cost|charge|cell|copies|load|total)s?\b"
)
_SITES_NAME = re.compile(r"site|hosp|cent(er|re)|[ck]lini[ck]|ward|country|scanner")
_LONG_NUMBER = re.compile(r"\d{7}")
_INDEX = "and in every row its value is the row's label"
_NAME = "and its name is that of an identifier"


def categories_evidence(
    series: pd.Series, levels: Sequence[str], codes: np.ndarray
) -> str | None:
    """Say why a column of categories looks like IDs; `codes` is -1 where missing."""
    n_levels, present = len(levels), codes >= 0
    labels = _patient_labels(series.index)
    if labels is not None and n_levels > 2:
        cells = series[present].astype(str).str.removesuffix(".0")
        if np.array_equal(cells, labels[present].astype(str)):
            return _INDEX
    if n_levels < _FEW:
        return None
    if _PATIENTS_NAME.fullmatch(_words(series.name)):
        return _NAME
    if labels is not None and labels.has_duplicates:
        pairs = np.c_[pd.factorize(labels)[0], codes][present]
        if n_levels >= 0.9 * (n := len(np.unique(pairs, axis=0))):
            return f"one of {n_levels} different values in {n} patients"
    n, many = present.sum(), n_levels > 20
    declared = isinstance(series.dtype, pd.CategoricalDtype)
    if (
        n_levels > MAX_LEVELS
        or n_levels >= 0.9 * n
        or (many and n < 4 * n_levels and not declared)
        or (many and n < _SMALL * n_levels and all(map(_LONG_NUMBER.search, levels)))
    ):
        return f"one of {n_levels} different values in {n} rows"
    return None


def refuse_group_ids(frame: pd.DataFrame, groups: ArrayLike) -> None:
    """Refuse a column of categories that names each row's small group: its patient.

    Parameters
    ----------
    frame : DataFrame
        The feature columns, without scans and the `group` column.
    groups : array-like
        One key per row.
    """
    owners = pd.factorize(pd.Series(groups))[0]
    for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        kind = pd.api.types.infer_dtype(column)
        if kind not in ("string", "categorical") or _SITES_NAME.search(_words(name)):
            continue
        pairs = np.c_[pd.factorize(column)[0], owners]
        pairs = pairs[(pairs >= 0).all(axis=1)]
        n = min(len(np.unique(side)) for side in pairs.T)
        # Nearly one to one, since two patients may share a surname.
        matched = n >= max(_FEW, 0.9 * len(np.unique(pairs, axis=0)))
        if matched and len(pairs) < _SMALL * n and not _holds_numbers(column):
            raise DataError(
                f"Column {name!r} holds another value for each of {n} groups of a few "
                "rows, so it looks like an ID, which a saved model would keep. Drop "
                "it. If it holds sites, put 'site' or 'hospital' in its name."
            )


def _holds_numbers(column: pd.Series) -> bool:
    """Tell measurements written as text, of which a model keeps no list."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    return bool(pd.to_numeric(column, errors="coerce").notna().any())


def numbers_evidence(
    values: np.ndarray, names: Sequence[object], index: pd.Index
) -> dict[int, str]:
    """Say, by position, why columns of numbers look like IDs.

    `values` holds one column in each row, with NaN where a cell is missing.
    """
    found = {}
    large = np.fmax.reduce(values, axis=1, initial=0) >= 1e5
    whole = ~(values > np.floor(values)).any(axis=1)
    labels = _patient_labels(index)
    own = np.full(len(index), np.nan)
    if labels is not None:
        own = pd.to_numeric(labels, errors="coerce").to_numpy(float, na_value=np.nan)
    for j in np.flatnonzero(whole).tolist():
        column, name = values[j], _words(names[j])
        is_label = column[0] == own[0] and np.array_equal(column, own)
        named = _PATIENTS_NAME.fullmatch(name)
        if not (is_label or named or large[j]):
            continue
        distinct = np.unique(column[np.isfinite(column)])
        if is_label and len(distinct) > 2:
            found[j] = _INDEX
        elif len(distinct) < _FEW:
            continue
        elif named or _CODES_NAME.fullmatch(name):
            found[j] = _NAME
        elif not _QUANTITY.search(name) and (reason := _issued(distinct)):
            found[j] = reason
    return found


def _issued(numbers: np.ndarray) -> str | None:
    """Tell numbers that were issued from those that were measured; they are sorted.

    A measurement differs between patients by several per cent at least, and thins
    out towards its extremes. A counter does not do the first, nor a lottery the second.
    """
    n, gaps = len(numbers), np.diff(numbers)
    middle, usual = numbers[n // 2], np.sort(gaps)[n // 2]
    if middle < 1e5:
        return None
    if n * usual < 0.02 * middle:
        return "and its values follow each other like serial numbers"
    # Judge the longest series: another hospital's, or a code such as -9, lies apart.
    apart = gaps > max(20 * usual, gaps.sum() / 4)
    apart[0] |= numbers[0] <= 0
    numbers = max(np.split(numbers, np.flatnonzero(apart) + 1), key=len)
    n, low, high = len(numbers), numbers[0], numbers[-1]
    if n < _FEW or low <= 0:
        return None
    fills_its_digits = high > 6 * low and np.log10(low) // 1 == np.log10(high) // 1
    if (middle >= 1e7 or fills_its_digits) and (numbers % 10).any():
        logs = np.log(numbers)
        spread = min(numbers.std(), logs.std() * np.exp(logs.mean()))
        # Log likelihood ratio of an even spread over a normal or log-normal one.
        ratio = n * np.log(np.sqrt(2 * np.pi * np.exp(1)) * spread / (high - low))
        # To stop short of both powers of ten is evidence in itself, but a wide table
        # holds many counts of six or seven digits.
        needed = 11 if not fills_its_digits or n < 25 else 3 if low >= 1e7 else 8
        if ratio > needed:
            return "and its long numbers are spread evenly, as no measurement's are"
    return None


def _patient_labels(index: pd.Index) -> pd.Index | None:
    """Return the index unless it holds row numbers, which identify nobody."""
    labels = index.get_level_values(0)
    return labels if holds_ids(labels) else None


def _words(name: object) -> str:
    """Spell PatientID and patient_id alike; digits stay, since ID2 is a gene."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return " ".join(re.findall(r"[a-z\d]+", spaced.lower()))
