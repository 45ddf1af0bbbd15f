"""Class labels: checking them, ordering them and choosing among them."""

import inspect
import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.preprocessing import LabelEncoder

from skdtm.exceptions import DataError, listing
from skdtm.io import is_number

_MAX_CLASSES = 20  # more different numbers than this are a measurement
_CODERS = (LabelEncoder, BaggingClassifier, StackingClassifier, VotingClassifier)
_CUT = re.compile(r"\s*([<>]=?)\s*(.+?)\s*")
_SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def ordinal_ranks(labels: np.ndarray, declared: Sequence[Any] | None) -> np.ndarray:
    """Return the place on the outcome's scale of each of the sorted labels."""
    if declared is None:
        return np.arange(len(labels))
    places = {label: place for place, label in enumerate(declared)}
    if len(places) < len(declared):
        raise DataError(f"classes lists a label twice: {listing(declared)}.")
    coded = (
        labels.dtype.kind == "i" and labels[0] >= 0 and labels[-1] == len(places) - 1
    )
    if coded and not places.keys() >= set(labels.tolist()):
        # scikit-learn has replaced each label by its place in sorted order.
        labels = np.array(sorted(places), dtype=object)[labels]
    require_declared(labels, declared)
    return np.argsort(np.argsort([places[label] for label in labels.tolist()]))


def words_behind(labels: np.ndarray) -> np.ndarray:
    """Give the words that a caller in scikit-learn has numbered, or the labels.

    It numbers them by the alphabet, whatever their order, and tells `fit` nothing.
    """
    frame = inspect.currentframe() if labels.dtype.kind == "i" else None
    while frame:
        if frame.f_globals.get("__name__", "").startswith("sklearn."):
            for value in frame.f_locals.values():
                words = getattr(value, "classes_", ()) if type(value) in _CODERS else ()
                if any(isinstance(word, str) for word in words):
                    return np.asarray(words)
        frame = frame.f_back
    return labels


def refuse_measurement(labels: np.ndarray, y: Any) -> None:
    """Refuse many different numbers as classes that have no order."""
    declared = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    if labels.dtype.kind in "iuf" and len(labels) > _MAX_CLASSES and not declared:
        raise DataError(
            f"y holds {len(labels)} different numbers, from {labels[0]:g} to "
            f"{labels[-1]:g}, so it looks like a measurement. Cut it into a few "
            "classes, or use DTMClassifier, which knows their order. If they are "
            "unordered classes, pass y as a Categorical or as text."
        )


def class_bases(ranks: np.ndarray, n_classes: int) -> dict[str, np.ndarray]:
    """Describe each class by its two cut-points, as `log_likelihood` takes them."""
    cuts = np.eye(n_classes + 1, n_classes - 1, k=-1)
    return {"lower": cuts[ranks], "upper": cuts[ranks + 1]}


def require_declared(labels: np.ndarray, declared: Sequence[Any]) -> None:
    """Refuse labels that `classes` does not list."""
    if unknown := [label for label in labels.tolist() if label not in list(declared)]:
        raise DataError(
            f"y holds {listing(map(repr, unknown))}, which classes="
            f"[{listing(map(repr, declared))}] lacks. List every label as y spells it. "
            "Under cross_val_predict, which renumbers labels, each listed class must "
            "also occur in each training fold; if one is too rare, code y as numbers."
        )


def select_classes(labels: np.ndarray, ranks: np.ndarray, target: Any) -> np.ndarray:
    """Mark the classes that a label, or a cut such as ``">2"``, stands for."""
    chosen = np.array([label == target for label in labels.tolist()])
    if not chosen.any() and isinstance(target, str):
        cut = _CUT.fullmatch(target)
        compare, name = (_SIGNS[cut[1]], cut[2]) if cut else (operator.eq, target)
        if (
            labels.dtype.kind in "iuf"
            and is_number(name)
            and (np.diff(ranks) > 0).all()
        ):
            chosen = compare(labels, float(name))
        elif name in (names := [str(label) for label in labels]):
            chosen = compare(ranks, ranks[names.index(name)])
    if chosen.all() or not chosen.any():
        raise ValueError(
            f"target={target!r} is neither one of the classes {listing(labels)} nor a "
            f"cut between them, such as '>{labels[np.argmin(ranks)]}'."
        )
    return chosen
