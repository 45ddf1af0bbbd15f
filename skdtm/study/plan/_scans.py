"""Find every scan that would stop a study, before anything trains."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from skdtm.exceptions import ScanError
from skdtm.io import judge_scans, learn_usual
from skdtm.models import ScanInputs
from skdtm.study.plan._candidates import Candidate
from skdtm.study.plan._splits import Fold

_MAX_LISTED = 20


def check_scans(X: pd.DataFrame, models: Sequence[Candidate]) -> list[ScanInputs]:
    """Read every scan, so that one error lists all faults; return what read them.

    No model gets these readers. What they decoded stays cached for the folds.
    """
    readers = []
    for model in models:
        said: Any = model.describe_scans(X)
        if said and said.read_scans:
            said.read_scans(X)
            readers.append(reader := said.read_scans.__self__)
            for group in range(len(reader.loaders)):
                reader.load(X, group)
    return readers


def refuse_odd_scans(
    X: pd.DataFrame, readers: Sequence[ScanInputs], folds: Sequence[Fold]
) -> None:
    """Hold each fold's scans against its training scans, as its model will."""
    refused = {k: why for each in readers for k, why in _refusals(X, each, folds)}
    if refused:
        lines = "".join(
            f"\n- {name!r} of {X.index[row]} {why}"
            for (row, name), why in sorted(refused.items())[:_MAX_LISTED]
        )
        raise ScanError(
            f"The scans of {len({row for row, _ in refused})} of {len(X)} patients are "
            "so unlike the others that no model fitted on those would predict them. "
            f"Replace these scans, or leave their cells empty.{lines}"
        )


def _refusals(
    X: pd.DataFrame, reader: ScanInputs, folds: Sequence[Fold]
) -> Iterator[tuple[tuple[int, str], str | None]]:
    readings: dict[str, Any] = dict(reader.readings)
    if reader.mask_column is not None:
        readings[reader.mask_column] = reader.loader.grid_, None
    for name, reading in readings.items():
        cells = X[name].to_numpy()
        for fold in folds:
            usual = learn_usual(cells[fold.train])
            for i, verdict in judge_scans(cells[fold.test], usual, *reading).items():
                if verdict.refused:
                    yield (fold.test[i], name), verdict.reason
