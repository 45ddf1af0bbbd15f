"""The text of a file, and its cells where a separator divides them."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import clevercsv
import numpy as np
import pandas as pd

from skdtm.exceptions import DataError, listing
from skdtm.io.tables._sheet import MAX_BYTES, Sheet, check_bytes, check_size

# A table has too few words to tell the other code pages from these.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return a file's text, in which every line ends with a line feed."""
    data = _unpack(path)
    encoding = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)[
            "encoding"
        ]
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8").read()
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"this cannot be read as text ({error}). Save it as CSV UTF-8 or xlsx, or "
            "give its encoding."
        ) from None
    text = text.replace("\0", "").removeprefix("\ufeff")
    return text if text.endswith("\n") else text + "\n"


def split_cells(text: str, separator: str | None = None) -> Sheet:
    """Split text into rows and cells; by default the separator is detected."""
    check_size(text.count("\n"), 0)
    separator = separator or _sniff(text)
    if not separator.isascii():  # pandas splits at one byte only
        sheet = split_cells(text.replace(separator, "\x1f"), "\x1f")
        sheet.cells = np.frompyfunc(str.replace, 3, 1)(sheet.cells, "\x1f", separator)
        return sheet
    widths = _widths(text, separator)
    check_size(len(widths), widths.max())
    frame = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=separator,
        names=range(widths.max()),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )
    return Sheet(frame.to_numpy(), widths, separator)


def _widths(text: str, separator: str) -> np.ndarray:
    """Count each row's cells, since pandas pads a short row without a word."""
    start = f"([\n{re.escape(separator)}]) *"
    text = "\n" + text
    if '"' in text:
        text = re.sub(start + r'"[^"]*+(?:""[^"]*+)*+"', r"\1x", text)
        if opened := re.search(start + '"', text):
            row = text.count("\n", 0, opened.end())
            raise DataError(f"row {row} opens a quotation mark that is never closed.")
    if separator == " ":
        text = re.sub(start, r"\1", text)
    return np.array([line.count(separator) + 1 for line in text.split("\n")[1:-1]])


def _sniff(text: str) -> str:
    lines = (line[0][:2000] for line in re.finditer(r"(?m)^.*?\S.*", text))
    sample = "\n".join(islice(lines, 100))
    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|"))
    if dialect is None:
        raise DataError("it is unclear what separates the columns. Give the separator.")
    return dialect.delimiter or ","


def _unpack(path: Path) -> bytes:
    if path.suffix.lower() != ".zip":
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        check_bytes(len(data))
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
        check_bytes(members[0].file_size)
        try:
            return archive.read(members[0])
        except RuntimeError as error:  # a password, or an unknown compression
            raise DataError(f"unpack the archive first ({error}).") from None
