"""The rows of a delimited file or workbook, as text."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import chardet
import clevercsv

from skdtm.exceptions import DataError, listing

MAX_BYTES = 500 * 10**6
MAX_CELLS = 50 * 10**6
MAX_ROWS = 2 * 10**6
MAX_COLUMNS = 100_000
SEARCHED_ROWS = 40

# A table has too few words to tell the other code pages from these.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".sav", ".dta", ".rds", ".sas7bdat"}

Row = tuple[int, list[str]]


class SheetRows:
    """Iterates over a file's non-blank rows, numbered as a spreadsheet shows them.

    `separator` is None for a workbook. Its numbers are written with `decimal`, and
    its default sheet is the first with the `expected` column names. `guessed` tells,
    once reading has begun, whether the text was taken for Windows-1252.
    """

    def __init__(
        self,
        path: Path,
        sheet: str | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        expected: Collection[str] = (),
    ) -> None:
        self.separator: str | None = None
        self.guessed = False
        suffix = path.suffix.lower()
        if suffix in (".xlsx", ".xlsm"):
            self._rows = _checked_workbook(path, sheet, expected, decimal or ".")
        else:
            self._rows = self._delimited_rows(path, separator, encoding)

    def __iter__(self) -> Iterator[Row]:
        cells = 0
        try:
            for number, row in enumerate(self._rows, 1):
                cells += len(row)
                check_size(number, len(row), cells)
                if any(map(str.strip, row)):
                    yield number, row
        except FileNotFoundError:
            raise DataError("there is no such file.") from None
        except _DAMAGE as error:
            raise DataError(f"the file cannot be read ({error}).") from None

    def _delimited_rows(
        self, path: Path, separator: str | None, encoding: str | None
    ) -> Iterator[list[str]]:
        data = _unpack(path)
        if encoding is None:
            found = chardet.detect(
                data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS
            )
            encoding = found["encoding"]
            self.guessed = encoding == "Windows-1252"
        data = _as_utf8(data, encoding)
        lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
        self.separator = separator or _sniff(lines)
        n_lines = max(data.count(b"\n"), data.count(b"\r"))
        check_size(n_lines, 0, n_lines + data.count(self.separator.encode()))
        lines.seek(0)
        # The reader takes a quote left open for one long cell; this row exposes it.
        reader = csv.reader(
            chain(lines, ["\0"]), delimiter=self.separator, skipinitialspace=True
        )
        number = 0
        try:
            for row in reader:
                if row == ["\0"]:
                    return
                if row and row[-1].endswith("\0"):
                    raise csv.Error
                number += 1
                yield row
        except csv.Error:
            raise DataError(
                f"row {number + 1} opens a quotation mark that is never closed."
            ) from None


def check_size(rows: int, columns: int, cells: int) -> None:
    """Refuse a table beyond the limits."""
    if rows > MAX_ROWS or columns > MAX_COLUMNS or cells > MAX_CELLS:
        raise DataError(
            f"the table exceeds the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} "
            f"columns or {MAX_CELLS:,} cells. Keep only the part that you need."
        )


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(
            f"unpacked, the file exceeds the limit of {MAX_BYTES // 10**6} MB. Keep "
            "only the part that you need."
        )


def _unpack(path: Path) -> bytes:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise DataError(f"{path.suffix} files cannot be read. Save it as xlsx or CSV.")
    _check_bytes(path.stat().st_size)
    if path.suffix.lower() != ".zip":
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        _check_bytes(len(data))
        return data
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not Path(member.filename).name.startswith(".")
        ]
        if len(members) != 1:
            names = listing(member.filename for member in members) or "nothing"
            raise DataError(f"the archive must hold one table, but holds {names}.")
        _check_bytes(members[0].file_size)
        try:
            return archive.read(members[0])
        except RuntimeError as error:  # a password, or an unknown compression
            raise DataError(f"unpack the archive first ({error}).") from None


def _as_utf8(data: bytes, encoding: str | None) -> bytes:
    try:
        text = data.decode(encoding or "utf-8")
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"this cannot be read as text ({error}). Save it as CSV UTF-8 or xlsx, or "
            "give its encoding."
        ) from None
    return text.replace("\0", "").removeprefix("\ufeff").encode()


def _sniff(lines: IO[str]) -> str:
    filled = (line.rstrip("\r\n")[:2000] for line in lines if line.strip())
    sample = "\n".join(islice(filled, 100))
    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|"))
    if dialect is None:
        raise DataError("it is unclear what separates the columns. Give the separator.")
    return dialect.delimiter or ","


def _checked_workbook(
    path: Path, sheet: str | None, expected: Collection[str], decimal: str
) -> Iterator[list[str]]:
    from skdtm.io.tables._workbook import workbook_rows  # openpyxl is slow to import

    with zipfile.ZipFile(path) as archive:
        _check_bytes(sum(member.file_size for member in archive.infolist()))
    yield from workbook_rows(path, sheet, expected, SEARCHED_ROWS, decimal)
