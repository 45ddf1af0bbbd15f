"""The `skdtm` command."""

from skdtm.cli._commands import main

__all__ = ["main"]
