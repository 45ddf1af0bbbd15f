"""The training rows of one fit, and which of them belong together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skdtm._training import Rows, Split, count_once, link_rows


@dataclass
class TrainingCohort:
    """What `fit` knows of its data. It is never stored on the estimator.

    Attributes
    ----------
    frame : DataFrame
        The checked X.
    rows : Rows
        Its tensors, with the targets ``"weight"`` and ``"stratum"`` among others.
    identities : list of array-like
        Patient IDs and hashes of scans: rows that share one are the same patient.
    random : RandomState
        The source of every seed of this fit.
    repeats : ndarray of int, optional
        How often an epoch shows each row, if not once.
    """

    frame: pd.DataFrame
    rows: Rows
    identities: list[Any]
    random: np.random.RandomState
    repeats: np.ndarray | None = None

    def __post_init__(self) -> None:
        # What all rows share, such as a template or one hospital, identifies nobody.
        self.identities = [
            key for key in self.identities if pd.Series(key).nunique(dropna=False) > 1
        ]

    def seed(self) -> int:
        """Draw a seed for one network."""
        return int(self.random.randint(2**31 - 2))

    def shown(self, training: np.ndarray) -> np.ndarray:
        """List the rows of one epoch, given the mask of those that may train."""
        rows = np.flatnonzero(training)
        if self.repeats is None or not self.repeats[rows].any():
            return rows
        return np.repeat(rows, self.repeats[rows])

    @cached_property
    def patients(self) -> np.ndarray | None:
        """Label the rows by patient; None if nothing identifies patients."""
        keys, sizes = list(self.identities), np.bincount(self._strata)
        # Equal classes that end in many repeats are the mark of an oversampler.
        if np.ptp(sizes) == 0 and self.originals.mean() < 0.95:
            rows = pd.Series(self._patterns * len(sizes) + self._strata)
            keys.append(rows.mask(rows.duplicated() & self.originals))
        return link_rows(len(self.rows), keys) if keys else None

    @cached_property
    def split(self) -> Split:
        """Divide the rows, keeping each patient and all copies of a row together."""
        strata = self._strata
        # Equal inputs with different outcomes are a coincidence, not copies.
        outcomes = pd.Series(strata).groupby(self._patterns).transform("nunique")
        # An oversampler's copies of one such row still belong together.
        cells = self._patterns * (strata.max() + 1) + strata
        alone = pd.Series(self.originals).groupby(cells).transform("sum") == 1
        copies = np.where((outcomes == 1) | alone, cells, np.nan)
        units = link_rows(len(strata), [*self.identities, copies])
        return Split(units, strata, self.random.random_sample(len(strata)))

    @cached_property
    def originals(self) -> np.ndarray:
        """Mark the rows that are not an oversampler's copies."""
        return count_once(self._patterns, self._strata)

    @property
    def _strata(self) -> np.ndarray:
        return self.rows.targets["stratum"].numpy()

    @cached_property
    def _patterns(self) -> np.ndarray:
        """Label the rows so that those with equal inputs agree."""
        parts = [pd.factorize(pd.Series(key))[0][:, None] for key in self.identities]
        parts += [x.unsqueeze(-1).flatten(1).numpy() for x in self.rows.inputs.values()]
        contents = np.array([row.tobytes() for row in np.hstack(parts)], dtype=object)
        return pd.factorize(contents)[0]
