"""Imputation, coding and scaling of a table, learned from training rows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skdtm.exceptions import DataError, listing
from skdtm.preprocessing._column import Column, describe_cell
from skdtm.preprocessing._identifiers import numbers_evidence
from skdtm.preprocessing._range import missing_code

_CLINICAL = 200  # columns


class TableEncoder:
    """Turn numeric, boolean, categorical and text columns into a matrix.

    Spellings that differ only in case or padding are one category. A category
    that `fit` did not see counts as missing. A column that was empty in `fit`
    keeps its term, which stays constant.

    Parameters
    ----------
    categories : {"dummy", "onehot", "codes"}, default="dummy"
        An indicator for each level but the first, one for every level, or a
        single term with the level's position.
    impute : {"median", "mode"} or None, default="median"
        What replaces a missing number; a missing category becomes the most
        frequent one. With None, both stay NaN.
    scale : bool, default=True
        Whether to give each term mean 0 and variance 1.

    Attributes
    ----------
    terms_ : list of str
        Name of each output column, such as ``age`` or ``sex[M]``.
    columns_ : list of str
        The input column behind each term.
    center_, scale_ : ndarray of shape (n_terms,)
        A term in the user's units is ``output * scale_ + center_``.
    categories_ : dict of str to list of str
        Levels of each categorical column, the reference level first.
    inputs_, empty_ : list of str
        All input columns, and those without any value in `fit`.
    fill_ : ndarray of shape (n_inputs,)
        The number, or position of the level, that replaces a missing cell.
    limits_ : ndarray of shape (n_terms,) or None
        How far from zero each output may lie, if a model has set that.
    """

    def __init__(
        self,
        categories: Literal["dummy", "onehot", "codes"] = "dummy",
        impute: Literal["median", "mode"] | None = "median",
        scale: bool = True,
    ) -> None:
        self.categories = categories
        self.impute = impute
        self.scale = scale
        self.limits_: np.ndarray | None = None

    def fit(self, frame: pd.DataFrame, sample_weight: ArrayLike | None = None) -> Self:
        """Learn levels and statistics; a weight of k counts as k copies of a row."""
        weights = np.ones(len(frame))
        if sample_weight is not None:
            weights = np.asarray(sample_weight, dtype=float)
            if not weights.any():
                raise DataError("Every sample weight is zero: no row is left to fit.")
            if not weights.all():
                frame, weights = frame[weights > 0], weights[weights > 0]

        self.inputs_: list[str] = frame.columns.tolist()
        self.empty_: list[str] = []
        self.categories_: dict[str, list[str]] = {}
        for j in np.flatnonzero(~_is_numeric(frame)).tolist():
            if levels := Column(frame.iloc[:, j]).learn_levels(weights):
                self.categories_[self.inputs_[j]] = levels
        self._name_terms()

        values = self._read(frame)
        self._refuse_record_numbers(frame, values)
        self._refuse_codes(frame, values)
        self.empty_ = frame.columns[np.isnan(values).all(axis=1)].tolist()
        self.fill_ = np.full(len(values), np.nan)
        if self.impute is not None:
            by_mode = frame.columns.isin(self.categories_) | (self.impute == "mode")
            self.fill_[by_mode] = _mode(values[by_mode], weights)
            self.fill_[~by_mode] = _median(values[~by_mode], weights)
            np.nan_to_num(self.fill_, copy=False)

        self.center_ = np.zeros(len(self.terms_))
        self.scale_ = np.ones(len(self.terms_))
        if self.scale:
            self.center_, self.scale_ = _moments(self._expand(values), weights)
        return self

    def transform(self, frame: pd.DataFrame, limited: bool = True) -> np.ndarray:
        """Encode rows as a float64 array of shape (n_rows, n_terms)."""
        if frame.columns.tolist() != self.inputs_:
            frame = frame[self.inputs_]
        terms = self._expand(self._read(frame))
        terms -= self.center_[:, None]
        terms /= self.scale_[:, None]
        if limited and self.limits_ is not None:
            terms.clip(-self.limits_[:, None], self.limits_[:, None], out=terms)
        return np.ascontiguousarray(terms.T)

    def missing(self, frame: pd.DataFrame) -> np.ndarray:
        """Mark, by row and term, what `transform` fills in."""
        owners = pd.Index(self.inputs_).get_indexer(pd.Index(self.columns_))
        return np.isnan(self._read(frame[self.inputs_]))[owners].T

    def numbers(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Read the columns that are no categories, with NaN where missing."""
        names = [name for name in self.inputs_ if name not in self.categories_]
        values = self._read(frame[names]).T
        return pd.DataFrame(values, frame.index, pd.Index(names, dtype=object))

    def unseen(self, frame: pd.DataFrame) -> Iterator[tuple[int, str]]:
        """Yield the position and column of each category that `fit` did not see."""
        for name, levels in self.categories_.items():
            for row in np.flatnonzero(Column(frame[name]).unseen(levels)).tolist():
                yield row, name

    def fit_transform(
        self, frame: pd.DataFrame, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit to the rows and encode them."""
        return self.fit(frame, sample_weight).transform(frame)

    def _refuse_record_numbers(self, frame: pd.DataFrame, values: np.ndarray) -> None:
        for j, reason in numbers_evidence(values, self.inputs_, frame.index).items():
            if self.inputs_[j] not in self.categories_:
                row = int(np.isnan(values[j]).argmin())
                raise DataError(
                    f"{describe_cell(frame.iloc[:, j], row)}, {reason}, so it looks "
                    "like an ID. Drop it, or name it in `group=`. If it is a "
                    "measurement, divide it by 1,000, into larger units."
                )

    def _refuse_codes(self, frame: pd.DataFrame, values: np.ndarray) -> None:
        # Among thousands of genes, some would hold such a number by chance.
        for j, name in enumerate(self.inputs_ if len(values) <= _CLINICAL else ()):
            if name not in self.categories_ and (code := missing_code(values[j])):
                rows = frame.index[values[j] == code]
                raise DataError(
                    f"Column {name!r} is {code} for {listing(rows, 5)}, far from its "
                    "other values, so that looks like a code for a missing value. "
                    f"Empty those cells, or pass missing={{{name!r}: [{code}]}} (in a "
                    f"command, --missing {name}={code}). If it is a measurement, give "
                    "the column in another unit."
                )

    def _name_terms(self) -> None:
        self.terms_: list[str] = []
        self.columns_: list[str] = []
        for name in self.inputs_:
            levels = self._indicated(name)
            terms = [name] if levels is None else [f"{name}[{x}]" for x in levels]
            self.terms_ += terms
            self.columns_ += [name] * len(terms)

    def _indicated(self, name: str) -> list[str] | None:
        """List the levels that get an indicator; None if the column is one term."""
        if self.categories == "codes" or name not in self.categories_:
            return None
        return self.categories_[name][self.categories == "dummy" :]

    def _read(self, frame: pd.DataFrame) -> np.ndarray:
        """Give numbers and level positions, one input column in each row."""
        used = ~frame.columns.isin(self.empty_)
        plain = used & _is_numeric(frame) & ~frame.columns.isin(self.categories_)
        values = np.full(frame.shape[::-1], np.nan)
        block = frame if plain.all() else frame.loc[:, plain]
        values[plain] = block.to_numpy(dtype=float).T
        for j in np.flatnonzero(used & ~plain).tolist():
            column = Column(frame.iloc[:, j])
            levels = self.categories_.get(frame.columns[j])
            values[j] = column.as_codes(levels) if levels else column.as_numbers()
        if np.isinf(values).any():
            j, row = np.argwhere(np.isinf(values))[0]
            raise DataError(
                f"{describe_cell(frame.iloc[:, j], row)}, which is infinite. Correct "
                "the cell or leave it empty."
            )
        return values

    def _expand(self, values: np.ndarray) -> np.ndarray:
        """Impute in place, then replace level positions by indicators."""
        np.copyto(values, self.fill_[:, None], where=np.isnan(values))
        if self.categories == "codes" or not self.categories_:
            return values
        pieces, start = [], 0
        for j, name in enumerate(self.inputs_):
            if name in self.categories_:
                positions = np.arange(len(self.categories_[name]))[:, None]
                hit = np.where(np.isnan(values[j]), np.nan, values[j] == positions)
                pieces += [values[start:j], hit[self.categories == "dummy" :]]
                start = j + 1
        return np.concatenate([*pieces, values[start:]])


def record_numbers(frame: pd.DataFrame) -> list[str]:
    """Name the columns of numbers, also written as text, that `fit` takes for IDs."""
    numeric = _is_numeric(frame)
    values = np.full(frame.shape[::-1], np.nan)
    values[numeric] = frame.loc[:, numeric].to_numpy(dtype=float).T
    for j in np.flatnonzero(~numeric).tolist():
        with suppress(DataError, TypeError):
            if not (column := Column(frame.iloc[:, j])).declared:
                values[j] = column.as_numbers()
    names = frame.columns.tolist()
    return [names[j] for j in numbers_evidence(values, names, frame.index)]


def _is_numeric(frame: pd.DataFrame) -> np.ndarray:
    return np.array([dtype.kind in "biuf" for dtype in frame.dtypes], dtype=bool)


def _sort(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort each row, with the running weight of its values; NaN weighs nothing."""
    order = np.argsort(values, axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    return ordered, np.where(np.isnan(ordered), 0, weights[order]).cumsum(axis=1)


def _median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if np.ptp(weights) == 0:  # sorting alone is several times faster than argsort
        ordered = np.sort(values, axis=1)
        count = np.count_nonzero(ordered == ordered, axis=1)
        low, high = (count - 1) // 2, count // 2
    else:
        ordered, running = _sort(values, weights)
        half = running[:, -1:] / 2
        low = np.argmax(running >= half * (1 - 1e-12), axis=1)
        high = np.argmax(running > half * (1 + 1e-12), axis=1)
    rows = np.arange(len(values))
    return (ordered[rows, low] + ordered[rows, high]) / 2


def _mode(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Find the heaviest value in each row, the most central if several tie."""
    ordered, running = _sort(values, weights)
    before = np.zeros_like(running)
    before[:, 1:] = np.where(ordered[:, 1:] != ordered[:, :-1], running[:, :-1], 0)
    run_weight = running - np.maximum.accumulate(before, axis=1)
    # Where all values differ, the first would be the most extreme patient's.
    heaviest = run_weight >= run_weight.max(axis=1, keepdims=True) * (1 - 1e-9)
    off_centre = np.abs(running - (run_weight + running[:, -1:]) / 2).round(9)
    chosen = np.where(heaviest, off_centre, np.inf).argmin(axis=1)
    return ordered[np.arange(len(values)), chosen]


def _moments(terms: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's mean and standard deviation, the latter 1 if it is constant."""
    missing = np.isnan(terms)
    total = weights.sum()
    if missing.any():
        total = np.maximum(~missing @ weights, np.finfo(float).tiny)
        terms = np.where(missing, 0, terms)
    mean = terms @ weights / total
    squares = terms - mean[:, None]
    squares *= squares
    squares[missing] = 0
    spread = np.sqrt(squares @ weights / total)
    return mean, np.where(spread > 1e-12 * np.abs(mean), spread, 1.0)
