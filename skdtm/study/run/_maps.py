"""Explain held-out patients while their fold's model exists, and keep little."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skdtm._wrappers import parameters, unwrap
from skdtm.explain import DeepSHAP, Explanation, IntegratedGradients
from skdtm.io import (
    Grid,
    Scaling,
    ScanLoader,
    ScanStack,
    Volume,
    has_no_scan,
    is_scan_column,
    resample,
    scan_key,
    stretch,
)
from skdtm.models import NetworkEstimator
from skdtm.nn import ScanEncoder, averages_blocks, has_frozen_rules
from skdtm.preprocessing import as_frame
from skdtm.study._privacy import too_few
from skdtm.study.plan._outcomes import Classes, Outcome
from skdtm.study.plan._plan import MapRequest

MIN_SIDE, _MAX_SIDE, _SCAN_SIDE = 24, 48, 96
_MAX_VALUES = 2**25  # in one column's maps of a whole cohort
_SHOWN_VOXELS = 2**17  # a head at about 3 mm
_AT_ONCE = 32


def explain_fold(
    request: MapRequest, model: Any, X: pd.DataFrame, outcome: Outcome
) -> list[dict[str, Any]]:
    """Return coarse maps, their mean scan, and how to read the scans again.

    There is an entry for each grid of the model. No patient's scan is kept, so a fold
    is the same whichever are shown, and whichever atlas is used.
    """
    if not len(request.rows):
        return []
    X = X.iloc[request.rows]
    final, inputs = unwrap(model, X)
    if not (isinstance(final, NetworkEstimator) and final.describe().scans):
        return []
    target = None
    if isinstance(outcome, Classes) and outcome.kind != "nominal":
        above = outcome.codes(final.classes_) > (outcome.cut or 0)
        if above.all() or not above.any():
            return []
        below = outcome.labels[outcome.codes(final.classes_[~above]).max()]
        target = outcome.labels[1] if outcome.kind == "binary" else f">{below}"

    inputs, said = as_frame(final, inputs, reset=False), final.describe()
    sources = _sources(final, inputs, X)
    make, cheap = request.explainer, False
    if isinstance(make, str):
        make, cheap = _default_explainer(final, inputs)
    n_cohort = request.n_cohort if cheap and sources else 0
    if not 0 < n_cohort * MIN_SIDE**3 <= 2 * _MAX_VALUES:
        X, inputs, n_cohort = X[: request.n_sampled], inputs[: request.n_sampled], 1
    side = int(np.clip(np.cbrt(_MAX_VALUES / n_cohort), MIN_SIDE, _MAX_SIDE))

    parts = []
    for columns in [[name] for name in said.scans] if said.frozen else [said.scans]:
        explainer = make(model)
        if columns != said.scans:
            explainer.set_params(scan=columns[0])
        explain = partial(explainer.explain, target=target)
        view = final.view(inputs[:1], scan=columns[0])
        part = _Part(view.channels, inputs, side, keep_scans=not sources)
        for start in range(0, len(X), _AT_ONCE):
            explanation = explain(X[start : start + _AT_ONCE])
            if explanation.maps is None:
                return []
            part.add(explanation, start)
        if part.maps:
            centred = view.mean_scan is not None
            parts.append(
                part.result(sources, said, request.patients) | {"centred": centred}
            )
    return parts


def _default_explainer(model: Any, X: Any) -> tuple[Callable[[Any], Any], bool]:
    """Choose the method, and say whether it is quick enough for every patient."""
    frozen, backbone = model.describe().frozen, model.view(X[:1]).networks[0].backbone
    if isinstance(backbone, ScanEncoder) or (frozen and not has_frozen_rules(backbone)):
        # DeepSHAP would integrate too, in steps that can take longer than the study.
        return partial(IntegratedGradients, n_steps=16), False
    return DeepSHAP, frozen == "fixed" or averages_blocks(backbone)


class _Part:
    """What is kept of the maps on one grid, with the column of each channel."""

    def __init__(
        self, channels: Sequence[str], inputs: pd.DataFrame, side: int, keep_scans: bool
    ) -> None:
        self.channels, self.columns = channels, list(dict.fromkeys(channels))
        self.inputs, self.side, self.keep_scans = inputs, side, keep_scans
        self.places: list[int] = []
        self.maps: list[np.ndarray] = []
        self.affines: list[np.ndarray] = []
        self.to_masks: list[np.ndarray] = []
        self.scans: list[np.ndarray] = []
        self.shares: list[pd.DataFrame] = []
        self.total = self.overlap = np.zeros(())

    def add(self, explanation: Explanation, start: int) -> None:
        """Shrink the maps of the rows from `start` on."""
        maps: Any = explanation.maps
        stack = self.stack = explanation.scans[0][0]
        self.method = explanation.details["method"].iloc[0]
        self.channel = explanation.channel
        shares = explanation.sequences
        cells = self.inputs[list(shares)].iloc[start : start + len(shares)]
        self.shares.append(shares.mask(cells.map(has_no_scan).to_numpy(bool)))
        coarse = np.minimum(stack.grid.shape, self.side)
        fine = np.minimum(stack.grid.shape, _SCAN_SIDE)
        self.mask = mask = _mask_channel(stack)
        for i in np.flatnonzero(stack.present).tolist():
            self.places.append(start + i)
            self.maps.append(resize(maps[i], coarse))
            self.affines.append(_affine(stack, i))
            scan = resize(_anatomy(stack, i, self.channel), fine)
            self.total = self.total + scan
            self.scans += [scan] * self.keep_scans
            self.to_masks.append(np.full((4, 4), np.nan))
            if mask is not None and stack.has[i, mask]:
                cell = self.inputs[self.channels[mask]].iloc[start + i]
                self.to_masks[-1] = stack.place(i, cell).to_labels
                self.overlap = self.overlap + _lesion(stack, i, mask, fine)

    def result(
        self, sources: dict[str, str], said: Any, patients: np.ndarray
    ) -> dict[str, Any]:
        """Return it all as plain data."""
        stack, mask = self.stack, self.mask
        # The sum of a few scans is not kept either; `with_sums` reads them again.
        enough = self.keep_scans or not too_few(patients[self.places])
        own = {
            "columns": [sources.get(name) for name in self.columns],
            "anchor": [sources.get(name) for name in said.scans],
            "mask": sources.get(said.mask),
            "lesion": None if mask is None else sources.get(self.channels[mask]),
        }
        return {
            "method": self.method,
            "scan": ", ".join(sources.get(name, name) for name in self.columns),
            "places": np.array(self.places),
            "maps": np.stack(self.maps),
            "affines": np.stack(self.affines),
            "to_masks": np.stack(self.to_masks),
            "shares": pd.concat(self.shares, ignore_index=True).rename(columns=sources),
            "fine": self.total.shape,
            "channel": self.channel,
            "total": self.total if enough else None,
            "overlap": self.overlap if enough and self.overlap.ndim else None,
            "grid": asdict(stack.grid),
            "scalings": list(map(asdict, stack.scalings)),
            "scans": np.stack(self.scans) if self.keep_scans else None,
            **own,
        }


def _mask_channel(stack: ScanStack) -> int | None:
    masks = (j for j, how in enumerate(stack.scalings) if how.method == "mask")
    return next(masks, None)


def _lesion(stack: ScanStack, row: int, channel: int, shape: Any) -> np.ndarray:
    # A mask is served as the square root of the part that it covers.
    return resize(stack[row][channel] ** 2, shape) >= 0.5


def _affine(stack: ScanStack, row: int) -> np.ndarray:
    """Take a row's grid to the space that the scans share; NaN if there is none."""
    if stack.grid.in_mni:
        return np.array(stack.template_affine(row), float) * np.ones((4, 4))
    return np.array(stack.grid.space, float) * np.ones((4, 4))


