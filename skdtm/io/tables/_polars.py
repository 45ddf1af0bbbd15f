"""Polars tables and columns as pandas ones, without needing PyArrow."""

import sys
from typing import Any

import pandas as pd


def is_polars(data: Any) -> bool:
    """Tell whether this is a Polars DataFrame or Series."""
    polars = sys.modules.get("polars")  # Whoever holds its objects has imported it.
    return polars is not None and isinstance(data, polars.DataFrame | polars.Series)


def from_polars(data: Any) -> Any:
    """Convert a Polars DataFrame or Series; return anything else as it is."""
    if not is_polars(data):
        return data
    polars = sys.modules["polars"]
    if isinstance(data, polars.DataFrame):
        return pd.DataFrame({column.name: from_polars(column) for column in data})
    values = data.to_numpy()
    if data.dtype == polars.Enum:
        values = pd.Categorical(values, data.dtype.categories.to_list())
    elif data.dtype == polars.Categorical:
        values = pd.Categorical(values)
    return pd.Series(values, name=data.name)
