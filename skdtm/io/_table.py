"""Read a spreadsheet or delimited file as people save it."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from skdtm.exceptions import DataError
from skdtm.io._layout import read_grid
from skdtm.io._parse import Parser
from skdtm.io._rows import Rows

__all__ = ["read_table"]


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    text: Sequence[str] = (),
    missing: Mapping[str, Collection[str | float]] | None = None,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV or xlsx table.

    Titles above the header, empty rows and padding are skipped. Blank cells,
    ``NA`` and ``n/a`` are missing, a capped age such as ``89+`` is 89, and
    categories that differ only in letter case get one spelling. A column with a
    cell such as ``<5`` stays text, and an estimator that is given it names the cell.

    Parameters
    ----------
    path : path-like
        A delimited file, which may be packed as zip, gz, bz2 or xz, or a workbook.
    columns : sequence of str, optional
        The columns to read, besides those in `text`; by default all. A star stands
        for any text, as in ``*_rnaseq``. Here and below, whole names match in any
        letter case, and come back as you spell them.
    text : sequence of str, default=()
        Columns to keep as they are written, such as IDs.
    missing : mapping of str to collection, optional
        Further codes for a missing value, by column: ``{"mrs": [9, "lost"]}``.
    sheet : str, optional
        The sheet of a workbook; by default the first with the named columns.
    separator : str, optional
        The character between cells; by default it is detected.
    decimal : {".", ","}, optional
        The decimal mark; by default the one that the numbers show.
    encoding : str, optional
        Needed unless the file is UTF-8, UTF-16 or Windows-1252.

    Returns
    -------
    DataFrame
        Indexed by row number in the file, as a spreadsheet shows it.

    Raises
    ------
    DataError
        If the file is damaged, too large or ambiguous. The message names the place.

    See Also
    --------
    read_cohort : Also checks patient IDs and finds each patient's scans.
    """
    if decimal not in (None, ".", ","):
        raise DataError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    if separator is not None and len(separator) != 1:
        raise DataError(f"The separator must be one character, not {separator!r}.")
    missing = missing or {}
    named = [*text, *(columns or ()), *missing]
    try:
        rows = Rows(Path(path).expanduser(), sheet, separator, decimal, encoding, named)
        grid = read_grid(rows, named)
        if columns is not None:
            named = [*text, *(c for n in columns for c in grid.expand(n)), *missing]
        chosen = {name: grid.find(name) for name in named}
        if columns is None:
            asked = {j: name for name, j in chosen.items()}
            chosen = {
                asked.get(j) or name or f"column {j + 1}": j
                for j, name in enumerate(grid.names)
                if name or any(map(str.strip, grid.column(j)))
            }
        parser = Parser(grid, rows.separator, decimal)
        data = {
            name: parser.text(j, codes) if name in text else parser.parse(j, codes)
            for name, j in chosen.items()
            for codes in [{str(code) for code in missing.get(name, ())}]
        }
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    return pd.DataFrame(data, index=pd.Index(grid.row_numbers, name="row"))
