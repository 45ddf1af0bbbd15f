"""Join the folds' maps: their means, a sample of them, and the patients to show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skdtm.explain import blur
from skdtm.io import Grid, stretch
from skdtm.study._privacy import MIN_GROUP, too_few
from skdtm.study.plan._candidates import Candidate
from skdtm.study.plan._plan import MAX_EXPLAINED, Plan
from skdtm.study.plan._splits import Fold
from skdtm.study.run._maps import MIN_SIDE, read_scan, resize, shown_shape, with_sums

# The methods whose values are a voxel's own, and add up to the prediction.
ADDITIVE = ("DeepSHAP", "integrated gradients")
_MAX_GROUPS = 8
_MIN_COMMON = 20  # patients; the mean map of fewer would show their own lesions


@dataclass
class HeldOutMaps:
    """One model's maps on one grid, in the order of the cohort's random sample.

    `parts` holds each fold's result with the `positions` of its rows in the cohort,
    and `predictions` the model's, by row.
    """

    name: str
    plan: Plan
    candidate: Candidate
    parts: list[dict[str, Any]]
    predictions: pd.DataFrame

    def __post_init__(self) -> None:
        self.first = self.parts[0]
        self.grid = Grid(**self.first["grid"])
        self.shape = self.first["maps"].shape[1:]
        positions = np.concatenate([part["positions"] for part in self.parts])
        entries = [(part, i) for part in self.parts for i in range(len(part["maps"]))]
        sample = pd.Index(self.plan.sample(self.candidate))
        order = sample.get_indexer(positions).argsort()
        placed = np.array([np.isfinite(p["affines"][i]).all() for p, i in entries])
        # A stray scan outside the space that the others share would blur their means.
        self.shared = bool(self.grid.space is not None and placed.mean() > 0.5)
        order = order[placed[order]] if self.shared else order
        self.entries, self.positions = [entries[i] for i in order], positions[order]
        rows = self.plan.cohort.who["row"].to_numpy()[self.positions]
        self.frame = self.predictions.loc[rows].reset_index()

    def affine(self, shape: tuple[int, ...]) -> np.ndarray:
        """Take the voxels of a volume over the first fold's grid to that space."""
        return np.array(self.grid.space) @ stretch(shape, self.grid.shape)

    @cached_property
    def maps(self) -> np.ndarray:
        """Every map on the first fold's grid, per voxel of that fold's model."""
        maps = np.empty((len(self.entries), *self.shape), np.float32)
        for out, (part, i) in zip(maps, self.entries, strict=True):
            own, grid, to_own = part["maps"][i], part["grid"]["shape"], None
            scale = np.prod(grid) / np.prod(self.grid.shape)
            if self.shared:
                to_grid = np.linalg.inv(part["affines"][i]) @ self.affine(self.shape)
                to_own = stretch(grid, own.shape) @ to_grid
                scale = np.linalg.det(to_grid @ stretch(self.grid.shape, self.shape))
            out[...] = scale * resize(own, self.shape, to_own)
        return maps

    @cached_property
    def common(self) -> np.ndarray | None:
        """The cohort's mean map, if it is to be taken from each patient's.

        A mean scan is smoother than any real one, and so sets all maps off alike.
        """
        alike = self.first["centred"] and self.plan.outcome.kind != "nominal"
        enough = self.frame["patient"].nunique() >= _MIN_COMMON
        if alike and enough and self.first["method"] in ADDITIVE:
            return self.maps.mean(axis=0)
        return None

    def departure(self, maps: np.ndarray) -> np.ndarray:
        """Take the `common` map from some on the first fold's grid."""
        return maps if self.common is None else maps - self.common

    def record(self) -> dict[str, Any]:
        """Return what a study keeps."""
        first, frame, n = self.first, self.frame, len(self.frame)
        fine, rows = tuple(first["fine"]), frame["row"].to_numpy()
        verdicts = self.plan.outcome.verdicts(self.predictions)
        verdicts = verdicts.reindex(rows).reset_index(drop=True).dropna()
        anatomy = self._sum("total") / sum(len(part["maps"]) for part in self.parts)
        shown = _of_each_kind(verdicts, n)[: self.plan.n_scans]
        sample = np.union1d(np.arange(min(n, MAX_EXPLAINED)), shown).astype(int)
        coarse = np.minimum(self.shape, MIN_SIDE)
        is_mask = first["scalings"][0]["method"] == "mask"
        # Single voxels of an intensity scan are too noisy to look at.
        smooth = first["method"] in ADDITIVE and first["centred"]

        def display(values: np.ndarray) -> np.ndarray:
            values = self.departure(resize(values, self.shape))
            return blur(values, self.grid.extent / values.shape) if smooth else values

        def stack(volumes: Iterator[np.ndarray], shape: Any) -> np.ndarray:
            found = [resize(volume, shape) for volume in volumes]
            return np.array(found, np.float32).reshape(-1, *shape)

        means = group_means(self.maps, verdict_groups(verdicts), frame)
        # What all patients get alike comes from the reference, and tells none apart.
        centred = [part["shares"] - part["shares"].mean() for part in self.parts]
        shares = pd.concat(centred).abs().mean().fillna(0)
        entries = [self.entries[i] for i in shown]
        X, detail = self.plan.cohort.X, shown_shape(first)
        return {
            "model": self.candidate.name,
            "scan": first["scan"],
            "method": first["method"],
            "centred": first["centred"],
            "smooth": smooth,
            "relative": self.common is not None,
            "sided": self.grid.oriented or 1 not in self.grid.shape,
            "is_mask": is_mask,
            "extent": self.grid.extent,
            "affine": self.affine(fine) if self.shared else None,
            "in_mni": self.shared and self.grid.in_mni,
            "n_explained": frame["patient"].nunique(),
            "shares": {str(name): float(share) for name, share in shares.items()},
            "means": [[own, display(mean)] for own, mean in means],
            "anatomy": np.zeros_like(anatomy) if too_few(frame["patient"]) else anatomy,
            "overlap": self._overlap(),
            "rows": rows[sample],
            "maps": stack((display(self.maps[i]) for i in sample), coarse),
            "shown": rows[shown],
            "scans": stack(
                (read_scan(p, X.iloc[p["positions"]], i, detail) for p, i in entries),
                detail,
            ),
            "overlays": stack((display(p["maps"][i]) for p, i in entries), self.shape),
            "totals": self.departure(self.maps[shown]).mean((1, 2, 3))
            * np.prod(self.grid.shape),
        }

    def _sum(self, key: str) -> np.ndarray:
        shape = tuple(self.first["fine"])
        parts = [part for part in self.parts if part[key] is not None]
        total = np.zeros(shape, np.float32)
        for part in parts:
            to_own, grid = None, part["grid"]
            if self.shared and grid["space"] is not None:
                own = np.array(grid["space"]) @ stretch(part[key].shape, grid["shape"])
                to_own = np.linalg.inv(own) @ self.affine(shape)
            total += resize(part[key], shape, to_own)
        return total

    def _overlap(self) -> np.ndarray | None:
        """Count the lesions in each voxel, where they are of enough patients."""
        counts = self._sum("overlap").round()
        least = MIN_GROUP * self.frame["patient"].value_counts().max()
        return (
            counts * (counts >= least)
            if self.shared and counts.max() >= least
            else None
        )


