"""Peak memory of one epoch on BraTS-sized scans, for cohorts of growing size.

Each patient has four distinct 240×240×155 files, 71 MB in all, in a temporary
folder. Each cohort is fitted in a new process, whose whole peak is reported.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np

from skdtm.datasets import make_glioma_cohort
from skdtm.io import read_brats

SEQUENCES = ["t1", "t1ce", "t2", "flair"]


def write_cases(folder, n_patients, shape):
    """Write shifted copies of one phantom, which no cache can take for each other."""
    with tempfile.TemporaryDirectory() as scratch:
        frame = make_glioma_cohort(2, shape=shape, folder=scratch, random_state=0).frame
        for name in SEQUENCES:
            volume = nib.load(frame[name].iloc[0]).get_fdata().astype(np.int16)
            for i in range(n_patients):
                shifted = np.roll(volume, divmod(i, 12), axis=(0, 1))
                path = Path(folder) / f"Case_{i:03d}_{name}.nii"
                nib.Nifti1Image(shifted, np.eye(4)).to_filename(path)


def peak_gb(folder, n_patients, shape, conv):
    from skdtm import SurvivalCNNRegressor

    table = make_glioma_cohort(n_patients, sequences=[], random_state=0)
    X = read_brats(folder)[:n_patients].assign(age=table.frame["age"].to_numpy())
    half = tuple((side + 1) // 2 for side in shape)
    SurvivalCNNRegressor(
        SEQUENCES, conv=conv, image_shape=half, max_epochs=1, cross_fit=0, verbose=0
    ).fit(X, table.target)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="run in a few seconds")
    parser.add_argument("--patients", type=int, nargs="+", default=[20, 100, 160])
    parser.add_argument("--conv", choices=["3d", "2d"], default="3d")
    args = parser.parse_args()
    sizes, shape = (
        ([20], (24, 24, 15)) if args.small else (args.patients, (240, 240, 155))
    )
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        pool.submit(write_cases, folder, max(sizes), shape).result()
        for n_patients in sizes:
            peak = pool.submit(peak_gb, folder, n_patients, shape, args.conv).result()
            print(f"{n_patients:4d} patients: peak {peak:.2f} GB", flush=True)
