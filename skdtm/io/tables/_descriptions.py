"""Tell rows that describe the columns, with labels, units or types, from patients."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from skdtm.io.tables._cells import PLACEHOLDERS, is_missing

_MOST_ROWS = 6
# Also with a limit or a unit: <5, 89+, 61 y, 22 kg/m2.
_NUMBER = re.compile(
    r"[<>≤≥~]?=? ?[+-]?[.,]?\d[\d.,' ]*([eE][+-]?\d+)?([+%]|[^\W\d][\w/]*\.?)?"
)
_RANK = re.compile(r"#?\d\d?")
_DASHES = re.compile(r"[-–—]+")
# What people type for a patient's value that they lack.
_NO_VALUE = re.compile(
    r"unk(nown)?|missing|pending|refused|declined|lost|none|n\.?[dk]\.?"
    r"|not (done|known|recorded|measured|available)",
    re.IGNORECASE,
)

Cells = Sequence[str]


def is_comment(row: Cells) -> bool:
    """Tell whether a row is marked as a comment; so are some headers and IDs."""
    return bool(row) and row[0].lstrip().startswith("#")


def count_descriptions(names: Cells, rows: Sequence[Cells]) -> int:
    """Count the first of these tidy rows that describe the patients below them."""
    for count in range(min(_MOST_ROWS, len(rows) - 1), 0, -1):
        top = rows[:count]
        body = [row for row in rows[count:] if row not in top]
        # A row of cBioPortal's holds small numbers, which rank the columns.
        marked = is_comment(top[0]) and not any(map(is_comment, body))
        judged = [row for row in top[:-1] if not all(map(_RANK.fullmatch, row))]
        judged += top[:1] if marked and is_comment(top[-1]) else top[-1:]
        if body and all(_describes(row, names, body) for row in judged):
            return count
    return 0


def follows_comments(rows: Sequence[Cells], position: int) -> bool:
    """Tell whether a row is the header that the comments above it describe."""
    top, body = rows[: position + 1], rows[position + 1 :]
    labels = [" ".join(cells) for cells in zip_longest(*top[:-1], fillvalue="")]
    body = [row for row in body if row not in top]
    return bool(body) and _describes(top[-1], labels, body)


def _describes(row: Cells, names: Cells, body: Sequence[Cells]) -> bool:
    """Tell whether no cell is like those below it, and several could not be."""
    if len(row) > 1 and _DASHES.fullmatch("".join(row)):
        return True  # a ruled line, or units of columns that have none
    n_unlike, n_blank, telling = 0, 0, False
    for j, (cell, name) in enumerate(zip(row, names, strict=False)):
        below = [_form(other[j]) for other in body if j < len(other)]
        filled = [form for form in below if form]
        echoes = bool(_words(name) & _words(cell))
        if not (form := _form(cell)):
            n_blank += len(filled) == len(body)
        elif form in filled and echoes and "0" not in form:
            continue  # "Smoker" is a label as well as an answer
        elif form == "0" or form in filled or _NO_VALUE.fullmatch(cell):
            return False
        elif filled and len(set(filled)) <= (len(filled) + 1) / 2:  # not free text
            n_unlike += 1
            numeric = 2 * filled.count("0") > len(filled)
            telling |= numeric or echoes
    # Patients lack values more often than columns lack labels, but they have an ID.
    ids = {other[0] for other in body if _form(other[0])}
    nameless = not _form(row[0]) and len(ids) == len(body)
    return telling and (nameless or n_unlike > max(n_blank, 1))


def _form(cell: str) -> str:
    """Reduce all numbers to 0, all of P-07's like to p-0, and a blank to nothing."""
    if is_missing(cell) or cell in PLACEHOLDERS:
        return ""
    return "0" if _NUMBER.fullmatch(cell) else re.sub(r"\d+", "0", cell.casefold())


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]{2,}", text.casefold()))
