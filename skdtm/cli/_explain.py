"""Explain a saved model's predictions."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tqdm.auto import tqdm
from zlib_ng import gzip_ng

import skdtm.explain
from skdtm._wrappers import fitted_parts, parameters, unwrap
from skdtm.cli._inputs import Files
from skdtm.cli._output import check_outputs
from skdtm.cli._saved import descriptions, load_model, read_for, scan_columns
from skdtm.exceptions import DataError, listing
from skdtm.io import atomic_write, write_csv

_EXPLAINERS = {
    "gradcam": "GradCAM",
    "occlusion": "Occlusion",
    "shap": "DeepSHAP",
    "integrated": "IntegratedGradients",
    "attention": "AttentionRelevance",
    "genes": "GeneExplainer",
}
_EXPLAINED_AT_ONCE = 16


def run_explain(
    model_file: Path,
    files: Files,
    out: Path,
    method: str | None = None,
    target: str | None = None,
    patients: Sequence[str] = (),
    scan: str | None = None,
    space: str = "scan",
) -> Iterator[str]:
    """Write each patient's map as NIfTI and PNG, and tables of all the numbers."""
    model = load_model(model_file)
    given = read_for(model, files)
    X, usable = given.X, given.usable
    final, _ = unwrap(model, X[:1])
    if not hasattr(final, "view"):
        raise DataError(
            f"A {type(final).__name__} cannot be explained. Save one of skdtm's "
            "estimators, alone or as the last step of a Pipeline."
        )
    # Occlusion would show nothing of the genes, nor of a patient without a scan.
    genes = any(
        parameters(part).get("genes") is not None for part in fitted_parts(final)
    )
    said = descriptions(final)[0]
    occlude = files.images and not genes and said.needs_scans
    occlude = occlude and said.frozen != "dinov2"  # which would take a minute a scan
    method = method or ("occlusion" if occlude else "shap")
    summary = out / f"{method}.csv"
    shares = {kind: out / f"{method}_{kind}.csv" for kind in ("features", "sequences")}
    check_outputs([summary, *shares.values()], [model_file, files.table])
    X.index = X.index.astype(str)
    if patients:
        if absent := [name for name in patients if name not in X.index]:
            raise DataError(f"There is no row for {listing(absent)}.")
        given = replace(given, usable=usable | ~X.index.isin(patients))
        usable = usable & X.index.isin(patients)
    if not given.usable.all() and (patients or not usable.any()):
        raise DataError(f"There is no prediction to explain for {given.left_out()}.")
    stems, rows = _file_stems(X.index), np.flatnonzero(usable)
    explainer = getattr(skdtm.explain, _EXPLAINERS[method])(model, target=target)
    columns = scan_columns(model)
    if scan is not None:
        if scan not in columns or "scan" not in parameters(explainer):
            raise DataError(
                "--scan takes one of the model's scans, for a method that maps them "
                f"one by one. This model has {listing(columns) or 'none'}."
            )
        explainer.set_params(scan=descriptions(final)[0].scans[columns.index(scan)])
    scanned = X[[scan] if scan else columns].notna().any(axis=1).to_numpy()

    details: list[pd.DataFrame] = []
    tables: dict[str, list[pd.DataFrame]] = {kind: [] for kind in shares}
    with tqdm(total=len(rows), desc="Explaining", unit="patient", delay=5) as progress:
        # A few at a time, since the maps of a whole cohort need not fit in memory.
        for start in range(0, len(rows), _EXPLAINED_AT_ONCE):
            chunk = rows[start : start + _EXPLAINED_AT_ONCE]
            explanation = explainer.explain(X.iloc[chunk])
            details.append(explanation.details)
            for kind, parts in tables.items():
                parts.append(getattr(explanation, kind))
            if explanation.maps is not None:
                names = [stems[row] if scanned[row] else None for row in chunk]
                written = list(_write_maps(explanation, names, out, method, space))
                details[-1] = details[-1].assign(file=written)
            progress.update(len(chunk))

    write_csv(pd.concat(details).rename_axis("id"), summary, index=True)
    shares = {kind: path for kind, path in shares.items() if tables[kind][0].shape[1]}
    for kind, path in shares.items():
        write_csv(pd.concat(tables[kind]).rename_axis("id"), path, index=True)
    yield f"Wrote explanations of {len(rows)} rows to {out}; {summary.name} lists them."
    if shares:
        yield f"The shares are in {listing(path.name for path in shares.values())}."
    else:
        yield "For the share of each column and scan, give --method shap."
    if odd := [X.index[row] for row in rows if given.notes[row]]:
        yield f"Unusual, as `skdtm predict` explains: {listing(odd)}."
    if not given.usable.all():
        yield f"Left out: {given.left_out()}."


def _file_stems(ids: pd.Index) -> list[str]:
    """Make IDs safe and distinct as file names, also where case is ignored."""
    stems = [re.sub(r"[^\w-]|^-", "_", name)[:60] for name in ids]
    counts = Counter(stem.casefold() for stem in stems)
    return [
        stem if stem == name and counts[stem.casefold()] == 1 else f"{stem}~{number}"
        for number, (stem, name) in enumerate(zip(stems, ids, strict=True), 1)
    ]


def _write_maps(
    explanation: Any, names: list[str | None], out: Path, method: str, space: str
) -> Iterator[str | None]:
    """Write the map of each patient who has a name, and yield its file's."""
    scaling = explanation.scans[0][0].scalings[explanation.channel]
    speckled = method in ("shap", "integrated") and scaling.is_intensity
    drawn = explanation.smooth() if speckled else explanation
    for position, name in enumerate(names):
        if name is None:
            yield None
            continue
        # Hard compression and an automatic layout would each take longer than the map.
        volume = out / f"{name}_{method}.nii.gz"
        with atomic_write(volume) as draft:
            content = explanation.to_nifti(position, space).to_bytes()
            draft.write_bytes(gzip_ng.compress(content, compresslevel=2, mtime=0))
        figure = Figure(figsize=(9, 3.4))
        drawn.plot(position, ax=figure.add_axes((0.01, 0.03, 0.85, 0.87)))
        with atomic_write(out / f"{name}_{method}.png") as draft:
            figure.savefig(draft, dpi=110, pil_kwargs={"compress_level": 1})
        yield volume.name
