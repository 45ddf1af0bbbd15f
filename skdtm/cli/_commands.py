"""The commands. Each imports its work when it runs, so that help comes at once."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from skdtm import __version__
from skdtm.cli._options import (
    FILE,
    FOLDER,
    NEW_FILE,
    literal,
    names,
    with_files,
    with_model,
    with_outcome,
)
from skdtm.cli._program import Program

_JOBS = click.option(
    "--jobs",
    "n_jobs",
    type=int,
    help="Folds to fit at once; by default what is quickest.",
)


@click.group(
    cls=Program,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="skdtm")
def main() -> None:
    """Interpretable prediction from brain scans, clinical tables and genes.

    To see what it does, run: skdtm demo --out demo
    """


@main.command()
@with_files
@partial(with_model, needs_target=False)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="An HTML file, or a folder, for a page that shows every patient's scans.",
)
def check(**given: Any) -> None:
    """Describe a cohort and name its odd patients, before any training."""
    from skdtm.cli._check import run_check

    _show(run_check(**given))


@main.command()
@with_files
@with_model
@click.option(
    "--cv",
    type=click.IntRange(2),
    help="Number of folds. By default 10, or one for each --site.",
)
@click.option(
    "--cv-repeats",
    "n_repeats",
    type=click.IntRange(1),
    default=1,
    help="Times to repeat the cross-validation.",
)
@click.option(
    "--site",
    metavar="COLUMN",
    help="Each patient's hospital or country, to hold out and score one at a time.",
)
@click.option("--test", type=FILE, help="An outside cohort, laid out like TABLE.")
@click.option(
    "--cut",
    type=literal,
    metavar="CLASS_OR_TIME",
    help="Where the report's curves split an ordinal or survival outcome.",
)
@names("--subgroups", help="Columns within whose levels to report results.")
@click.option("--scans-only", is_flag=True, help="Also fit each model on scans alone.")
@click.option(
    "--simpler/--no-simpler",
    default=True,
    help="Also fit lesion volume, fixed features and acquisition alone.",
)
@click.option(
    "--labels",
    type=FILE,
    help="A TOML or JSON file of the report's names for columns, units and classes.",
)
@click.option(
    "--atlas",
    type=(FILE, FILE),
    metavar="IMAGE NAMES",
    help="A label image in MNI space and its table of names, to name regions.",
)
@click.option("--title", help="The report's title.")
@click.option(
    "--show-scans",
    "n_scans",
    type=click.IntRange(0),
    default=0,
    help="Number of patients whose scans and maps go into the report.",
)
@_JOBS
@click.option("--out", type=FOLDER, required=True, help="Folder for the results.")
def evaluate(roles: Any, site: str | None, subgroups: list[str], **given: Any) -> None:
    """Cross-validate models; write a report, a Word file and figures.

    Run the same command again to resume a study that was stopped.
    """
    from skdtm.cli._train import run_evaluate

    _show(run_evaluate(roles=replace(roles, site=site, subgroups=subgroups), **given))


@main.command()
@with_files
@with_model
@click.option("--out", type=NEW_FILE, required=True, help="The model file to write.")
def fit(**given: Any) -> None:
    """Fit a model on all usable patients, and save it."""
    from skdtm.cli._train import run_fit

    _show(run_fit(**given))


@main.command()
@click.argument("model_file", metavar="MODEL", type=FILE)
@with_files
@names("--times", help="Times at which to give the probability of survival.")
@click.option("--out", type=NEW_FILE, required=True, help="The CSV file to write.")
def predict(times: list[str], **given: Any) -> None:
    """Predict for each row of a table, with a saved model."""
    from skdtm.cli._predict import run_predict

    _show(run_predict(times=[click.FLOAT(time) for time in times], **given))


@main.command()
@click.argument("model_file", metavar="MODEL", type=FILE)
@with_files
@with_outcome
@click.option(
    "--slope",
    is_flag=True,
    help="Also rescale the predictions' spread, which takes more patients.",
)
@click.option("--out", type=NEW_FILE, required=True, help="The model file to write.")
def recalibrate(**given: Any) -> None:
    """Adjust a saved model to the outcomes at a new hospital."""
    from skdtm.cli._recalibrate import run_recalibrate

    _show(run_recalibrate(**given))


@main.command()
@click.argument("model_file", metavar="MODEL", type=FILE)
@with_files
@click.option(
    "--method",
    type=click.Choice(
        ["gradcam", "occlusion", "shap", "integrated", "attention", "genes"]
    ),
    help="By default occlusion for scans, but shap for tables, fusion and dinov2.",
)
@click.option(
    "--class",
    "target",
    metavar="CLASS_OR_CUT",
    help="What to explain, such as 1 or '>2'. By default each patient's prediction.",
)
@click.option(
    "--scan", metavar="NAME", help="The --image to map. By default the first."
)
@click.option(
    "--space",
    type=click.Choice(["scan", "template"]),
    default="scan",
    help="Write maps on each patient's own scan, or in MNI space.",
)
@names("--patients", help="The IDs to explain. By default all.")
@click.option("--out", type=FOLDER, required=True, help="Folder for the results.")
def explain(**given: Any) -> None:
    """Write maps and feature values that explain predictions."""
    from skdtm.cli._explain import run_explain

    _show(run_explain(**given))


@main.command()
@click.option(
    "--patients",
    "n_patients",
    type=click.IntRange(30),
    default=400,
    help="Size of the cohort.",
)
@_JOBS
@click.option("--out", type=FOLDER, required=True, help="Folder for the results.")
def demo(**given: Any) -> None:
    """Run a whole study on synthetic brains, with no download."""
    click.echo(f"Making {given['n_patients']} phantom patients...")
    from skdtm.cli._demo import run_demo

    _show(run_demo(**given))


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(line)
