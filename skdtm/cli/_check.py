"""Describe a cohort and list all its faults, without training anything."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from skdtm.cli._gallery import write_gallery
from skdtm.cli._inputs import Data, Files, Roles, read_data
from skdtm.cli._models import ModelChoice
from skdtm.cli._output import check_outputs
from skdtm.cli._survey import Findings, View, survey
from skdtm.exceptions import DataError, listing
from skdtm.io import Grid, Source, Verdict
from skdtm.preprocessing import TableEncoder, beyond_limits, learn_limits
from skdtm.study import select_rows, telltale_columns

_PAGE = "check.html"


def run_check(
    files: Files, roles: Roles, choice: ModelChoice, out: Path | None = None
) -> Iterator[str]:
    """Report on a cohort; raise at the end if a row that would be used is faulty."""
    if out is not None:
        if not files.images:
            raise DataError("--out draws scans, and so needs an --image.")
        out = out if out.suffix.lower() in (".html", ".htm") else out / _PAGE
        check_outputs([out], [files.table])
    data = read_data(files, roles)
    if choice.settings or choice.gene_graph:
        choice.build(data)  # only the estimators can judge these, and they load torch
    check = _Check(data, choice)
    lines = []
    for line in check.report(with_outcome=bool(roles.target)):
        lines.append(line)
        yield line
    if out is not None:
        write_gallery(out, data.X.index, check.views, check.found, "\n".join(lines))
        yield f"\nWrote {out}. It shows patients, so keep it with the data."
    if check.faults:
        raise DataError(
            f"The cohort is not ready: {len(check.faults)} to fix, see above."
        )
    if n_odd := sum(bool(check.found.reasons(row)) for row in range(len(data.X))):
        yield f"\nUnusual rows: {n_odd}, named above. Look into them before training."
    elif check.doubts:
        yield "\nThe cohort can be used, but look into the points above first."
    else:
        yield "\nThe cohort is ready."


@dataclass
class _StandIn(BaseEstimator):
    """As much of an estimator as it takes to choose the rows and read the outcome."""

    image: list[str]
    mask: str | None
    group: str | None
    classifies: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.classifies else "regressor"
        return tags


class _Check:
    """The sections of the report, which gather faults and doubts as they go."""

    def __init__(self, data: Data, choice: ModelChoice) -> None:
        self.kinds = kinds = set(choice.kinds(data))
        classifies = kinds.isdisjoint(["regression", "survival"])
        model = _StandIn(data.images, data.mask, data.group, classifies)
        needs_scans = not kinds <= {"fusion", "causal"}
        selection = select_rows(data.X, data.y, model, needs_scans)
        self.data, self.choice, self.selection = data, choice, selection
        given = {**choice.scans, **choice.settings}
        self.settings = {key.rpartition(".")[2]: given[key] for key in given}
        self.cohort, self.table = selection.kept, selection.table
        self.faults: list[str] = []
        self.doubts: list[str] = []
        self.found = Findings()
        self.views: list[View] = []

    def report(self, with_outcome: bool) -> Iterator[str]:
        yield str(self.selection)
        sections = [self.outcome, self.features, self.scans, self.patients]
        for section in sections[not with_outcome :]:
            with self.noting():
                yield from section()
        ids, used = self.data.X.index, set(self.cohort.who["row"])
        for row in self.found.ranking(len(ids)):
            for name, verdict in self.found.reasons(row).items():
                items = self.faults if verdict.refused and row in used else self.doubts
                items.append(f"{name!r} of {ids[row]}: {verdict.reason}")
        for title, items in [("Look into", self.doubts), ("Fix", self.faults)]:
            if items:
                yield "\n".join([f"\n{title}", *(f"  {item}" for item in items)])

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
        self.choice.check_outcome(self.data)
        outcome, y = self.selection.outcome("dtm" in self.kinds or None)
        yield f"\nOutcome: {outcome.name} ({outcome.kind})"
        if self.data.sides:
            yield f"  {self.data.sides}"
        if hasattr(outcome, "labels"):
            sizes = Counter(y.tolist())
            yield f"  {_counted(((x, sizes[x]) for x in outcome.labels), 50)}"
        elif y.dtype.names is None:
            yield f"  {_spread(pd.Series(y))}"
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
            table = self.table.set_axis(self.cohort.X.index)
            numbers = TableEncoder(impute=None).fit(table).numbers(table)
            limits = learn_limits(numbers, self.data.genes, robust=True)
            for row, name, reason in beyond_limits(numbers, limits, self.data.genes):
                self.found.add(
                    self.cohort.who["row"][row], name, Verdict(np.inf, reason)
                )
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
            if column.dtype == "category" and (pairs := _abbreviations(column)):
                self.doubts.append(
                    f"{name!r} has the levels {listing(pairs)}, which count as "
                    "different. If they mean the same, spell them alike."
                )
            width = max(map(len, names))
            yield f"  {name:{width}}  {text}; {column.isna().sum()} missing"
        if genes := self.data.genes:
            missing = self.cohort.X[genes].isna().to_numpy().mean()
            yield f"\nGenes: {len(genes)} columns, {missing:.1%} of cells missing"

    def scans(self) -> Iterator[str]:
        if not self.data.images:
            return
        data = self.data
        scans = data.X[[*data.images, *filter(None, [data.mask])]]
        self.views = survey(scans, data.mask, self.settings, self.found)
        for view in self.views:
            yield f"\n{_heading(view.grid)}"
            for name, channel in view.channels.items():
                sources = list(map(Source, scans[name][view.stack.has[:, channel]]))
                kinds = Counter(source.content.values for source in sources)
                grids = Counter(_voxels(source.header) for source in sources)
                lines = [
                    _counted(kinds.most_common()),
                    _counted(grids.most_common(), 3),
                ]
                if name in view.volumes:
                    lines.append(f"mL: {_spread(view.volumes[name].round(2))}")
                yield f"  {name}  " + f"\n  {'':{len(name)}}  ".join(lines)
            if view.grid.space is None and 1 not in view.grid.shape:
                self.doubts.append(
                    f"The scans of {listing(map(repr, view.channels))} do not share a "
                    "space, so a voxel is not the same anatomy in each patient. "
                    "--align mni registers them, if one is an intensity scan."
                )


def _abbreviations(column: pd.Series) -> list[str]:
    """Pair the levels of which one is the first letters of another, as F of female."""
    words = [x for x in map(str, column.cat.categories) if x.isalpha()]
    # Stages such as II, III and IIIA, and blood groups, begin alike by design.
    longer = [x for x in words if not re.fullmatch("[IVX]+[A-C]?|AB", x.upper())]
    return [
        f"{short!r} and {long!r}"
        for short, long in product(words, longer)
        if len(short) < len(long) and long.casefold().startswith(short.casefold())
    ]


def _heading(grid: Grid) -> str:
    if grid.align:
        return "Scans, aligned to the MNI template"
    if grid.in_mni:
        return "Scans in MNI space"
    return "Scans" if grid.space is None else "Scans whose headers share a space"


def _voxels(header: Any) -> str:
    size = f" of {_size(header.voxel_size)} mm" if header.measured else ""
    return _size(header.shape) + size


def _counted(counts: Iterable[tuple[Any, Any]], limit: int = 10) -> str:
    return listing((f"{label} ({count})" for label, count in counts), limit)


def _spread(values: pd.Series) -> str:
    return f"{values.min():g} to {values.max():g}, median {values.median():g}"


def _size(sides: Iterable[float]) -> str:
    return "x".join(f"{round(float(side), 2):g}" for side in sides)
