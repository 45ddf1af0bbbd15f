"""Choose the reader for a file, and name what keeps it from being read."""

import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from python_calamine import CalamineError

from skdtm.exceptions import DataError
from skdtm.io.tables._delimited import read_text, split_cells
from skdtm.io.tables._sheet import Sheet, check_bytes
from skdtm.io.tables._workbook import WORKBOOKS, read_workbook

_DAMAGE = OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError


def read_sheet(
    path: Path,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    expected: Collection[str] = (),
) -> Sheet:
    """Read a workbook or a delimited file."""
    suffix = path.suffix.lower()
    if suffix in (".rds", ".sas7bdat"):
        raise DataError(f"{suffix} files cannot be read. Save it as xlsx or CSV.")
    if suffix in WORKBOOKS:
        return read_workbook(path, sheet, expected, decimal or ".")
    return split_cells(read_text(path, encoding), separator)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn an absent, oversized or damaged file into a DataError."""
    try:
        check_bytes(path.stat().st_size)
        yield
    except FileNotFoundError:
        raise DataError("there is no such file.") from None
    except (*_DAMAGE, CalamineError) as error:
        raise DataError(f"the file cannot be read ({error}).") from None
