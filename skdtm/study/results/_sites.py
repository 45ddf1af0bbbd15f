"""Discrimination and calibration at each site, and their summary over sites."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from skdtm.metrics import RandomEffects, random_effects
from skdtm.study._privacy import MIN_GROUP
from skdtm.study.plan._outcomes import Outcome
from skdtm.study.results import _scoring
from skdtm.study.results._ranking import with_ranks

BY_SITE = ["site", "model", "metric", "value", "ci_low", "ci_high", "se", "n", "events"]

# A scale on which a metric is about normal: onto it, back, and the slope onto it.
_Scale = tuple[Callable[..., np.ndarray], ...]
_LOGIT: _Scale = logit, expit, lambda x: 1 / (x * (1 - x))
_PLAIN: _Scale = np.asarray, np.asarray, np.ones_like
_SCALES: dict[str, _Scale] = {
    **dict.fromkeys(["auc", "auc_at_cut", "c_index"], _LOGIT),
    "spearman": (np.arctanh, np.tanh, lambda x: 1 / (1 - x**2)),
    "mae": (np.log, np.exp, np.reciprocal),
}


def site_table(
    outcome: Outcome, predictions: pd.DataFrame, n_resamples: int, seed: int
) -> pd.DataFrame:
    """Score each site; one with too few patients or events keeps blank rows."""
    if "site" not in predictions or predictions["site"].isna().all():
        return pd.DataFrame(columns=BY_SITE)
    tables, sizes = {}, {}
    for site, part in predictions.groupby("site", observed=True):
        rows = part.drop_duplicates("row")
        counts = rows["patient"].groupby(outcome.split(rows), observed=False)
        has_event = outcome.kind not in ("nominal", "continuous")
        sizes[site] = len(rows), counts.size().iloc[-1] if has_event else np.nan
        if len(rows) >= _scoring.MIN_SUBGROUP and _suffice(counts.nunique(), outcome):
            if part["fold"].nunique() == part["repeat"].nunique():
                # One fitted model predicts the whole site, so nothing needs levelling.
                part = with_ranks(outcome, part, None)
            draws = _scoring.resample(outcome, part, n_resamples, seed, "validation")
            errors = [
                pd.Series(x[1:]).std() for d in draws.values() for x in d.values()
            ]
            tables[site] = _scoring.metric_table(draws, part).assign(se=errors)
    if not tables:
        return pd.DataFrame(columns=BY_SITE)
    scored = pd.concat(tables, names=["site"]).reset_index(level=0)
    sites = pd.DataFrame(
        [(k, *v) for k, v in sizes.items()], columns=["site", "n", "events"]
    )
    every = sites.merge(scored[["model", "metric"]].drop_duplicates(), how="cross")
    return every.merge(scored, how="left")[BY_SITE]


def _suffice(patients: pd.Series, outcome: Outcome) -> bool:
    """Tell whether there are enough patients on the sides of the outcome."""
    if outcome.kind == "continuous":
        return patients.sum() >= MIN_GROUP
    if outcome.kind == "survival":
        return patients["event"] >= MIN_GROUP
    return (patients >= MIN_GROUP).sum() > 1


def pool_sites(by_site: pd.DataFrame) -> pd.DataFrame:
    """Summarise each model's metrics over the sites that determine them."""
    rows = []
    for (model, metric), part in by_site.groupby(["model", "metric"], sort=False):
        onto, back, slope = _SCALES.get(str(metric), _PLAIN)
        value, se = part[["value", "se"]].to_numpy(float).T
        with np.errstate(divide="ignore", invalid="ignore"):
            value, se = onto(value), se * slope(value)
        if onto is logit and (edge := part["value"].round(9).isin([0, 1])).any():
            value, se = np.where(edge, _at_the_edge(part), [value, se])
        usable = np.isfinite(value) & np.isfinite(se) & (se > 1e-9)
        if usable.sum() > 1:
            *ends, tau, i2 = random_effects(value[usable], se[usable])
            rows.append((model, metric, *back(ends), tau, i2, usable.sum()))
    columns = ["model", "metric", *RandomEffects._fields, "n_sites"]
    return pd.DataFrame(rows, columns=columns)


def _at_the_edge(sites: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Give a logit and its error to sites that rank every pair right, or wrong.

    Half a pair is counted the other way. No resample differs there, so the error is
    Hanley and McNeil's, in its symmetric form, at the sites' mean. At the site's own
    value it would be so large as to leave the site out again.
    """
    value, n, events = sites[["value", "n", "events"]].to_numpy(float).T
    events = np.where(np.isnan(events), n / 2, events)
    pairs = events * (n - events)
    if sites["metric"].iloc[0] == "c_index":  # two events make a pair too
        pairs += events * (events - 1) / 2
    pairs = pairs.clip(1)
    value = value.clip(0.5 / pairs, 1 - 0.5 / pairs)
    a = np.nansum(n * value) / (n @ np.isfinite(value))
    spread = 1 + (n / 2 - 1) * ((1 - a) / (2 - a) + a / (1 + a))
    return logit(value), np.sqrt(spread / (pairs * a * (1 - a)))
