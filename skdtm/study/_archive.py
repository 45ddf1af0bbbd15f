"""The file format of saved studies and folds: JSON and plain arrays in a zip."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skdtm.exceptions import DataError
from skdtm.io import atomic_write

# Raise this when a change stops older versions from reading new files. `read` must
# go on opening every earlier format: tests/study/data holds one file of each.
FORMAT = 2


def write(path: Path, kind: str, content: dict[str, Any]) -> None:
    """Store nested dicts, lists, scalars, arrays and DataFrames, atomically."""
    arrays: dict[str, Any] = {}

    def pack(value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            columns = [[name, _pack_column(value[name])] for name in value.columns]
            return {"$frame": columns}
        if isinstance(value, np.ndarray):
            name = str(len(arrays))
            arrays[name] = value
            return {"$array": name}
        return value.item() if isinstance(value, np.generic) else str(value)

    header = {"skdtm": kind, "format": FORMAT}
    texts = {"header": json.dumps(header), "content": json.dumps(content, default=pack)}
    arrays |= {k: np.frombuffer(text.encode(), np.uint8) for k, text in texts.items()}
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def read(path: Path, kind: str) -> dict[str, Any]:
    """Return what `write` stored. No code in the file can run."""
    foreign = f"{path} is damaged, or is not a {kind} saved by skdtm."
    with path.open("rb") as file:
        try:
            arrays: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
            # NumPy may stop reading an array before its checksum is reached.
            if (name := arrays.zip.testzip()) is not None:
                raise ValueError(f"The checksum of {name} is wrong.")
            header = json.loads(arrays["header"].tobytes())
            if header["skdtm"] == kind and header["format"] <= FORMAT:
                text = arrays["content"].tobytes()
                return json.loads(text, object_hook=lambda d: _unpack(d, arrays))
        except Exception as error:  # A changed byte can raise nearly any kind.
            raise DataError(foreign) from error
    if header["skdtm"] != kind:
        raise DataError(foreign)
    raise DataError(
        f"{path} has format {header['format']}, but this version of skdtm reads up to "
        f"{FORMAT}. Upgrade skdtm."
    )


def _pack_column(column: pd.Series) -> Any:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    codes, levels = pd.factorize(column)
    return {"$levels": levels.tolist(), "codes": codes.astype(np.int32)}


def _unpack(node: dict[str, Any], arrays: Any) -> Any:
    if "$array" in node:
        return arrays[node["$array"]]
    if "$levels" in node:
        return pd.Series([*node["$levels"], None]).array.take(node["codes"])
    if "$frame" in node:
        return pd.DataFrame(dict(node["$frame"]))
    return node
