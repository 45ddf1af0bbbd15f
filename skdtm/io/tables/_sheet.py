"""A file's cells as text, before anything is known about them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from skdtm.exceptions import DataError

MAX_BYTES = 500 * 10**6
MAX_CELLS = 50 * 10**6
MAX_ROWS = 2 * 10**6
MAX_COLUMNS = 100_000
SEARCHED_ROWS = 40

Row = tuple[int, list[str]]


@dataclass
class Sheet:
    """Rows of text, padded with blanks; `separator` is None for a workbook."""

    cells: np.ndarray
    widths: np.ndarray
    separator: str | None = None

    def row(self, i: int) -> list[str]:
        """List the cells that a row has in the file."""
        return list(self.cells[i, : self.widths[i]])

    def __iter__(self) -> Iterator[Row]:
        """Yield the rows that hold anything, numbered as a spreadsheet shows them."""
        for number, row in enumerate(map(self.row, range(len(self.cells))), 1):
            if any(map(str.strip, row)):
                yield number, row


def cell_text(value: object, decimal: str = ".") -> str:
    """Write a typed cell as a CSV file would hold it."""
    if isinstance(value, float):
        return repr(value).replace(".", decimal) if value % 1 else str(int(value))
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def check_size(rows: int, columns: int) -> None:
    """Refuse a table beyond the limits."""
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise DataError(
            f"the table exceeds the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} "
            f"columns or {MAX_CELLS:,} cells. Keep only the part that you need."
        )


def check_bytes(size: int) -> None:
    """Refuse a file beyond the limit."""
    if size > MAX_BYTES:
        raise DataError(
            f"unpacked, the file exceeds the limit of {MAX_BYTES // 10**6} MB. Keep "
            "only the part that you need."
        )
