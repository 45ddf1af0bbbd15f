import runpy
import shutil
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import nibabel as nib
import pytest

from skdtm.datasets import make_glioma_cohort
from skdtm.exceptions import DataWarning

EXAMPLE = Path(__file__).parents[1] / "examples" / "glioma_survival.py"


def test_example_runs_on_a_brats_folder(tmp_path, monkeypatch, capsys):
    shape = (16, 16, 10)
    cohort = make_glioma_cohort(
        41, shape=shape, folder=tmp_path / "raw", random_state=0
    )
    brats, lines = tmp_path / "brats", ["Brats20ID,Age,Survival_days"]
    for case, row in cohort.frame.iterrows():
        (brats / case).mkdir(parents=True)
        for kind in ("t1", "t1ce", "t2", "flair", "seg"):
            shutil.move(row[kind], brats / case / f"{case}_{kind}.nii.gz")
        days = f"{row.time:.0f}" if row.event else f"ALIVE ({row.time:.0f} days later)"
        lines.append(f"{case},{row.age},{days}")
    (brats / "survival_info.csv").write_text("\n".join(lines[:-1]))

    monkeypatch.setattr(sys, "argv", ["", str(brats), "--small", f"--out={tmp_path}"])
    with pytest.warns(DataWarning, match="sub-041"):
        runpy.run_path(str(EXAMPLE))
    plt.close("all")
    censored = (~cohort.target["event"][:40]).sum()
    assert f"40 patients, of whom {censored} are censored" in capsys.readouterr().out
    assert nib.load(tmp_path / "shap.nii.gz").shape == shape
