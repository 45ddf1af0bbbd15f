"""The effects of the table's columns, in the user's words and units."""

import re
from typing import Any

import numpy as np
import pandas as pd

from skdtm.plot import ForestDisplay, wrapped
from skdtm.study._privacy import MIN_GROUP
from skdtm.study.report._blocks import (
    WIDE,
    Block,
    Cell,
    Picture,
    Table,
    colours,
    crosstab,
    header,
    number,
    p_value,
    picture,
    records,
    span,
)
from skdtm.study.report._names import Labels
from skdtm.study.results._findings import Findings
from skdtm.study.results._ratios import COEF_INTERVAL, with_coefficients
from skdtm.study.results._scoring import by_model

MAX_TERMS = 30
_RATIO = ["ratio", "ci_low", "ci_high"]


def effects(study: Findings) -> list[Block]:
    """Give the forest plot, its table, and the check of proportional odds."""
    if study.odds_ratios.empty:
        return [*_proportional_odds(study)]
    data = contrasts(study)
    return [*_forest(study, data), _ratios(study, data), *_proportional_odds(study)]


def contrasts(study: Findings) -> pd.DataFrame:
    """Return the ratios with a `label` that says what each compares, and so scaled."""
    data = study.odds_ratios
    extra = ["column", "reference", "sd", *COEF_INTERVAL]
    data = data.reindex(columns=list(dict.fromkeys([*data.columns, *extra])))
    found = [
        _contrast(study, row, bool(study.models[row.model]["facts"].get("steps")))
        for row in records(data)
    ]
    steps = np.array([step for _, step in found])
    with np.errstate(over="ignore"):
        data[_RATIO] = data[_RATIO].astype(float).pow(steps, axis=0)
    data[["coef", *COEF_INTERVAL]] = data[["coef", *COEF_INTERVAL]].mul(steps, axis=0)
    return data.assign(label=[label for label, _ in found])


def _contrast(study: Findings, row: Any, transformed: bool) -> tuple[str, float]:
    """Say what a term compares, and by how many of its units."""
    labels, column = Labels(study), row.term if pd.isna(row.column) else row.column
    if match := re.fullmatch(r"(.+?)\[(.*)\]", row.term, re.DOTALL):
        column = match[1] if pd.isna(row.column) else column
    name = labels.column(column)
    if column != row.term or pd.notna(row.reference):
        level = labels.level(column, row.term[len(column) + 1 : -1] or 1)
        if pd.isna(row.reference):
            return f"{name}: {level} against the reference level", 1
        return f"{name}: {level} against {labels.level(column, row.reference)}", 1
    if transformed:  # a Pipeline's steps may have changed the unit
        return f"{name}, per unit after preprocessing", 1
    per, unit = labels.get(column, "per", 1), labels.get(column, "unit")
    if per == "sd" and row.sd > 0:
        return (
            f"{name}, per SD ({labels.amount(column, float(f'{row.sd:.3g}'))})",
            row.sd,
        )
    if per in (1, "sd"):
        return f"{name}, per {labels.amount(column, 1)[2:] or 'unit'}", 1
    return f"{name}, per {labels.amount(column, per)}{'' if unit else ' units'}", per


def _ratios(study: Findings, data: pd.DataFrame) -> Table:
    """Set the ratios with and without imaging side by side."""

    def cell(row: Any) -> Cell:
        return Cell(number(row.ratio), span(row) or "undetermined")

    shown = with_coefficients(data)
    models = shown.drop_duplicates("model")
    headings = {kind: Labels(study).heading(kind) for kind in models["kind"]}
    heads = [Cell("Predictor")]
    for row in records(models):
        note = [row.kind] * (len(headings) > 1)
        if any(data["imaging"]):
            note.append(f"{'with' if row.imaging else 'without'} imaging")
        heads.append(Cell(row.model, ", ".join(note)))
    rows = crosstab(shown, ["label"], "model", lambda row: Cell(row.label), cell)
    notes = [note for row in records(models) for note in _meaning(row)]
    caption = " ".join([*dict.fromkeys(notes), "These are associations, not causes."])
    if shown["ci_low"].isna().any():
        caption += (
            " A predictor that separates the outcomes, or repeats others, is "
            "undetermined: its value is not an estimate."
        )
    if study.settings["rare_terms"]:
        caption += f" Levels of fewer than {MIN_GROUP} patients are not shown."
    title = f"{'; '.join(headings.values())}, with 95% intervals"
    tidy = study.odds_ratios.assign(heading=shown["kind"].map(headings))
    return Table("ratios", title, caption, tidy, heads, rows, len(rows) > MAX_TERMS)


