import gzip
import pickle
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skdtm.exceptions import ScanError
from skdtm.io import ScanLoader, scan_column
from skdtm.io.scans._cells import is_scan_column, scan_key
from skdtm.io.scans._source import scan_digest

SAVINGS = {
    "plain.nii": nib.Nifti1Image,
    "UPPER.NII.GZ": nib.Nifti1Image,
    "two.nii.gz": nib.Nifti2Image,
    "pair.hdr": nib.Nifti1Pair,
    "zipped.img.gz": nib.Nifti1Pair,
    "spm.img": nib.Spm2AnalyzeImage,
    "analyze.img": lambda v, a: nib.AnalyzeImage(v[::-1], a),
    "free.mgz": nib.MGHImage,
    "free.mgh": nib.MGHImage,
    "scaled.nii": lambda v, a: nib.Nifti1Image(v, a, dtype=np.int16),
    "double.nii": lambda v, a: nib.Nifti1Image(v.astype(float), a),
    "big.nii.gz": lambda v, a: nib.Nifti1Image(v, a, nib.Nifti1Header(endianness=">")),
    "trailing.nii": lambda v, a: nib.Nifti1Image(v[..., None], a),
    "nan.nii": lambda v, a: nib.Nifti1Image(np.where(v == 0, np.nan, v), a),
    "inf.nii": lambda v, a: nib.Nifti1Image(np.where(v == 0, -np.inf, v), a),
}


@pytest.mark.parametrize("name", SAVINGS)
def test_every_saving_gives_the_clean_array(head, write_scan, load_scans, name):
    path = write_scan(SAVINGS[name](*head), name=name)
    stack = load_scans([write_scan(*head)], [path], normalize=None)
    assert_allclose(stack[0][0], head[0], atol=0.02)
    assert stack.to_source(0, stack[0][0]).shape == head[0].shape


def test_gzip_in_several_members_is_read(head, write_scan, load_scans, tmp_path):
    data = Path(write_scan(*head, name="a.nii")).read_bytes()
    path = tmp_path / "blocks.nii.gz"
    path.write_bytes(gzip.compress(data[:5000]) + gzip.compress(data[5000:]))
    assert_array_equal(load_scans([path], normalize=None)[0][0], head[0])


def test_pictures_are_one_upright_slice(tmp_path, load_scans):
    rows = np.tile(np.arange(10, 170, 10, dtype=np.uint8), (8, 1))
    rows[:4] += 60
    picture, exif = Image.fromarray(rows), Image.Exif()
    exif[0x0112] = 6
    picture.save(tmp_path / "grey.png")
    picture.convert("RGB").save(tmp_path / "colour.jpg", quality=98)
    picture.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif, quality=98)
    picture.resize((32, 16), Image.NEAREST).save(tmp_path / "large.png")
    Image.fromarray(rows.astype(np.uint16) * 200).save(tmp_path / "deep.png")

    stack = load_scans([tmp_path / "grey.png"], normalize=None)
    assert stack.shape == (1, 1, 16, 8, 1)
    assert stack[0][0, -1, -1, 0] == rows[0, -1]
    arrays = load_scans([tmp_path / "grey.png"], tmp_path.iterdir())[:]
    assert_allclose(arrays, arrays[[0] * 5], atol=0.1)
    small = load_scans([tmp_path / "grey.png"], image_shape=(4, 2))
    assert small.grid.shape == (4, 2, 1)


