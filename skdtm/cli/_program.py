"""The process around a command: warnings and errors as single lines."""

import io
import os
import sys
import warnings
from typing import Any, NoReturn

import click

from skdtm.exceptions import TrainingError


class Program(click.Group):
    """A group of commands that answers a mistake with one line and a status."""

    def main(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Run a command and exit."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A console that cannot show a column's name must not lose the result.
            sys.stdout.reconfigure(errors="backslashreplace")
        kwargs["standalone_mode"] = False
        shown: set[str] = set()

        def show_once(message: object, *_: Any, **__: Any) -> None:
            if str(message) not in shown:
                shown.add(str(message))
                _line("Warning", message)

        try:
            with warnings.catch_warnings():
                warnings.showwarning = show_once
                sys.exit(super().main(*args, **kwargs))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.ClickException as error:
            _line("Error", error.format_message())
            sys.exit(error.exit_code)
        except click.Abort:
            _line("Stopped", "interrupted.")
            sys.exit(130)
        except (ValueError, OSError, ImportError, MemoryError, TrainingError) as error:
            if os.environ.get("SKDTM_DEBUG"):
                raise
            _line("Error", _cause(error))
            sys.exit(1)

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in the order of use."""
        return list(self.commands)


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Lower --jobs, or --set image_shape or batch_size."
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f": {error.filename}" if error.filename else "")
    return str(error)


def _line(label: str, message: object) -> None:
    click.echo(f"{label}: {' '.join(str(message).split())}", err=True)
