"""Polars tables and columns as pandas ones, without needing PyArrow."""

import sys
from typing import Any

import pandas as pd


def from_polars(data: Any) -> Any:
    """Convert a Polars DataFrame or Series; return anything else as it is."""
    polars = sys.modules.get("polars")  # Whoever holds its objects has imported it.
    if polars is None:
        return data
    if isinstance(data, polars.DataFrame):
        return pd.DataFrame({column.name: from_polars(column) for column in data})
    if not isinstance(data, polars.Series):
        return data
    values = data.to_numpy()
    if data.dtype == polars.Enum:
        values = pd.Categorical(values, data.dtype.categories.to_list(), ordered=True)
    elif data.dtype == polars.Categorical:
        values = pd.Categorical(values)
    return pd.Series(values, name=data.name)