def _sources(model: Any, inputs: pd.DataFrame, X: pd.DataFrame) -> dict[str, str]:
    """Name the column of X behind each of the model's scan columns, and its mask.

    Where the user's own code stands between, name none: the scans themselves are then
    kept. Such a fold is never written to disk.
    """
    said = model.describe()
    keys = {tuple(map(scan_key, X[c])): c for c in X if is_scan_column(X[c])}
    found: dict[str, Any] = {
        column: keys.get(tuple(map(scan_key, inputs[column])))
        for column in filter(None, [*said.scans, said.mask])
    }
    own_code = None in found.values() or callable(parameters(model)["mask"])
    return {} if own_code else found


def shown_shape(part: dict[str, Any]) -> tuple[int, ...]:
    """Choose the viewer's voxels: on a model's coarse grid a brain is hard to read."""
    if part["scans"] is not None:
        return tuple(part["fine"])
    grid = Grid(**part["grid"])
    deep = np.greater(grid.shape, 1)
    own = np.where(deep, grid.scan_shape or grid.extent / 2, 1)
    own = own * min(1, (_SHOWN_VOXELS / own.prod()) ** (1 / deep.sum()))
    return tuple(np.maximum(own.astype(int), part["fine"]).tolist())


def read_scan(
    part: dict[str, Any], X: pd.DataFrame, i: int, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the scan under the `i`-th map of a part, whose rows are `X`."""
    if part["scans"] is not None:
        return resize(part["scans"][i], shape)
    grid = Grid(**part["grid"])
    space = grid.space and np.array(grid.space) @ stretch(shape, grid.shape)
    grid = replace(
        grid,
        shape=shape,
        voxel_size=tuple((grid.extent / shape).tolist()),
        space=None if space is None else tuple(map(tuple, space)),
        scan_shape=None,
    )
    return _anatomy(_read(part, X.iloc[[i]], grid), 0, part["channel"])


def with_sums(part: dict[str, Any], X: pd.DataFrame) -> dict[str, Any]:
    """Add the sums of scans and lesions that a fold of few patients left out."""
    if part["total"] is not None:
        return part
    stack, fine = _read(part, X, Grid(**part["grid"])), part["fine"]
    rows, mask = range(len(stack)), _mask_channel(stack)
    total = sum(resize(_anatomy(stack, i, part["channel"]), fine) for i in rows)
    lesions = [
        _lesion(stack, i, mask, fine)
        for i in rows
        if mask is not None and stack.has[i, mask]
    ]
    return part | {"total": total, "overlap": sum(lesions) if lesions else None}


def _read(part: dict[str, Any], X: pd.DataFrame, grid: Grid) -> ScanStack:
    """Read scans again, scaled as their fold's model had them."""
    loader = ScanLoader()
    loader.grid_, loader.scalings_ = grid, [Scaling(**x) for x in part["scalings"]]
    mask = part["mask"] and X[part["mask"]]
    return loader.load(
        X[part["columns"]], mask, allow_missing=True, anchor=X[part["anchor"]]
    )


def _anatomy(stack: ScanStack, row: int, channel: int) -> np.ndarray:
    """Return the first scan that a row has, from this channel on."""
    return stack[row][channel + stack.has[row, channel:].argmax()]


def resize(volume: np.ndarray, shape: Any, to_volume: Any = None) -> np.ndarray:
    """Bring a volume to `shape`, by default over the same field of view."""
    shape = tuple(map(int, shape))
    if to_volume is None:
        to_volume = stretch(shape, volume.shape)
    volume = np.asarray(volume, np.float32)
    if shape == volume.shape and np.allclose(to_volume, np.eye(4), atol=1e-4):
        return volume
    return resample(Volume(volume, (0, 0, 0), volume.shape), to_volume, shape)