def held_out_maps(
    plan: Plan,
    candidate: Candidate,
    results: Sequence[tuple[Fold, Any]],
    predictions: pd.DataFrame,
) -> list[HeldOutMaps]:
    """Sort what each fold explained by the scans that it is of."""
    by_scan: dict[str, list[dict[str, Any]]] = {}
    for fold, parts in results:
        if parts and (request := plan.map_request(candidate, fold)):
            for part in parts:
                positions = fold.test[request.rows[part["places"]]]
                whole = with_sums(part, plan.cohort.X.iloc[positions])
                whole = whole | {"positions": positions}
                by_scan.setdefault(part["scan"], []).append(whole)
    first = predictions.drop_duplicates("row").set_index("row")
    return [
        HeldOutMaps(
            f"{candidate.name}: {scan}" if len(by_scan) > 1 else candidate.name,
            plan,
            candidate,
            parts,
            first,
        )
        for scan, parts in by_scan.items()
    ]


def verdict_groups(verdicts: pd.DataFrame) -> pd.Series:
    """Code each row by what was predicted, and whether that was correct."""
    correct = verdicts["observed"] == verdicts["predicted"]
    return verdicts.groupby([verdicts["predicted"], ~correct]).ngroup()


def group_means(
    maps: np.ndarray, groups: pd.Series, frame: pd.DataFrame
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Give the rows and the mean map of each of the largest groups, if not small."""
    sizes = frame["patient"].groupby(groups).nunique().nlargest(_MAX_GROUPS)
    members = (
        groups.index[groups == g] for g in sorted(sizes.index[sizes >= MIN_GROUP])
    )
    rows, patients = frame["row"].to_numpy(), frame["patient"].to_numpy()
    return [(rows[own], _shared_mean(maps[own], patients[own])) for own in members]


def _shared_mean(maps: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Average where enough patients have values; a mask's map traces its lesion."""
    # Interpolation leaves traces beside a lesion.
    reach = np.abs(maps) > 1e-6 * np.abs(maps).max((1, 2, 3), keepdims=True)
    counts = sum(reach[patients == each].any(axis=0) for each in np.unique(patients))
    return maps.mean(axis=0) * (counts >= MIN_GROUP)


def _of_each_kind(verdicts: pd.DataFrame, n_rows: int) -> np.ndarray:
    """Order the rows so that the kinds of prediction take turns."""
    kinds = verdict_groups(verdicts)
    turns = kinds.groupby(kinds).cumcount() * (kinds.max() + 1) + kinds
    return np.argsort(turns.reindex(range(n_rows)).to_numpy(), stable=True)
