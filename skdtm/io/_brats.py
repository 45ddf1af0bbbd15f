"""Read the folders and survival tables of the BraTS challenges."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from skdtm.exceptions import DataError, DataWarning, ScanError, listing
from skdtm.io._cohort import read_cohort
from skdtm.io.tables._cells import is_number
from skdtm.io.tables._table import read_table

__all__ = ["read_brats", "read_brats_survival"]

_COLUMNS = ["t1", "t1ce", "t2", "flair", "seg"]
_NAMES_2023 = {"t1n": "t1", "t1c": "t1ce", "t2w": "t2", "t2f": "flair"}
_SCAN = re.compile(
    rf"(.+)[_-]({'|'.join([*_COLUMNS, *_NAMES_2023])}|segm)\.nii(\.gz)?", re.IGNORECASE
)
_DERIVED = re.compile(r"[_-](seg|segm|mask)$", re.IGNORECASE)
_VISIT = r"^(BraTS-[A-Z]+-\d+)-\d+$"
_DEPTH = 5  # an unpacked download nests its patients up to four folders deep

# Headers of 2017 to 2020, in lower case and without punctuation.
_HEADERS = {
    "id": r"(brats\d*|subject|patient|participant|case)?id",
    "age": r"age",
    "time": r"survival(days)?",
    "resection": r"extentofresection|resectionstatus",
}
_OTHER_OUTCOME = re.compile(
    r"^(time|status)$|surviv|event|censor|dead|death|died|deceased|alive|vital",
    re.IGNORECASE,
)
_ALIVE = re.compile(r"alive ?\( ?(\d+) days?( later)? ?\)", re.IGNORECASE)


def read_brats(
    folder: str | os.PathLike[str],
    table: str | os.PathLike[str] | None = None,
    *,
    require_outcome: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Read a BraTS folder as it is distributed.

    Scans may be ``.nii`` or ``.nii.gz``, with the names of 2020 (``_t1``, ``_t1ce``,
    ``_t2``, ``_flair``) or of 2023 (``-t1n``, ``-t1c``, ``-t2w``, ``-t2f``).

    Parameters
    ----------
    folder : path-like
        The folder that holds the patients' folders, or one up to three above it.
    table : path-like, optional
        The survival table. By default, the CSV file in `folder` with "survival" in
        its name, if there is one.
    require_outcome : bool, default=True
        Where the table has survival times, leave out the patients who have none.
        False keeps everyone who has a scan, for prediction.
    **options
        Passed to :func:`skdtm.io.read_table`.

    Returns
    -------
    DataFrame
        Indexed by case. ``t1``, ``t1ce``, ``t2``, ``flair`` and ``seg`` (the
        segmentation) hold paths, where any case has such a file. The columns of
        :func:`read_brats_survival` follow. If a patient has several visits, as in
        2023, ``patient`` names whose each is.

    Warns
    -----
    DataWarning
        Naming the cases that lack a scan, a row or a survival time.
    """
    root = Path(folder).expanduser().absolute()
    if not root.is_dir():
        raise DataError(f"{folder} is not a folder. Give the unpacked BraTS download.")
    files = _files(root)
    cohort = _scan_table(root, files)
    gaps = {
        f"Cases without a {name} scan": cohort.index[cohort[name].isna()]
        for name in cohort.columns.drop("seg", errors="ignore")
    }
    table = table or _find_table(files)
    if table is not None:
        rows = _survival_table(table, options)
        if rows.index.intersection(cohort.index).empty:
            raise DataError(
                f"No ID in {table} ({listing(rows.index, 3)}) is the name of a case in "
                f"{folder} ({listing(cohort.index, 3)}). Use the table of this edition."
            )
        gaps["Rows without scans, left out"] = rows.index.difference(cohort.index)
        if clash := [name for name in rows if name in cohort]:
            raise DataError(
                f"{table}: rename column {listing(clash)}, which is a scan."
            )
        cohort = cohort.join(rows)
        if "time" in cohort:
            unknown = cohort.index[cohort["time"].isna()]
            if require_outcome:
                cohort = cohort.drop(index=unknown).astype({"event": bool})
            label = "Cases without a survival time"
            gaps[f"{label}, left out" if require_outcome else label] = unknown

    cases = cohort.index.to_series()
    patient = cases.str.replace(_VISIT, r"\1", regex=True)
    if not patient.is_unique:
        cohort["patient"] = patient
        label = "Further visits of one patient (pass 'patient' as group and groups)"
        gaps[label] = cohort.index[patient.duplicated()]
    _report(gaps)
    return cohort


