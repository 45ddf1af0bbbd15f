"""Write CSV in which users' text stays text."""

import os

import pandas as pd

from skdtm.io._atomic import atomic_write
from skdtm.io.tables._cells import is_number


def csv_text(frame: pd.DataFrame, index: bool = False) -> str:
    """Render a table; text that a spreadsheet would run gets a leading apostrophe."""
    safe = frame.reset_index() if index else frame.copy()
    for j, dtype in enumerate(safe.dtypes):
        if dtype.kind == "O":
            safe.isetitem(j, safe.iloc[:, j].astype(object).map(_defuse).array)
    # With CRLF, cells that hold either kind of line break are quoted.
    return safe.rename(columns=_defuse).to_csv(index=False, lineterminator="\r\n")


def write_csv(
    frame: pd.DataFrame, path: str | os.PathLike[str], index: bool = False
) -> None:
    """Write :func:`csv_text` atomically, as the UTF-8 that Excel recognises."""
    text = csv_text(frame, index)
    with atomic_write(path) as draft:
        draft.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _defuse(cell: object) -> object:
    if not isinstance(cell, str) or is_number(cell):
        return cell
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
