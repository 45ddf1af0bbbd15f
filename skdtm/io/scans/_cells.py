"""What a cell of a scan column may hold: a path, or a scan in memory."""

import functools
import itertools
import os
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from nibabel.analyze import AnalyzeHeader
from nibabel.arrayproxy import ArrayProxy
from nibabel.nifti1 import Nifti1Header
from nibabel.spatialimages import SpatialImage
from numpy.typing import ArrayLike

from skdtm.exceptions import ScanError

__all__ = ["scan_column"]

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
PAIR_SUFFIXES = (".hdr", ".img", ".hdr.gz", ".img.gz")
DICOM_SUFFIXES = (".zip", ".dcm")
SCAN_SUFFIXES = (
    *(".nii", ".nii.gz", ".mgz", ".mgh"),
    *(*PAIR_SUFFIXES, *PICTURE_SUFFIXES, *DICOM_SUFFIXES),
)
MAX_FILES = 50_000


@dataclass(frozen=True)
class Space:
    """What an image declares about its world, in NIfTI's codes.

    It is not `oriented` if its affine is only nibabel's default.
    """

    units: int = 0
    qform_code: int = 0
    sform_code: int = 0
    oriented: bool = True
    qform: np.ndarray | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, image: Any) -> "Space":
        """Read it from a nibabel image."""
        header, affine = image.header, image.affine
        if affine is None or not isinstance(header, AnalyzeHeader):
            return cls()
        own = not np.allclose(affine, header.get_best_affine())
        if not isinstance(header, Nifti1Header):
            matrix = getattr(image.file_map.get("mat"), "filename", None)  # SPM's
            return cls(oriented=own or bool(matrix and Path(matrix).exists()))
        if own:  # changed in memory, where nibabel has yet to update the header
            return cls(int(header["xyzt_units"]), sform_code=2)
        return cls.declared(header)

    @classmethod
    def declared(cls, header: Nifti1Header) -> "Space":
        """Read it from a NIfTI header."""
        codes = int(header["qform_code"]), int(header["sform_code"])
        qform = header.get_qform(coded=True)[0]
        return cls(int(header["xyzt_units"]), *codes, any(codes), qform)

    @property
    def unit(self) -> int:
        """The code of the unit of length."""
        return self.units % 8

    @property
    def world(self) -> int:
        """The code of the space that the affine leads to."""
        return self.sform_code or self.qform_code


@dataclass(frozen=True, eq=False, repr=False)
class ArrayScan:
    """A handle to one scan in memory, which pandas treats as a single cell."""

    voxels: Any  # an array, or nibabel's proxy for one
    affine: np.ndarray | None = None
    space: Space = Space()

    def __repr__(self) -> str:
        return f"<scan {'x'.join(map(str, self.voxels.shape))}>"


Scan = Path | ArrayScan


def scan_column(array: ArrayLike, affine: ArrayLike | None = None) -> np.ndarray:
    """Make a table column of scans that are already in memory.

    Parameters
    ----------
    array : array-like of shape (n_scans, x, y, z) or (n_scans, x, y)
        The voxels, which are not copied.
    affine : array-like of shape (4, 4), default=None
        Voxel indices to world millimetres, shared by all scans. Without it the
        axes are taken to run right, anterior and superior, and each scan to fill
        the model's field of view.

    Returns
    -------
    ndarray of shape (n_scans,)
        Light handles, to assign to a DataFrame column. Each pickles only its own
        scan.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> X = pd.DataFrame({"dwi": scan_column(np.zeros((2, 8, 8, 4))), "age": [61, 74]})
    >>> X["dwi"].iloc[0]
    <scan 8x8x4>
    """
    voxels = np.asarray(array)
    if voxels.ndim not in (3, 4) or voxels.dtype.kind not in "biuf":
        raise ScanError(
            "scan_column needs real numbers of shape (n_scans, x, y, z) or (n_scans, "
            f"x, y), but got {voxels.dtype} of shape {voxels.shape}. Make one column "
            "for each channel."
        )
    matrix = None if affine is None else np.array(affine, dtype=float)
    if matrix is not None and matrix.shape != (4, 4):
        raise ScanError(f"affine must have shape (4, 4), but has {matrix.shape}.")
    return np.array([ArrayScan(scan, matrix) for scan in voxels], dtype=object)


def has_no_scan(cell: Any) -> bool:
    """Tell whether a cell names no scan."""
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def is_scan_column(column: pd.Series) -> bool:
    """Tell whether any cell of a column is a scan or the path of one."""
    if column.dtype.kind != "O":
        return False
    return any(
        isinstance(cell, ArrayScan | SpatialImage | os.PathLike)
        or (isinstance(cell, str) and is_scan_path(cell.strip()))
        for cell in column.to_numpy()
    )


