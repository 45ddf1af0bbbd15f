"""Options that several commands share, and the objects that they stand for."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

_WORDS = {"true": True, "false": False, "none": None}


def names(*declarations: str, **settings: Any) -> Command:
    """Declare an option that lists names, by commas or by being repeated."""

    def join(_: click.Context, __: click.Parameter, given: list[str]) -> list[str]:
        return [name for text in given for name in _split(text)]

    settings.setdefault("metavar", "A,B,...")
    return click.option(*declarations, multiple=True, callback=join, **settings)


def pairs(*declarations: str, convert: Command, **settings: Any) -> Command:
    """Declare a repeatable NAME=VALUE option, which gives a dict."""

    def gather(_: click.Context, option: click.Parameter, given: list[str]) -> Any:
        found = {}
        for text in given:
            name, _sign, rest = (part.strip() for part in text.partition("="))
            if not (name and rest):
                raise click.BadParameter(f"{text!r} is not {option.metavar}.")
            if name in found:
                raise click.BadParameter(f"{name!r} is given twice.")
            found[name] = convert(rest)
        return found

    return click.option(*declarations, multiple=True, callback=gather, **settings)


def by_scan(*declarations: str, **settings: Any) -> Command:
    """Declare an option that takes one VALUE for all scans, or NAME=VALUE for each."""

    def gather(_: click.Context, __: click.Parameter, given: list[str]) -> Any:
        parts = (text.rpartition("=") for text in given)
        found = {name.strip(): literal(value.strip()) for name, _, value in parts}
        if len(found) < len(given) or ("" in found and len(found) > 1):
            raise click.BadParameter(
                "Give one value, or NAME=VALUE once for each scan."
            )
        return found.get("", found) if found else None

    return click.option(*declarations, multiple=True, callback=gather, **settings)


def literal(text: str) -> Any:
    """Read a number, true, false, none, a word, or several of these as a tuple."""
    if "," in text:
        return tuple(map(literal, _split(text.strip("()[]"))))
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _WORDS.get(text.lower(), text)


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _declare(command: Command, *options: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def _take(given: dict[str, Any], keys: str) -> dict[str, Any]:
    return {key: given.pop(key) for key in keys.split()}


def with_files(command: Command) -> Command:
    """Pass the table and its scans as `files`."""

    @wraps(command)
    def bundled(**given: Any) -> Any:
        from skdtm.cli._inputs import Files

        if given.pop("no_id"):
            given["id"] = None
        options = _take(given, "missing sheet separator decimal encoding")
        files = Files(**_take(given, "table id images mask repeated"), options=options)
        return command(files=files, **given)

    return _declare(
        bundled,
        click.argument("table", type=FILE),
        click.option(
            "--id", default="participant_id", metavar="COLUMN", help="Column of IDs."
        ),
        click.option("--no-id", is_flag=True, help="The table has no IDs."),
        pairs(
            "--image",
            "images",
            convert=str,
            metavar="NAME=PATTERN",
            help="Scans, such as 'dwi={participant_id}/dwi.nii.gz', from the table's "
            "folder: files, or a DICOM folder or zip each. Repeat it for more kinds.",
        ),
        click.option("--mask", metavar="PATTERN", help="Brain masks for the scans."),
        click.option("--repeated", is_flag=True, help="An ID may have several rows."),
        pairs(
            "--missing",
            convert=_split,
            metavar="COLUMN=A,B,...",
            help="A column's own codes for a missing value.",
        ),
        click.option("--sheet", help="Sheet of a workbook."),
        click.option("--separator", help="Separator, if it is not detected."),
        click.option("--decimal", type=click.Choice([".", ","]), help="Decimal mark."),
        click.option("--encoding", help="Unless UTF-8, UTF-16 or Windows-1252."),
    )


def with_outcome(command: Command, required: bool = True) -> Command:
    """Declare the options that name the outcome."""
    return _declare(
        command,
        click.option(
            "--target",
            required=required,
            metavar="COLUMN",
            help="The outcome, a cut of it such as 'mrs>2', or the survival time.",
        ),
        names("--classes", help="The outcome's labels, from lowest to highest."),
        click.option(
            "--event",
            metavar="COLUMN[=VALUE]",
            help="For survival: the column in which 1, or VALUE, marks the event.",
        ),
    )


def with_model(command: Command, needs_target: bool = True) -> Command:
    """Pass the columns' parts as `roles`, and the estimators as `choice`."""

    @wraps(command)
    def bundled(**given: Any) -> Any:
        from skdtm.cli._inputs import Roles
        from skdtm.cli._models import ModelChoice

        roles = _take(given, "target features genes categorical classes event group")
        choice = _take(given, "names settings gene_graph seed")
        scans = _take(given, "backbone image_shape normalize align")
        choice["scans"] = {name: x for name, x in scans.items() if x is not None}
        return command(roles=Roles(**roles), choice=ModelChoice(**choice), **given)

    options = _declare(
        bundled,
        names("--features", help="The clinical columns to predict from."),
        names("--categorical", help="Features whose numbers are codes."),
        names(
            "--genes",
            help="Gene columns, or patterns such as '*_rnaseq'. The dtm and survival "
            "models take them as a penalised block.",
        ),
        click.option(
            "--gene-graph",
            type=FILE,
            help="Edge list or GMT file that links the --genes, for the dtm, survival "
            "or fusion model.",
        ),
        click.option(
            "--group", metavar="COLUMN", help="Rows alike here are never split apart."
        ),
        click.option(
            "--model",
            "names",
            multiple=True,
            type=click.Choice(["dtm", "regression", "survival", "causal", "fusion"]),
            help="By default survival with --event, regression for an outcome with "
            "decimals, fusion with --genes, else dtm.",
        ),
        click.option(
            "--backbone",
            metavar="fixed|dinov2|FOLDER",
            help="Frozen features in place of a trained network: seeded filters, "
            "DINOv2, or a folder with its weights.",
        ),
        by_scan(
            "--image-shape",
            metavar="[NAME=]X,Y[,Z]",
            help="The model's grid. With --backbone, each --image may have its own.",
        ),
        by_scan(
            "--normalize",
            metavar="[NAME=]METHOD",
            help="ct, zscore, cohort, mask or none. By default chosen from the values.",
        ),
        click.option(
            "--align",
            type=click.Choice(["mni", "rigid"]),
            help="Register each patient to the MNI template; rigid keeps head size.",
        ),
        pairs(
            "--set",
            "settings",
            convert=literal,
            metavar="[MODEL.]NAME=VALUE",
            help="An estimator's parameter, such as n_members=5.",
        ),
        click.option(
            "--seed",
            type=click.IntRange(0, 2**32 - 1),
            default=0,
            help="Seed of the folds and the models.",
        ),
    )
    return with_outcome(options, needs_target)
