"""Validation by site: a table and a forest plot for each of the user's models."""

from functools import partial
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from skdtm.plot import literal
from skdtm.study._privacy import MIN_GROUP
from skdtm.study.plan._outcomes import Survival
from skdtm.study.report._blocks import (
    WIDE,
    Block,
    Cell,
    Paragraph,
    Picture,
    Section,
    Table,
    colours,
    estimate,
    header,
    number,
    picture,
    records,
    slug,
    span,
)
from skdtm.study.report._metrics import metric_label
from skdtm.study.report._names import Labels
from skdtm.study.report._prose import alike
from skdtm.study.results._findings import Findings
from skdtm.study.results._scoring import MIN_SUBGROUP

_IDEAL = {"calibration_slope": 1, "calibration_intercept": 0}
_MEAN, _NEW = "Mean over sites", "A new site"
_MAX_DRAWN, _MAX_UNFOLDED, _MAX_NAME = 40, 15, 24
# With fewer sites, Student's t stretches a prediction interval over most of the scale.
_MIN_TO_TELL = 5


def sites(study: Findings) -> Section:
    """Give the section, which is empty in a study without sites."""
    blocks: list[Block] = []
    if study.settings["site"] is not None:
        blocks += [Paragraph(_coverage(study)), *summary(study)]
    shown = _discreet(study.by_site).dropna(subset="value")
    for name, rows in shown.groupby("model", sort=False):
        if study.models[str(name)]["role"] == "model":
            pooled = study.across_sites[study.across_sites["model"] == name]
            parts = study, str(name), rows, pooled
            blocks += [_forest(*parts), _table(*parts)]
    return Section("sites", "Validation by site", blocks)


def methods(study: Findings) -> str:
    """Say how the sites were scored and pooled."""
    if study.across_sites.empty:
        return ""
    scale = (
        "Spearman's correlation after Fisher's transformation, the mean absolute error "
        "on the log scale"
        if study.outcome.kind == "continuous"
        else "discrimination on the logit scale"
    )
    weighted = (
        " Calibration was judged by logistic regression on the predicted risk by "
        f"{Labels(study).time(study.outcome.cut)}, weighted for censoring."
        if isinstance(study.outcome, Survival)
        else ""
    )
    ranking = study.by_site.query("metric in ['auc', 'auc_at_cut', 'c_index']")
    corrected = bool(ranking["value"].round(9).isin([0, 1]).any()) * (
        " At a site with a discrimination of 0 or 1, half a pair was counted the other "
        "way, with Hanley and McNeil's standard error at the mean over sites."
    )
    return (
        f"Discrimination and calibration were estimated within each site.{weighted} "
        f"Estimates were pooled by their bootstrap standard errors ({scale}) in a "
        "random-effects model fitted by restricted maximum likelihood, with the "
        "Hartung–Knapp interval for the mean, never narrower than the usual one, and a "
        f"95% prediction interval for a new site from Student's t.{corrected}"
    )


def _discreet(by_site: pd.DataFrame) -> pd.DataFrame:
    """Blank the counts that are small, or that would give a small one away."""
    table = by_site.sort_values("n", ascending=False, kind="stable")
    sizes = table.drop_duplicates("site").set_index("site")[["n", "events"]]
    sizes = sizes.astype(float).assign(others=lambda x: x["n"] - x["events"])
    small = ((sizes > 0) & (sizes < MIN_GROUP)).any(axis=1)
    hidden = small | ~sizes.index.isin(table.dropna(subset="value")["site"])
    if sizes[hidden].sum().between(1, MIN_GROUP - 1).any():
        hidden[sizes.index[~hidden][-1:]] = True
    blank = table["site"].map(hidden).astype(bool)
    return table.assign(n=table["n"].mask(blank), events=table["events"].mask(blank))


def _count(value: float) -> str:
    return "not shown" if np.isnan(value) else f"{value:,.0f}"