def is_scan_path(text: str) -> bool:
    """Tell whether text is named like a scan file, or is the path of a folder."""
    if text.lower().endswith(SCAN_SUFFIXES):
        return True
    # A bare word is an ID or a category, even if a folder here is called so.
    is_path = ("/" in text or os.sep in text) and bool(text.strip("./\\~"))
    return is_path and os.path.isdir(os.path.expanduser(text))  # noqa: PTH111, PTH112


def as_scan(cell: Any) -> Scan:
    """Turn a cell that is not missing into an absolute path or a handle."""
    if isinstance(cell, ArrayScan):
        return cell
    if isinstance(cell, SpatialImage):
        return ArrayScan(voxels_of(cell), cell.affine, Space.of(cell))
    if isinstance(cell, str | os.PathLike):
        return _path(os.fspath(cell)).expanduser().absolute()
    raise ScanError(
        f"holds a value of type {type(cell).__name__}; give the path of a file, or "
        "wrap arrays with skdtm.io.scan_column"
    )


@functools.lru_cache(maxsize=MAX_FILES)
def _path(text: str) -> Path:
    return Path(text.strip())


def voxels_of(image: Any) -> Any:
    """Return an image's array or proxy, right even if `vox_offset` is 0."""
    return past_header(image.dataobj, image.header)


def past_header(data: Any, header: Any) -> Any:
    """Move a proxy that would read the header as voxels."""
    single = isinstance(header, Nifti1Header) and header.is_single
    if single and isinstance(data, ArrayProxy) and data.offset == 0:
        layout = (
            data.shape,
            data.dtype,
            header.single_vox_offset,
            data.slope,
            data.inter,
        )
        return ArrayProxy(data.file_like, layout)
    return data


@functools.lru_cache(maxsize=MAX_FILES)
def bval_of(path: Path) -> Path:
    """Return where the b-values of a NIfTI file would be."""
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).with_suffix(
        ".bval"
    )


def scan_key(cell: Any) -> Hashable:
    """Return a value that cells naming the same scan share, or None if missing."""
    if has_no_scan(cell):
        return None
    try:
        scan = as_scan(cell)
    except ScanError:
        return None  # `ScanLoader` reports it, with the patient and the column
    return os.path.realpath(scan) if isinstance(scan, Path) else scan_state(scan)


def scan_state(scan: Scan) -> Hashable:
    """Return a value that changes whenever the scan does."""
    if isinstance(scan, ArrayScan):
        affine = None if scan.affine is None else scan.affine.tobytes()
        file = getattr(scan.voxels, "file_like", None)
        if isinstance(scan.voxels, ArrayProxy) and isinstance(file, str):
            return *_stored(scan.voxels, _file_state(file)), affine, scan.space
        return *_content(scan.voxels), affine, scan.space
    if scan.is_dir():
        return _folder_state(scan)
    files = [scan, *filter(Path.exists, [bval_of(scan)])]
    if scan.name.lower().endswith(PAIR_SUFFIXES):
        # Header, voxels and SPM's orientation matrix lie in separate files.
        stem = scan.with_suffix("").stem if scan.suffix.lower() == ".gz" else scan.stem
        suffixes = [*PAIR_SUFFIXES, ".mat"]
        suffixes += [suffix.upper() for suffix in suffixes]
        files += filter(Path.exists, (scan.with_name(stem + s) for s in suffixes))
    return tuple(map(_file_state, files))


def _content(data: Any) -> tuple[Hashable, ...]:
    voxels = np.ascontiguousarray(data)
    return xxhash.xxh3_128_digest(voxels.data), voxels.shape, voxels.dtype.str


@functools.lru_cache(maxsize=MAX_FILES)
def _stored(proxy: ArrayProxy, state: Hashable) -> tuple[Hashable, ...]:
    """Unpack a loaded image's file once, while that is in this `state`."""
    return _content(proxy)


def _folder_state(folder: Path) -> Hashable:
    # Every fold asks again, and pathlib would take five times as long.
    paths = (
        f"{root}{os.sep}{name}"
        for root, folders, names in os.walk(folder)
        for name in folders + names
    )
    files = sorted(itertools.islice(paths, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise ScanError(
            f"is a folder beyond the limit of {MAX_FILES:,} files; give one series"
        )
    states = repr([_file_state(file) for file in files])
    return str(folder), xxhash.xxh3_128_digest(states.encode())


def _file_state(path: Path | str) -> Hashable:
    stat = os.stat(path)  # noqa: PTH116
    # A second write within one tick of the file system's clock would leave the
    # same times, so a file that new is read only after the tick has passed.
    tick = 0.02 if stat.st_ctime_ns % 10**9 else 2.0
    if 0 <= (age := time.time() - stat.st_ctime) < tick:
        time.sleep(tick - age)
    return str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
