"""A transformation model on paper: its numbers, and how to use them."""

import math
from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from skdtm.models._ensemble import Ensemble
from skdtm.nn import DISTRIBUTIONS, BernsteinBasis, increasing
from skdtm.preprocessing import TableEncoder

_DIGITS = "{:.6g}".format
_CDF = {
    "logistic": "F(z) = 1 / (1 + exp(-z))",
    "normal": "F is the standard normal distribution function",
    "cloglog": "F(z) = 1 - exp(-exp(z))",
    "loglog": "F(z) = exp(-exp(-z))",
}

# The rows of each part of the table by name, and the sentences that explain them.
Baseline = tuple[dict[str, dict[str, float]], list[str]]


class Equation(pd.DataFrame):
    """A DataFrame that prints all its rows, under the formula that uses them."""

    def __repr__(self) -> str:
        table = self._shown().to_string(na_rep="", float_format=_DIGITS)
        return "\n".join([*self.attrs.get("formula", ()), "", table])

    def _repr_html_(self) -> str:
        lines = [f"<p>{escape(line)}</p>" for line in self.attrs.get("formula", ())]
        return "".join(lines) + self._shown().to_html(na_rep="", float_format=_DIGITS)

    def _shown(self) -> pd.DataFrame:
        return self.drop(columns="column", errors="ignore").dropna(axis=1, how="all")


def cut_points(ensemble: Ensemble, encoder: TableEncoder, coef: np.ndarray) -> Any:
    """Give the coefficients of h for terms in the user's units, which start at zero."""
    raw = torch.stack([net.module_.intercept.detach().cpu() for net in ensemble.nets])
    return ensemble.average(increasing(raw.double())).numpy() + coef @ encoder.center_


def write_equation(model: Any, at: ArrayLike | None) -> Equation:
    """Tabulate a fitted model."""
    described, encoder, theta = model.describe(), model.encoder_, -model.intercept_
    baselines = {"ordinal": _classes, "survival": _times, "continuous": _values}
    parts, formula = baselines[described.outcome](model, theta, at)
    tables = [
        pd.DataFrame(
            {"part": part, "column": "", "value": pd.Series(rows, dtype=float)}
        )
        for part, rows in parts.items()
    ]
    linear = np.setdiff1d(np.arange(len(encoder.terms_)), model.linear_.nonlinear)
    terms = _terms(encoder, model.coef_).iloc[linear]
    table = Equation(pd.concat([*tables, terms]).rename_axis("term"))

    curved = list(dict.fromkeys(encoder.columns_[j] for j in model.linear_.nonlinear))
    shift = "shift = the sum of each coefficient times its term"
    if len(curved) == 1:
        shift += f", plus the shift that the curve of {curved[0]} gives"
    elif curved:
        shift += f", plus a network's joint term for {', '.join(curved)}"
    if described.scans:
        shift += ", plus a term for the scans, which only the saved model can compute"
    formula = [formula[0], f"{_CDF[model.distribution]}.", f"{shift}.", *formula[1:]]
    if (
        described.scans
        and len(theta) > 1
        and vars(model).get("image_term") == "intercept"
    ):
        formula.append(
            "The scans also move the points of the baseline apart or together."
        )
    formula += _notes(encoder, terms, model.missing_codes_)
    table.attrs.update(formula=formula, complete=not (curved or described.scans))
    return table


def _terms(encoder: TableEncoder, coef: np.ndarray) -> pd.DataFrame:
    """Tabulate the coefficients, with what the encoder does to their terms."""
    blank = pd.DataFrame(np.nan, [0], encoder.inputs_)
    filled = (
        encoder.transform(blank, limited=False)[0] * encoder.scale_ + encoder.center_
    )
    indicator = np.isin(encoder.columns_, list(encoder.categories_))
    limits = np.inf if encoder.limits_ is None else encoder.limits_
    reach = np.where(indicator | np.isinf(limits), np.nan, limits * encoder.scale_)
    columns = {
        "part": "coefficient",
        "column": encoder.columns_,
        "value": coef,
        # Standardising and back leaves a zero as 1e-17.
        "if_missing": np.where(np.abs(filled) < 1e-12 * encoder.scale_, 0, filled),
        "low": encoder.center_ - reach,
        "high": encoder.center_ + reach,
    }
    return pd.DataFrame(columns, encoder.terms_)


def _notes(
    encoder: TableEncoder, terms: pd.DataFrame, codes: Mapping[str, Any]
) -> list[str]:
    notes, listed = [], set(terms["column"])
    references = [
        f"{levels[0]} for {name}"
        for name, levels in encoder.categories_.items()
        if name in listed
    ]
    if references:
        notes.append(
            "A term column[level] is 1 for that level and else 0. The reference level "
            f"is {'; '.join(references)}. An unknown level counts as missing."
        )
    if listed:
        notes.append("Where a cell is missing, its terms take the value if_missing.")
    notes += [
        f"In {name}, {' or '.join(map(str, np.ravel(values)))} means missing."
        for name, values in codes.items()
        if name in listed
    ]
    if terms["low"].notna().any():
        notes.append("A term below low counts as low, and one above high as high.")
    return notes


