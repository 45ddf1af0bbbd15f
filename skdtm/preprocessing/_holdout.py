"""A validation split that separate steps of a Pipeline can each work out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

__all__ = ["PositionalHoldout"]

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class PositionalHoldout:
    """Hold out a share of each class, spread evenly over the rows, without a seed.

    Columns that were chosen with the help of the validation rows would look better
    there than they are. Steps of a Pipeline cannot tell each other which rows those
    are, so `XGBFeatureRanker` and `CausalCNNClassifier` both use this splitter.

    Parameters
    ----------
    fraction : float, default=0.2
        Share of each class to hold out, though never all of it.

    Examples
    --------
    >>> from skdtm.preprocessing import PositionalHoldout
    >>> _, held_out = next(PositionalHoldout(0.2).split(None, [0] * 10))
    >>> held_out.tolist()
    [0, 5]
    """

    fraction: float = 0.2

    @staticmethod
    def priorities(n_rows: int) -> np.ndarray:
        """Give each position a number from 0 to 1; the lowest are held out first.

        Multiples of the golden ratio follow no period that a table could have.
        """
        return np.arange(n_rows) * _GOLDEN % 1

    def split(
        self, X: Any, y: ArrayLike, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, once, the positions of the rows kept and of those held out."""
        classes = np.asarray(y)
        order = pd.Series(self.priorities(len(classes))).groupby(classes)
        size = order.transform("size").to_numpy()
        held = order.rank().to_numpy() <= np.round(self.fraction * size).clip(
            0, size - 1
        )
        yield np.flatnonzero(~held), np.flatnonzero(held)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits, which is one."""
        return 1
