"""Explain held-out patients while their fold's model exists, and keep little."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import interpolate

from skdtm._wrappers import parameters, unwrap
from skdtm.explain import AttentionRelevance, DeepSHAP, Occlusion
from skdtm.io import Grid, Scaling, ScanLoader, is_scan_column, scan_key
from skdtm.models import NetworkEstimator
from skdtm.nn import ConvBackbone
from skdtm.preprocessing import as_frame
from skdtm.study.plan._outcomes import Classes, Outcome
from skdtm.study.plan._plan import MapRequest

_MAP_SIDE, _OVERLAY_SIDE, _SCAN_SIDE = 24, 48, 96


def explain_fold(
    request: MapRequest, model: Any, X: pd.DataFrame, outcome: Outcome
) -> dict[str, Any] | None:
    """Return coarse maps, their mean scan, and how to read the scans again.

    No patient's scan is kept, so a fold is the same whether or not any is shown.
    """
    if not len(request.rows):
        return None
    X = X.iloc[request.rows]
    final, inputs = unwrap(model, X)
    if not (isinstance(final, NetworkEstimator) and final.describe().scans):
        return None
    target = None
    if isinstance(outcome, Classes) and outcome.kind != "nominal":
        above = outcome.codes(final.classes_) > (outcome.cut or 0)
        if above.all() or not above.any():
            return None
        below = outcome.labels[outcome.codes(final.classes_[~above]).max()]
        target = outcome.labels[1] if outcome.kind == "binary" else f">{below}"

    explainer = request.explainer
    if isinstance(explainer, str):
        explainer = _default_explainer(final)
    explanation = explainer(model).explain(X, target=target)
    maps = explanation.maps
    if maps is None:
        return None
    fine = np.minimum(maps.shape[1:], _SCAN_SIDE)
    scans = np.stack([resize(explanation.anatomy(i), fine) for i in range(len(maps))])
    return {
        "method": explanation.details["method"].iloc[0],
        "extent": np.multiply(explanation.voxel_size, maps.shape[1:]),
        "maps": resize(maps, np.minimum(maps.shape[1:], _OVERLAY_SIDE)),
        "anatomy": scans.mean(axis=0) if request.mean_scan else None,
        "grid": asdict(final.loader_.grid_),
        "scaling": asdict(final.loader_.scalings_[0]),
        **_sources(final, inputs, X, scans),
    }


def _sources(
    model: Any, inputs: Any, X: pd.DataFrame, scans: np.ndarray
) -> dict[str, Any]:
    """Name the columns of X behind the first channel and its mask.

    Where the user's own code stands between, return the scans instead. Such a fold is
    never written to disk.
    """
    inputs, said = as_frame(model, inputs, reset=False), model.describe()
    roles = {"image": said.scans[0], "mask": said.mask}
    scan_columns = [name for name in X if is_scan_column(X[name])]
    keys = {tuple(map(scan_key, X[name])): name for name in scan_columns}
    found = {
        role: keys.get(tuple(map(scan_key, inputs[column])))
        for role, column in roles.items()
        if column is not None
    }
    own_code = None in found.values() or callable(parameters(model)["mask"])
    return {"scans": scans} if own_code else found


def read_scans(fold: dict[str, Any], X: pd.DataFrame) -> np.ndarray:
    """Return the scans of a fold's first explained rows, `X`, as its model saw them."""
    if "scans" in fold:
        return fold["scans"][: len(X)]
    loader = ScanLoader()
    loader.grid_ = Grid(**fold["grid"])
    loader.scalings_ = [Scaling(**fold["scaling"])]
    fine = np.minimum(loader.grid_.shape, _SCAN_SIDE)
    if X.empty:
        return np.zeros((0, *fine), np.float32)
    stack = loader.load(X[[fold["image"]]], X[fold["mask"]] if "mask" in fold else None)
    return np.stack([resize(stack[np.array([i])][0, 0], fine) for i in range(len(X))])


def _default_explainer(model: Any) -> Callable[[Any], Any]:
    # Occlusion is quick only where it can recompute just what a window changes.
    if isinstance(model.nets_[0].module_.backbone, ConvBackbone):
        return Occlusion
    return AttentionRelevance if parameters(model)["backbone"] == "vit" else DeepSHAP


def join_maps(
    parts: Sequence[tuple[np.ndarray, dict[str, Any]]],
) -> dict[str, Any] | None:
    """Gather the folds' maps, given with their rows of X, on the first fold's grid."""
    if not parts:
        return None
    first = parts[0][1]
    coarse = np.minimum(first["maps"].shape[1:], _MAP_SIDE)
    fine = first["scans"].shape[1:]
    means = [resize(p["anatomy"], fine) for _, p in parts if p["anatomy"] is not None]

    def joined(key: str, shape: Any) -> np.ndarray:
        return np.concatenate([resize(part[key], shape) for _, part in parts])

    return {
        "method": first["method"],
        "extent": first["extent"],
        "rows": np.concatenate([rows for rows, _ in parts]),
        "maps": joined("maps", coarse),
        "anatomy": np.mean(means, axis=0) if means else np.zeros(fine, np.float32),
        "shown": np.concatenate([rows[: len(p["scans"])] for rows, p in parts]),
        "scans": joined("scans", fine),
        "overlays": np.concatenate(
            [resize(p["maps"][: len(p["scans"])], fine) for _, p in parts]
        ),
    }


def resize(volumes: np.ndarray, shape: Any) -> np.ndarray:
    """Bring the last three axes to `shape`, averaging if they shrink."""
    size = tuple(map(int, shape))
    batch = torch.tensor(volumes, dtype=torch.float32).reshape(
        -1, 1, *volumes.shape[-3:]
    )
    mode = "area" if np.less_equal(size, volumes.shape[-3:]).all() else "trilinear"
    return (
        interpolate(batch, size, mode=mode).numpy().reshape(*volumes.shape[:-3], *size)
    )
