"""A study's results as text, for a terminal."""

from collections.abc import Iterator
from textwrap import fill

import pandas as pd

from skdtm.study.report._blocks import Table
from skdtm.study.report._effects import MAX_TERMS, sentences
from skdtm.study.report._sites import summary
from skdtm.study.report._tables import simpler
from skdtm.study.results._findings import Findings
from skdtm.study.results._ratios import with_coefficients

_ASCII = str.maketrans({"−": "-", "–": "-", "²": "2", "“": "'", "”": "'"})


def describe_study(study: Findings) -> Iterator[str]:
    """Give a study's scores, and the ratios of its linear terms."""
    yield str(study)
    if study.outside is not None:
        yield f"\nOutside cohort\n{study.outside}"
    yield from map(_plain, [*simpler(study), *summary(study)])
    ratios = with_coefficients(study.odds_ratios)
    for kind, rows in ratios.groupby("kind", sort=False):
        table = rows.assign(text=_intervals(rows)).pivot(
            index="term", columns="model", values="text"
        )
        table = table.loc[rows["term"].unique()[:MAX_TERMS], rows["model"].unique()]
        shown = table.fillna("").rename_axis(index=None, columns=None).to_string()
        yield f"\n{study.outcome.heading(str(kind))}, with 95% intervals\n{shown}"
        said = (sentence for text in rows["meaning"] for sentence in sentences(text))
        yield "\n".join(["", *dict.fromkeys(said)])
        if rows["ci_low"].isna().any():
            yield "An undetermined term separates the outcomes, or repeats others."


def _intervals(ratios: pd.DataFrame) -> pd.Series:
    """Write each ratio with its interval; one without any is no estimate."""
    cells = [
        "undetermined" if pd.isna(low) else f"{ratio:.3f} ({low:.3f} to {high:.3f})"
        for ratio, low, high in ratios[["ratio", "ci_low", "ci_high"]].to_numpy()
    ]
    return pd.Series(cells, ratios.index)


def _plain(table: Table) -> str:
    """Set each group of rows in columns, and in ASCII, which any terminal knows."""
    cells = [[str(cell).translate(_ASCII) for cell in row] for row in table.grid]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    head, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    # Without bold type, a row that heads others would pass for one of them.
    parts = [
        f"\n{table.title}: {line}\n{head}" if len(row) == 1 else line
        for row, line in zip(table.rows, lines, strict=True)
    ]
    return "\n".join([*parts, fill(table.caption.translate(_ASCII), 88)])
