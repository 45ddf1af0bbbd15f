"""Explain held-out patients while their fold's model exists, and keep little."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import interpolate

from skdtm._wrappers import unwrap
from skdtm.explain import AttentionRelevance, DeepSHAP, Occlusion
from skdtm.nn import ConvBackbone
from skdtm.study._describe import MIN_GROUP
from skdtm.study._outcomes import Classes, Outcome

MAX_EXPLAINED = 120
_MAP_SIDE, _SCAN_SIDE = 24, 96


@dataclass(frozen=True)
class MapRequest:
    """Which held-out `rows` to explain; the first `n_scans` also keep their scan."""

    explainer: Callable[[Any], Any] | str
    rows: np.ndarray
    n_scans: int


def explain_fold(
    request: MapRequest, model: Any, X: pd.DataFrame, outcome: Outcome
) -> dict[str, Any] | None:
    """Return coarse maps, their mean scan, and the scans that were asked for."""
    final, _ = unwrap(model, X[:1])
    if not len(request.rows) or not getattr(final, "image_columns_", None):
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
    explanation = explainer(model).explain(X.iloc[request.rows], target=target)
    maps = explanation.maps
    if maps is None:
        return None
    coarse, fine = (
        np.minimum(maps.shape[1:], side) for side in (_MAP_SIDE, _SCAN_SIDE)
    )
    scans = np.stack([resize(explanation.anatomy(i), fine) for i in range(len(maps))])
    return {
        "method": explanation.details["method"].iloc[0],
        "extent": np.multiply(explanation.voxel_size, maps.shape[1:]),
        "maps": resize(maps, coarse),
        "anatomy": scans.mean(axis=0) if len(scans) >= MIN_GROUP else None,
        "scans": scans[: request.n_scans],
        "overlays": resize(maps[: request.n_scans], fine),
    }


def _default_explainer(model: Any) -> Callable[[Any], Any]:
    # Occlusion is quick only where it can recompute just what a window changes.
    if isinstance(model.nets_[0].module_.backbone, ConvBackbone):
        return Occlusion
    return AttentionRelevance if model.backbone == "vit" else DeepSHAP


def join_maps(
    parts: Sequence[tuple[np.ndarray, dict[str, Any]]],
) -> dict[str, Any] | None:
    """Gather the folds' maps, given with their rows of X, on the first fold's grid."""
    if not parts:
        return None
    first = parts[0][1]
    coarse, fine = first["maps"].shape[1:], first["scans"].shape[1:]
    means = [resize(p["anatomy"], fine) for _, p in parts if p["anatomy"] is not None]

    def joined(key: str, shape: Sequence[int]) -> np.ndarray:
        return np.concatenate([resize(part[key], shape) for _, part in parts])

    return {
        "method": first["method"],
        "extent": first["extent"],
        "rows": np.concatenate([rows for rows, _ in parts]),
        "maps": joined("maps", coarse),
        "anatomy": np.mean(means, axis=0) if means else np.zeros(fine, np.float32),
        "shown": np.concatenate([rows[: len(p["scans"])] for rows, p in parts]),
        "scans": joined("scans", fine),
        "overlays": joined("overlays", fine),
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
