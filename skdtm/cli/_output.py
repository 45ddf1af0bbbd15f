"""Check where results go, and put them into words."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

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


def intervals(ratios: pd.DataFrame) -> pd.Series:
    """Write each ratio with its interval; one that is undetermined has none."""
    cells = [
        f"{ratio:.3f}" + ("" if pd.isna(low) else f" ({low:.3f} to {high:.3f})")
        for ratio, low, high in ratios[["ratio", "ci_low", "ci_high"]].to_numpy()
    ]
    return pd.Series(cells, ratios.index)
