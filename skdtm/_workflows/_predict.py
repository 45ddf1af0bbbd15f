"""Predict with a saved model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from skdtm._workflows._inputs import Files
from skdtm._workflows._output import check_outputs
from skdtm._workflows._saved import load_model, read_for, scan_columns
from skdtm._wrappers import unwrap
from skdtm.exceptions import DataError
from skdtm.io._csv import write_csv


def run_predict(
    model_file: Path, files: Files, out: Path, times: Sequence[float] = ()
) -> Iterator[str]:
    """Write a row for each row of the table, blank where a needed scan is absent."""
    check_outputs([out], [model_file, files.table])
    model = load_model(model_file)
    X, usable = read_for(model, files)
    table = pd.DataFrame(_predictions(model, X[usable], times), np.flatnonzero(usable))
    table = table.astype({"predicted": object}).reindex(range(len(X)))
    table["missing_inputs"] = X.isna().sum(axis=1).to_numpy()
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
    if is_classifier(final):
        proba = final.predict_proba(inputs)
        columns = {
            f"p_{final.classes_[k]}": proba[:, k] for k in final.ranks_.argsort()
        }
        return {"predicted": final.classes_[final._decide(proba)], **columns}
    columns = {"predicted": final.predict(inputs)}
    if hasattr(final, "predict_interval"):
        columns["low_90"], columns["high_90"] = final.predict_interval(inputs, 0.9).T
    if times:
        curves = final.predict_survival_function(inputs, times).T
        columns |= {f"survival_{t:g}": s for t, s in zip(times, curves, strict=True)}
    return columns
