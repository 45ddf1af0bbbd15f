"""Rows that the ranker and the causal CNN both set aside.

Columns chosen with the help of the validation rows would look better there than
they are, and early stopping and recalibration would trust them. Steps of a Pipeline
cannot tell each other which rows those are, so both derive them from row positions.
"""

import numpy as np
import pandas as pd

_SEED = 7_340_033  # an unusual one, which no user's simulated data will share


def standing_draws(n_rows: int) -> np.ndarray:
    """Give each position a fixed random number, whatever rows are appended."""
    return np.random.default_rng(_SEED).random(n_rows)


def set_aside(strata: np.ndarray, fraction: float) -> np.ndarray:
    """Mark this share of each stratum, lowest draws first, but never all of it."""
    draws = pd.Series(standing_draws(len(strata))).groupby(strata)
    size = draws.transform("size").to_numpy()
    return draws.rank().to_numpy() <= np.minimum(np.round(fraction * size), size - 1)
