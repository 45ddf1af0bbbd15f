"""Predict with a saved model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skdtm._wrappers import fitted_parts, last_step, unwrap
from skdtm.cli._inputs import Files
from skdtm.cli._output import check_outputs
from skdtm.cli._saved import load_model, read_for, scan_columns
from skdtm.exceptions import DataError, listing
from skdtm.io import write_csv


def run_predict(
    model_file: Path, files: Files, out: Path, times: Sequence[float] = ()
) -> Iterator[str]:
    """Write a row for each row of the table: a prediction, or why there is none."""
    check_outputs([out], [model_file, files.table])
    model = load_model(model_file)
    patients = read_for(model, files)
    X, usable = patients.X, patients.usable
    columns = (
        _predictions(model, X[usable], times) if usable.any() else _blank(model, times)
    )
    table = pd.DataFrame(columns, np.flatnonzero(usable))
    table = table.astype(dict.fromkeys(table.filter(regex="^predicted"), object))
    table = table.reindex(range(len(X)))
    table["missing_inputs"] = patients.n_missing
    table["reason"] = [patients.note(row) for row in range(len(X))]
    table.insert(0, "id", X.index)
    write_csv(table, out)
    yield f"Wrote {len(table)} rows to {out}."
    if event := getattr(last_step(model), "event_", None):
        yield f"Class 1 is {event}."
    if not usable.all():
        yield f"{(~usable).sum()} are blank: {patients.left_out()}."
    if noted := (usable & (table["reason"] != "")).sum():
        yield f"{noted} have a prediction, but are unusual: see the column 'reason'."
    if absent := [name for name in scan_columns(model) if name not in files.images]:
        yield f"No --image was given for {listing(absent)}, so no prediction uses it."


def _predictions(model: Any, X: pd.DataFrame, times: Sequence[float]) -> dict[str, Any]:
    final, inputs = unwrap(model, X)
    if times and not hasattr(final, "predict_survival_function"):
        raise DataError("--times needs a survival model fitted by likelihood.")
    proba = final.predict_proba(inputs) if hasattr(final, "predict_proba") else None
    outputs = np.asarray(final.predict(inputs)).reshape(len(X), -1).T
    columns = {"predicted": outputs[0]}
    if len(outputs) > 1:
        columns = {f"predicted_{k}": output for k, output in enumerate(outputs)}
    if proba is not None:
        columns |= {f"p_{final.classes_[k]}": proba[:, k] for k in _ascending(final)}
    if hasattr(final, "predict_interval"):
        columns["low_90"], columns["high_90"] = final.predict_interval(inputs, 0.9).T
    if times:
        curves = final.predict_survival_function(inputs, times).T
        columns |= {f"survival_{t:g}": s for t, s in zip(times, curves, strict=True)}
    return columns


def _blank(model: Any, times: Sequence[float]) -> dict[str, Any]:
    """Give the usual columns without any row, for when nobody can be predicted."""
    final, names = last_step(model), ["predicted"]
    if hasattr(final, "predict_proba"):
        names += [f"p_{final.classes_[k]}" for k in _ascending(final)]
    if hasattr(final, "predict_interval"):
        names += ["low_90", "high_90"]
    return {name: [] for name in [*names, *(f"survival_{t:g}" for t in times)]}


def _ascending(classifier: Any) -> np.ndarray:
    """Order the classes by the scale that the classifier, or one within it, knows."""
    n_classes = len(classifier.classes_)
    known = (getattr(part, "ranks_", ()) for part in fitted_parts(classifier))
    return np.argsort(next((r for r in known if len(r) == n_classes), range(n_classes)))
