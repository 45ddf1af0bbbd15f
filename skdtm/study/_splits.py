"""Divide a cohort into folds, and refuse any that leak."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit, RepeatedKFold
from sklearn.model_selection import RepeatedStratifiedKFold as RepeatedStratified

from skdtm.exceptions import DataError, listing
from skdtm.io._scan_source import scan_digest
from skdtm.metrics import EventStratifiedKFold
from skdtm.study._candidates import seeded_splitter
from skdtm.study._cohort import Cohort

Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Fold:
    """Positions of training and held-out rows. A repeat holds a row out only once."""

    train: np.ndarray
    test: np.ndarray
    number: int
    repeat: int
    outside: bool = False

    def __str__(self) -> str:
        return "the outside cohort" if self.outside else f"fold {self.number}"


def stratified_folds(
    strata: np.ndarray, groups: Any, n_splits: int, n_repeats: int, seed: int
) -> list[Pair]:
    """Deal whole patients into folds, evenly by the stratum of their last row."""
    patients = np.arange(len(strata)) if groups is None else pd.factorize(groups)[0]
    classes = pd.Series(strata).groupby(patients).last().to_numpy()
    if not 2 <= n_splits <= len(classes):
        raise DataError(
            f"cv={n_splits} must be from 2 to at most the {len(classes)} patients."
        )
    crowded = np.bincount(classes).max() >= n_splits
    splitter = (RepeatedStratified if crowded else RepeatedKFold)(
        n_splits=n_splits, n_repeats=n_repeats, random_state=seed
    )
    with warnings.catch_warnings():
        # Predictions are pooled, so a class need not occur in every fold.
        warnings.filterwarnings("ignore", "The least populated class")
        held = [np.isin(patients, test) for _, test in splitter.split(classes, classes)]
    return [(np.flatnonzero(~rows), np.flatnonzero(rows)) for rows in held]


def make_folds(
    cv: Any,
    n_repeats: int,
    seed: int,
    cohort: Cohort,
    y: np.ndarray,
    strata: np.ndarray,
    n_given: int,
) -> list[Fold]:
    """Turn `cv` into folds, and add the split that tests on an outside cohort."""
    outside = cohort.who["outside"].to_numpy()
    n = np.count_nonzero(~outside)
    groups = cohort.groups if cohort.groups is None else cohort.groups[:n]
    pairs: Any
    if isinstance(cv, Integral):
        pairs = stratified_folds(strata[:n], groups, int(cv), n_repeats, seed)
    elif n_repeats > 1:
        raise DataError(
            "n_repeats needs cv to be a number; or use a repeated splitter."
        )
    elif hasattr(cv, "split") and not isinstance(cv, PredefinedSplit):
        target = y if isinstance(cv, EventStratifiedKFold) else strata
        pairs = seeded_splitter(cv, seed).split(cohort.X[:n], target[:n], groups)
    else:
        pairs = _renumbered(cv, cohort.who["row"].to_numpy()[:n], n_given)

    folds: list[Fold] = []
    held_out, repeat = np.zeros(n, bool), 0
    for train, test in pairs:
        if not len(test):
            continue
        if held_out[test].any():
            held_out[:], repeat = False, repeat + 1
        held_out[test] = True
        folds.append(Fold(np.asarray(train), np.unique(test), len(folds), repeat))
    if not folds or not all(len(fold.train) for fold in folds):
        raise DataError("cv gives no split, or one without any training patient.")
    if outside.any():
        folds.append(Fold(np.arange(n), np.flatnonzero(outside), 0, 0, outside=True))
    return folds


def _renumbered(cv: Any, kept: np.ndarray, n_given: int) -> Iterator[Pair]:
    """Carry splits that count the user's rows over to the rows that were kept."""
    position = np.full(n_given, -1)
    position[kept] = np.arange(len(kept))
    for pair in cv.split() if isinstance(cv, PredefinedSplit) else cv:
        train, test = (position[np.asarray(rows)] for rows in pair)
        yield train[train >= 0], test[test >= 0]


def refuse_leaks(folds: Sequence[Fold], cohort: Cohort, images: Sequence[str]) -> None:
    """Refuse a row, a patient or the voxels of a scan on both sides of a split."""
    who = cohort.who
    patients: list[Any] = [
        who.index.to_numpy(),
        who["id"].where(who["named"]),
        cohort.groups,
    ]
    keys = [pd.factorize(key)[0][:, None] for key in patients if key is not None]
    digests = cohort.X[list(images)].map(scan_digest)
    if digests.shape[1] > 1:
        # A channel that all patients share is a template, and identifies nobody.
        digests = digests.loc[:, digests.nunique(dropna=False) > 1]
    scans = pd.factorize(digests.to_numpy().ravel())[0].reshape(digests.shape)

    for fold in folds:
        for key in keys:
            if len(rows := _shared(key, fold)[0]):
                names = who["group" if "group" in who and key is keys[-1] else "id"]
                remedy = (
                    "Remove them from one cohort, or if these are different people, "
                    "give them different IDs."
                    if fold.outside
                    else "Use a number for cv, or a splitter that honours groups."
                )
                raise DataError(
                    f"Patient {listing(names.iloc[rows].unique())} is on both sides of "
                    f"the split for {fold}. {remedy}"
                )
        rows, partners = _shared(scans, fold)
        if len(rows):
            ids = who["id"].to_numpy()
            same = (
                f"{a} and {b}" for a, b in zip(ids[rows], ids[partners], strict=True)
            )
            raise DataError(
                f"Identical scans are on both sides of the split for {fold}: those of "
                f"{listing(same)}. Remove the copies, or pass groups= that mark them "
                "as one patient."
            )


def _shared(keys: np.ndarray, fold: Fold) -> Pair:
    """Pair held-out rows with a training row that has one of their keys."""
    owner = np.full(keys.max(initial=0) + 2, -1)
    owner[keys[fold.train]] = fold.train[:, None]
    owner[-1] = -1  # the key of what is missing or blank
    partners = owner[keys[fold.test]].max(axis=1, initial=-1)
    return fold.test[partners >= 0], partners[partners >= 0]