def sentences(meaning: str) -> list[str]:
    """Divide what a model says of its ratios, since models share most of it."""
    return re.split(r"(?<=\.) (?=[A-Z])", meaning)


def _meaning(row: Any) -> list[str]:
    """Keep a model's notes on its estimates, which are no longer all per unit."""
    first, *notes = sentences(row.meaning)
    if row.kind == "coefficient":
        return [first.replace("one unit more", "the stated difference"), *notes]
    return [f"Each {row.kind} holds all other inputs fixed.", *notes]


def fitted_on(study: Findings) -> str:
    """Say from which patients the ratios come; a split may hold out only some."""
    n_analysed = study.settings["n_rows"] - len(study.excluded)
    every = study.predictions["row"].nunique() == n_analysed
    return "all patients analysed" if every else "the patients who were held out"


def _forest(study: Findings, data: pd.DataFrame) -> list[Picture]:
    """Draw the ratios of all models that share the first one's kind of ratio."""
    kind, summaries = data["kind"].iloc[0], {}
    data = data[data["kind"] == kind]
    # An undetermined ratio may be vast, and would squash the others.
    known = data["se"].notna()
    data = data[known]
    if not 0 < (n_terms := data["label"].nunique()) <= MAX_TERMS:
        return []
    heading = Labels(study).heading(kind)
    for name, table in by_model(data).items():
        summaries[name] = table.set_index("label")
        bounds = table[COEF_INTERVAL].to_numpy().tolist()
        summaries[name].attrs.update(
            heading=heading,
            per="",
            coef_interval=dict(zip(table["label"], bounds, strict=True)),
        )
    caption = f"Fitted once, on {fitted_on(study)}, with 95% intervals."
    caption += " A model with imaging is adjusted for the scans." * any(data["imaging"])
    caption += " Undetermined ratios are left out." * (not known.all())
    n_lines = max(wrapped(label).count("\n") + 1 for label in data["label"])
    height = 1.1 + n_terms * (0.12 + 0.17 * max(len(summaries), n_lines))
    return [
        picture(
            "forest",
            f"Forest plot of the {heading[0].lower()}{heading[1:]}",
            caption,
            lambda figure: ForestDisplay(summaries).plot(ax=figure.add_subplot()),
            colours(study, summaries),
            (WIDE, height),
        )
    ]


def _proportional_odds(study: Findings) -> list[Table]:
    """Show whether one odds ratio serves for every cut of the scale."""
    data, labels = study.proportional_odds, Labels(study)
    if data.empty:
        return []
    cuts = [column for column in data.columns if column.startswith("ratio[")]
    known = study.odds_ratios.drop_duplicates("term")
    terms = data[["term"]].merge(known, how="left", on="term")
    terms = terms.reindex(columns=["term", "column", "reference", "sd"])
    found = [_contrast(study, row, False) for row in records(terms[:-1])]
    rows = []
    for (label, step), (_, row) in zip(
        [*found, ("All predictors", 1)], data.iterrows(), strict=True
    ):
        with np.errstate(over="ignore"):
            ratios = [Cell(number(np.float64(row[cut]) ** step)) for cut in cuts]
        note = f"χ² {row['chi2']:.1f}, {row['df']} df"
        rows.append(
            [Cell(label), *ratios, Cell(p_value(row["p"]), note, row["p"] < 0.05)]
        )
    finding = (
        "The ratios differ between cuts by more than chance, so read each single odds "
        "ratio as an average over the scale."
        if data["p"].iloc[-1] < 0.05
        else "Taken together, they do not differ between cuts by more than chance."
    )
    caption = (
        "Odds ratios from a separate logistic regression of the table at each cut with "
        f"enough patients on both sides, and Brant's test that they agree. {finding}"
    )
    heads = header("Predictor", *(cut[len("ratio[") : -1] for cut in cuts), "p")
    heading = labels.heading("odds ratio")
    title, data = f"{heading}: are they proportional?", data.assign(heading=heading)
    return [Table("proportional_odds", title, caption, data, heads, rows)]