def read_brats_survival(path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """Read a BraTS survival table, such as ``survival_info.csv``.

    A number is a death on that day, and ``ALIVE (402 days later)`` is censored at
    402 days.

    Parameters
    ----------
    path : path-like
        A CSV, TSV or xlsx file.
    **options
        Passed to :func:`skdtm.io.read_table`.

    Returns
    -------
    DataFrame
        Indexed by case, with ``age``, ``resection``, ``time`` in days and ``event``.
        The last two are missing where the cell is blank, and absent from a
        validation table, which withholds them.

    Warns
    -----
    DataWarning
        Naming the cases whose survival is blank.
    """
    rows = _survival_table(path, options)
    if "time" in rows:
        _report({"Cases without a survival time": rows.index[rows["time"].isna()]})
    return rows


def _report(gaps: dict[str, pd.Index]) -> None:
    found = [
        f"{label}: {len(cases)} ({listing(cases, 5)})."
        for label, cases in gaps.items()
        if len(cases)
    ]
    if found:
        warnings.warn(" ".join(found), DataWarning, stacklevel=3)


def _files(root: Path) -> list[Path]:
    """List the visible files, through linked folders too but never without end."""
    files, folders = [], [root]
    for _ in range(_DEPTH):
        entries = [p for f in folders for p in f.iterdir() if p.name[0] != "."]
        folders = [path for path in entries if path.is_dir()]
        files += [path for path in entries if not path.is_dir()]
    return sorted(files)


def _scan_table(root: Path, files: list[Path]) -> pd.DataFrame:
    found: dict[str, dict[str, Path]] = {name: {} for name in _COLUMNS}
    for path in files:
        match = _SCAN.fullmatch(path.name)
        if match is None or _DERIVED.search(match[1]):
            continue
        case, kind = match[1], match[2].lower()
        if kind == "segm":  # one segmentation of 2020 bears its hospital's file name
            case, kind = path.parent.name, "seg"
        paths = found[_NAMES_2023.get(kind, kind)]
        # A file unpacked beside its original is the same scan.
        if case in paths and paths[case] != path.with_suffix(""):
            raise ScanError(
                f"{case} has two files for one scan: {paths[case]} and {path}. Remove "
                "one, or give a folder that holds only one."
            )
        paths[case] = path
    scans = pd.DataFrame(found, dtype="str").dropna(subset=_COLUMNS[:-1], how="all")
    if scans.empty:
        raise ScanError(
            f"{root} holds no BraTS scans. Their names end like _flair.nii.gz (2020) "
            "or -t2f.nii.gz (2023); for other layouts use read_cohort."
        )
    return scans.dropna(axis=1, how="all").sort_index().rename_axis("participant_id")


def _find_table(files: list[Path]) -> Path | None:
    tables = [path for path in files if re.search(r"(?i)survival.*\.csv$", path.name)]
    # The validation set's table has no outcomes, so it yields to the training set's.
    tables = [path for path in tables if "evaluation" not in path.name] or tables
    if len(tables) > 1:
        raise DataError(
            f"There are several survival tables: {listing(tables)}. Name one as table."
        )
    return tables[0] if tables else None


def _survival_table(
    path: str | os.PathLike[str], options: dict[str, Any]
) -> pd.DataFrame:
    cells = read_table(path, **options)
    names = _recognise(cells.columns, path)
    missing, alive = dict(options.get("missing") or {}), {}
    if "time" in names:
        written = cells[names["time"]].dropna().astype(str)
        alive = {cell: match for cell in written if (match := _ALIVE.fullmatch(cell))}
        # With these cells set aside, the reader parses the rest as it does any number.
        missing[names["time"]] = [*missing.get(names["time"], ()), *alive]
    rows = read_cohort(path, names.pop("id"), **{**options, "missing": missing})
    for role in names.keys() & {"age", "time"}:
        _check_numbers(rows[names[role]], path)
    rows = rows.rename(columns={name: role for role, name in names.items()})
    if "time" in names:
        days = {cell: float(match[1]) for cell, match in alive.items()}
        censored = cells[names["time"]].map(days).astype(float).set_axis(rows.index)
        time = rows.pop("time").astype(float).fillna(censored)
        event = censored.isna().astype("boolean").mask(time.isna())
        rows = rows.assign(time=time, event=event)
    return rows.rename_axis("participant_id")


def _recognise(columns: pd.Index, path: object) -> dict[str, str]:
    """Find the column behind each of the headers that the table has."""
    names = {}
    for role, header in _HEADERS.items():
        found = [
            c for c in columns if re.fullmatch(header, re.sub(r"\W|_", "", c.lower()))
        ]
        if len(found) > 1 or (role == "id" and not found):
            raise DataError(
                f"{path}: expected one {role} column, as in Brats20ID, Age, "
                f"Survival_days, but the columns are {listing(columns)}."
            )
        if found:
            names[role] = found[0]
    for name in columns.difference(list(names.values())):
        if _OTHER_OUTCOME.search(name):
            raise DataError(
                f"{path}: column {name!r} seems to hold an outcome, but a BraTS table "
                "has only Survival_days. Read it with read_cohort and survival_target."
            )
    return names


def _check_numbers(column: pd.Series, path: object) -> None:
    bad = {
        case: cell
        for case, cell in column.dropna().astype(str).items()
        if not is_number(cell) or float(cell) < 0
    }
    if bad:
        cells = listing((f"{cell!r} for {case}" for case, cell in bad.items()), 5)
        raise DataError(
            f"{path}: column {column.name!r} holds {cells}. Write a number, zero or "
            "more. Only a survivor's time is text, as in 'ALIVE (402 days later)'."
        )
