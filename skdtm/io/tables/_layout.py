"""Find the header and the data among the rows of a file."""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import chain, islice

import numpy as np

from skdtm.exceptions import DataError, listing
from skdtm.io.tables._cells import is_missing, tidy
from skdtm.io.tables._descriptions import (
    count_descriptions,
    follows_comments,
    is_comment,
)
from skdtm.io.tables._text_rows import SEARCHED_ROWS, Row, SheetRows, check_size

_CELLS_PER_BLOCK = 500_000
_SUMMARY_ROWS = 10
_NUMERIC = re.compile(r"[\d.,+-]*")
_SUMMARY = re.compile(
    r"(grand )?(totals?|sum|mean|average|median|summe|gesamt|mittelwert|moyenne):?",
    re.IGNORECASE,
)


@dataclass
class Cells:
    """A table as text: column names, row numbers in the file, and cells."""

    names: list[str]
    row_numbers: np.ndarray
    blocks: list[np.ndarray]

    def column(self, j: int) -> list[str]:
        """List the cells of one column."""
        return list(chain.from_iterable(block[j].tolist() for block in self.blocks))

    def row(self, i: int) -> list[str]:
        """List the cells of one row."""
        block, place = divmod(i, self.blocks[0].shape[1])
        return self.blocks[block][:, place].tolist()

    def find(self, name: str) -> int:
        """Locate a column, ignoring letter case unless that decides."""
        matches = self._positions.get(tidy(name).casefold(), [])
        if len(matches) > 1:
            matches = [j for j in matches if self.names[j] == tidy(name)]
        if len(matches) == 1:
            return matches[0]
        close = get_close_matches(name, self.names, n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
        raise DataError(
            f"there is no column {name!r}. {hint}The columns are {listing(self.names)}."
        )

    def expand(self, name: str) -> list[str]:
        """List the columns that a name with stars stands for."""
        literal = name.casefold() in self._positions
        return [name] if literal else matching(name, self.names) or [name]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for j, name in enumerate(self.names):
            positions.setdefault(name.casefold(), []).append(j)
        return positions


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """List the names that fit a pattern in which a star stands for any text."""
    if "*" not in pattern:
        return [pattern]
    # Brackets and question marks occur in column names, so they are no wildcards.
    return fnmatch.filter(filter(None, names), re.sub(r"[\[?]", r"[\g<0>]", pattern))


def read_grid(source: SheetRows, expected: Collection[str]) -> Cells:
    """Find the header, which should hold an `expected` name, and the patients."""
    rows = iter(source)
    top = list(islice(rows, SEARCHED_ROWS))
    if not top:
        raise DataError("the file is empty.")
    tidied = [[tidy(cell) for cell in row] for _, row in top]
    start = _past_comments(tidied, _find_header(tidied, expected))
    header = top[start]
    names = _column_names(header)
    below = [row for row in tidied[start + 1 :] if row != names]
    described = top[start + 1 :][: count_descriptions(names, below)]
    ragged = source.separator is None  # workbooks do not store empty cells
    # Joined exports repeat their header, and what stands with it.
    skipped = [row for _, row in top[:start] if is_comment(row)]
    skipped += [row for _, row in described]
    body = _even_rows(chain(top[start + 1 :], rows), header, skipped, ragged)

    numbers: list[int] = []
    blocks = []
    while True:
        # One flat list, since the garbage collector would search a list for each row.
        cells: list[str] = []
        for number, row in islice(body, _CELLS_PER_BLOCK // len(names)):
            numbers.append(number)
            cells += row
        if not cells:
            break
        check_size(len(numbers), len(names), len(numbers) * len(names))
        # Packed strings take a quarter of the memory of Python's.
        blocks.append(np.array(cells, dtype="T").reshape(-1, len(names)).T)
    if not numbers:
        raise DataError(f"there are no rows below the header in row {header[0]}.")
    grid = Cells(names, np.array(numbers), blocks)
    _refuse_summary_row(grid)
    return grid


def _find_header(rows: Sequence[list[str]], expected: Collection[str]) -> int:
    """Pick the first row that names the most columns."""
    wanted = {tidy(name).casefold() for name in expected}
    filled = Counter(j for row in rows for j, cell in enumerate(row) if cell)
    most = max(filled.values())

    # Sparse columns are left out, or a note in the margin would make a header.
    cells = {
        tuple(row): [(j, c) for j, c in enumerate(row) if c and 2 * filled[j] > most]
        for row in rows
    }
    words = Counter(
        (j, cell)
        for j, cell in chain.from_iterable(cells.values())
        if not _NUMERIC.fullmatch(cell) and not is_missing(cell)
    )

    def merit(row: list[str]) -> tuple[bool, int]:
        own = cells[tuple(row)]
        # A word that recurs in its column is a category, not a name. But "smoker"
        # may head smokers, in a first row that holds only words.
        heads = row is rows[0] and all(cell in words for cell in enumerate(row))
        names = sum(heads or words.get(cell) == 1 for cell in own)
        # R and pandas leave the name of their row labels blank.
        unnamed = 2 * (not row[0] and len(own) > 1)
        named = not wanted.isdisjoint(map(str.casefold, row))
        return named, len(own) + names + unnamed

    return max(range(len(rows)), key=lambda i: merit(rows[i]))


def _past_comments(rows: Sequence[list[str]], start: int) -> int:
    """Move on from a comment to the header, unless the header is the comment."""
    end = start
    while end < len(rows) and is_comment(rows[end]):
        end += 1
    return end if start < end and follows_comments(rows, end) else start


def _column_names(header: Row) -> list[str]:
    number, names = header[0], [tidy(cell) for cell in header[1]]
    for name, count in Counter(names).items():
        if name and count > 1:
            places = listing(j for j, other in enumerate(names, 1) if other == name)
            raise DataError(
                f"row {number} names columns {places} alike: {name!r}. Rename or "
                "delete all but one."
            )
    return names


def _even_rows(
    rows: Iterator[Row], header: Row, skipped: list[list[str]], ragged: bool
) -> Iterator[Row]:
    """Give every row the header's width, unless cells may have slipped."""
    names = header[1]
    width = len(names)
    needed = max(j for j, name in enumerate(names, 1) if name.strip())
    for number, row in rows:
        if row in skipped:
            continue
        if len(row) != width:
            if not ragged and (len(row) < needed or "".join(row[width:]).strip()):
                raise DataError(
                    f"the header in row {header[0]} has {width} cells, but row "
                    f"{number} has {len(row)}. Look for a note, a lost or extra "
                    f"separator, or a cut in the row that starts with {row[0][:40]!r}."
                )
            row = row[:width] + [""] * (width - len(row))
        if row != names and any(row):
            yield number, row


def _refuse_summary_row(grid: Cells) -> None:
    # A mean is often followed by further rows, such as SD and range.
    for row in range(
        max(len(grid.row_numbers) - _SUMMARY_ROWS, 0), len(grid.row_numbers)
    ):
        j, label = next((j, cell) for j, cell in enumerate(grid.row(row)) if cell)
        if not _SUMMARY.fullmatch(label.strip()):
            continue
        # "Total" is also an extent of resection, but then not among IDs or numbers.
        above = [tidy(cell) for cell in grid.column(j)[:row]]
        if (
            above
            and label.strip() not in above
            and (
                len(set(above)) == len(above) > 2 or all(map(_NUMERIC.fullmatch, above))
            )
        ):
            raise DataError(
                f"row {grid.row_numbers[row]} starts with {label!r}, so it looks like "
                "a summary rather than a patient. Delete it, and any others like it."
            )
