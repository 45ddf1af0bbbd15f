"""The tables of performance. Each function gives a list, which may be empty."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from skdtm.study.plan._outcomes import Classes
from skdtm.study.report._blocks import (
    SIMPLER,
    Cell,
    Table,
    change,
    crosstab,
    estimate,
    header,
    number,
    p_value,
    records,
    span,
)
from skdtm.study.report._metrics import (
    FAMILIES,
    familiar,
    hints,
    is_general,
    metric_label,
)
from skdtm.study.report._names import Labels
from skdtm.study.report._words import difference, simpler_tests
from skdtm.study.results._findings import Findings


def _without(study: Findings, data: pd.DataFrame, *roles: str) -> pd.DataFrame:
    """Leave out the simpler explanations, and models of any further roles."""
    aside = [n for n, m in study.models.items() if m["role"] in (*SIMPLER, *roles)]
    return data[~data["model"].isin(aside)]


def _by_metric(study: Findings, data: pd.DataFrame) -> list[list[Cell]]:
    def label(row: Any) -> Cell:
        return metric_label(study, row.metric)

    return crosstab(data, ["metric"], "model", label, estimate)


def metrics(study: Findings) -> list[Table]:
    """Give the general metrics by family, and fold away those of single classes."""
    general = study.metrics["metric"].map(is_general)
    data, rows = _without(study, study.metrics[general]), []
    found = dict(zip(data["metric"].unique(), _by_metric(study, data), strict=True))
    for family, names in FAMILIES.items():
        if members := [found[metric] for metric in names if metric in found]:
            rows += [[Cell(family, strong=True)], *members]
    caption = "Each value stands beside its 95% interval."
    notes = f"{hints(found)} The null model predicts the same for everyone in a fold."
    heads = header("Metric", *data["model"].unique())
    title, tidy = "Performance on held-out patients", study.metrics[general]
    tables = [Table("metrics", title, f"{caption} {notes}", tidy, heads, rows)]
    if len(tidy := study.metrics[~general]):
        data, title = _without(study, tidy), "Precision, recall and F1 by class"
        heads, rows = header("Metric", *data["model"].unique()), _by_metric(study, data)
        tables.append(Table("class_metrics", title, caption, tidy, heads, rows, True))
    return tables


def comparisons(study: Findings) -> list[Table]:
    """Hold each model against its baseline."""
    data, rows = study.compare(), []
    order = [metric for names in FAMILIES.values() for metric in names]
    for (model, against), part in data.groupby(["model", "against"], sort=False):
        rows.append([Cell(f"{model} minus {against}", strong=True)])
        rows += [
            [
                metric_label(study, row.metric),
                replace(change(row), strong=row.p_adjusted < 0.05),
                Cell(p_value(row.p), row.test),
                Cell(p_value(row.p_adjusted)),
            ]
            for row in sorted(records(part), key=lambda row: order.index(row.metric))
        ]
    caption = (
        "Paired differences with 95% intervals, conditional on the fitted models. "
        "Holm's correction covers this table; differences that survive it are in bold. "
        "The verdict rests on one main test, and so is not corrected for these metrics."
    )
    heads = header("Metric", "Difference", "p (test)", "Corrected p")
    return [Table("comparisons", "Against the baseline", caption, data, heads, rows)]


def simpler(study: Findings) -> list[Table]:
    """Show how far each simpler explanation gets, and what the image model adds."""
    tests = [simpler_tests(study, name) for name in study.models]
    if not (tests := [table for table in tests if len(table)]):
        return []
    data, rows = pd.concat(tests), []
    metric = familiar(study, *data["model"], *data["against"])
    values = {(row.model, row.metric): row for row in records(study.metrics)}

    def gain(a: str, b: str) -> Cell:
        return change(difference(study, a, b, metric))

    for model, part in data.groupby("model", sort=False):
        rows.append([Cell(f"Image model “{model}”", strong=True)])
        rows += [
            [
                Cell(row.against),
                estimate(values[row.against, metric]),
                gain(row.against, study.models[row.against]["baseline"]),
                gain(row.model, row.against),
                Cell(p_value(row.p_adjusted), strong=row.p_adjusted < 0.05),
            ]
            for row in records(part)
        ]
    name = metric_label(study, metric).text
    tested = metric_label(study, data["metric"].iloc[0]).text
    heads = header(
        "Simpler model", name, "It adds to its baseline", "Image model adds to it"
    )
    heads.append(Cell("p", tested))
    caption = (
        f"{name} and its paired differences, with 95% intervals. A simpler model's "
        "baseline is the same model without what its name adds. p tests the "
        f"image model against the simpler one ({tested[0].lower()}{tested[1:]}), with "
        "Holm's correction for each image model."
    )
    title = "Against simpler explanations"
    return [Table("simpler", title, caption, study.compare_simpler(), heads, rows)]


def subgroups(study: Findings) -> list[Table]:
    """Give the leading metrics within subgroups."""
    data, labels = study.subgroups, Labels(study)
    if data.empty:
        return []

    # Where some rows are in no subgroup shown, the others' sizes would count them.
    sizes = data.drop_duplicates(["column", "level"]).groupby("column")["n"].sum()
    whole = data["column"].map(sizes) == study.settings["n_rows"] - len(study.excluded)
    names = {m: metric_label(study, m).text for m in data["metric"].unique()}
    data = data.assign(n=data["n"].where(whole), label=data["metric"].map(names))

    def label(row: Any) -> Cell:
        name = f"{labels.with_unit(row.column)}: {labels.level(row.column, row.level)}"
        return Cell(name, f"n = {row.n:,.0f}" if np.isfinite(row.n) else "")

    shown, rows = _without(study, data), []
    keys = ["metric", "column", "level"]
    lines = crosstab(shown, keys, "model", label, estimate)
    metrics = shown.drop_duplicates(keys)["metric"].tolist()
    for metric in (m for family in FAMILIES.values() for m in family if m in names):
        rows.append([Cell(names[metric], strong=True)])
        rows += [line for line, m in zip(lines, metrics, strict=True) if m == metric]
    caption = (
        "The same held-out predictions, scored within each subgroup. These results are "
        "exploratory, and each metric depends on a subgroup's mix of outcomes."
    )
    heads = header("Subgroup", *shown["model"].unique())
    return [Table("subgroups", "Performance by subgroup", caption, data, heads, rows)]


def referral(study: Findings) -> list[Table]:
    """Show the accuracy that is left after referring uncertain cases."""
    if not isinstance(study.outcome, Classes):
        return []
    data = _without(study, study.referral(), "null")
    shown = data.assign(share=data["referred"].map("{:.0%}".format))
    shown = shown.sort_values("referred", kind="stable")
    rows = crosstab(
        shown,
        ["share"],
        "model",
        lambda row: Cell(row.share),
        lambda row: Cell(number(row.accuracy), span(row)),
    )
    about = f" about {Labels(study).event}" * (study.outcome.kind == "ordinal")
    caption = (
        f"Accuracy{about} among the remaining patients, if the least certain "
        "predictions were passed to a clinician."
    )
    heads = header("Referred", *shown["model"].unique())
    return [Table("referral", "Referring uncertain cases", caption, data, heads, rows)]