def _classes(model: Any, theta: np.ndarray, at: ArrayLike | None) -> Baseline:
    if at is not None:
        raise ValueError("at takes times or measured values; classes have cut-points.")
    scale = model.classes_[model.ranks_.argsort()]
    if len(scale) > 2:
        cuts = {f"y <= {k}": x for k, x in zip(scale[:-1], theta, strict=True)}
        order = " < ".join(map(str, scale))
        return {"cut-point": cuts}, [f"P(y <= k) = F(cut-point - shift), with {order}."]
    risk = "F(intercept + shift)"
    if model.distribution in ("cloglog", "loglog"):
        risk = "1 - F(-intercept - shift)"
    return {"intercept": {"intercept": -theta[0]}}, [f"P(y = {scale[1]}) = {risk}."]


def _times(model: Any, theta: np.ndarray, at: ArrayLike | None) -> Baseline:
    first, last = model.time_range_
    times = _points(at, first, last)
    if (times <= 0).any():
        raise ValueError(f"at must hold positive times, got {at!r}.")
    width = math.log(last / first)
    position = f"u = ln(t / {_DIGITS(first)}) / {_DIGITS(width)}"
    positions = dict(zip(times, np.log(times / first) / width, strict=True))
    parts, lines = _polynomial(BernsteinBasis(len(theta) - 1), theta, positions)
    return parts, [
        "P(surviving beyond t) = 1 - F(h(t) - shift).",
        f"The baseline gives h at some times. At any time t, with {position}, {lines}",
        f"The prediction is the median: the t at which h = {_median(model)}.",
    ]


def _values(model: Any, theta: np.ndarray, at: ArrayLike | None) -> Baseline:
    scale = model.scale_
    values, width = _points(at, scale.low, scale.high), scale.high - scale.low
    sign = "+" if scale.low < 0 else "-"
    position = f"u = (y {sign} {abs(scale.low):.8g}) / {_DIGITS(width)}"
    positions = dict(zip(values, (values - scale.low) / width, strict=True))
    parts, lines = _polynomial(scale.basis, theta, positions)
    # Widening about the median moves a skewed F's argument by a constant.
    moved = _middle(model) * (1 - 1 / model.spread_)
    z = f"(h(y) - shift) / {_DIGITS(model.spread_)}" + (
        f" {moved:+.6g}" if moved else ""
    )
    formula = [
        f"P(outcome <= y) = F({z}).",
        f"The baseline gives h at some values. At any y, with {position}, {lines}",
        f"The prediction is the mean. At the median, h = {_median(model)}.",
    ]
    if scale.step:
        formula.append(
            f"That is the outcome before rounding to steps of {scale.step:g}; for a "
            f"recorded value or less, take y {scale.step / 2:g} higher."
        )
    ends = {"below": scale.floor, "above": scale.ceiling}
    return parts, formula + [
        f"An outcome {side} {end:g} counts as {end:g}."
        for side, end in ends.items()
        if math.isfinite(end)
    ]


def _polynomial(
    basis: BernsteinBasis, theta: np.ndarray, positions: Mapping[float, float]
) -> tuple[dict[str, dict[str, float]], str]:
    """Give h at some points, its coefficients, and the words for its form."""
    h = basis.values(torch.tensor(np.array([*positions.values()]))).numpy() @ theta
    below, above = basis.slopes(torch.tensor(np.array([-1.0, 2.0]))).numpy() @ theta
    n = basis.order
    parts = {
        "baseline": {f"h({x:.10g})": y for x, y in zip(positions, h, strict=True)},
        "polynomial": {f"theta[{k}]": value for k, value in enumerate(theta)},
    }
    if n == 1:
        return parts, "h = theta[0] * (1 - u) + theta[1] * u."
    return parts, (
        f"h is the sum over k of theta[k] * choose({n}, k) * u^k * (1 - u)^({n} - k). "
        f"For u < 0, h = theta[0] + {_DIGITS(below)} * u; for u > 1, h = theta[{n}] + "
        f"{_DIGITS(above)} * (u - 1)."
    )


def _points(at: ArrayLike | None, low: float, high: float) -> np.ndarray:
    points = round_numbers(low, high, 6) if at is None else np.ravel(at).astype(float)
    if not np.isfinite(points).all():
        raise ValueError(f"at must hold finite numbers, got {at!r}.")
    return np.unique(points)


def round_numbers(low: float, high: float, most: int) -> np.ndarray:
    """Give evenly spaced round numbers within a range, at most `most` steps of them."""
    least = (high - low) / most
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(x * unit for x in (1, 2, 5, 10) if x * unit >= least)
    multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
    return np.array([float(f"{k * step:.12g}") for k in multiples])


def _middle(model: Any) -> float:
    return float(DISTRIBUTIONS[model.distribution].quantile(torch.tensor(0.5).double()))


def _median(model: Any) -> str:
    return f"shift {middle:+.6g}" if (middle := _middle(model)) else "shift"
