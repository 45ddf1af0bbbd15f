"""Check the names, units and levels that a user gives for the report."""

from collections.abc import Mapping
from math import inf
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from skdtm.exceptions import DataError, listing
from skdtm.study._privacy import level_id
from skdtm.study.plan._columns import readable
from skdtm.study.plan._outcomes import Classes, Outcome

_TEXTS = ("name", "unit", "event")


def read_labels(
    labels: Mapping[str, Any] | None, X: pd.DataFrame, outcome: Outcome
) -> dict[str, Any]:
    """Return the labels as plain data; refuse any that would be without effect."""
    known, found = [*X.columns, outcome.name], dict[str, Any]()
    for key, label in (labels or {}).items():
        if (name := str(key)) not in known:
            raise DataError(
                f"labels names {name!r}, which is neither a column of X nor the "
                f"outcome. Choose among {listing(map(repr, known), 20)}."
            )
        if isinstance(label, str):
            found[name] = _text(label, name, "name")
        elif not isinstance(label, Mapping):
            raise DataError(
                f"The label of {name!r} must be text, or a dict such as "
                f"{{'name': 'Age', 'unit': 'years', 'per': 10}}; got {label!r}."
            )
        elif name == outcome.name:
            levels = outcome.labels if isinstance(outcome, Classes) else []
            found[name] = _entry(label, name, [*_TEXTS, "levels"], levels)
        else:
            column = readable(X[[name]]).get(name, X[name])
            keys = ["name", "levels", *["unit", "per"] * (column.dtype.kind == "f")]
            found[name] = _entry(label, name, keys, list(column.dropna().unique()))
    return found


def _entry(
    label: Mapping[str, Any], name: str, keys: list[str], levels: list[Any]
) -> dict[str, Any]:
    if unknown := [key for key in label if key not in keys]:
        raise DataError(
            f"The label of {name!r} cannot have {listing(map(repr, unknown))}; it "
            f"takes {listing(map(repr, keys))}."
        )
    entry: dict[str, Any] = {k: _text(label[k], name, k) for k in _TEXTS if k in label}
    if "per" in label:
        entry["per"] = _step(label["per"], name)
    if "levels" in label:
        entry["levels"] = _levels(label["levels"], name, levels)
    return entry


def _text(value: Any, name: str, key: str) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise DataError(f"The {key} of {name!r} in labels must be text; got {value!r}.")
    return str(value)


def _step(per: Any, name: str) -> float | str:
    if isinstance(per, str) and per.lower() == "sd":
        return "sd"
    if isinstance(per, Real) and not isinstance(per, bool) and 0 < float(per) < inf:
        return float(per)
    raise DataError(
        f"In the label of {name!r}, per must be a positive number or 'sd'; got {per!r}."
    )


def _levels(names: Any, name: str, levels: list[Any]) -> dict[str, str]:
    if not isinstance(names, Mapping):
        raise DataError(
            f"The levels of {name!r} in labels must be a dict from each value to its "
            f"name, such as {{'M': 'male'}}; got {names!r}."
        )
    found = {level_id(k): _text(text, name, "level") for k, text in names.items()}
    # A code book may list levels that this cohort lacks, but not only such levels.
    if found and found.keys().isdisjoint(map(level_id, levels)):
        has = listing(np.sort(np.array(levels, str))) or "no levels"
        raise DataError(
            f"labels names the levels {listing(names)} of {name!r}, but it has {has}."
        )
    shown = pd.Series([found.get(level_id(x), str(x)) for x in levels], dtype=object)
    if shown.duplicated().any():
        raise DataError(
            f"labels calls two levels of {name!r} {shown[shown.duplicated()].iloc[0]!r}"
            ". Name them apart, or merge them in the table."
        )
    return found
