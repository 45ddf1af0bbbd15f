"""Adjust a saved model to a new hospital."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skdtm._targets import survival_target
from skdtm._wrappers import unwrap
from skdtm.cli._inputs import Files, Roles, as_labels, outcome_columns, read_outcome
from skdtm.cli._output import check_outputs
from skdtm.cli._saved import load_model, read_for
from skdtm.cli._scale import Cut
from skdtm.exceptions import DataError
from skdtm.models import NetworkEstimator, recalibrate
from skdtm.persistence import save


def run_recalibrate(
    model_file: Path,
    files: Files,
    target: str,
    classes: Sequence[str],
    event: str | None,
    slope: bool,
    out: Path,
) -> Iterator[str]:
    """Save a copy of the model whose predictions fit these patients' outcomes."""
    check_outputs([out], [model_file, files.table])
    model, roles = load_model(model_file), Roles(target, classes=classes, event=event)
    table = replace(files, images={}, mask=None).read(outcome_columns(roles))
    y, scale = read_outcome(files, roles, table)
    patients = read_for(model, files)
    final, _ = unwrap(model, patients.X[:1])
    if not isinstance(final, NetworkEstimator):
        raise DataError(
            f"A {type(final).__name__} cannot be recalibrated. Save one of skdtm's "
            "estimators, alone or as the last step of a Pipeline."
        )
    if bool(event) != (final.describe().outcome == "survival"):
        raise DataError("Give --event for a survival model, and for no other.")
    if cut := Cut.parse(target):
        _check_cut(final, cut, scale)
        yield cut.sides(scale)
    elif hasattr(final, "event_"):
        yield f"Taking 1 in {target!r} to mean {final.event_}, as in training."
    if not patients.usable.all():
        yield f"Left out: {patients.left_out()}."
    used = patients.usable & pd.DataFrame(y).notna().all(axis=1).to_numpy()
    if not used.any():
        raise DataError("No row has both an outcome and a prediction.")
    X, y = patients.X[used], y[used]
    if event:
        y = survival_target(y["time"], y["event"])
    elif hasattr(model, "classes_"):
        y = as_labels(y, model.classes_)
    adjusted = recalibrate(model, X, y, slope=slope)
    save(adjusted, out)
    yield f"Recalibrated on {used.sum()} of {len(used)} rows."
    if not event:
        yield f"\n{_comparison({'before': model, 'after': adjusted}, X, y)}\n"
    yield f"Wrote {out}."


def _check_cut(model: Any, cut: Cut, scale: pd.Series) -> None:
    """Refuse a cut that sorts these patients otherwise than the model's own."""
    if len(getattr(model, "classes_", ())) != 2:
        raise DataError(
            f"{cut} has two classes, but the model predicts a whole scale. Give "
            f"--target {cut.column}."
        )
    own = Cut.parse(getattr(model, "event_", "")) or cut
    if not own.classes(scale).equals(cut.classes(scale)):
        raise DataError(
            f"The model predicts {own}, but --target is {cut}. Give --target "
            f"'{cut.column}{own.sign}{own.at}', or fit a new model. If this table's "
            f"scale is another, give a column with 1 for {own} and 0 otherwise."
        )


def _comparison(models: dict[str, Any], X: pd.DataFrame, y: pd.Series) -> str:
    """Set each class's share, or the mean, beside what the models expect."""
    if (classes := getattr(models["after"], "classes_", None)) is None:
        expected = {name: [model.predict(X).mean()] for name, model in models.items()}
        table = pd.DataFrame({"observed": [y.mean()], **expected}, ["mean"])
    else:
        expected = {
            name: model.predict_proba(X).mean(0) for name, model in models.items()
        }
        shares = np.mean(y.to_numpy()[:, None] == classes, axis=0)
        table = pd.DataFrame({"observed": shares, **expected}, classes)
    return table.to_string(float_format="{:.3g}".format)
