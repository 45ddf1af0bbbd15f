"""Count patients, and find what rests on too few of them to be shared."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from skdtm.io import is_number, level_key, tidy

# A summary of fewer patients than this would come close to showing them.
MIN_GROUP = 5
_MIN_SITE = 10


def patient_codes(who: pd.DataFrame) -> np.ndarray:
    """Code the patient behind each row of a cohort, or of its predictions.

    A group counts as one patient, which is the cautious reading. Only a few large
    groups are taken for hospitals, whose patients the IDs tell apart.
    """
    if "group" not in who:
        return pd.factorize(who["row"])[0]
    n_groups = who["group"].nunique()
    sites = who["row"].nunique() / n_groups > max(n_groups, _MIN_SITE)
    return pd.factorize(who["id" if sites else "group"], use_na_sentinel=False)[0]


def too_few(patients: np.ndarray | pd.Series) -> bool:
    """Tell whether some rows, given by their patients, belong to one to four."""
    return 0 < len(pd.unique(patients)) < MIN_GROUP


def hidden_cells(cells: Sequence[np.ndarray], spared: int | None = None) -> list[int]:
    """Choose which cells of a known total to hide, given each one's patients.

    These are the small ones, and last another if the total would give them away.
    That other is the smallest, and is the `spared` one only if there is no choice.
    """
    hidden = [i for i, cell in enumerate(cells) if too_few(cell)]
    others = [i for i, cell in enumerate(cells) if len(cell) and i not in hidden]
    if hidden and others:
        hidden.append(min(others, key=lambda i: (i == spared, len(cells[i]))))
    return hidden


def rare_terms(
    terms: Iterable[str], table: pd.DataFrame, patients: np.ndarray
) -> list[str]:
    """List the terms that name a value which few patients have.

    They look like ``site[rare]``, or behind a Pipeline like ``step__site_rare``.
    """
    rare: dict[str, set[str]] = {}

    def names_rare_value(head: str, value: str) -> bool:
        starts = [0, *(match.end() for match in re.finditer("__", head))]
        for name in (head[i:] for i in starts if head[i:] in table):
            if name not in rare:
                sizes = pd.Series(patients).groupby(table[name].to_numpy()).nunique()
                rare[name] = {level_id(x) for x in sizes.index[sizes < MIN_GROUP]}
            if level_id(value) in rare[name]:
                return True
        return False

    return [
        term
        for term in dict.fromkeys(terms)
        if term not in table
        and any(
            names_rare_value(term[:i], term[i + 1 : -1 if mark == "[" else None])
            for i, mark in enumerate(term)
            if mark in "[_"
        )
    ]


def level_id(value: object) -> str:
    """Give what the spellings of a level share, be it 1, 1.0, "1" or True."""
    text = tidy(str(value))
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    return f"{float(text):.15g}" if is_number(text) else level_key(text)
