"""Put the report together, and write it as one page or as separate files."""

from base64 import b64encode
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from skdtm.exceptions import DataError, listing
from skdtm.io import atomic_write, csv_text, write_csv
from skdtm.plot import printable
from skdtm.study._privacy import MIN_GROUP
from skdtm.study.report import _figures, _tables, _words
from skdtm.study.report._blocks import PALETTE, Picture, Section, Table
from skdtm.study.report._folder import clear_export
from skdtm.study.report._imaging import Imaging
from skdtm.study.report._shareable import rare_classes, shareable
from skdtm.study.results._findings import Findings
from skdtm.study.results._scoring import units


def _sections(study: Findings, imaging: list[Imaging]) -> list[Section]:
    def scores(part: Findings) -> list[Table | Picture]:
        general, *by_class = _tables.metrics(part)
        figures = _figures.performance(part)
        return [general, *_tables.comparisons(part), *figures, *by_class]

    outside = []
    if study.outside is not None:
        blocks = [*_tables.cohort(study.outside), *scores(study.outside)]
        outside = [replace(block, name=f"outside_{block.name}") for block in blocks]
    shown = list(_figures.shown_predictions(study))
    effects: list[Table | Picture] = [
        *_figures.forest(study),
        *_tables.ratios(study),
        *_tables.proportional_odds(study),
    ]
    robustness = [*_tables.subgroups(study), *_tables.referral(study, shown)]
    maps = [p for number, part in enumerate(imaging, 1) for p in part.pictures(number)]
    return [
        Section("cohort", "Cohort and missing data", [*_tables.cohort(study)]),
        Section("performance", "Performance", scores(study)),
        Section("outside", "Outside cohort", outside),
        Section("effects", "Effects of the table's columns", effects),
        Section("robustness", "Subgroups and uncertain cases", [*robustness]),
        Section("maps", "Where the model looks", [*maps]),
        Section("training", "Training", [*_figures.training(study)]),
    ]


def _data_url(block: Table | Picture) -> str:
    if isinstance(block, Picture):
        return f"data:image/svg+xml;base64,{b64encode(block.svg).decode()}"
    content = csv_text(block.data).encode("utf-8-sig")
    return f"data:text/csv;base64,{b64encode(content).decode()}"


def write_html(
    study: Findings, path: Path, title: str | None, scans: bool, ids: bool
) -> Path:
    """Render the page; Jinja escapes all that comes from the user."""
    study = shareable(study)
    imaging = [Imaging(study, name) for name in study.maps]
    browsed = next((part for part in imaging if len(part.data["shown"])), None)
    if scans and browsed is None:
        raise DataError(
            "The study kept no scans. Run evaluate with a model that reads scans and, "
            "for instance, n_scans=12; or leave scans=False."
        )
    browsed = browsed if scans else None
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        data_url=_data_url, listing=listing, thousands="{:,}".format
    )
    environment.tests["picture"] = lambda block: isinstance(block, Picture)
    # Opened first, so that an unwritable path fails before the figures are drawn.
    with atomic_write(path) as draft:
        sections = _sections(study, imaging)
        page = environment.get_template("report.html").render(
            study=study,
            title=title or f"Predicting {study.outcome.name}",
            answers=_words.answers,
            attrition=_words.attrition,
            size=_words.size,
            rare_classes=rare_classes(study),
            n_units=int(units(study.ranked).max()) + 1,
            sections=[
                s for s in sections if s.blocks or (browsed and s.name == "maps")
            ],
            browsed=browsed,
            browser=browsed and {**browsed.browser(ids), "palette": PALETTE},
            ids=ids and scans,
            min_group=MIN_GROUP,
        )
        draft.write_text(printable(page), encoding="utf-8")
    return path


def write_parts(study: Findings, folder: Path) -> list[Path]:
    """Write each table and figure to a file whose name owes nothing to the user."""
    study, paths = shareable(study), []
    sections = _sections(study, [Imaging(study, name) for name in study.maps])
    clear_export(folder)
    for section in sections:
        for block in section.blocks:
            if isinstance(block, Table):
                paths.append(folder / "tables" / f"{block.name}.csv")
                write_csv(block.data, paths[-1])
            else:
                paths.append(folder / "figures" / f"{block.name}.svg")
                with atomic_write(paths[-1]) as draft:
                    draft.write_bytes(block.svg)
    return paths
