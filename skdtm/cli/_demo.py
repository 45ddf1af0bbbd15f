"""A whole study on brain phantoms, whose true odds ratios are known."""

import filecmp
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from skdtm.cli._output import check_outputs
from skdtm.datasets import make_stroke_cohort
from skdtm.exceptions import DataError
from skdtm.io import read_cohort
from skdtm.models import DTMClassifier
from skdtm.study import REPORT, describe_study, evaluate

_TABLE = "participants.tsv"
# The viewer shows the scans, in which a brain is plain to see; the models need less.
_SCAN, _GRID = (40, 48, 32), (20, 24, 16)
_FILTERS = (16, 16, 32, 32)


def run_demo(out: Path, n_patients: int, n_jobs: int | None) -> Iterator[str]:
    """Cross-validate a model of scans and table beside its baselines, and report."""
    check_outputs([out / REPORT], [])
    folder = out / "cohort"
    planted = _write_cohort(folder, n_patients)
    yield f"They are in {folder}. Cross-validating...\n"

    cohort = read_cohort(folder / _TABLE, images={"dwi": "{participant_id}/dwi.nii.gz"})
    X, y = cohort[["dwi", "age", "sex", "nihss"]], cohort["poor_outcome"]
    models = {"combined": DTMClassifier("dwi", image_shape=_GRID, backbone=_FILTERS)}
    study = evaluate(models, X, y, cv=5, n_jobs=n_jobs, out=out, n_scans=12)

    yield from describe_study(study)
    truth = ", ".join(f"{term} {ratio:.3f}" for term, ratio in planted.items())
    yield f"Planted, for patients with lesions of one size: {truth}"
    study.to_html(out / REPORT, title="Stroke outcome in brain phantoms", scans=True)
    yield f"\nOpen {out / REPORT} for the report, with scans and maps."


def _write_cohort(folder: Path, n_patients: int) -> pd.Series:
    """Write the phantoms unless they are there; return the planted odds ratios."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch) / "cohort"
        truth = make_stroke_cohort(
            n_patients, shape=_SCAN, folder=draft, random_state=0
        ).truth
        table = folder / _TABLE
        if not folder.exists():
            draft.rename(folder)
        elif not (
            table.is_file() and filecmp.cmp(table, draft / _TABLE, shallow=False)
        ):
            raise DataError(f"{folder} holds other data. Choose another --out.")
    return truth.odds_ratios