def _coverage(study: Findings) -> str:
    total = study.predictions["site"].nunique()
    scored = study.by_site.dropna(subset="value")["site"].nunique()
    text = (
        f"Each of {total:,} sites was predicted by models that had seen none of its "
        "patients."
        if study.settings["site_folds"]
        else f"The patients came from {total:,} sites. The models had seen other "
        "patients of each, so these figures flatter them for a new site."
    )
    if scored < total:
        text += (
            f" Of these, {scored:,} could be scored, which takes {MIN_SUBGROUP} "
            "patients"
            + f", and {MIN_GROUP} on each side of the outcome"
            * (study.outcome.kind != "continuous")
            + "."
        )
    return text


def spread(study: Findings, name: str) -> str:
    """Say how far a model's sites lie apart, which its pooled figures hide."""
    rows, pooled = (x[x["model"] == name] for x in (study.by_site, study.across_sites))
    sentences = []
    for row in records(pooled[pooled["metric"] != "calibration_slope"]):
        values = rows.loc[rows["metric"] == row.metric, "value"]
        told = row.n_sites >= _MIN_TO_TELL and _new(row)
        expected = f"; at a new site, expect {told}" if told else ""
        low, high = alike(values.min(), values.max())
        sentences.append(
            f"{metric_label(study, row.metric).text} ran from {low} to {high} "
            f"over {row.n_sites} sites{expected}."
        )
    if sentences and pooled["n_sites"].max() < _MIN_TO_TELL:
        sentences.append("That is too few sites to tell what to expect at a new one.")
    if sentences and not study.settings["site_folds"]:
        sentences.append("That flatters the model, which had seen these sites.")
    return " ".join(sentences)


def _new(row: Any) -> str:
    ends = [row.pi_low, row.pi_high]
    return "" if np.isnan(ends).any() else " to ".join(alike(*ends))


def summary(study: Findings) -> list[Table]:
    """Pool each model's sites, if there are any."""
    if study.across_sites.empty:
        return []
    rows = []
    for name, part in study.across_sites.groupby("model", sort=False):
        rows.append([Cell(str(name), strong=True)])
        rows += [
            [
                Cell(metric_label(study, row.metric).text),
                Cell(number(row.value), span(row)),
                *header(_new(row) or "–", f"{row.i2:.0%}", row.n_sites),
            ]
            for row in records(part)
        ]
    caption = (
        "Random-effects means with 95% confidence intervals. The 95% prediction "
        "interval is where a new site's true value is expected, and needs three sites; "
        f"with fewer than {_MIN_TO_TELL} it is too wide to tell much. "
        "I² is the share of the spread between sites that chance does not explain."
    )
    head = header("Model and metric", _MEAN, "Prediction interval", "I²", "Sites")
    title = "Summary over sites"
    return [Table("sites_summary", title, caption, study.across_sites, head, rows)]


def _site_name(study: Findings, site: Any) -> str:
    return Labels(study).level(study.settings["site"], site)


def _table(
    study: Findings, name: str, rows: pd.DataFrame, pooled: pd.DataFrame
) -> Table:
    metrics = list(rows["metric"].unique())
    counts = ["n", "events"] if study.by_site["events"].notna().any() else ["n"]

    def line(start: list[str], part: pd.DataFrame, cell: Any) -> list[Cell]:
        found = {row.metric: cell(row) for row in records(part)}
        start += [""] * (1 + len(counts) - len(start))
        return [*header(*start), *(found.get(metric, Cell()) for metric in metrics)]

    lines = [
        line(
            [_site_name(study, site), *(_count(part[c].iloc[0]) for c in counts)],
            part,
            estimate,
        )
        for site, part in rows.groupby("site", sort=False)
    ]
    if len(pooled):
        lines.append(line([_MEAN], pooled, estimate))
        lines.append(line([_NEW], pooled, lambda row: Cell(_new(row) or "–")))
    head = header(
        Labels(study).column(study.settings["site"]),
        *["Patients", "Events"][: len(counts)],
        *(metric_label(study, metric).text for metric in metrics),
    )
    return Table(
        f"sites_{slug(study, name)}",
        f"Model “{name}” at each site",
        "With 95% confidence intervals; for a new site, the 95% prediction interval.",
        rows,
        head,
        lines,
        folded=len(lines) > _MAX_UNFOLDED,
    )


