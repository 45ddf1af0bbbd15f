"""Check where results go."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from skdtm.exceptions import DataError


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Fail before the work starts if a result cannot be written, or must not be."""
    inputs = list(inputs)
    for path in outputs:
        if path.exists() and any(map(path.samefile, inputs)):
            raise DataError(
                f"{path} is an input of this command. Choose another --out."
            )
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=path.parent, buffering=0) as probe:
                probe.write(b"\0")
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot write in {path.parent}: {error.strerror}. Change --out.",
            ) from error
