import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdtm.exceptions import DataError, DataWarning
from skdtm.preprocessing._encoder import TableEncoder


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "age": [50, 60, np.nan, 80, 90, 70],
            "sex": ["M", "F", "M", None, "M", "F"],
            "smoker": [True, False, False, True, False, False],
            "site": pd.Categorical([3, 1, 2, 1, 1, 3], categories=[3, 1, 2, 9]),
        },
        index=[f"sub-{i}" for i in range(6)],
    )


def test_dummy_coding_and_imputation(table):
    encoder = TableEncoder(scale=False).fit(table)
    assert encoder.terms_ == ["age", "sex[M]", "smoker", "site[1]", "site[2]"]
    assert encoder.columns_ == ["age", "sex", "smoker", "site", "site"]
    assert_array_equal(
        encoder.transform(table)[2:4], [[70, 1, 0, 0, 1], [80, 1, 1, 1, 0]]
    )


def test_other_codings_keep_missing_cells_missing(table):
    onehot = TableEncoder("onehot", None, False).fit_transform(table[["sex"]])
    assert_array_equal(onehot[[0, 1, 3]], [[0, 1], [1, 0], [np.nan, np.nan]])
    codes = TableEncoder("codes", None, False).fit_transform(table)
    assert_array_equal(codes[2:4], [[np.nan, 1, 0, 2], [80, np.nan, 1, 1]])


@pytest.mark.parametrize(
    ("impute", "strategy"),
    [("median", "median"), ("mode", "most_frequent"), (None, None)],
)
def test_weighted_fit_matches_scikit_learn_on_repeated_rows(impute, strategy):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 9, (30, 40)).astype(float)
    values[rng.random(values.shape) < 0.2] = np.nan
    values[:12, ::2] = 7  # a clear mode
    values = values[:, :: 2 if impute == "mode" else 1]
    imputer = SimpleImputer(strategy=strategy) if strategy else None
    for weights in (np.ones(30, int), rng.integers(0, 4, 30)):
        reference = make_pipeline(imputer, StandardScaler())
        expected = reference.fit(values.repeat(weights, axis=0)).transform(values)
        encoder = TableEncoder(impute=impute)
        found = encoder.fit_transform(pd.DataFrame(values), weights)
        assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.convert_dtypes(),
        lambda t: t.astype(object),
        lambda t: t.astype("category"),
        lambda t: t.astype(str),
        lambda t: t.iloc[:, ::-1],
        lambda t: t.assign(site=t["site"].astype(float)),
        lambda t: t.assign(sex=["m", "F ", " M", "n/a", "M", "f"]),
    ],
)
def test_storage_does_not_change_the_encoding(table, change):
    encoder = TableEncoder().fit(table)
    before = pickle.dumps(table)
    assert_array_equal(encoder.transform(change(table)), encoder.transform(table))
    assert pickle.dumps(table) == before


def test_each_row_alone_gives_the_same_encoding(table):
    encoder = TableEncoder().fit(table)
    rows = [pd.DataFrame([row]) for row in table.to_dict("records")]
    assert_array_equal(
        np.vstack([encoder.transform(row) for row in rows]), encoder.transform(table)
    )


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["m", "M", " M", "f", "F", "NA"], ["F", "M"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["None", "aspirin", ""], ["aspirin", "None"]),
        (pd.Categorical(["0", "2a", "2b", "3"]), ["0", "2a", "2b", "3"]),
    ],
)
def test_levels(cells, levels):
    assert TableEncoder().fit(pd.DataFrame({"c": cells})).categories_ == {"c": levels}


def test_unseen_category_counts_as_missing(table):
    encoder = TableEncoder().fit(table)
    with pytest.warns(DataWarning, match="'sex'.*X"):
        unseen = encoder.transform(table.assign(sex=list("MFMXMF")))
    assert_array_equal(unseen, encoder.transform(table))


@pytest.mark.parametrize("sex", [["male", "female"] * 3, [0, 1] * 3])
def test_another_coding_is_refused(table, sex):
    with pytest.raises(DataError, match=r"'sex'.*sub-0.*categories F, M"):
        TableEncoder().fit(table).transform(table.assign(sex=sex))


def test_empty_and_constant_columns_encode_as_zero():
    encoder = TableEncoder().fit(pd.DataFrame({"a": [np.nan] * 3, "b": 0.1}))
    later = pd.DataFrame({"a": ["rare"], "b": [0.1]})
    assert_allclose(encoder.transform(later), [[0, 0]], atol=1e-12)


def test_no_columns(table):
    assert TableEncoder().fit_transform(table[[]]).shape == (6, 0)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "<5", "3"], "'<5' in row 1.*mixes numbers and text"),
        ([1.5, 2, "pending"], "'pending' in row 2"),
        (["a.nii.gz", "b.nii.gz"], "'a.nii.gz' in row 0.*image="),
        ([Path("a.mgz")], "'a.mgz' in row 0.*image="),
        ([f"sub-{i}" for i in range(12)], "'sub-0'.*looks like an ID"),
        ([f"sub-{i // 3}" for i in range(90)], "looks like an ID"),
        (["03/04/2021"] * 2, "'03/04/2021' in row 0.*date"),
        (pd.to_datetime(["2021-03-04"]), "date"),
        ([1, np.inf], "'inf' in row 1"),
    ],
)
def test_unusable_column_is_named_with_its_cell(cells, message):
    with pytest.raises(DataError, match=f"Column 'c' .*{message}"):
        TableEncoder().fit(pd.DataFrame({"c": cells}))


def test_stray_text_at_prediction(table):
    with pytest.raises(DataError, match="'age' holds 'old' in row sub-0"):
        TableEncoder().fit(table).transform(table.assign(age="old"))


def test_tied_modes_give_the_central_value():
    table = pd.DataFrame(
        {"a": [9, 1, 5, 2, 30, np.nan, np.nan], "b": [1, 1, 4, 4, 9, 9, 3]}
    )
    assert_array_equal(TableEncoder(impute="mode").fit(table).fill_, [5, 4])
