"""Find every scan that would stop a study, before anything trains."""

from collections.abc import Sequence

import pandas as pd

from skdtm.exceptions import ScanError
from skdtm.models import ScanInputs, refusals
from skdtm.study.plan._candidates import Candidate
from skdtm.study.plan._splits import Fold

_MAX_LISTED = 20


def check_scans(X: pd.DataFrame, models: Sequence[Candidate]) -> list[ScanInputs]:
    """Read every scan, so that one error lists all faults; return what read them.

    No model gets these readers. What they decoded stays cached for the folds.
    """
    readers = []
    for model in models:
        if (said := model.describe_scans(X)) and said.read_scans:
            readers.append(reader := said.read_scans(X))
            for group in range(len(reader.loaders)):
                reader.load(X, group)
    return readers


def refuse_odd_scans(
    X: pd.DataFrame, readers: Sequence[ScanInputs], folds: Sequence[Fold]
) -> None:
    """Hold each fold's scans against its training scans, as its model will."""
    splits = [(fold.train, fold.test) for fold in folds]
    refused = {k: why for each in readers for k, why in refusals(each, X, splits)}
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
