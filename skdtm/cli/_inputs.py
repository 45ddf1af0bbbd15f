"""A cohort on disk, and the part that each of its columns plays."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skdtm.cli._scale import Cut, refuse_codes
from skdtm.exceptions import DataError, listing
from skdtm.io import (
    TRUTH,
    is_number,
    level_key,
    matching,
    read_cohort,
    read_table,
    tidy,
)
from skdtm.preprocessing import Column, describe_cell

MASK = "brain_mask"


@dataclass(frozen=True)
class Files:
    """A table and its scans; without `id`, rows go by their number in the file."""

    table: Path
    id: str | None
    images: Mapping[str, str]
    mask: str | None = None
    repeated: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    def read(
        self, columns: Sequence[str], text: Sequence[str] = (), mask_name: str = MASK
    ) -> pd.DataFrame:
        """Read these columns, and a column of paths for each kind of scan."""
        masks = {} if self.mask is None else {mask_name: self.mask}
        if self.id is None:
            if self.images or masks or self.repeated:
                raise DataError("Scans and --repeated need an --id column.")
            return read_table(self.table, columns=columns, text=text, **self.options)
        try:
            return read_cohort(
                self.table,
                self.id,
                {**self.images, **masks},
                repeated=self.repeated,
                columns=columns,
                text=text,
                **self.options,
            )
        except DataError as error:
            if f"no column {self.id!r}" not in str(error):
                raise
            raise DataError(
                f"{error} Name the column of IDs with --id, or give --no-id."
            ) from None

    def missing_codes(self, columns: Iterable[str]) -> dict[str, list[str]]:
        """Return the codes that were given for any of these columns."""
        keys = {tidy(name).casefold() for name in columns}
        given = self.options.get("missing", {})
        return {n: codes for n, codes in given.items() if tidy(n).casefold() in keys}

    def also_missing(self, codes: Mapping[str, Sequence[Any]]) -> "Files":
        """Return these files with further codes for missing values."""
        given = self.options.get("missing", {})
        both = {
            name: [*given.get(name, ()), *map(str, own)] for name, own in codes.items()
        }
        return replace(self, options={**self.options, "missing": given | both})


@dataclass(frozen=True)
class Roles:
    """The outcome and the predictors, as the options of the same names give them."""

    target: str | None
    features: Sequence[str] = ()
    genes: Sequence[str] = ()
    categorical: Sequence[str] = ()
    classes: Sequence[str] = ()
    event: str | None = None
    group: str | None = None
    site: str | None = None
    subgroups: Sequence[str] = ()


@dataclass(frozen=True)
class Data:
    """X and y, in which outcomes and scans may still be missing.

    `subgroups` has the same rows as X. `sides` says which values a cut puts where.
    """

    X: pd.DataFrame
    y: Any
    features: list[str]
    genes: list[str]
    images: list[str]
    mask: str | None
    group: str | None
    subgroups: pd.DataFrame
    sides: str

    @property
    def table(self) -> pd.DataFrame:
        """The predictors other than scans."""
        return self.X[[*self.features, *self.genes]]


def read_data(files: Files, roles: Roles) -> Data:
    """Read the listed columns; no other can reach a model."""
    if not (roles.features or roles.genes or files.images):
        raise DataError("Say what to predict from: --features, --genes or --image.")
    if files.mask and not files.images:
        raise DataError("--mask needs an --image to apply to.")
    outcomes = outcome_columns(roles)
    group = roles.group or (files.id if files.repeated else None)
    keys = [name for name in dict.fromkeys([group, roles.site]) if name]
    groups = [name for name in keys if name != files.id]
    others = [*roles.features, *roles.genes, *roles.subgroups]

    cohort = files.read([*outcomes, *others], groups)
    for option in ("features", "subgroups"):
        if absent := [name for name in getattr(roles, option) if name not in cohort]:
            raise DataError(
                f"--{option} takes whole column names, not {listing(absent)}."
            )
    genes = [
        name for pattern in roles.genes for name in matching(pattern, cohort.columns)
    ]
    predictors = [*roles.features, *genes]
    ids = [files.id] if files.id else []
    _refuse_double_roles([*ids, *groups, *outcomes, *predictors, *files.images])
    for name in roles.categorical:
        if name not in (*predictors, *roles.subgroups, *outcomes[:1]):
            raise DataError(
                f"--categorical names {name!r}, which is not in --features."
            )
        cohort[name] = cohort[name].astype("category")
    if files.id and files.id in keys:
        cohort[files.id] = cohort.index

    mask = MASK if files.mask else None
    X = cohort[[*files.images, *predictors, *filter(None, [mask]), *keys]]
    y, scale = read_outcome(files, roles, cohort)
    cut = Cut.parse(roles.target or "")
    features, images = [*roles.features], [*files.images]
    subgroups, sides = cohort[[*roles.subgroups]], cut.sides(scale) if cut else ""
    return Data(X, y, features, genes, images, mask, group, subgroups, sides)


def column_of(target: str) -> str:
    """Name the column behind an outcome, which may be a cut such as ``mrs>2``."""
    return cut.column if (cut := Cut.parse(target)) else target


def outcome_columns(roles: Roles) -> list[str]:
    """Name the columns that hold the outcome."""
    event = (roles.event or "").partition("=")[0]
    if (event or roles.classes) and not roles.target:
        raise DataError("--event and --classes need a --target.")
    return list(filter(None, [column_of(roles.target or ""), event]))


def read_outcome(
    files: Files, roles: Roles, cohort: pd.DataFrame
) -> tuple[Any, pd.Series]:
    """Make y from the `outcome_columns` of a cohort; without a target, all zeros.

    The second result is the target's own column, as numbers if it is cut.
    """
    if not roles.target:
        return (zeros := pd.Series(0, cohort.index)), zeros
    target, *event = outcome_columns(roles)
    y = scale = cohort[target]
    if cut := Cut.parse(roles.target):
        scale = _numbers_to_cut(files, y, roles.classes)
        y = cut.classes(scale)
    elif roles.classes:
        y = _in_order(y, roles.classes)
    elif y.dtype == "str":
        Column(y).learn_levels(np.ones(len(y)))  # a stray cell must not be a class
    if event:
        events = _events(cohort[event[0]], str(roles.event).partition("=")[2])
        return pd.DataFrame({"time": y, "event": events}), scale
    return y, scale


def _refuse_double_roles(names: list[str]) -> None:
    # Names match columns in any case, so `MRS` as a feature would leak `mrs`.
    counts = Counter(name.casefold() for name in names)
    if twice := dict.fromkeys(name for name in names if counts[name.casefold()] > 1):
        raise DataError(
            f"Column {listing(map(repr, twice))} is named twice. A column can be only "
            "one of ID, group or site, outcome, feature and gene."
        )


def _numbers_to_cut(files: Files, column: pd.Series, classes: Sequence[str]) -> Any:
    labels = None
    if column.dtype == "category" and not all(
        map(is_number, map(str, column.dropna()))
    ):
        # SPSS and Stata show labels, but a cut is one of the codes behind them.
        labels, name = column, str(column.name)
        codes = replace(files, images={}, mask=None).read([], [name])[name]
        column = codes.where(labels.notna().to_numpy())
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    _refuse_first(column, numbers.isna(), "which is not a number")
    refuse_codes(numbers, classes, labels)
    return numbers


def _in_order(column: pd.Series, classes: Sequence[str]) -> pd.Series:
    """Make an ordered categorical, whose labels are spelt as in `classes`."""
    codes = {_key(label): code for code, label in enumerate(classes)}
    if len(codes) < len(classes):
        raise DataError(f"--classes lists a label twice: {listing(classes)}.")
    found = column.astype(object).map(lambda cell: codes.get(_key(cell), -1))
    _refuse_first(column, found < 0, "which --classes does not list")
    ordered = pd.Categorical.from_codes(found.to_numpy(), pd.Index(classes), True)
    return pd.Series(ordered, column.index, name=column.name)


def as_labels(column: pd.Series, labels: np.ndarray) -> pd.Series:
    """Spell an outcome without missing cells as a fitted model does."""
    codes = {_key(label): code for code, label in enumerate(labels)}
    found = column.astype(object).map(lambda cell: codes.get(_key(cell), -1))
    _refuse_first(column, found < 0, f"but the model's classes are {listing(labels)}")
    return pd.Series(labels[found.to_numpy(int)], column.index, name=column.name)


def _events(column: pd.Series, happened: str) -> pd.Series:
    """Mark the observed events by 1; `happened` is the value that stands for one."""
    keys = column.astype(object).map(_key).where(column.notna())
    values = set(keys.dropna())
    if len(values | ({_key(happened)} if happened else {0.0, 1.0})) > 2:
        raise DataError(
            f"Column {column.name!r} holds {listing(column.dropna().unique())}, but an "
            "event column needs two values: 1 for the event and 0 for censored, or "
            f"any two with --event {column.name}=VALUE_OF_THE_EVENT."
        )
    return (keys == _key(happened or 1)).astype(float).where(column.notna())


def _key(cell: object) -> float | str:
    """Let a word typed in a command equal the cell that it means."""
    text = tidy(str(cell))
    return float(text) if is_number(text) else TRUTH.get(text.lower(), level_key(text))


def _refuse_first(column: pd.Series, unusable: pd.Series, cause: str) -> None:
    bad = (unusable & column.notna()).to_numpy()
    if bad.any():
        raise DataError(
            f"{describe_cell(column, int(bad.argmax()))}, {cause}. Correct the cell, "
            "or name its value in --missing."
        )
