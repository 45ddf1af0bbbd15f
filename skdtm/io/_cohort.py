"""Join a table of patients to their scans."""

import glob
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from skdtm.exceptions import DataError, DataWarning, ScanError, listing
from skdtm.io.tables._table import read_table

__all__ = ["read_cohort"]

_FIELD = re.compile(r"\{([^{}]+)\}")


def read_cohort(
    table: str | os.PathLike[str],
    id: str = "participant_id",
    images: Mapping[str, str | os.PathLike[str]] | None = None,
    *,
    repeated: bool = False,
    text: Sequence[str] = (),
    **options: Any,
) -> pd.DataFrame:
    """Read a table of patients and find their scans.

    Parameters
    ----------
    table : path-like
        Any file that :func:`skdtm.io.read_table` reads.
    id : str, default="participant_id"
        The column that identifies patients. IDs stay text, so 007 is not 7.
    images : mapping of str to str, optional
        A name and a path pattern for each kind of scan, such as
        ``{"dwi": "{participant_id}/dwi.nii.gz"}``. Braces take any column of the
        table. A relative pattern starts from the table's folder.
    repeated : bool, default=False
        Whether a patient may have several rows. The ID then also stays a column,
        for an estimator's `group` and a splitter's `groups`.
    text : sequence of str, default=()
        Further columns to keep as they are written.
    **options
        Passed to :func:`skdtm.io.read_table`.

    Returns
    -------
    DataFrame
        Indexed by patient, with a column of absolute paths for each kind of scan,
        missing where a patient has no such file.

    Raises
    ------
    DataError
        If an ID is absent or duplicated, or a pattern finds no file at all.

    Warns
    -----
    DataWarning
        If there are rows without a scan, or scans without a row.
    """
    patterns = {name: os.fspath(pattern) for name, pattern in (images or {}).items()}
    fields = {name: _fields(name, pattern, id) for name, pattern in patterns.items()}
    used = [field for names in fields.values() for field in names]
    cohort = read_table(table, text=[id, *used, *text], **options)
    _check_ids(cohort[id], repeated, table)
    cohort = cohort.set_index(id, drop=False)

    folder = Path(table).expanduser().absolute().parent
    scans = {}
    for name, pattern in patterns.items():
        if name in cohort and (name == id or name not in fields[name]):
            raise DataError(
                f"{table} already has a column {name!r}. Give the scans another name."
            )
        scans[name] = _find_scans(cohort, id, name, pattern, folder)
    for name, paths in scans.items():
        cohort[name] = pd.array(paths, dtype="str")
    # pandas refuses to group by a name that both the index and a column bear.
    return cohort.rename_axis(None) if repeated else cohort.drop(columns=id)


def _fields(name: str, pattern: str, id: str) -> list[str]:
    if fields := _FIELD.findall(pattern):
        return fields
    raise DataError(
        f"The pattern of {name!r}, {pattern!r}, is the same for every patient. Put "
        f"{{{id}}} where the ID stands in the path."
    )


def _check_ids(ids: pd.Series, repeated: bool, table: object) -> None:
    if ids.isna().any():
        raise DataError(
            f"{table}: column {ids.name!r} has no ID in row "
            f"{listing(ids.index[ids.isna()])}. Fill it in or delete the row."
        )
    if not repeated and not ids.is_unique:
        copies = ids[ids.duplicated(keep=False)]
        first = copies.iloc[0]
        raise DataError(
            f"{table}: column {ids.name!r} holds {first!r} in rows "
            f"{listing(copies.index[copies == first])} (repeated IDs: "
            f"{copies.nunique()}). Delete the copies, or, if patients have several "
            "rows, give --repeated (in Python, repeated=True)."
        )


def _find_scans(
    cohort: pd.DataFrame, id: str, name: str, pattern: str, folder: Path
) -> list[str | None]:
    """List each row's file, None where there is none, and report the gaps."""
    parts = _FIELD.split(os.path.expanduser(pattern))  # noqa: PTH111 (keeps braces)
    texts, fields = parts[::2], parts[1::2]
    wanted = [
        None
        if any(map(pd.isna, cells)) or (id in fields and _leaves_folder(patient))
        else str(folder / _interleave(texts, cells))
        for patient, *cells in cohort[[id, *fields]].to_numpy()
    ]
    paths = [path if path and os.path.lexists(path) else None for path in wanted]

    # Where the table holds whole file names, the pattern would match any file.
    stars = _interleave(map(glob.escape, texts), "*" * len(fields))
    matches = glob.glob(stars, root_dir=folder) if texts[-1] else []  # noqa: PTH207
    taken = {path.casefold() for path in paths if path}
    spare = sorted(m for m in matches if str(folder / m).casefold() not in taken)

    if not taken:
        tried = next((path for path in wanted if path), pattern)
        hint = (
            f"The pattern does fit {listing(spare, 3)}: check how the table spells "
            "the IDs, since spreadsheets drop leading zeros."
            if spare
            else "Check the pattern, which starts from the table's folder."
        )
        raise ScanError(f"No patient has a {name!r} scan: there is no {tried}. {hint}")
    without = cohort.index[[path is None for path in paths]].tolist()
    gaps = [
        f"{label}: {len(items)} ({listing(items, 5)})."
        for label, items in [
            (f"Rows without a {name!r} scan", without),
            (f"{name!r} scans without a row", spare),
        ]
        if items
    ]
    if gaps:
        warnings.warn(" ".join(gaps), DataWarning, stacklevel=3)
    return paths


def _interleave(texts: Iterable[str], cells: Iterable[str]) -> str:
    return "".join(a + b for a, b in zip(texts, [*cells, ""], strict=True))


def _leaves_folder(patient: str) -> bool:
    path = Path(patient)
    return ".." in path.parts or bool(path.anchor)
