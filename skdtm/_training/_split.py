"""Split the training rows without putting a patient on both sides."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def link_rows(n_rows: int, keys: Iterable[ArrayLike]) -> np.ndarray:
    """Label as one unit all rows that share any key; a missing key links nothing."""
    rows, nodes, n_nodes = [np.arange(n_rows)], [np.arange(n_rows)], n_rows
    for key in keys:
        codes, values = pd.factorize(pd.Series(key))
        rows.append(np.flatnonzero(codes >= 0))
        nodes.append(n_nodes + codes[rows[-1]])
        n_nodes += len(values)
    edges = np.concatenate(rows), np.concatenate(nodes)
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(n_nodes, n_nodes))
    return connected_components(graph, directed=False)[1][:n_rows]


def count_once(patterns: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Mark the rows that remain when an oversampler's copies are left out.

    In a table of few, coarse columns, different patients also have equal rows.
    An oversampler leaves the largest class alone, which tells the two apart.
    """
    repeat = pd.DataFrame({"x": patterns, "y": classes}).duplicated().to_numpy()
    sizes = np.bincount(classes)
    candidates = np.flatnonzero(sizes == sizes.max())
    last_row = {label: np.flatnonzero(classes == label)[-1] for label in candidates}
    largest = classes == min(last_row, key=last_row.__getitem__)
    if repeat[largest].mean() < 0.01:
        return ~repeat | largest
    # Where patients do coincide, copies are known by following all the originals.
    originals = np.arange(len(classes)) <= np.flatnonzero(~repeat | largest)[-1]
    return originals | _in_blocks(classes[originals], classes)


def _in_blocks(originals: np.ndarray, classes: np.ndarray) -> bool:
    """Tell a table sorted by outcome, whole or by site: it too ends in repeats."""
    shares = np.bincount(originals) / len(originals)
    by_chance = len(originals) * (1 - shares @ shares)
    n_changes = np.count_nonzero(np.diff(classes))
    return bool(n_changes < np.maximum(by_chance / 4, np.count_nonzero(shares)))


@dataclass(frozen=True)
class Split:
    """Stratified, grouped divisions of the training rows.

    Attributes
    ----------
    units : ndarray of int
        Rows with the same value stay together.
    strata : ndarray of int
        Each stratum is divided in the same proportions.
    draws : ndarray of float
        A random number per row; the lowest in each stratum go to validation.
    """

    units: np.ndarray
    strata: np.ndarray
    draws: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        """Return the split of a subset of the rows."""
        return replace(
            self,
            units=self.units[rows],
            strata=self.strata[rows],
            draws=self.draws[rows],
        )

    def validation(self, fraction: float, turn: int = 0) -> np.ndarray:
        """Mark the validation rows; every stratum keeps a unit for training.

        Each turn takes the units that come after those of the last, in a circle.
        """
        rank, size = self._ranks()
        wanted = np.round(fraction * size)
        if not wanted.any() and fraction * len(size) >= 1:
            # A few large units, such as two hospitals, must not round to none.
            wanted = size == size.max()
        wanted = np.minimum(wanted, size - 1)
        return (rank - turn * wanted) % size < wanted

    def folds(self, n_folds: int) -> np.ndarray:
        """Give each row a fold."""
        rank, _ = self._ranks()
        return rank % n_folds

    def _ranks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the place of each row's unit in its stratum, and that one's size."""
        rows = pd.DataFrame(
            {"unit": self.units, "stratum": self.strata, "draw": self.draws}
        )
        # A unit with several outcomes counts towards the rarest of them.
        rarest_first = np.argsort(np.bincount(self.strata)[self.strata], kind="stable")
        units = rows.iloc[rarest_first].drop_duplicates("unit").set_index("unit")
        draws = units.groupby("stratum")["draw"]
        rank, size = draws.rank(method="first") - 1, draws.transform("size")
        return rank[self.units].to_numpy(int), size[self.units].to_numpy(int)
