"""Read a study's atlas, and refuse one that cannot serve, before anything trains."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from skdtm._wrappers import parameters
from skdtm.exceptions import DataError
from skdtm.explain import Atlas, read_atlas
from skdtm.io import Grid, ScanLoader, has_no_scan
from skdtm.study.plan._candidates import Candidate

_N_SCANS = 20  # enough to see which space a column is in


def study_atlas(
    given: Any, explainer: Any, X: pd.DataFrame, models: Sequence[Candidate]
) -> Atlas | None:
    """Return the atlas, if some model's maps will lie in its space."""
    if given is None:
        return None
    if explainer is None or not any(model.images for model in models):
        raise DataError(
            "An atlas adds up maps, so it needs an explainer and a model that reads "
            "scans."
        )
    atlas = read_atlas(given)
    aligned = [m for m in models if m.images and parameters(m.final).get("align")]
    columns = dict.fromkeys(c for m in models if m not in aligned for c in m.images)
    grids = [grid for name in columns if (grid := _grid(X[name])).space is not None]
    in_mni = [True] * len(aligned) + [grid.in_mni for grid in grids]
    if len(set(in_mni)) > 1 and not atlas.in_mni:
        raise DataError(
            "Some models' scans are in MNI space and others' in another, and the "
            "atlas's header does not say that it is in the first. If it is, say so "
            "with image.set_sform(image.affine, 'mni'); else evaluate them apart."
        )
    if aligned:
        return atlas
    if not grids:
        problem = "The scans do not share a space"
    elif not any(atlas.shares(np.array(g.space), g.shape).sum() for g in grids):
        problem = "The scans lie outside the atlas"
    elif not any(in_mni) and atlas.in_mni:
        problem = "The atlas is in MNI space, and the scans' headers do not say so"
    else:
        return atlas
    raise DataError(
        f"{problem}, so their maps cannot be divided into its regions. Give the model "
        "align='mni', or scans that were registered to the atlas's template."
    )


def _grid(cells: pd.Series) -> Grid:
    some = cells[~cells.map(has_no_scan).astype(bool)][:_N_SCANS]
    return ScanLoader(max_voxels=2**9).fit(some.to_frame()).grid_
