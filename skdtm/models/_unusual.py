"""Keep what the training cohort was like, and find the patients who are unlike it."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skdtm.exceptions import DataWarning, ScanError, listing
from skdtm.io import Grid, Scaling, judge_scans, learn_usual, pool_usual
from skdtm.models._genes import GeneInputs
from skdtm.models._mean_scan import tissue_likeness
from skdtm.models._scans import ScanInputs
from skdtm.preprocessing import TableEncoder, beyond_limits, learn_limits, pool_limits

# The position of the row, the column, the reason and its level.
Finding = tuple[int, str, str, str]
Usual = dict[str, dict[str, Any]]

_LEVELS = ["refused", "extreme", "unseen", "unusual"]


@dataclass
class InputCheck:
    """A fitted model's readers, through which patients are held against `usual`.

    `usual` holds the limits of numeric ``"columns"`` and summaries of the ``"scans"``.
    It is empty for a model that was saved without them.
    """

    encoder: TableEncoder
    genes: GeneInputs | None
    scans: ScanInputs | None

    def learn(self, frame: pd.DataFrame, earlier: Usual | None) -> Usual:
        """Summarise the training rows, together with any `earlier` ones."""
        limits = learn_limits(self._numbers(frame), self._genes)
        tissue = self._tissue(frame)
        scans = {
            name: learn_usual(frame[name], tissue=tissue[name])
            for name in self._readings()
        }
        if earlier is not None:
            # Where nothing is known of the first patients, a few more set no standard.
            known = {name: limits[name] for name in limits.keys() & earlier["columns"]}
            limits = pool_limits(earlier["columns"], known)
            scans = {n: pool_usual(u, scans[n]) for n, u in earlier["scans"].items()}
        return {"columns": limits, "scans": scans}

    def enforce(self, frame: pd.DataFrame, usual: Usual) -> None:
        """Refuse the wrong scans, and warn of odd ones and of extreme values."""
        findings = list(self._odd_scans(frame, usual))
        if refused := [found for found in findings if found[3] == "refused"]:
            for load in self._loads():  # a faulty file is the likelier cause
                load(frame)
            count = len({row for row, *_ in refused})
            lines = "".join(f"\n- {text}" for text in _named(refused[:20], frame))
            raise ScanError(
                f"The scans of {count} of {len(frame)} patients are unlike those that "
                f"the model was fitted on; `unusual(X)` lists them.{lines}"
            )
        if findings := [*self._extremes(frame, usual), *findings]:
            warnings.warn(
                "Do not rely on the predictions for patients unlike the training "
                f"cohort: {listing(_named(findings, frame), 5)}. `unusual(X)` lists "
                "them; check their units, files and codes for a missing value.",
                DataWarning,
                stacklevel=2,
            )

    def unusual(self, frame: pd.DataFrame, usual: Usual) -> pd.DataFrame:
        """List everything that is odd; see `NetworkEstimator.unusual`."""
        findings = [
            *self._unusable_scans(frame),
            *self._odd_scans(frame, usual),
            *self._extremes(frame, usual),
            *self._unseen(frame),
        ]
        findings.sort(key=lambda found: (found[0], _LEVELS.index(found[3])))
        table = pd.DataFrame(findings, columns=["row", "column", "reason", "level"])
        table = table.astype({"row": int}).drop_duplicates(["row", "column"])
        return table.set_axis(frame.index[table["row"]])

    @property
    def _genes(self) -> list[str]:
        return self.genes.columns if self.genes else []

    def _numbers(self, frame: pd.DataFrame) -> pd.DataFrame:
        numbers = self.encoder.numbers(frame)
        if self.genes and self.genes.columns[0] not in self.encoder.inputs_:
            genes = self.genes.encoder.numbers(frame)
            return pd.concat([numbers, genes], axis=1)
        return numbers

    def _readings(self) -> dict[str, tuple[Grid, Scaling | None]]:
        """Give each scan column's grid and scaling; a brain mask is not scaled."""
        if self.scans is None:
            return {}
        found: dict[str, tuple[Grid, Scaling | None]] = {**self.scans.readings}
        if self.scans.mask_column is not None:
            found[self.scans.mask_column] = self.scans.loader.grid_, None
        return found

    def _tissue(self, frame: pd.DataFrame) -> dict[str, dict[int, float]]:
        """Hold the scans in MNI space against the mean scan, by column and row."""
        found: dict[str, dict[int, float]] = defaultdict(dict)
        if (scans := self.scans) is None:
            return found
        for group, mean in enumerate(scans.means):
            if mean is None or not scans.loaders[group].grid_.in_mni:
                continue
            rows = np.arange(len(frame))
            try:
                stack = scans.load(frame, group)
            except ScanError as error:  # reported elsewhere; the others go on
                rows = np.delete(rows, list(error.problems))
                if not (error.problems and rows.size):
                    continue
                stack = scans.load(frame.iloc[rows], group)
            for i, row in enumerate(rows.tolist()):
                for name, *pair in zip(
                    scans.channels(group), stack[i], mean, strict=True
                ):
                    found[name][row] = tissue_likeness(*pair)
        return found

    def _odd_scans(self, frame: pd.DataFrame, usual: Usual) -> Iterator[Finding]:
        readings = self._readings()
        tissue = self._tissue(frame) if usual["scans"] else {}
        for name, summary in usual["scans"].items():
            for row, verdict in judge_scans(
                frame[name], summary, *readings[name], tissue[name]
            ).items():
                if verdict.reason:
                    level = "refused" if verdict.refused else "unusual"
                    yield row, name, verdict.reason, level

    def _loads(self) -> list[Callable[[pd.DataFrame], Any]]:
        if (scans := self.scans) is None:
            return []
        return [partial(scans.load, group=j) for j in range(len(scans.loaders))]

    def _unusable_scans(self, frame: pd.DataFrame) -> Iterator[Finding]:
        for load in self._loads():
            try:
                load(frame)
            except ScanError as error:
                if not error.problems:
                    raise
                for row, own in error.problems.items():
                    yield from ((row, str(name), why, "refused") for name, why in own)

    def _extremes(self, frame: pd.DataFrame, usual: Usual) -> Iterator[Finding]:
        if usual["columns"]:
            for found in beyond_limits(
                self._numbers(frame), usual["columns"], self._genes
            ):
                yield *found, "extreme"

    def _unseen(self, frame: pd.DataFrame) -> Iterator[Finding]:
        for row, name in self.encoder.unseen(frame):
            value = str(frame[name].iloc[row])
            yield (
                row,
                name,
                f"is {value!r}, a new category that counts as missing",
                "unseen",
            )


def refusals(
    scans: ScanInputs, frame: pd.DataFrame, splits: Iterable[Any]
) -> Iterator[tuple[tuple[int, str], str | None]]:
    """Foretell the held-out scans that models of each split's training rows refuse."""
    check = InputCheck(TableEncoder(), None, scans)
    tissue = check._tissue(frame)
    for train, test in splits:
        for name, reading in check._readings().items():
            cells, known = frame[name].to_numpy(), tissue[name]
            seen, held = (
                {i: known[row] for i, row in enumerate(rows) if row in known}
                for rows in (train, test)
            )
            usual = learn_usual(cells[train], tissue=seen)
            for i, verdict in judge_scans(cells[test], usual, *reading, held).items():
                if verdict.refused:
                    yield (test[i], name), verdict.reason


def _named(findings: list[Finding], frame: pd.DataFrame) -> list[str]:
    return [f"{name!r} of {frame.index[row]} {why}" for row, name, why, _ in findings]
