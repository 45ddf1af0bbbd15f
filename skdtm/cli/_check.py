"""Describe a cohort and list all its faults, without training anything."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from skdtm.cli._inputs import Data, Files, Roles, read_data
from skdtm.cli._models import ModelChoice
from skdtm.exceptions import DataError, listing
from skdtm.io import Source
from skdtm.preprocessing import TableEncoder
from skdtm.study import Selection, select_patients, telltale_columns


def run_check(files: Files, roles: Roles, choice: ModelChoice) -> Iterator[str]:
    """Report on the rows that a study would use; raise at the end if any is faulty."""
    data = read_data(files, roles)
    selection = select_patients(choice.build(data), data.X, data.y)
    yield str(selection)

    check = _Check(data, selection)
    for section in (check.outcome, check.features, check.scans, check.patients):
        with check.noting():
            yield from section()
    for title, items in [("Look into", check.doubts), ("Fix", check.faults)]:
        if items:
            yield "\n".join([f"\n{title}", *(f"  {item}" for item in items)])
    if check.faults:
        raise DataError(
            f"The cohort is not ready: {len(check.faults)} to fix, see above."
        )
    yield "\nThe cohort is ready."


class _Check:
    """The sections of the report, which gather faults and doubts as they go."""

    def __init__(self, data: Data, selection: Selection) -> None:
        self.data, self.selection = data, selection
        self.cohort, self.table = selection.kept, selection.table
        self.faults: list[str] = []
        self.doubts: list[str] = []

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            self.faults.append(str(error).replace("\n", "\n  "))

    def patients(self) -> Iterator[str]:
        data, who = self.data, self.cohort.who
        linked = self.selection.linked()
        if linked.groups is not None:
            # A group may be a hospital, unless it is the ID itself.
            by_id = not data.group or who["group"].tolist() == who["id"].tolist()
            n_units, units = linked.groups.max() + 1, "patients" if by_id else "groups"
            yield f"\nThe rows belong to {n_units} {units}."
        owners = who["group" if data.group else "id"].astype(str)
        copies = {
            kind: [
                " and ".join(ids)
                for ids in owners.groupby(key).unique()
                if len(ids) > 1
            ]
            for kind, key in linked.links.items()
            if kind in ("scan", "values")
        }
        if copies.get("scan"):
            self.faults.append(
                f"Identical scans belong to {listing(copies['scan'])}. Remove the "
                "copies, or mark them as one patient with --group."
            )
        if copies.get("values"):
            self.doubts.append(
                "Identical values, too detailed for chance, belong to "
                f"{listing(copies['values'])}. Such rows count as one patient."
            )

    def outcome(self) -> Iterator[str]:
        outcome, y = self.selection.outcome()
        yield f"\nOutcome: {outcome.name} ({outcome.kind})"
        if hasattr(outcome, "labels"):
            sizes = Counter(y.tolist())
            yield f"  {_counted(((x, sizes[x]) for x in outcome.labels), 50)}"
        else:
            yield f"  {y['event'].sum()} events; times {_spread(pd.Series(y['time']))}"
        self.doubts += [
            f"{name!r} nearly determines the outcome. Is it known before the outcome?"
            for name in telltale_columns(self.table, outcome, y)["column"]
        ]

    def features(self) -> Iterator[str]:
        for name in self.data.table.columns.difference(self.table.columns, sort=False):
            with self.noting():
                TableEncoder().fit(self.cohort.X[[name]])
        with self.noting():  # infinite values
            TableEncoder(impute=None).fit(self.table.set_axis(self.cohort.X.index))
        if len(constant := self.table.columns[self.table.nunique() < 2]):
            self.doubts.append(f"{listing(map(repr, constant))}: no variation.")

        names = [name for name in self.data.features if name in self.table]
        if names:
            yield "\nFeatures"
        for name in names:
            column = self.table[name]
            text = (
                _counted(column.value_counts(sort=False).items())
                if column.dtype == "category"
                else _spread(column)
            )
            width = max(map(len, names))
            yield f"  {name:{width}}  {text}; {column.isna().sum()} missing"
        if genes := self.data.genes:
            missing = self.cohort.X[genes].isna().to_numpy().mean()
            yield f"\nGenes: {len(genes)} columns, {missing:.1%} of cells missing"

    def scans(self) -> Iterator[str]:
        if not self.data.images:
            return
        X = self.cohort.X
        mask = X[self.data.mask] if self.data.mask else None
        loaders = (m.estimator.describe(X).loader for m in self.selection.models)
        loader = next(filter(None, loaders))
        grid = loader.fit(X[self.data.images], mask, allow_missing=True).grid_
        yield f"\nScans, brought to {_size(grid.shape)} of {_size(grid.voxel_size)} mm"
        for name in self.data.images:
            paths = X[name].dropna()
            sources = [Source(path) for path in paths]
            grids = Counter(
                f"{_size(s.header.shape)} of {_size(s.header.voxel_size)} mm"
                for s in sources
            )
            kinds = Counter(source.content.values for source in sources)
            yield f"  {name}  {_counted(kinds.most_common())}"
            yield f"  {'':{len(name)}}  {_counted(grids.most_common(), 3)}"


def _counted(counts: Iterable[tuple[Any, Any]], limit: int = 10) -> str:
    return listing((f"{label} ({count})" for label, count in counts), limit)


def _spread(values: pd.Series) -> str:
    return f"{values.min():g} to {values.max():g}, median {values.median():g}"


def _size(sides: Iterable[float]) -> str:
    return "x".join(f"{round(float(side), 2):g}" for side in sides)
