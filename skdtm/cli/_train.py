"""Cross-validate models, or fit one and save it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from skdtm.cli._inputs import Data, Files, Roles, read_data
from skdtm.cli._labels import read_labels
from skdtm.cli._models import ModelChoice
from skdtm.cli._output import check_outputs
from skdtm.cli._scale import Cut
from skdtm.exceptions import DataError
from skdtm.persistence import save
from skdtm.preprocessing import TableEncoder
from skdtm.study import (
    REPORT,
    WORD,
    describe_study,
    evaluate,
    select_patients,
    write_report,
)

_MAX_TERMS = 30
_NEED_SCANS = {
    "n_scans": "--show-scans",
    "atlas": "--atlas",
    "scans_only": "--scans-only",
}


def run_evaluate(
    files: Files,
    roles: Roles,
    choice: ModelChoice,
    out: Path,
    test: Path | None = None,
    labels: Path | None = None,
    title: str | None = None,
    **settings: Any,
) -> Iterator[str]:
    """Write a study and its report to `out`; `settings` go to `evaluate`."""
    for name, option in _NEED_SCANS.items():
        if settings.get(name) and not files.images:
            raise DataError(f"{option} needs an --image.")
    written = [out / name for name in (REPORT, WORD, "metrics.csv", "predictions.csv")]
    check_outputs(written, filter(None, [files.table, test]))
    data = _read_usable(files, roles)
    if data.sides:
        yield data.sides
    if test is not None:
        outside = _read_usable(replace(files, table=test), replace(roles, subgroups=()))
        replace(choice, names=choice.kinds(data)).check_outcome(outside)
        settings["test"] = outside.X, outside.y
        if outside.sides not in ("", data.sides):
            yield f"In {test}: {outside.sides}"
    if labels is not None:
        settings["labels"] = read_labels(labels, files, data)
    if roles.subgroups:
        # A column of X would be a feature, so the others are given beside it.
        settings["subgroups"] = [
            name if name in data.X else column
            for name, column in data.subgroups.items()
        ]
    settings = {name: x for name, x in settings.items() if x is not None}
    models = choice.build(data)
    settings |= {"out": out, "site": roles.site, "random_state": choice.seed}
    study = evaluate(models, data.X, data.y, **settings)
    yield from describe_study(study)
    write_report(study, out, title, scans=bool(settings.get("n_scans")))
    yield f"\nWrote {out / REPORT}, with {WORD}, the tables and the figures beside it."


def run_fit(
    files: Files, roles: Roles, choice: ModelChoice, out: Path
) -> Iterator[str]:
    """Fit one model on every usable patient, and save it to `out`."""
    if len(set(choice.names)) > 1:
        raise DataError("A file holds one model: give --model once.")
    check_outputs([out], [files.table])
    data = _read_usable(files, roles)
    models = choice.build(data)
    selection = select_patients(models, data.X, data.y)
    (model,) = models.values()
    _, y = selection.outcome()
    yield from filter(None, [str(selection), data.sides])
    # Whoever predicts must not have to remember that 99 was no measurement.
    model.set_params(missing=files.missing_codes(data.table.columns) or None)
    model.fit(selection.kept.X, y)
    if cut := Cut.parse(roles.target or ""):
        model.event_ = str(cut)  # like all fitted state, it goes with the next fit
    save(model, out)
    if hasattr(model, "summary") and len(table := model.summary()):
        shown = table.head(_MAX_TERMS).to_string(
            na_rep="", float_format="{:.4g}".format
        )
        yield f"\n{table.attrs['heading']}\n{shown}\n\n{table.attrs['meaning']}"
        if (table["coef"] * (table["ratio"] - 1) < 0).any():
            later = "longer survival" if roles.event else "a higher outcome"
            yield f"coef is the shift towards {later}, so the ratio is exp(-coef)."
        yield ""
    yield f"Wrote {out}."


def _read_usable(files: Files, roles: Roles) -> Data:
    """Read the data, and find a bad cell now instead of in the last fold."""
    data = read_data(files, roles)
    with_outcome = pd.DataFrame(data.y).notna().all(axis=1).to_numpy()
    if with_outcome.any():
        TableEncoder(impute=None, scale=False).fit(data.table[with_outcome])
    return data
