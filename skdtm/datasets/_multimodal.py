"""A synthetic cohort with scans, clinical columns and genes, whose truth is known."""

from collections.abc import Sequence
from numbers import Integral, Real
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils import Bunch

from skdtm._validation import Interval, validate_params
from skdtm.datasets import _phantom as phantom
from skdtm.io import GeneGraph

__all__ = ["make_multimodal_cohort"]

N_PATHWAYS, PATHWAY_SIZE = 12, 5
EFFECTS = {
    "lesion": 1.2,
    "pathway": 1.2,
    "lesion × pathway": 2.0,
    "age": 0.5,
    "marker": 0.7,
}


@validate_params(
    {
        "n_patients": [Interval(Integral, 2, None, closed="left")],
        "shape": ["array-like"],
        "folder": [str, PathLike, None],
        "site_shortcut": [Interval(Real, -1, 1, closed="both")],
        "missing_rate": [Interval(Real, 0, 1, closed="left")],
        "random_state": [Integral, np.random.Generator, None],
    },
    prefer_skip_nested_validation=True,
)
def make_multimodal_cohort(
    n_patients: int = 400,
    *,
    shape: Sequence[int] = (16, 16, 16),
    folder: str | Path | None = None,
    site_shortcut: float = 0.0,
    missing_rate: float = 0.0,
    random_state: int | np.random.Generator | None = None,
) -> Bunch:
    """Make phantoms with lesions, a clinical table, genes in pathways, and an outcome.

    The log odds of the outcome are linear in age, a blood marker, the size of a
    lesion, the activity of one pathway, and the product of the last two. The five
    genes of that pathway are the drivers. Two sites leave their mark on every
    modality: a brightness gradient in the scans, an offset in ``albumin``, and a
    batch effect on ten genes. The site has no effect on the outcome.

    Parameters
    ----------
    n_patients : int, default=400
        Number of patients.
    shape : tuple of three ints, default=(16, 16, 16)
        Voxels along the right, anterior and superior axes.
    folder : str or Path, default=None
        A new or empty folder for ``participants.tsv`` and ``<patient>/scan.nii.gz``.
        By default the scans stay in memory.
    site_shortcut : float, default=0.0
        How the patients are referred: a share ``(1 + site_shortcut) / 2`` of those
        with the outcome go to site B, and of the others to site A. A negative value
        reverses the shortcut.
    missing_rate : float, default=0.0
        Probability that a patient lacks the scan, the genes or the marker, each.
    random_state : int or numpy.random.Generator, default=None
        Seed of the patients. Genes, pathways and effects are the same in all cohorts.

    Returns
    -------
    sklearn.utils.Bunch
        ``frame`` is indexed by patient, with ``scan``, ``age``, ``sex``, ``marker``,
        ``albumin``, ``site``, the gene columns and ``outcome`` (0 or 1). ``genes``
        lists the gene columns: ``_rna`` for 60 genes, and ``_cnv`` and ``_mut`` for
        some. ``gene_graph`` puts the genes in 12 pathways.

        ``truth`` holds the ``effects``, the ``drivers``, their ``pathway`` and, by
        patient, ``log_odds``, ``lesion_size`` and pathway ``activity`` (both standard
        normal) and ``masks`` (a boolean array).

    Examples
    --------
    >>> from skdtm.datasets import make_multimodal_cohort
    >>> cohort = make_multimodal_cohort(20, random_state=0)
    >>> cohort.gene_graph, cohort.truth.pathway
    (<GeneGraph: 60 genes, 12 pathways, 60 edges>, 'pathway 04')
    """
    shape = phantom.check_shape(shape)
    phantom.check_folder(folder)
    rng = np.random.default_rng(random_state)
    index = phantom.patient_index(n_patients)

    size, age, marker = rng.standard_normal((3, n_patients))
    activities = rng.standard_normal((n_patients, N_PATHWAYS))
    activity = activities[:, 3]
    causes = np.column_stack([size, activity, size * activity, age, marker])
    log_odds = causes @ list(EFFECTS.values())
    outcome = rng.random(n_patients) < expit(log_odds)
    at_b = outcome == (rng.random(n_patients) < (1 + site_shortcut) / 2)

    clinical = {
        "age": np.clip(64 + 11 * age, 20, 100).round().astype(int),
        "sex": rng.choice(["F", "M"], n_patients),
        "marker": (5 + marker).round(2),
        "albumin": (rng.normal(40, 2, n_patients) + 4 * at_b).round(1),
        "site": np.where(at_b, "B", "A"),
    }
    genes, graph = _draw_genes(activities, at_b, rng)
    radii = np.clip(0.3 + 0.07 * size, 0.1, 0.5)
    masks = np.stack(
        [phantom.ellipsoid(shape, phantom.draw_lesion_centre(rng), r) for r in radii]
    )
    gradient = np.linspace(0.9, 1.1, shape[2], dtype=np.float32)
    images = (
        (phantom.draw_brain(shape, rng) + np.float32(110) * mask)
        * (gradient if b else 1)
        for mask, b in zip(masks, at_b, strict=True)
    )
    scans = phantom.store_scans(images, "scan", index, folder)

    table = pd.DataFrame({**clinical, **genes, "outcome": outcome.astype(int)}, index)
    no_scan, no_genes, no_marker = rng.random((3, n_patients)) < missing_rate
    table.loc[no_genes, list(genes)] = np.nan
    table.loc[no_marker, "marker"] = np.nan
    if folder is not None:
        for path in scans[no_scan]:
            Path(path).unlink()
    phantom.store_table(table, folder)
    truth = Bunch(
        effects=pd.Series(EFFECTS),
        drivers=graph.genes[3 * PATHWAY_SIZE : 4 * PATHWAY_SIZE],
        pathway=graph.pathways[3],
        log_odds=pd.Series(log_odds, index),
        lesion_size=pd.Series(size, index),
        activity=pd.Series(activity, index),
        masks=masks,
    )
    frame = pd.concat([scans.mask(no_scan), table], axis=1)
    return Bunch(frame=frame, genes=list(genes), gene_graph=graph, truth=truth)


def _draw_genes(
    activities: np.ndarray, at_b: np.ndarray, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], GeneGraph]:
    """Draw expression around each pathway's activity, and a few other values."""
    pathway = np.repeat(np.arange(N_PATHWAYS), PATHWAY_SIZE)
    names = [f"G{g + 1:02d}" for g in range(len(pathway))]
    expression = 8 + activities[:, pathway] + rng.normal(size=(len(at_b), len(names)))
    expression[:, -2 * PATHWAY_SIZE :] += 2 * at_b[:, None]
    columns = {f"{name}_rna": expression[:, g].round(3) for g, name in enumerate(names)}
    for g in range(0, len(names), 2 * PATHWAY_SIZE - 2):
        copies = 0.5 * activities[:, pathway[g]] + rng.normal(0, 0.7, len(at_b))
        columns[f"{names[g]}_cnv"] = copies.round().clip(-2, 2)
        columns[f"{names[g]}_mut"] = (rng.random(len(at_b)) < 0.15).astype(float)
    return columns, GeneGraph.from_pathways(
        [f"pathway {p + 1:02d}" for p in pathway], names
    )
