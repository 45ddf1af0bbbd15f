"""The patients of a study: who is who, and who can be analysed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from skdtm._wrappers import parameters
from skdtm.exceptions import DataError, listing
from skdtm.io import Source, as_scan, has_no_scan, scan_digest, scan_key
from skdtm.models import NetworkEstimator
from skdtm.preprocessing import (
    TableEncoder,
    as_frame,
    find_patients,
    holds_ids,
    require_columns,
)
from skdtm.study.plan._candidates import Candidate, traits
from skdtm.study.plan._target import as_columns

KEPT, NO_OUTCOME, NO_SCAN = "analysed", "no outcome", "no scan"


@dataclass(frozen=True)
class Cohort:
    """The rows given to a study, any outside test cohort last.

    `who` has each row's `id`, its position (`row`) in the user's X, whether it is
    `outside`, whether that ID is a real one (`named`), and its `group` if rows may
    belong together. `links` holds what `link_patients` found, by kind of evidence.
    """

    X: pd.DataFrame
    outcome: pd.DataFrame
    who: pd.DataFrame
    links: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def groups(self) -> np.ndarray | None:
        """The group of each row, as a number; None if each row stands alone."""
        return pd.factorize(self.who["group"])[0] if "group" in self.who else None

    def take(self, rows: np.ndarray) -> "Cohort":
        """Keep the rows that are marked."""
        who = self.who[rows].reset_index(drop=True)
        return Cohort(self.X[rows], self.outcome[rows], who)


def read_rows(X: Any, y: Any, groups: Any, test: Sequence[Any] | None) -> Cohort:
    """Line up X, y and the groups, and append any outside cohort."""
    inside = _read(X, y, groups, outside=False)
    if test is None:
        return inside
    if len(test) not in (2, 3):
        raise DataError("test must be (X, y) or (X, y, groups).")
    by_name = groups if isinstance(groups, str) else None
    outside = _read(test[0], test[1], test[2] if test[2:] else by_name, outside=True)
    require_columns(outside.X, list(inside.X.columns))
    if outside.outcome.shape[1] != inside.outcome.shape[1]:
        raise DataError("The y of test must be of the same kind as y.")
    who = pd.concat([inside.who, outside.who], ignore_index=True)
    return Cohort(
        _append(inside.X, outside.X[inside.X.columns]),
        _append(
            inside.outcome, outside.outcome.set_axis(inside.outcome.columns, axis=1)
        ),
        who,
    )


def link_patients(
    cohort: Cohort, images: Sequence[str], others: Iterable[str]
) -> Cohort:
    """Make one group of all rows that are linked; `others` are columns to ignore.

    A group goes by the name of its first row: the user's group, the ID or the number.
    """
    who = cohort.who
    ids = who["id"].astype(object).where(who["named"])
    frame = cohort.X.drop(columns=list({*others} - {*images}))
    given = [who["group"]] if "group" in who else []
    found = find_patients(frame.set_axis(pd.Index(ids, dtype=object)), given, images)
    # One group for everybody is no group.
    given = [key for key in given if key.nunique(dropna=False) > 1]
    if not (found.links or given):
        return replace(cohort, who=who.drop(columns="group", errors="ignore"))
    numbers = np.where(who["outside"], "outside row ", "row ") + who["row"].astype(str)
    names = given[0].astype(object) if given else ids
    first = np.unique(found.units, return_index=True)[1][found.units]
    group = names.fillna(numbers).iloc[first].infer_objects().set_axis(who.index)
    return replace(cohort, who=who.assign(group=group), links=found.links)


def id_columns(cohort: Cohort, known: Sequence[str]) -> list[str]:
    """Find further columns of X that hold the same values as groups or repeated IDs."""
    inside = ~cohort.who["outside"].to_numpy()
    who = cohort.who[inside]
    keys = [who["group"].tolist()] if "group" in who else []
    if who["named"].all() and who["id"].duplicated().any():
        keys.append(who["id"].tolist())
    # The first row rules out nearly all columns of a wide table.
    first = cohort.X.iloc[0].dropna()
    alike = {str(n): key for key in keys for n, cell in first.items() if cell == key[0]}
    return [
        name
        for name, key in alike.items()
        if name not in known and cohort.X[name][inside].dropna().tolist() == key
    ]


def _append(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    both = pd.concat([first, second])
    for name, dtype in first.dtypes.items():
        # pandas drops the type where two columns' categories differ.
        if isinstance(dtype, pd.CategoricalDtype):
            seen = pd.Index(both[name].dropna().tolist())
            levels = dtype.categories.append(seen).unique()
            both[name] = both[name].astype(pd.CategoricalDtype(levels, dtype.ordered))
    return both


def _read(X: Any, y: Any, groups: Any, outside: bool) -> Cohort:
    frame = as_frame(BaseEstimator(), X, reset=True)
    outcome = as_columns(y)
    _check_rows(frame, y if isinstance(y, pd.Series | pd.DataFrame) else outcome.values)
    index = frame.index.to_flat_index()
    who = pd.DataFrame({"id": index, "row": np.arange(len(frame)), "outside": outside})
    who["named"] = holds_ids(frame.index)
    if isinstance(groups, str):
        require_columns(frame, [groups])
        groups = frame[groups]
    if groups is not None:
        _check_rows(frame, groups, "groups")
        who["group"] = np.asarray(groups)
        if (unknown := who["group"].isna().to_numpy()).any():
            raise DataError(
                f"groups is missing in row {listing(index[unknown])}. Give every row "
                "its group, so that none can end up on both sides of a split."
            )
    return Cohort(frame, outcome.set_axis(frame.index), who)


def _check_rows(frame: pd.DataFrame, values: Any, name: str = "y") -> None:
    if len(values) != len(frame):
        raise DataError(f"X has {len(frame)} rows, but {name} has {len(values)}.")
    if not isinstance(values, pd.Series | pd.DataFrame):
        return
    if not values.index.equals(frame.index) and values.index.isin(frame.index).all():
        raise DataError(
            f"X and {name} hold the same rows in different orders. Pass "
            f"{name}.loc[X.index], or an array if they already match by position."
        )


def statuses(cohort: Cohort, models: Sequence[Candidate]) -> np.ndarray:
    """Say of each row that it is analysed, or why it is left out of every model."""
    status = np.full(len(cohort.X), KEPT, dtype=object)
    needed = {
        column
        for model in models
        if not (kind := traits(model.final)) or kind.needs_scans
        for column in model.scans
    }
    for column in needed:
        status[[has_no_scan(cell) for cell in cohort.X[column]]] = NO_SCAN
    status[cohort.outcome.isna().any(axis=1)] = NO_OUTCOME
    for side, rows in pd.Series(status).groupby(cohort.who["outside"]):
        if KEPT not in rows.to_numpy():
            reasons = listing(
                f"{n} with {why}" for why, n in rows.value_counts().items()
            )
            raise DataError(
                f"No patient of {'test' if side else 'X'} is left: {reasons}."
            )
    return status


def check_table(X: pd.DataFrame, models: Sequence[Candidate]) -> None:
    """Report a faulty cell now, and not once the fold that holds it out has trained."""
    for model in models:
        if isinstance(model.estimator, NetworkEstimator):
            TableEncoder().fit(X[model.estimator.describe(X[model.columns]).table])


def check_scans(X: pd.DataFrame, models: Sequence[Candidate]) -> None:
    """Read every scan before training starts, so that one error lists all faults.

    The loaders are thrown away. What they decoded stays cached for the folds.
    """
    for model in models:
        if model.images and isinstance(model.final, NetworkEstimator):
            # A Pipeline may rename the columns, so ask a model of the scans alone.
            own = parameters(model.final)
            reader = type(model.final)().set_params(
                **{key: own[key] for key in ("image_shape", "normalize", "backbone")},
                image=model.images,
                mask=own["mask"] if own["mask"] in model.scans else None,
            )
            said = reader.describe(X[model.scans])
            mask = X[said.mask] if said.mask else None
            said.loader.fit(X[said.scans], mask, allow_missing=not said.needs_scans)


def scan_contents(column: pd.Series) -> pd.Series:
    """Replace each scan by text that changes with its voxels or its geometry."""

    def content(cell: Any) -> str:
        if has_no_scan(cell):
            return ""
        scan = as_scan(cell)
        if not isinstance(scan, Path):
            return repr(scan_key(cell))
        return f"{scan_digest(cell)} {Source(scan).header.affine.tolist()}"

    return column.map(content)
