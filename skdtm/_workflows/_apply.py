"""Apply a saved model to new patients: predict, or explain."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from tqdm.auto import tqdm

import skdtm.explain
from skdtm._workflows._inputs import MASK, Files
from skdtm._workflows._output import check_outputs
from skdtm._wrappers import layers, unwrap
from skdtm.exceptions import DataError, ScanError, listing
from skdtm.io._atomic import atomic_write
from skdtm.io._csv import write_csv
from skdtm.persistence import load

_EXPLAINERS = {
    "gradcam": "GradCAM",
    "occlusion": "Occlusion",
    "shap": "DeepSHAP",
    "attention": "AttentionRelevance",
    "genes": "GeneExplainer",
}
_EXPLAINED_AT_ONCE = 16


def run_predict(
    model_file: Path, files: Files, out: Path, times: Sequence[float] = ()
) -> Iterator[str]:
    """Write a row for each row of the table, blank where a needed scan is absent."""
    check_outputs([out], [model_file, files.table])
    model = _trained(load(model_file))
    X, usable = _read_for(model, files)
    table = pd.DataFrame(_predictions(model, X[usable], times), np.flatnonzero(usable))
    table = table.astype({"predicted": object}).reindex(range(len(X)))
    table["missing_inputs"] = X.isna().sum(axis=1).to_numpy()
    table.insert(0, "id", X.index)
    write_csv(table, out)
    blank = (
        "" if usable.all() else f" ({(~usable).sum()} are blank, for want of a scan)"
    )
    yield f"Wrote {len(table)} rows to {out}{blank}."
    if _scan_columns(model) and not files.images:
        yield "No --image was given, so every row was predicted without a scan."


def run_explain(
    model_file: Path,
    files: Files,
    out: Path,
    method: str | None = None,
    target: str | None = None,
    patients: Sequence[str] = (),
) -> Iterator[str]:
    """Write each patient's map as NIfTI and PNG, and tables of all the numbers."""
    model = _trained(load(model_file))
    # Occlusion would show nothing of a fusion model's genes.
    occlude = files.images and not hasattr(layers(model)[-1], "genes")
    method = method or ("occlusion" if occlude else "shap")
    summary, values = out / f"{method}.csv", out / f"{method}_features.csv"
    check_outputs([summary, values], [model_file, files.table])
    X, usable = _read_for(model, files)
    X.index = X.index.astype(str)
    if patients:
        if absent := [name for name in patients if name not in X.index[usable]]:
            raise DataError(f"There is no row, or no scan, for {listing(absent)}.")
        usable = usable & X.index.isin(patients)
    stems, rows = _file_stems(X.index), np.flatnonzero(usable)
    scanned = X[_scan_columns(model)].notna().all(axis=1).to_numpy()
    explainer = getattr(skdtm.explain, _EXPLAINERS[method])(model, target=target)

    details, features = [], []
    with tqdm(total=len(rows), desc="Explaining", unit="patient", delay=5) as progress:
        # A few at a time, since the maps of a whole cohort need not fit in memory.
        for start in range(0, len(rows), _EXPLAINED_AT_ONCE):
            chunk = rows[start : start + _EXPLAINED_AT_ONCE]
            explanation = explainer.explain(X.iloc[chunk])
            details.append(explanation.details)
            features.append(explanation.features)
            if explanation.maps is not None:
                details[-1] = details[-1].assign(
                    file=[
                        _write_map(explanation, i, out / f"{stems[row]}_{method}")
                        if scanned[row]
                        else None
                        for i, row in enumerate(chunk)
                    ]
                )
            progress.update(len(chunk))

    write_csv(pd.concat(details).rename_axis("id"), summary, index=True)
    if features[0].shape[1]:
        write_csv(pd.concat(features).rename_axis("id"), values, index=True)
    yield f"Wrote explanations of {len(rows)} rows to {out}; {summary.name} lists them."


