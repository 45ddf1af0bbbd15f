"""Split the training rows without putting a patient on both sides."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd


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
