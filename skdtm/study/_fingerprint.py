"""Digests that change when data or settings do, and are equal across processes."""

import hashlib
import os
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch

# These change how a fit is run, never what it gives.
_IMMATERIAL = {"n_jobs", "verbose", "pre_dispatch", "memory"}


def fingerprint(value: Any) -> str:
    """Digest estimators, tables and plain values by their content."""
    return hashlib.sha256(repr(_content(value, ())).encode()).hexdigest()[:24]


def _content(value: Any, parents: tuple[int, ...]) -> Any:
    """Reduce a value to nested lists of plain values.

    A pickle would not do: it refuses lambdas, ignores the bodies of functions and
    the contents of files, and records where tensors lay in memory.
    """
    if id(value) in parents:
        return "cycle"
    inner = partial(_content, parents=(*parents, id(value)))
    if isinstance(value, str | os.PathLike):
        return _file_digest(value) or str(value)
    if value is None or isinstance(value, int | float | bytes | np.generic | type):
        return repr(value)
    if isinstance(value, dict):
        return [(repr(key), inner(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, pd.DataFrame):
        return [(repr(name), inner(column)) for name, column in value.items()]
    if isinstance(value, pd.Series | pd.Index):
        cells = pd.util.hash_pandas_object(value, index=False).to_numpy()
        levels = getattr(value.dtype, "categories", None)
        return [str(value.dtype), inner(levels), joblib.hash(cells)]
    if isinstance(value, torch.nn.Module):
        weights = [t.cpu().double().numpy() for t in value.state_dict().values()]
        return [repr(value), inner(type(value).forward), joblib.hash(weights)]
    if isinstance(value, FunctionType):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        settings = [v for v in used if isinstance(v, int | float | str | list | tuple)]
        return inner([value.__code__, value.__defaults__, closure, settings])
    if isinstance(value, CodeType):
        return inner([value.co_code, value.co_consts, value.co_names])
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if hasattr(value, "get_params"):
        params = value.get_params(deep=False)
        material = {k: v for k, v in params.items() if k not in _IMMATERIAL}
        return inner([type(value), material])
    if is_dataclass(value):
        return inner([type(value), vars(value)])
    if hasattr(value, "rvs") and hasattr(value, "dist"):
        # A SciPy distribution also holds the global random generator.
        return inner([value.dist.name, value.args, value.kwds])
    return joblib.hash(value)


def _file_digest(path: Any) -> str | None:
    """Digest the file that a setting names, such as a gene graph."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on long text)
        return None
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
