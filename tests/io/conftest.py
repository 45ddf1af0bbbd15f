import itertools

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from skdtm.io import ScanLoader
from skdtm.io.scans import _source as _scan_source


@pytest.fixture
def head():
    """An asymmetric phantom, and its affine with anisotropic voxels."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in (20, 24, 12)), indexing="ij")
    brain = np.clip(1 - (x / 0.7) ** 2 - (y / 0.8) ** 2 - (z / 0.8) ** 2, 0, None)
    lesion = np.exp(-((x - 0.3) ** 2 + (y + 0.2) ** 2 + (z - 0.2) ** 2) / 0.08)
    voxels = np.rint(400 * brain * (1 + 2 * lesion)).astype(np.float32)
    return voxels, nib.affines.from_matvec(np.diag([2.0, 2, 4]), [-17, -30, -11])


@pytest.fixture
def write_scan(tmp_path):
    """Save voxels with an affine, or an image, and return the path."""
    numbers = itertools.count()

    def write(voxels, affine=None, name=None):
        path = tmp_path / (name or f"scan{next(numbers)}.nii.gz")
        if isinstance(voxels, np.ndarray):
            affine = np.eye(4) if affine is None else affine
            voxels = nib.Nifti1Image(voxels, affine, dtype=voxels.dtype)
        nib.save(voxels, path)
        return str(path)

    return write


@pytest.fixture
def load_scans():
    """Fit a loader to one column of scans, and load those or some others."""

    def load(training, others=None, mask=None, **settings):
        fitted, loaded = (
            pd.DataFrame({"scan": pd.Series(list(cells), dtype=object)})
            for cells in (training, training if others is None else others)
        )
        return ScanLoader(**settings).fit(fitted, mask).load(loaded, mask)

    return load


@pytest.fixture
def decoded(monkeypatch):
    """The scans whose voxels have been read, once for each reading."""
    scans, read = [], _scan_source.read_voxels

    def counting(scan, header):
        scans.append(scan)
        return read(scan, header)

    monkeypatch.setattr(_scan_source, "read_voxels", counting)
    return scans
