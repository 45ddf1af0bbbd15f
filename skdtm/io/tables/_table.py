"""Read a spreadsheet or delimited file as people save it."""

import os
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal

import pandas as pd

from skdtm.exceptions import DataError, DataWarning
from skdtm.io.tables._layout import read_grid
from skdtm.io.tables._parse import Parser
from skdtm.io.tables._text_rows import SheetRows

__all__ = ["read_table"]

_GUESSED = (
    "The file is not Unicode, and was read as Windows-1252. If letters are garbled, "
    "give its encoding, such as cp1250 or cp1251, or save it as CSV UTF-8 or xlsx."
)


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

    Titles and comments above the header, rows of labels or units below it, empty
    rows and padding are skipped. Blank cells, ``NA``, ``n/a`` and a lone dot
    are missing, a capped age such as ``89+`` is 89, and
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

    Warns
    -----
    DataWarning
        If letters of the result depend on having assumed Windows-1252.

    See Also
    --------
    read_cohort : Also checks patient IDs and finds each patient's scans.
    """
    if decimal not in (None, ".", ","):
        raise DataError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    if separator is not None and len(separator) != 1:
        raise DataError(f"The separator must be one character, not {separator!r}.")
    missing = missing or {}
    # A lone "99" would be taken letter by letter, as the code 9.
    for given in (text, columns or (), *missing.values()):
        if not pd.api.types.is_list_like(given):
            raise DataError(f"Give names and missing codes as a list: [{given!r}].")
    named = [*text, *(columns or ()), *missing]
    rows = SheetRows(
        Path(path).expanduser(), sheet, separator, decimal, encoding, named
    )
    try:
        grid = read_grid(rows, named)
        wanted = [*text, *(c for n in columns or () for c in grid.expand(n))]
        chosen = {name: grid.find(name) for name in wanted}
        # By position, since a column may be spelt otherwise here than above.
        codes: dict[int, set[str]] = defaultdict(set)
        taken = set(chosen.values())
        for name, given in missing.items():
            codes[j := grid.find(name)].update(map(str, given))
            if j not in taken:
                chosen[name] = j
                taken.add(j)
        if columns is None:
            asked = {j: name for name, j in chosen.items()}
            chosen = {
                asked.get(j) or name or f"column {j + 1}": j
                for j, name in enumerate(grid.names)
                if name or any(map(str.strip, grid.column(j)))
            }
        parser = Parser(grid, rows.separator, decimal)
        data = {
            name: (parser.text if name in text else parser.parse)(j, codes[j])
            for name, j in chosen.items()
        }
    except DataError as error:
        hint = f" {_GUESSED}" * (rows.guessed and not str(error).isascii())
        raise DataError(f"{path}: {error}{hint}") from None
    table = pd.DataFrame(data, index=pd.Index(grid.row_numbers, name="row"))
    if rows.guessed and (word := _first_beyond_ascii(table)):
        warnings.warn(f"{path} holds {word!r}. {_GUESSED}", DataWarning, stacklevel=2)
    return table


def _first_beyond_ascii(table: pd.DataFrame) -> str | None:
    """Find a name or cell that another code page would give differently."""
    cells = (c.dropna().unique() for _, c in table.items() if c.dtype == "str")
    words = chain(table.columns, chain.from_iterable(cells))
    return next((word[:40] for word in words if not word.isascii()), None)
