"""Read, reorient, resample and z-score 100 BraTS-sized files, cold, beside MONAI."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import torch
from _harness import arguments, compare
from monai import transforms
from monai.data import CacheDataset

from skdtm.io import ScanLoader
from skdtm.io.scans._cache import clear_cache


def write_scans(folder, n_files, shape, cropped):
    """Write heads like those of BraTS: int16, LPS, gzipped, with noisy tissue."""
    rng = np.random.default_rng(0)
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    paths = [folder / f"{shape[0]}-{cropped}-{i}.nii.gz" for i in range(n_files)]
    for i, path in enumerate(paths):
        if i >= 2:  # neither reader takes a shortcut for a copy
            shutil.copy(paths[i % 2], path)
            continue
        brain = (x / 0.6) ** 2 + (y / 0.75) ** 2 + (z / 0.88) ** 2 < 1
        tumour = (x - 0.2) ** 2 + (y + 0.3 * i) ** 2 + z**2 < 0.04
        noise = rng.normal(0, 25, shape)
        outside = 0 if cropped else np.abs(noise)
        voxels = np.where(brain, 400 + 100 * y + 300 * tumour + noise, outside)
        nib.save(nib.Nifti1Image(voxels.astype("i2"), np.diag([-1, -1, 1, 1])), path)
    return paths


def make_cold(paths):
    """Drop the files from the operating system's cache."""
    if hasattr(os, "posix_fadvise"):
        for path in paths:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def ours(paths, shape):
    clear_cache()
    make_cold(paths)
    scans = pd.DataFrame({"t1": paths})
    stack = ScanLoader(shape).fit(scans).load(scans)
    for row in range(len(stack)):
        stack[row]  # normalisation is applied as each scan is served
    return stack


def monai(paths, shape, mode, threads):
    make_cold(paths)
    torch.set_num_threads(1)  # a file for each thread is its fastest setting
    steps = [
        transforms.LoadImage(ensure_channel_first=True),
        transforms.Orientation("RAS", labels=(("L", "R"), ("P", "A"), ("I", "S"))),
        transforms.Resize(shape, mode=mode),
        transforms.NormalizeIntensity(),
    ]
    dataset = CacheDataset(
        paths, transforms.Compose(steps), num_workers=threads, progress=False
    )
    return [scan.numpy() for scan in dataset]


def agree(ours, theirs):
    """Resampling kernels differ at edges, so compare by correlation."""
    pairs = ((ours[row], scan) for row, scan in enumerate(theirs))
    return all(np.corrcoef(a.ravel(), b.ravel())[0, 1] > 0.98 for a, b in pairs)


def race(title, paths, shape, threads):
    peers = {
        f"MONAI, {mode}": partial(monai, paths, shape, mode, threads)
        for mode in ("area", "trilinear")
    }
    work = partial(ours, paths, shape)
    compare(title, work, peers, agree=agree, target=1.5, repeats=2)


def main():
    args = arguments(__doc__)
    native = (96, 96, 62) if args.small else (240, 240, 155)
    cases = [
        ("skull-stripped", 100, True, (120, 120, 78)),
        ("noisy background", 20, False, (77, 77, 50)),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, n_files, cropped, shape in cases:
            if args.small:
                n_files, shape = 4, (48, 48, 31)
            paths = write_scans(Path(folder), n_files, native, cropped)
            if hasattr(os, "sync"):
                os.sync()  # pages not yet written cannot be dropped
            title = f"Reading {n_files} scans of {native} onto {shape}, {name}"
            race(title, paths, shape, args.threads)


if __name__ == "__main__":
    main()