def _trained(model: Any) -> Any:
    """Strip the wrapper of active learning, which matters only in training."""
    if isinstance(model, Pipeline):
        model.steps[-1] = model.steps[-1][0], _trained(model[-1])
    return model.estimator_ if hasattr(model, "n_appended_") else model


def _scan_columns(model: Any, masks: bool = False) -> list[str]:
    """Name a model's scans, or its mask, without any prefix from a Pipeline."""
    final, names = layers(model)[-1], model.feature_names_in_.tolist()
    mask = getattr(final, "mask_column_", None)
    columns = [mask] if masks else getattr(final, "image_columns_", ())
    return [c if c in names else c.rpartition("__")[2] for c in columns if c]


def _read_for(model: Any, files: Files) -> tuple[pd.DataFrame, np.ndarray]:
    """Read the columns that a model was fitted on, and mark the rows it can take."""
    final = layers(model)[-1]
    if not hasattr(model, "feature_names_in_"):
        raise DataError("This model was fitted without column names. Use it in Python.")
    names = model.feature_names_in_.tolist()

    images, masks = _scan_columns(model), _scan_columns(model, masks=True)
    optional = getattr(final, "_allow_missing_scans", False)
    unscanned = optional and not (files.images or files.mask)
    if not unscanned and (
        set(images) != set(files.images) or bool(masks) != bool(files.mask)
    ):
        needed = [f"--image {name}=PATTERN" for name in images]
        needed += ["--mask PATTERN"] * len(masks)
        raise DataError(
            f"This model takes {' '.join(needed) or 'no --image or --mask'}."
        )

    ignored = {*images, *masks, *(final._fit_only_columns() if final is model else ())}
    columns = [name for name in names if name not in ignored]
    files = files.also_missing(getattr(model, "missing_codes_", {}))
    try:
        cohort = files.read(columns, mask_name=masks[0] if masks else MASK)
    except ScanError as error:
        # A pattern that finds nothing may be mistyped, so it is never passed over.
        hint = " If nobody has a scan, leave out --image." * optional
        raise ScanError(f"{error}{hint}") from None
    if files.id in columns:
        cohort[files.id] = cohort.index
    X = cohort.reindex(columns=[*images, *masks, *columns])
    required = [] if optional else images + masks
    return X, X[required].notna().all(axis=1).to_numpy()


def _predictions(model: Any, X: pd.DataFrame, times: Sequence[float]) -> dict[str, Any]:
    final, inputs = unwrap(model, X)
    if times and not hasattr(final, "predict_survival_function"):
        raise DataError("--times needs a survival model fitted by likelihood.")
    if is_classifier(final):
        proba = final.predict_proba(inputs)
        columns = {
            f"p_{final.classes_[k]}": proba[:, k] for k in final._ranks().argsort()
        }
        return {"predicted": final.classes_[final._decide(proba)], **columns}
    columns = {"predicted": final.predict(inputs)}
    if hasattr(final, "predict_interval"):
        columns["low_90"], columns["high_90"] = final.predict_interval(inputs, 0.9).T
    if times:
        curves = final.predict_survival_function(inputs, times).T
        columns |= {f"survival_{t:g}": s for t, s in zip(times, curves, strict=True)}
    return columns


def _file_stems(ids: pd.Index) -> list[str]:
    """Make IDs safe and distinct as file names, also where case is ignored."""
    stems = [re.sub(r"[^\w-]|^-", "_", name)[:60] for name in ids]
    counts = Counter(stem.casefold() for stem in stems)
    return [
        stem if stem == name and counts[stem.casefold()] == 1 else f"{stem}~{number}"
        for number, (stem, name) in enumerate(zip(stems, ids, strict=True), 1)
    ]


def _write_map(explanation: Any, position: int, stem: Path) -> str:
    volume = stem.with_suffix(".nii.gz")
    with atomic_write(volume) as draft:
        nibabel.save(explanation.to_nifti(position), draft)
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    explanation.plot(position, ax=figure.add_subplot())
    with atomic_write(stem.with_suffix(".png")) as draft:
        figure.savefig(draft, dpi=110)
    return volume.name
