"""Who was analysed, who was left out, and whether they are enough."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from skdtm.exceptions import listing
from skdtm.io import is_number, write_csv
from skdtm.plot import wrapped
from skdtm.study._privacy import MIN_GROUP, too_few
from skdtm.study.plan._cohort import KEPT, NO_OUTCOME, NO_SCAN
from skdtm.study.plan._outcomes import Classes, Number, Survival
from skdtm.study.report._blocks import (
    WIDE,
    Block,
    Cell,
    Paragraph,
    Picture,
    Section,
    Table,
    picture,
    records,
)
from skdtm.study.report._names import Labels
from skdtm.study.report._prose import series
from skdtm.study.results._describe import MAX_DESCRIBED, OTHER
from skdtm.study.results._findings import Findings

NOTABLE_SMD = 0.25
_REASONS = {
    NO_OUTCOME: "had no outcome",
    NO_SCAN: "had an outcome but lacked a scan that a model needs",
}
_SIDE = "outcome: "
_MAX_SIDES = 6


def cohort(study: Findings) -> Section:
    """Describe the patients: their flow, Table 1, and those left out."""
    said = f"Every model analysed the same {size(study)}."
    blocks: list[Block] = [Paragraph(said), *map(Paragraph, _attrition(study))]
    blocks.append(_flow(study))
    blocks.append(_characteristics(study))
    if len(study.excluded):
        blocks.append(_beside_left_out(study))
    section = Section("cohort", "Patients", blocks)
    if len(by_outcome := study.cohort_by_outcome):
        section.files["tables/cohort_by_outcome.csv"] = partial(write_csv, by_outcome)
    return section


def count(study: Findings, group: str = KEPT) -> int | None:
    """Count the rows analysed, or left out for a reason; None if of few patients."""
    left_out = study.excluded
    if group == KEPT:
        n, patients = study.settings["n_rows"] - len(left_out), study.ranked["patient"]
    else:
        rows = left_out[left_out["reason"] == group]
        n, patients = len(rows), rows["patient"]
    return None if too_few(patients) else n


def size(study: Findings, group: str = KEPT) -> str:
    """Say how many were analysed, or left out for a reason."""
    return _so_many(study, count(study, group))


def given(study: Findings) -> str:
    """Say how many were given; nothing if that would count a few left out."""
    sizes = [count(study, group) for group in [KEPT, *_reasons(study)]]
    return "" if None in sizes else _so_many(study, study.settings["n_rows"])


def left_out(study: Findings) -> list[str]:
    """Say how many were left out for each reason."""
    return [f"{size(study, why)} with {why}" for why in _reasons(study)]


def sides(study: Findings) -> dict[str, int]:
    """Count the rows on each side of the outcome, where none has few patients."""
    steps = [row for row in records(study.flow) if row.step.startswith(_SIDE)]
    if any(row.patients < MIN_GROUP for row in steps):
        return {}
    return {row.step.removeprefix(_SIDE): row.rows for row in steps}


def side_name(study: Findings, side: str) -> str:
    """Name one side of the outcome, such as "mRS > 2"."""
    outcome, labels = study.outcome, Labels(study)
    if side == OTHER:
        return "other classes"
    if isinstance(outcome, Survival):
        return labels.get(outcome.name, "event", side) if side == "event" else side
    if isinstance(outcome, Number) or outcome.kind == "ordinal":
        return f"{labels.outcome} {side}"
    worded = outcome.kind == "nominal" and not is_number(side)
    if worded or labels.of_class(side) != side:
        return labels.of_class(side)
    if outcome.event == outcome.name:  # itself a condition
        return labels.event if side == str(outcome.labels[1]) else f"not {labels.event}"
    return f"{labels.outcome} = {side}"


def events(study: Findings) -> str:
    """Say how the outcome is spread among those analysed, if that may be told."""
    counts, labels = sides(study), Labels(study)
    if not counts or isinstance(study.outcome, Number):
        return ""
    shares = {
        k: f"{n:,} ({_share(n, sum(counts.values()))})" for k, n in counts.items()
    }
    if study.outcome.kind == "nominal":
        parts = [f"{side_name(study, side)} in {n}" for side, n in shares.items()]
        return f"{labels.outcome} was {listing(parts, 20)}"
    return f"{labels.event} was observed in {[*shares.values()][-1]}"


def _reasons(study: Findings) -> list[str]:
    return [why for why in _REASONS if (study.excluded["reason"] == why).any()]


def _so_many(study: Findings, n: int | None) -> str:
    if n is None:
        return f"fewer than {MIN_GROUP} patients"
    return f"{n:,} {'row' if 'group' in study.predictions else 'patient'}s"


def _attrition(study: Findings) -> list[str]:
    """Say who was left out, and how they differ from those analysed."""
    items = []
    for reason in _reasons(study):
        item = f"{size(study, reason).capitalize()} {_REASONS[reason]}."
        item += _event_shares(study, reason)
        rows = study.cohort[study.cohort["group"] == reason]
        n = rows["n"].fillna((study.excluded["reason"] == reason).sum())
        # In a small group, even a notable difference is often chance.
        bar = np.maximum(NOTABLE_SMD, 2.5 / np.sqrt(n.clip(1)))
        differing = rows.loc[rows["smd"].abs() >= bar, "column"].unique()
        if len(differing):
            names = series([*map(Labels(study).column, differing)], 6)
            item += (
                f" They differ from those analysed in {names}, so the results may not "
                "carry over to patients like them."
            )
        items.append(item)
    return items


def _event_shares(study: Findings, group: str) -> str:
    """Compare how often the event happened in a group and in those analysed."""
    outcome = study.outcome
    if not isinstance(outcome, Classes) or outcome.kind == "nominal":
        return ""
    above = outcome.labels[(outcome.cut or 0) + 1 :]
    levels = {str(int(x) if isinstance(x, bool) else x) for x in above}
    rows = study.cohort.drop_duplicates(["column", "level", "group"])
    rows = rows[(rows["column"] == outcome.name) & rows["level"].isin(levels)]
    shares = (
        (rows["count"] / rows["n"]).groupby(rows["group"]).sum(min_count=len(levels))
    )
    if shares.reindex([group, KEPT]).isna().any():
        return ""
    return (
        f" Of these, {shares[group]:.0%} had {Labels(study).event}, against "
        f"{shares[KEPT]:.0%} of those analysed."
    )


def _flow(study: Findings) -> Picture:
    steps = [f"In the table\n{given(study)}".strip(), f"Analysed\n{size(study)}"]
    reasons = [
        wrapped(reason.replace(" patients", ""), 24) for reason in left_out(study)
    ]
    aside = "\n".join(["Left out" if reasons else "None left out", *reasons])
    counts = sides(study) if len(sides(study)) <= _MAX_SIDES else {}
    width, total = WIDE if len(counts) > 2 else 4.4, sum(counts.values())
    ends = [
        f"{wrapped(side_name(study, side), int(12 * width) // len(counts) - 2)}\n"
        f"{n:,} ({_share(n, total)})"
        for side, n in counts.items()
    ]
    # Positions are in inches from the top.
    lines = [0.17 * (text.count("\n") + 1) for text in (aside, *ends)]
    second = 0.75 + lines[0]
    fork, trunk = second + 0.65, 0.5 if len(ends) > 2 else 0.37
    height = fork + (0.4 + max(lines[1:]) if ends else 0)

    def draw(figure: Figure) -> None:
        figure.set_layout_engine("none")
        ax = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(height, -0.15))
        ax.set_axis_off()
        frame = {"boxstyle": "square,pad=0.5", "fc": "white", "ec": "0.35"}
        box = partial(ax.text, ha="center", va="top", bbox=frame, size=9.5)
        join = partial(ax.plot, color="0.35", linewidth=1)
        middle = 0.5 + lines[0] / 2
        join([trunk, trunk], [0, fork if ends else second])
        join([trunk, trunk + 0.2], [middle, middle])
        box(trunk, 0, steps[0])
        box(trunk, second + 0.05, steps[1])
        box(trunk + 0.2, middle, aside, ha="left", va="center")
        for place, text in enumerate(ends):
            x = (place + 0.5) / len(ends)
            join([trunk, x, x], [fork, fork, fork + 0.3])
            box(x, fork + 0.25, text)

    caption = "From the table as given to the software; earlier steps are not known."
    return picture(
        "flow", "Flow of patients", caption, draw, size=(width, height + 0.15)
    )


def _characteristics(study: Findings) -> Table:
    """Make Table 1: all who were analysed, and each side of the outcome."""
    data = study.cohort[study.cohort["group"] == KEPT]
    groups, title = {KEPT: ("All", count(study))}, "Patients analysed"
    if 0 < len(counts := sides(study)) <= _MAX_SIDES:
        groups |= {side: (side_name(study, side), n) for side, n in counts.items()}
        data, title = pd.concat([data, study.cohort_by_outcome]), f"{title}, by outcome"
        # The outcome's own rows come last, where they say more than the header.
        split = data["column"].isin(study.cohort_by_outcome["column"])
        own = data[~split & (data["column"] != "event")]
        said = study.outcome.kind in ("binary", "nominal") and split.any()
        data = pd.concat([data[split], own[: 0 if said else None]])
    heads, rows = _lay_out(study, data, groups, with_smd=False)
    caption = _caption(data)
    if n_genes := study.settings.get("n_genes"):
        caption += f" Gene columns ({n_genes:,}) are not listed."
    return Table("cohort", title, caption, study.cohort, heads, rows)


def _beside_left_out(study: Findings) -> Table:
    data = study.cohort
    groups = {g: (g.capitalize(), count(study, g)) for g in data["group"].unique()}
    shown = data if NO_SCAN in groups else data[data["column"] != study.outcome.name]
    heads, rows = _lay_out(study, shown if len(shown) else data, groups, with_smd=True)
    caption = (
        f"{_caption(data)} SMD is the standardised mean difference from those "
        f"analysed, in bold from {NOTABLE_SMD}."
    )
    title, data = "Patients analysed and left out", data[data["group"] != KEPT]
    return Table("left_out", title, caption, data, heads, rows)


def _caption(data: pd.DataFrame) -> str:
    caption = "Median (quartiles), or count (share of those with a value)."
    if data["n"].isna().any() or (data["level"].notna() & data["count"].isna()).any():
        caption += (
            f" What rests on fewer than {MIN_GROUP} patients is not shown, and a count "
            "that would give it away has only an upper bound."
        )
    if data["column"].nunique() >= MAX_DESCRIBED - 1:
        caption += f" At most the first {MAX_DESCRIBED} columns are described."
    return caption


def _lay_out(
    study: Findings,
    data: pd.DataFrame,
    groups: Mapping[str, tuple[str, int | None]],
    with_smd: bool,
) -> tuple[list[Cell], list[list[Cell]]]:
    """Give each column its rows: a number's or each level's, then its gaps."""
    labels, rows = Labels(study), []
    heads = [Cell("Characteristic")]
    for group, (name, n) in groups.items():
        heads.append(Cell(name, "too few" if n is None else f"n = {n:,}"))
        heads += [Cell("SMD")] * (with_smd and group != KEPT)

    def line(label: str, part: pd.DataFrame, write: Any, smd: bool) -> list[Cell]:
        found, cells = {row.group: row for row in records(part)}, [Cell(label)]
        for group, (_, n) in groups.items():
            row = found.get(group)
            cells.append(Cell("") if row is None else write(row, n))
            if with_smd and group != KEPT:
                cells.append(_smd(row) if smd else Cell(""))
        return cells

    for column, part in data.groupby("column", sort=False):
        name = labels.with_unit(str(column))
        if column == "time" and isinstance(study.outcome, Survival):
            unit = labels.get(study.outcome.name, "unit")
            name = ", ".join(filter(None, ["Time to event or censoring", unit]))
        levels = part.groupby("level", sort=False, dropna=False)
        for level, same in levels:
            named = f"{name}: {labels.level(str(column), level)}"
            rows.append(line(name if pd.isna(level) else named, same, _figure, True))
        if part["missing"].ne(0).any():
            rows.append(
                line(f"{labels.column(str(column))}, missing", part, _gaps, False)
            )
    return heads, rows


def _figure(row: Any, n: int | None) -> Cell:
    total = n if np.isnan(row.n) else row.n
    if not total:
        return Cell("too few" if total is None else "–")
    if np.isfinite(row.median):
        return Cell(_plain(row.median), f"{_plain(row.q1)} to {_plain(row.q3)}")
    if np.isfinite(row.count):
        return Cell(f"{row.count:,.0f}", _share(row.count, total))
    if row.at_most < total:
        return Cell(f"under {row.at_most:,.0f}", f"<{row.at_most / total:.0%}")
    return Cell("not shown")


def _gaps(row: Any, n: int | None) -> Cell:
    if np.isnan(row.missing) or not n:
        return Cell("not shown")
    return Cell(f"{row.missing:,.0f}", _share(row.missing, n))


def _share(part: float, whole: float) -> str:
    """Write a percentage, which is 0 or 100 only if it is exactly that."""
    text = f"{part / whole:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(text, text) if 0 < part < whole else text


def _smd(row: Any) -> Cell:
    if row is None or np.isnan(row.smd):
        return Cell()
    text = f"{row.smd:z.2f}".replace("-", "−")
    return Cell(text, strong=abs(row.smd) >= NOTABLE_SMD)


def _plain(value: float) -> str:
    text = f"{value:,.0f}" if abs(value) >= 100 else f"{value:z.3g}"
    return text.replace("-", "−")
