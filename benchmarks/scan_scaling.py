"""Time and memory of reading 400 and 4,000 scans, and of one epoch's batches.

Each scan is 128 x 128 x 28, so the larger cohort is 7.3 GB and overflows the cache.
"""

import shutil
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from _harness import arguments, measure

from skdtm.io import ScanLoader
from skdtm.io.scans._cache import clear_cache


def write_scans(folder, n_files):
    x, y, z = np.meshgrid(
        *(np.linspace(-1, 1, n) for n in (128, 128, 28)), indexing="ij"
    )
    tissue = np.random.default_rng(0).normal(400, 25, x.shape)
    voxels = (tissue * (x**2 + y**2 + z**2 < 0.6)).astype(np.int16)
    first = folder / "first.nii.gz"
    nib.save(nib.Nifti1Image(voxels, np.diag([-1.8, 1.8, 5, 1])), first)
    return [shutil.copy(first, folder / f"{i}.nii.gz") for i in range(n_files)]


def report(scans):
    def work():
        stack = ScanLoader().fit(scans).load(scans)
        start = time.perf_counter()
        order = np.random.default_rng(0).permutation(len(stack))
        for rows in np.array_split(order, len(stack) // 6):
            stack[rows]
        return time.perf_counter() - start

    clear_cache()
    result = measure(work)
    print(
        f"{len(scans):5} scans: read in {result.seconds - result.answer:5.1f} s, "
        f"batches of one epoch in {result.answer:5.2f} s, peak {result.peak_mb:.0f} MB"
    )


if __name__ == "__main__":
    sizes = (6, 60) if arguments(__doc__).small else (400, 4000)
    with tempfile.TemporaryDirectory() as folder:
        cohort = pd.DataFrame({"dwi": write_scans(Path(folder), sizes[-1])})
        for size in sizes:
            report(cohort[:size])
