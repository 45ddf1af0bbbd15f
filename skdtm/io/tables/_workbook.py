"""The rows of an xlsx workbook, as the text that a CSV file would hold."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl
from openpyxl.utils import column_index_from_string

from skdtm.exceptions import DataError, listing
from skdtm.io.tables._cells import tidy

_MERGE = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)"')


def workbook_rows(
    path: Path, sheet: str | None, expected: Collection[str], depth: int, decimal: str
) -> Iterator[list[str]]:
    """Yield all rows of `sheet`, or of the one with `expected` in `depth` rows."""
    try:
        with path.open("rb") as stream:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            for page in book.worksheets:
                page.reset_dimensions()  # some programs store wrong ones
            page = _choose_sheet(book, sheet, expected, depth)
            rows = ([_cell_text(c, decimal) for c in row] for row in page.iter_rows())
            yield from _fill_merged(rows, page)
    except (KeyError, ParseError) as error:
        raise DataError(f"this is not a whole xlsx workbook ({error}).") from None


def _choose_sheet(
    book: Any, name: str | None, expected: Collection[str], depth: int
) -> Any:
    if name is None:
        shown = [page for page in book.worksheets if page.sheet_state == "visible"]
        return max(shown or book.worksheets, key=lambda p: _fit(p, expected, depth))
    if name not in book.sheetnames:
        raise DataError(f"there is no sheet {name!r}, only {listing(book.sheetnames)}.")
    return book[name]


def _fit(page: Any, expected: Collection[str], depth: int) -> tuple[int, bool]:
    """Rate a sheet by the expected names near its top, then by holding a table."""
    top = [
        {tidy(str(value)).casefold() for value in row if value is not None}
        for row in page.iter_rows(max_row=depth, values_only=True)
    ]
    wanted = {tidy(name).casefold() for name in expected}
    named = max((len(wanted & row) for row in top), default=0)
    return named, sum(len(row) > 1 for row in top) > 1


def _fill_merged(rows: Iterator[list[str]], page: Any) -> Iterator[list[str]]:
    """Repeat a cell that is merged downwards in each row that it covers."""
    # When it streams a sheet, openpyxl leaves out the merges, which come last.
    with page._get_source() as source:
        merges = _MERGE.findall(source.read())
    starts = defaultdict(list)
    for letters, first, last in merges:
        column = column_index_from_string(letters.decode()) - 1
        starts[int(first)].append((column, int(last)))
    covering: list[tuple[int, int, str]] = []
    for number, row in enumerate(rows, 1):
        covering = [merge for merge in covering if merge[1] >= number]
        for column, _, text in covering if any(row) else ():
            row += [""] * (column + 1 - len(row))
            row[column] = text
        covering += [
            (j, last, row[j]) for j, last in starts.pop(number, ()) if j < len(row)
        ]
        yield row


def _cell_text(cell: Any, decimal: str) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if value % 1:
        return repr(value).replace(".", decimal)
    # The format 000 is how a spreadsheet shows the number 7 as the ID 007.
    padded = re.fullmatch("0+", cell.number_format)
    return f"{int(value):0{padded.end() if padded else 1}d}"