def _forest(
    study: Findings, name: str, rows: pd.DataFrame, pooled: pd.DataFrame
) -> Picture:
    sizes = rows.drop_duplicates("site").set_index("site")["n"].iloc[:_MAX_DRAWN]
    caption = (
        "Sites from the largest down (patients in brackets), with 95% intervals, which "
        "may run past the axes. The diamond is the "
        "random-effects mean with its interval, and the bar below it the 95% "
        "prediction interval for a new site. Dotted lines mark perfect calibration; a "
        "positive intercept means that the model predicts too low."
    )
    if len(sizes) < rows["site"].nunique():
        caption += f" The {len(sizes)} largest sites are drawn, and all are pooled."
    return picture(
        f"sites_forest_{slug(study, name)}",
        f"Discrimination and calibration by site, model “{name}”",
        caption,
        partial(_draw, study, sizes, rows[rows["site"].isin(sizes.index)], pooled),
        colours(study, [name]),
        (WIDE, 1.6 + 0.19 * len(sizes)),
    )


def _draw(
    study: Findings,
    sizes: pd.Series,
    rows: pd.DataFrame,
    pooled: pd.DataFrame,
    figure: Figure,
) -> None:
    metrics, last = rows["metric"].unique(), len(sizes)
    axes = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for ax, metric in zip(axes, metrics, strict=True):
        part = rows[rows["metric"] == metric]
        y = sizes.index.get_indexer(pd.Index(part["site"]))
        ax.hlines(y, part["ci_low"], part["ci_high"], color="C0", linewidth=1)
        area = 8 + 40 * (part["n"] / sizes.max()).fillna(0)
        ax.scatter(part["value"], y, area, "C0", marker="s")
        for row in records(pooled[pooled["metric"] == metric]):
            _draw_summary(ax, row, last + 0.5)
        if metric in _IDEAL:
            ax.axvline(_IDEAL[metric], color="0.45", linewidth=0.8, linestyle=":")
        # One small site's interval, or that from three sites, must not squash the rest.
        low = min(part["value"].min(), part["ci_low"].quantile(0.25))
        high = max(part["value"].max(), part["ci_high"].quantile(0.75))
        left, right = ax.get_xlim()
        if (reach := (high - low) / 2) > 0:
            ideal = _IDEAL.get(metric, low)
            left = max(left, min(low, ideal) - reach)
            ax.set_xlim(left, min(right, max(high, ideal) + reach))
        ax.set_xlabel(literal(fill(metric_label(study, metric).text, 16)), fontsize=9.5)
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        ax.tick_params(labelsize=8.5, left=False)
    names = [
        _shortened(_site_name(study, site)) + f" ({n:,.0f})" * (n > 0)
        for site, n in sizes.items()
    ]
    places = [*range(last), last + 0.5, last + 1.5]
    axes[0].set_yticks(places, map(literal, [*names, _MEAN, _NEW]))
    axes[0].set_ylim(last + 2.3, -0.8)


def _draw_summary(ax: Axes, row: Any, y: float) -> None:
    corners = [row.ci_low, row.value, row.ci_high, row.value]
    ax.fill(corners, y + np.array([0, 0.4, 0, -0.4]), color="0.15", linewidth=0.6)
    ax.hlines(y + 1, row.pi_low, row.pi_high, color="0.45", linewidth=4)


def _shortened(name: str) -> str:
    """Keep both ends, since hospitals' names often differ only in one."""
    half = _MAX_NAME // 2
    return name if len(name) <= _MAX_NAME else f"{name[:half]}…{name[-half:]}"
