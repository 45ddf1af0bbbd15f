"""Predict with a saved model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skdtm._wrappers import fitted_parts, unwrap
from skdtm.cli._inputs import Files
from skdtm.cli._output import check_outputs
from skdtm.cli._saved import count_missing, load_model, read_for, scan_columns
from skdtm.exceptions import DataError
from skdtm.io import write_csv


def run_predict(
    model_file: Path, files: Files, out: Path, times: Sequence[float] = ()
) -> Iterator[str]:
    """Write a row for each row of the table, blank where a needed scan is absent."""
    check_outputs([out], [model_file, files.table])
    model = load_model(model_file)
    X, usable = read_for(model, files)
    table = pd.DataFrame(_predictions(model, X[usable], times), np.flatnonzero(usable))
    table = table.astype(dict.fromkeys(table.filter(regex="^predicted"), object))
    table = table.reindex(range(len(X)))
    table["missing_inputs"] = count_missing(model, X)
    table.insert(0, "id", X.index)
    write_csv(table, out)
    blank = (
        "" if usable.all() else f" ({(~usable).sum()} are blank, for want of a scan)"
    )
    yield f"Wrote {len(table)} rows to {out}{blank}."
    if scan_columns(model) and not files.images:
        yield "No --image was given, so every row was predicted without a scan."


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


def _ascending(classifier: Any) -> np.ndarray:
    """Order the classes by the scale that the classifier, or one within it, knows."""
    n_classes = len(classifier.classes_)
    known = (getattr(part, "ranks_", ()) for part in fitted_parts(classifier))
    return np.argsort(next((r for r in known if len(r) == n_classes), range(n_classes)))
