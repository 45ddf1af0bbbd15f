"""The table of coefficients, ratios and intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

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
    heading: str
    meaning: str


def describe_ratio(
    distribution: str, towards: str, effects: Mapping[str, str]
) -> Ratio:
    """Name a distribution's ratio; `effects` says what each one's ratio is of."""
    if distribution == "normal":
        meaning = (
            "The normal distribution has no ratio: one unit more moves the latent "
            f"outcome by coef standard deviations towards {towards}."
        )
        return Ratio("no ratio", math.nan, f"Shifts towards {towards}", meaning)
    name, sign = _RATIOS[distribution]
    event, measure = effects[distribution], name.split()[-2]
    meaning = (
        f"The {name} is the factor by which one unit more multiplies the {measure} of "
        f"{event}, with all other inputs held fixed."
    )
    return Ratio(name, sign, f"{name.capitalize()}s of {event}", meaning)


class Summary(pd.DataFrame):
    """A DataFrame that prints what its ratios are of, and what they mean."""

    def __repr__(self) -> str:
        heading, meaning = (self.attrs.get(key, "") for key in ("heading", "meaning"))
        return f"{heading}\n{super().__repr__()}\n\n{meaning}"

    def _repr_html_(self) -> str:
        heading, meaning = (self.attrs.get(key, "") for key in ("heading", "meaning"))
        return f"<b>{escape(heading)}</b>{self.to_html()}<p>{escape(meaning)}</p>"


def summarise(
    terms: Sequence[str], estimates: np.ndarray, ratio: Ratio, level: float
) -> Summary:
    """Tabulate intervals and p-values.

    The rows of `estimates` are the coefficient, its standard error, an allowance for
    bias and the degrees of freedom. The interval joins the Wald intervals around all
    values from the coefficient to the coefficient plus the allowance; p is the largest
    among them.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level}.")
    coef, se, allowance, df = estimates
    least, most = np.sort([coef, coef + allowance], axis=0)
    margin = stdtrit(df, (1 + level) / 2) * se
    bounds = np.array([least - margin, most + margin])
    with np.errstate(over="ignore"):  # a column in tiny units has a vast ratio
        low, high = np.sort(np.exp(ratio.sign * bounds), axis=0)
        columns = {
            "coef": coef,
            "se": se,
            "ratio": np.exp(ratio.sign * coef),
            "ci_low": low,
            "ci_high": high,
            "p": 2 * stdtr(df, -np.abs(np.clip(0, least, most) / se)),
        }
    table = Summary(columns, index=pd.Index(list(terms), name="term", dtype="str"))
    table.attrs.update(
        ratio=ratio.name, heading=ratio.heading, meaning=ratio.meaning, level=level
    )
    if np.isnan(ratio.sign):
        table.attrs["coef_interval"] = dict(zip(terms, bounds.T.tolist(), strict=True))
    return table
