"""One sheet of a workbook, as the text that a CSV file would hold."""

import zipfile
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

import numpy as np
from python_calamine import CalamineWorkbook, CellError, SheetVisibleEnum, load_workbook

from skdtm.exceptions import DataError, listing
from skdtm.io.tables._cells import tidy
from skdtm.io.tables._sheet import (
    SEARCHED_ROWS,
    Sheet,
    cell_text,
    check_bytes,
    check_size,
)

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_workbook(
    path: Path, name: str | None, expected: Collection[str], decimal: str
) -> Sheet:
    """Read the sheet of this name, or else the first with the `expected` columns."""
    suffix = path.suffix.lower()
    if suffix != ".xls":
        with zipfile.ZipFile(path) as archive:
            check_bytes(sum(member.file_size for member in archive.infolist()))
    with load_workbook(path) as book:
        name = _choose_sheet(book, name, expected)
        page = book.get_sheet_by_name(name, load_merged_cells=suffix != ".ods")
    if page.end is None:
        raise DataError(f"the sheet {name!r} is empty.")
    check_size(page.end[0] + 1, page.end[1] + 1)
    rows = page.to_python(skip_empty_area=False, preserve_errors=True)
    if suffix in (".xlsx", ".xlsm"):
        for j, digits in _padded_columns(path, name).items():
            for row in rows:
                if isinstance(number := row[j], float) and number % 1 == 0:
                    row[j] = f"{number:0{digits}.0f}"
    cells = np.array([[_text(v, decimal) for v in row] for row in rows], dtype=object)
    # A cell that is merged downwards counts for each row that holds anything.
    for (first, j), (last, _) in page.merged_cell_ranges if suffix != ".ods" else ():
        covered = cells[first : last + 1, j:]
        if covered.size:
            covered[cells[first : last + 1].any(axis=1), 0] = cells[first, j]
    widths = ((cells != "") * np.arange(1, cells.shape[1] + 1)).max(axis=1)
    return Sheet(cells, widths)


def _text(value: object, decimal: str) -> str:
    return value.value if isinstance(value, CellError) else cell_text(value, decimal)


def _choose_sheet(
    book: CalamineWorkbook, name: str | None, expected: Collection[str]
) -> str:
    names = book.sheet_names
    if name is not None:
        if name not in names:
            raise DataError(f"there is no sheet {name!r}, only {listing(names)}.")
        return name
    wanted = {tidy(name).casefold() for name in expected}

    def fit(name: str) -> tuple[int, bool]:
        """Rate a sheet by the expected names near its top, then by holding a table."""
        page = book.get_sheet_by_name(name, load_merged_cells=False)
        top = [
            {tidy(cell_text(value)).casefold() for value in row} - {""}
            for row in page.to_python(nrows=SEARCHED_ROWS)
        ]
        named = max((len(wanted & row) for row in top), default=0)
        return named, sum(len(row) > 1 for row in top) > 1

    visible = SheetVisibleEnum.Visible
    shown = [page.name for page in book.sheets_metadata if page.visible == visible]
    return shown[0] if len(shown) == 1 else max(shown or names, key=fit)


def _padded_columns(path: Path, name: str) -> dict[int, int]:
    """Count the digits of columns whose format, such as 000, shows the ID 7 as 007."""
    import openpyxl  # slow to import, but calamine gives no formats

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        book[name].reset_dimensions()  # some programs store wrong ones
        return {
            cell.column - 1: len(cell.number_format)
            for row in book[name].iter_rows(max_row=2 * SEARCHED_ROWS)
            for cell in row
            if isinstance(cell.value, int) and set(cell.number_format) == {"0"}
        }
