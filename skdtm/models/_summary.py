"""The table of coefficients, ratios and intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri


@dataclass(frozen=True)
class Ratio:
    """What exp(sign * coef) is called and what it means; a sign of NaN gives none."""

    name: str
    sign: float
    meaning: str


class Summary(pd.DataFrame):
    """A DataFrame that prints, below itself, what its ratio means."""

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{self.attrs.get('meaning', '')}"

    def _repr_html_(self) -> str:
        return f"{self.to_html()}<p>{escape(self.attrs.get('meaning', ''))}</p>"


def summarise(
    terms: Sequence[str], coef: np.ndarray, se: np.ndarray, ratio: Ratio, level: float
) -> Summary:
    """Tabulate Wald intervals and p-values."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level}.")
    log_ratio, margin = ratio.sign * coef, ndtri((1 + level) / 2) * se
    with np.errstate(over="ignore"):  # a column in tiny units has a vast ratio
        columns = {
            "coef": coef,
            "se": se,
            "ratio": np.exp(log_ratio),
            "ci_low": np.exp(log_ratio - margin),
            "ci_high": np.exp(log_ratio + margin),
            "p": 2 * ndtr(-np.abs(coef / se)),
        }
    table = Summary(columns, index=pd.Index(terms, name="term", dtype="str"))
    table.attrs.update(ratio=ratio.name, meaning=ratio.meaning, level=level)
    return table
