"""The one rule for which rows are one patient."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from skdtm.io import scan_digest
from skdtm.preprocessing._same_values import same_values


@dataclass(frozen=True)
class Patients:
    """Which rows belong together. All labels count from 0 in order of appearance.

    Attributes
    ----------
    units : ndarray of int
        A label per row, shared by rows that any evidence links.
    copies : ndarray of int
        The same from scans and values alone.
    links : dict of str to ndarray of int
        The same from each of "group", "id", "scan" and "values" alone, for those
        that link any rows.
    """

    units: np.ndarray
    copies: np.ndarray
    links: dict[str, np.ndarray]


def find_patients(
    frame: pd.DataFrame, groups: Sequence[ArrayLike] = (), scans: Sequence[str] = ()
) -> Patients:
    """Link rows that share a group, an ID, a scan, or values beyond chance.

    Parameters
    ----------
    frame : DataFrame
        The feature and scan columns, with the user's index.
    groups : sequence of array-like
        Each holds one key per row.
    scans : sequence of str
        The scan columns that may identify a patient, so no brain masks.

    Returns
    -------
    Patients
    """
    n_rows = len(frame)
    # By content: copies of a file are one patient, and empty masks are not.
    digests = _telling(frame[name].astype(object).map(scan_digest) for name in scans)
    keys = {
        "group": _telling(groups),
        "id": _telling([frame.index.to_flat_index()] if holds_ids(frame.index) else []),
        "scan": [np.column_stack(digests)] if digests else [],
        "values": same_values(frame),
    }
    labels = {kind: link_rows(n_rows, found) for kind, found in keys.items()}
    links = {kind: key for kind, key in labels.items() if key.max() + 1 < n_rows}
    copies = [links[kind] for kind in ("scan", "values") if kind in links]
    return Patients(link_rows(n_rows, links.values()), link_rows(n_rows, copies), links)


def holds_ids(index: pd.Index) -> bool:
    """Tell IDs from dates and from row numbers, as of `read_table` or `pd.concat`."""
    if isinstance(index, pd.MultiIndex):
        return any(map(holds_ids, index.levels))
    if index.dtype.kind in "iu":
        return index.name not in (None, "row")
    return not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)


def link_rows(n_rows: int, keys: Iterable[ArrayLike]) -> np.ndarray:
    """Label as one unit all rows that share any key; a missing key links nothing.

    A key holds one value per row, or several if it is an array of two dimensions.
    """
    rows, nodes, n_nodes = [np.arange(n_rows)], [np.arange(n_rows)], n_rows
    for key in keys:
        cells = key.ravel() if isinstance(key, np.ndarray) else key
        codes, values = pd.factorize(pd.Series(cells))
        known = np.flatnonzero(codes >= 0)
        rows.append(known // (len(codes) // n_rows))
        nodes.append(n_nodes + codes[known])
        n_nodes += len(values)
    if len(rows) == 1:
        return rows[0]
    edges = np.concatenate(rows), np.concatenate(nodes)
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(n_nodes, n_nodes))
    return connected_components(graph, directed=False)[1][:n_rows].astype(np.intp)


def _telling(keys: Iterable[ArrayLike]) -> list[pd.Series]:
    """Drop what all rows share, such as a template or one hospital."""
    columns = map(pd.Series, keys)
    # A template stays one where a few patients lack it.
    return [k for k in columns if k.nunique() > 1 or 2 * k.count() <= len(k)]
