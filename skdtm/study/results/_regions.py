"""Add up the held-out maps within the regions of an atlas."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from skdtm.explain import Atlas
from skdtm.io import Source, has_no_scan
from skdtm.metrics import bootstrap, interval_table
from skdtm.study.results._maps import HeldOutMaps
from skdtm.study.results._scoring import units

COLUMNS = ["region", "model", "value", "ci_low", "ci_high"]
COLUMNS += ["scan", "measure", "ml", "n_patients", "n_lesioned"]


def region_table(
    maps: Sequence[HeldOutMaps], atlas: Atlas | None, n_resamples: int, seed: int
) -> pd.DataFrame:
    """Give each region's mean attribution, for the maps in the atlas's space."""
    shared = [own for own in maps if own.shared]
    if atlas is not None and atlas.in_mni:
        shared = [own for own in shared if own.grid.in_mni]
    if atlas is None or not shared:
        return pd.DataFrame(columns=COLUMNS)
    tables = [_one_map(own, atlas, n_resamples, seed) for own in shared]
    return pd.concat(tables, ignore_index=True)[COLUMNS]


def _one_map(
    own: HeldOutMaps, atlas: Atlas, n_resamples: int, seed: int
) -> pd.DataFrame:
    shares = atlas.shares(own.affine(own.shape), own.shape)
    # Each voxel that was kept stands for several of the model's.
    scale = np.prod(own.grid.shape) / np.prod(own.shape)
    maps = own.departure(own.maps).reshape(len(own.maps), -1)
    totals = scale * (shares @ maps.T).T
    # Against the mean scan, the patients' totals cancel whatever a region's part.
    measure = "absolute" if own.first["centred"] else "signed"
    if measure == "absolute":
        totals = np.abs(totals)
    table = mean_intervals(totals, units(own.frame), n_resamples, seed)
    table.loc[shares.sum(axis=1) == 0] = np.nan  # beyond the field of view
    return table.assign(
        region=list(atlas.names.values()),
        model=own.candidate.name,
        scan=own.first["scan"],
        measure=measure,
        ml=atlas.volumes,
        n_patients=own.frame["patient"].nunique(),
        n_lesioned=_lesioned(own, atlas),
    ).sort_values("value", ascending=False, key=abs, kind="stable")


def mean_intervals(
    totals: np.ndarray, patients: np.ndarray, n_resamples: int, seed: int
) -> pd.DataFrame:
    """Average each column over the rows, and over resamples of their patients."""

    def means(counts: np.ndarray) -> dict[str, np.ndarray]:
        found = (counts @ totals).T / counts.sum(axis=1)
        return {str(j): own for j, own in enumerate(found)}

    table = interval_table(bootstrap(means, patients, n_resamples, seed))
    return table[["value", "ci_low", "ci_high"]].reset_index(drop=True)


def _lesioned(own: HeldOutMaps, atlas: Atlas) -> np.ndarray | float:
    """Count the patients whose mask reaches into each region."""
    if own.first["lesion"] is None:
        return np.nan
    columns = [own.first["lesion"], *own.first["anchor"]]
    cells = own.plan.cohort.X[columns].to_numpy()[own.positions]
    reached = np.zeros((len(cells), len(atlas.names)), bool)
    for out, row, (part, i) in zip(reached, cells, own.entries, strict=True):
        if np.isfinite(to_mask := part["to_masks"][i]).all():
            to_world = part["affines"][i] @ np.linalg.inv(to_mask)
            mask, *scans = (Source(cell) for cell in row if not has_no_scan(cell))
            out[:] = atlas.reached(mask.beside(scans), to_world)
    by_patient = pd.DataFrame(reached).groupby(own.frame["patient"]).any()
    return by_patient.sum().to_numpy(float)
