"""The table of coefficients, ratios and intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

_RATIOS = {
    "logistic": ("odds ratio", 1),
    "cloglog": ("hazard ratio", -1),
    "loglog": ("reverse hazard ratio", 1),
}


@dataclass(frozen=True)
class Ratio:
    """What exp(sign * coef) is called and what it means; a sign of NaN gives none."""

    name: str
    sign: float
    meaning: str


def describe_ratio(
    distribution: str, towards: str, effects: Mapping[str, str]
) -> Ratio:
    """Name a distribution's ratio; `effects` says what each one's ratio multiplies."""
    if distribution == "normal":
        meaning = (
            "The normal distribution has no ratio: one unit more moves the latent "
            f"outcome by coef standard deviations towards {towards}."
        )
        return Ratio("no ratio", math.nan, meaning)
    name, sign = _RATIOS[distribution]
    meaning = (
        f"The {name} is the factor by which one unit more multiplies "
        f"{effects[distribution]}, with all other inputs held fixed."
    )
    return Ratio(name, sign, meaning)


class Summary(pd.DataFrame):
    """A DataFrame that prints, below itself, what its ratio means."""

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{self.attrs.get('meaning', '')}"

    def _repr_html_(self) -> str:
        return f"{self.to_html()}<p>{escape(self.attrs.get('meaning', ''))}</p>"


def summarise(
    terms: Sequence[str], estimates: np.ndarray, ratio: Ratio, level: float
) -> Summary:
    """Tabulate intervals and p-values.

    The rows of `estimates` are the coefficient, its standard error and an allowance
    for bias. The interval joins the Wald intervals around all values from the
    coefficient to the coefficient plus the allowance; p is the largest among them.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level}.")
    coef, se, allowance = estimates
    least, most = np.sort([coef, coef + allowance], axis=0)
    margin = ndtri((1 + level) / 2) * se
    bounds = np.array([least - margin, most + margin])
    with np.errstate(over="ignore"):  # a column in tiny units has a vast ratio
        low, high = np.sort(np.exp(ratio.sign * bounds), axis=0)
        columns = {
            "coef": coef,
            "se": se,
            "ratio": np.exp(ratio.sign * coef),
            "ci_low": low,
            "ci_high": high,
            "p": 2 * ndtr(-np.abs(np.clip(0, least, most) / se)),
        }
    table = Summary(columns, index=pd.Index(list(terms), name="term", dtype="str"))
    table.attrs.update(ratio=ratio.name, meaning=ratio.meaning, level=level)
    if np.isnan(ratio.sign):
        table.attrs["coef_interval"] = dict(zip(terms, bounds.T.tolist(), strict=True))
    return table
