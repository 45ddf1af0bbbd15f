"""A study's results as text, for a terminal."""

from collections.abc import Iterator

import pandas as pd

from skdtm.study.report._blocks import Table
from skdtm.study.report._effects import MAX_TERMS, sentences
from skdtm.study.report._sites import summary
from skdtm.study.report._tables import simpler
from skdtm.study.results._findings import Findings
from skdtm.study.results._ratios import with_coefficients

_ASCII = str.maketrans({"−": "-", "–": "-", "²": "2"})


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


def _intervals(ratios: pd.DataFrame) -> pd.Series:
    """Write each ratio with its interval; one that is undetermined has none."""
    cells = [
        f"{ratio:.3f}" + ("" if pd.isna(low) else f" ({low:.3f} to {high:.3f})")
        for ratio, low, high in ratios[["ratio", "ci_low", "ci_high"]].to_numpy()
    ]
    return pd.Series(cells, ratios.index)


def _plain(table: Table) -> str:
    """Set a table in columns, and in ASCII where a terminal may know no better."""
    cells = [[str(cell).translate(_ASCII) for cell in row] for row in table.grid]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(["", table.title, *lines])
