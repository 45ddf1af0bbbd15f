"""Read a spreadsheet or delimited file as people save it."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from skdtm.exceptions import DataError
from skdtm.io.tables._files import read_sheet, reading
from skdtm.io.tables._labelled import LABELLED, read_labelled
from skdtm.io.tables._layout import Cells, read_grid
from skdtm.io.tables._parse import Parser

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
    """Read a CSV or TSV file, a workbook, or a file of SPSS or Stata.

    Titles and comments above the header, rows of labels or units below it, empty
    rows and padding are skipped. Blank cells, ``NA``, ``n/a`` and a lone dot
    are missing, a capped age such as ``89+`` is 89, and
    categories that differ only in letter case get one spelling. A column with a
    cell such as ``<5`` stays text, and an estimator that is given it names the cell.

    Parameters
    ----------
    path : path-like
        A delimited file, which may be packed as zip, gz, bz2 or xz; a workbook
        (xlsx, xlsb, xls, ods); or a sav, zsav or dta file, in which a column whose
        values all have labels becomes categorical.
    columns : sequence of str, optional
        The columns to read, besides those in `text`; by default all. A star stands
        for any text, as in ``*_rnaseq``. Here and below, whole names match in any
        letter case, and come back as you spell them.
    text : sequence of str, default=()
        Columns to keep as they are written, such as IDs; labels are not applied.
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
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise DataError(
            f"The separator must be one character, such as ';', not {separator!r}."
        )
    missing = missing or {}
    # A lone "99" would be taken letter by letter, as the code 9.
    for given in (text, columns or (), *missing.values()):
        if not pd.api.types.is_list_like(given):
            raise DataError(f"Give names and missing codes as a list: [{given!r}].")
    named = [*text, *(columns or ()), *missing]
    file = Path(path).expanduser()
    try:
        with reading(file):
            if file.suffix.lower() in LABELLED:
                grid, labels = read_labelled(file, decimal, encoding)
                parser = Parser(grid, None, decimal)
            else:
                found = read_sheet(file, sheet, separator, decimal, encoding, named)
                grid, labels = read_grid(found, named), {}
                parser = Parser(grid, found.separator, decimal)
        # By position, since a column may be spelt otherwise here than in `columns`.
        codes: dict[int, set[str]] = defaultdict(set)
        for name, given in missing.items():
            codes[grid.find(name)].update(map(str, given))
        data = {}
        for name, j in _choose_columns(grid, columns, text, missing).items():
            if j in labels:
                codes[j] |= labels[j].codes_of(codes[j])
            data[name] = (parser.text if name in text else parser.parse)(j, codes[j])
            if j in labels and name not in text:
                data[name] = labels[j].apply(grid.column(j), data[name])
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    return pd.DataFrame(data, index=pd.Index(grid.row_numbers, name="row"))


def _choose_columns(
    grid: Cells,
    columns: Sequence[str] | None,
    text: Sequence[str],
    coded: Collection[str],
) -> dict[str, int]:
    """Locate the columns to read, under the names that they were asked for by."""
    wanted = [*text, *(c for name in columns or () for c in grid.expand(name))]
    chosen = {name: grid.find(name) for name in wanted}
    asked = {j: name for name, j in chosen.items()}
    for name in coded:
        if (j := grid.find(name)) not in asked:
            chosen[name], asked[j] = j, name
    if columns is not None:
        return chosen
    return {
        asked.get(j) or name or f"column {j + 1}": j
        for j, name in enumerate(grid.names)
        if name or any(map(str.strip, grid.column(j)))
    }
