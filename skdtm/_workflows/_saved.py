"""Load a saved model, and read new patients for it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from skdtm._workflows._inputs import MASK, Files
from skdtm._wrappers import layers
from skdtm.exceptions import DataError, ScanError
from skdtm.persistence import load


def load_model(path: Path) -> Any:
    """Load a model as it predicts."""
    return _trained(load(path))


def _trained(model: Any) -> Any:
    """Strip the wrapper of active learning, which matters only in training."""
    if isinstance(model, Pipeline):
        model.steps[-1] = model.steps[-1][0], _trained(model[-1])
    return model.estimator_ if hasattr(model, "n_appended_") else model


def scan_columns(model: Any, masks: bool = False) -> list[str]:
    """Name a model's scans, or its mask, without any prefix from a Pipeline."""
    final, names = layers(model)[-1], model.feature_names_in_.tolist()
    mask = getattr(final, "mask_column_", None)
    columns = [mask] if masks else getattr(final, "image_columns_", ())
    return [c if c in names else c.rpartition("__")[2] for c in columns if c]


def read_for(model: Any, files: Files) -> tuple[pd.DataFrame, np.ndarray]:
    """Read the columns that a model was fitted on, and mark the rows it can take."""
    final = layers(model)[-1]
    if not hasattr(model, "feature_names_in_"):
        raise DataError("This model was fitted without column names. Use it in Python.")
    names = model.feature_names_in_.tolist()

    images, masks = scan_columns(model), scan_columns(model, masks=True)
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
