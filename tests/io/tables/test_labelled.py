"""Value labels and missing codes of SPSS and Stata files."""

from datetime import date

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from skdtm.io import read_cohort, read_table

CODES = pd.DataFrame(
    {
        "id": ["007", "008", "010", "011"],
        "age": [70.5, 999, 61.125, np.nan],
        "died": [1, 0, 0, 1],
        "mrs": [10, 2, 9, 0],
        "site": ["Zürich", "", "Bern", "Bern"],
        "onset": [date(2024, 5, 19)] * 3 + [None],
    }
)
LABELS = {
    "age": {999: "not asked"},
    "died": {0: "survived", 1: "died"},
    "mrs": {10: "dead", 0: "well", 1: "unused", 2: "slight", 9: "Lost"},
}


@pytest.fixture(params=["t.sav", "t.dta"])
def path(request, tmp_path):
    write = getattr(pyreadstat, f"write_{request.param[2:]}")
    write(CODES, tmp_path / request.param, variable_value_labels=LABELS)
    return tmp_path / request.param


def test_labels_become_categories_in_the_order_of_their_codes(path):
    cohort = read_cohort(path, "id")
    assert cohort.index.tolist() == ["007", "008", "010", "011"]
    assert cohort["mrs"].tolist() == ["dead", "slight", "Lost", "well"]
    assert cohort["mrs"].sort_values().tolist() == ["well", "slight", "Lost", "dead"]
    assert cohort["died"].max() == "died"
    np.testing.assert_array_equal(cohort["age"], CODES["age"])
    assert cohort["site"].fillna("-").tolist() == ["Zürich", "-", "Bern", "Bern"]
    assert cohort["onset"].dropna().tolist() == ["2024-05-19"] * 3


@pytest.mark.parametrize("missing", [9, "lost"])
def test_a_code_or_its_label_can_be_missing(path, missing):
    table = read_table(path, missing={"mrs": [missing], "age": ["not asked"]})
    assert table["mrs"].cat.categories.tolist() == ["well", "slight", "dead"]
    assert table["age"].dropna().to_dict() == {1: 70.5, 3: 61.125}


def test_text_keeps_the_codes(path):
    assert read_table(path, text=["mrs"])["mrs"].tolist() == ["10", "2", "9", "0"]


def test_spss_declares_missing_codes_and_nominal_scales(tmp_path):
    pyreadstat.write_sav(
        CODES,
        tmp_path / "t.sav",
        variable_value_labels=LABELS,
        missing_ranges={"age": [999], "mrs": [9]},
        variable_measure={"mrs": "nominal", "died": "nominal"},
    )
    table = read_table(tmp_path / "t.sav")
    assert table[["age", "mrs"]].count().tolist() == [2, 3]
    assert (table["mrs"].cat.ordered, table["died"].cat.ordered) == (False, True)


def test_statas_lettered_dots_are_missing(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"sex": [1, "a", 2]}),
        tmp_path / "t.dta",
        missing_user_values={"sex": ["a"]},
        variable_value_labels={"sex": {1: "male", 2: "female", "a": "refused"}},
    )
    sex = read_table(tmp_path / "t.dta")["sex"]
    assert sex.dropna().to_dict() == {1: "male", 3: "female"}
