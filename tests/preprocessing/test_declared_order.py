import numpy as np
import pandas as pd
import polars as pl
import pytest

from skdtm import DTMClassifier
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
    ],
)
def test_a_declared_order_is_found(y):
    assert declared_order(y) == ORDER


@pytest.mark.parametrize(
    "y", [CELLS, pd.Categorical(CELLS), pl.Series(CELLS, dtype=pl.Categorical), None]
)
def test_the_alphabet_is_no_declared_order(y):
    assert declared_order(y) is None


def test_an_enum_fixes_the_levels_but_not_the_event():
    age = np.arange(60.0)
    words = np.where((age > 30) ^ (age % 7 == 0), "yes", "no")
    y = pl.Series(words, dtype=pl.Enum(["yes", "no"]))
    assert declared_order(y) is None
    assert declared_order(y.to_frame()) is None
    assert DTMClassifier().fit(age[:, None], y).summary()["ratio"].item() > 1
