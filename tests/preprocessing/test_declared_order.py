import pandas as pd
import polars as pl
import pytest

from skdtm.preprocessing._checks import declared_order

ORDER = ["survived", "disabled", "died"]
CELLS = ["died", "survived", "died"]
ORDERED = pd.Categorical(CELLS, ORDER, ordered=True)


@pytest.mark.parametrize(
    "y",
    [
        ORDERED,
        pd.Series(ORDERED),
        pd.DataFrame({"y": ORDERED}),
        pl.Series(CELLS, dtype=pl.Enum(ORDER)),
        pl.DataFrame({"y": pl.Series(CELLS, dtype=pl.Enum(ORDER))}),
    ],
)
def test_a_declared_order_is_found(y):
    assert declared_order(y) == ORDER


@pytest.mark.parametrize(
    "y", [CELLS, pd.Categorical(CELLS), pl.Series(CELLS, dtype=pl.Categorical), None]
)
def test_the_alphabet_is_no_declared_order(y):
    assert declared_order(y) is None