def test_one_error_lists_every_patient_and_cause(head, write_scan, tmp_path):
    voxels, affine = head
    zipped = Path(write_scan(*head)).read_bytes()
    plain = Path(write_scan(*head, name="a.nii")).read_bytes()
    files = {
        "cut.nii.gz": zipped[:-400],
        "cut.nii": plain[:-1],
        "checksum.nii.gz": zipped[:-8] + bytes(4) + zipped[-4:],
        "empty.nii": b"",
        "text.nii": b"not a scan",
        "IM0001": bytes(128) + b"DICM" + bytes(99),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    half = Path(write_scan(nib.Nifti1Pair(*head), name="half.hdr"))
    half.with_suffix(".img").unlink()
    flat = nib.Nifti1Image(voxels, None)
    flat.header.set_sform(np.diag([1, 1, 0, 1]), 1)
    cases = [
        (tmp_path / "cut.nii.gz", "truncated"),
        (tmp_path / "cut.nii", "truncated"),
        (tmp_path / "checksum.nii.gz", "damaged"),
        (tmp_path / "empty.nii", "empty"),
        (tmp_path / "text.nii", "no NIfTI header"),
        (tmp_path / "IM0001", "DICOM file.*dcm2niix"),
        (tmp_path, "folder.*dcm2niix"),
        (half, "both its"),
        (write_scan(np.stack([voxels] * 2, -1), affine), "time series"),
        (write_scan(voxels.astype(np.complex64), affine), "complex"),
        (write_scan(flat), "affine"),
        (None, "no scan"),
        (3.5, "type float"),
        *[(tmp_path / f"gone{i}.nii", "does not exist") for i in range(30)],
    ]
    cells = {f"p{i:02}": cell for i, (cell, _) in enumerate(cases)}
    scans = pd.DataFrame({"dwi": {"sound": write_scan(*head), **cells}})
    for attempt in ScanLoader().fit, ScanLoader().fit(scans[:1]).load:
        with pytest.raises(ScanError, match="43 of 44") as caught:
            attempt(scans)
        assert "sound" not in str(caught.value)
        for patient, (_, cause) in zip(cells, cases, strict=True):
            caught.match(rf"'dwi' of .*{patient}\b.*: .*{cause}")


CAPPED = """
import resource, sys
import pandas as pd, psutil
from skdtm.exceptions import ScanError
from skdtm.io import ScanLoader

memory = psutil.Process().memory_info().vms + 200 * 2**20
seconds = int(sum(psutil.Process().cpu_times()[:2])) + 3
resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
try:
    ScanLoader().fit(pd.DataFrame({"scan": sys.argv[1:]}))
except ScanError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_oversized_headers_are_refused_under_a_memory_and_time_cap(tmp_path):
    zeros = gzip.compress(bytes(2**24)) * 500  # 8 GB once unpacked
    one, two, long = nib.Nifti1Header(), nib.Nifti2Header(), nib.Nifti1Header()
    one.set_data_shape((2000, 2000, 500))
    two.set_data_shape((2**40, 2**40, 2**40))
    long.set_data_shape((4, 4, 4))
    long["vox_offset"] = 2**31
    extension = np.array([1, 2**31 - 1024, 0], "<i4").tobytes()
    starts = {
        "one.nii.gz": one.binaryblock,
        "two.nii.gz": two.binaryblock,
        "long.nii.gz": long.binaryblock + extension,
        "free.mgz": np.array([1, 2000, 2000, 500, 1, 3], ">i4").tobytes(),
    }
    for name, start in starts.items():
        (tmp_path / name).write_bytes(gzip.compress(start) + zeros)
    Image.new("1", (9000, 8)).save(tmp_path / "wide.png")
    command = [sys.executable, "-c", CAPPED, *map(str, tmp_path.iterdir())]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "5 of 5" in output
    assert all("beyond the limit" in line for line in output.splitlines()[1:])


def test_public_test_files_are_read_as_nibabel_reads_them(shared_data, load_scans):
    files = [
        *shared_data.glob("formats/*/*.nii*"),
        *shared_data.glob("formats/*/*.mgz"),
    ]
    assert len(files) == 10
    for path in files:
        image = nib.load(path)
        if image.ndim == 4:
            with pytest.raises(ScanError, match="time series"):
                load_scans([path])
            continue
        expected = np.nan_to_num(nib.as_closest_canonical(image).get_fdata())
        assert_allclose(load_scans([path], normalize=None)[0][0], expected, atol=0.01)
    with pytest.raises(ScanError, match="dcm2niix"):
        load_scans([shared_data / "formats" / "pydicom" / "MR_small.dcm"])


def test_a_handle_pickles_only_its_own_scan():
    voxels = np.random.default_rng(0).random((50, 8, 8, 8))
    column = pd.Series(scan_column(voxels))
    assert len(pickle.dumps(column[3])) < 1.2 * voxels[3].nbytes
    assert scan_key(pickle.loads(pickle.dumps(column[3]))) == scan_key(column[3])
    assert column.map(scan_key).nunique() == 50
    assert is_scan_column(column)
    assert is_scan_column(pd.Series([None, "a/b.nii.gz"]))
    assert not is_scan_column(pd.Series(["left", "right"]))
    with pytest.raises(ScanError, match="one column for each channel"):
        scan_column(np.zeros((2, 2, 4, 4, 4)))


def test_keys_follow_links_and_digests_follow_content(head, write_scan, tmp_path):
    voxels, affine = head
    path = write_scan(*head)
    (tmp_path / "link.nii.gz").symlink_to(path)
    copy = write_scan(voxels[::-1].astype(np.int16), np.diag([-1, 1, 1, 1]), "copy.nii")
    assert scan_key(tmp_path / "link.nii.gz") == scan_key(path) != scan_key(copy)
    assert scan_digest(copy) == scan_digest(path) is not None
    assert scan_digest(write_scan(np.roll(voxels, 1, 0), affine)) != scan_digest(path)
    assert scan_digest(write_scan(0 * voxels, affine)) is None
    for missing in None, np.nan, pd.NA, " ":
        assert scan_key(missing) is scan_digest(missing) is None
