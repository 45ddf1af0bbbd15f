import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted

from skdtm.exceptions import DataError
from skdtm.preprocessing._encoder import TableEncoder
from skdtm.preprocessing._frame import as_frame


class Encode(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.encoder_ = TableEncoder().fit(as_frame(self, X, reset=True))
        return self

    def transform(self, X):
        check_is_fitted(self)
        return self.encoder_.transform(as_frame(self, X, reset=False))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


@pytest.fixture
def table():
    return pd.DataFrame({"age": [50, 60, 75], "sex": ["M", "F", "M"]}, index=[7, 3, 5])


@parametrize_with_checks([Encode()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_columns_are_matched_by_name(table):
    later = table.assign(outcome=1).iloc[:, ::-1]
    pd.testing.assert_frame_equal(as_frame(Encode().fit(table), later, False), table)


def test_only_optional_columns_may_be_absent(table):
    model = Encode().fit(table)
    assert as_frame(model, table[["age"]], False, optional=["sex"])["sex"].isna().all()
    with pytest.raises(ValueError, match="now missing:\n- sex"):
        model.transform(table[["age"]])


def test_mixed_arrays_and_lists_keep_their_types(table):
    array = make_column_transformer(("passthrough", ["age", "sex"])).fit_transform(
        table
    )
    for X in (array, array.tolist()):
        model = Encode().fit(X)
        assert model.encoder_.terms_ == ["x0", "x1[M]"]
        np.testing.assert_array_equal(model.transform(X), Encode().fit_transform(table))


def test_unusable_shapes(table):
    with pytest.raises(DataError, match="no rows"):
        Encode().fit(table).transform(table[:0])
    with pytest.raises(DataError, match="several columns named age"):
        Encode().fit(table[["age", "age"]])
    with pytest.raises(DataError, match="single slices"):
        Encode().fit(np.zeros((4, 8, 8)))


def test_voxel_arrays_become_scan_columns():
    scans = np.arange(3 * 2 * 8.0).reshape(3, 2, 2, 2, 2)
    frame = as_frame(Encode(), scans, reset=True)
    assert list(frame) == ["image0", "image1"]
    np.testing.assert_array_equal(frame["image1"][2].voxels, scans[2, 1])
    with pytest.raises(TypeError, match=r"'image0'.*image="):
        Encode().fit(scans[:, 0])


def test_a_table_may_have_no_columns(table):
    model = Encode().fit(table[[]])
    assert model.transform(table[[]]).shape == model.transform(table).shape == (3, 0)
