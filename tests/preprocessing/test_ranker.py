import pickle

import numpy as np
import pandas as pd
import pytest
from xgboost import XGBClassifier

from skdtm import XGBFeatureRanker, survival_target
from skdtm.exceptions import DataError, DataWarning
from skdtm.io import scan_column

STRONG, WEAK = "age [<65] $x$", "site"


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 4)), columns=["a", "b", "c", STRONG])
    X.insert(1, WEAK, rng.choice(["north", "south", "west"], 400))
    X["constant"] = 1
    score = 2 * X[STRONG] + 2.0 * (X[WEAK] == "south") + rng.normal(0, 0.3, 400)
    return X.mask(rng.random(X.shape) < 0.03), score


TARGETS = {
    "binary": lambda s: s > 0,
    "text": lambda s: pd.qcut(s, 3, labels=["mild", "bad", "worse"]).astype(str),
    "categorical": lambda s: pd.qcut(s, 3, labels=[0.5, 1.5, 2.5]).cat.codes,
    "measurement": lambda s: s,
    "tiny units": lambda s: 1e-9 * s,
    "whole numbers": lambda s: (30 * s).round().astype(int),
    "survival": lambda s: survival_target(
        np.exp(-s / 2).round(1), np.arange(len(s)) % 3 > 0
    ),
}


@pytest.mark.parametrize("target", TARGETS)
def test_planted_columns_come_first_and_are_unaltered(table, target):
    X, score = table
    ranked = XGBFeatureRanker().fit_transform(X, TARGETS[target](score))
    assert set(ranked.columns[:2]) == {STRONG, WEAK}
    assert "constant" not in ranked
    pd.testing.assert_frame_equal(ranked, X[ranked.columns])


def test_importances_are_xgboosts_own(table):
    X, y = table[0].select_dtypes("number").to_numpy(), table[1] > 0
    reference = XGBClassifier(
        n_estimators=50, max_depth=3, learning_rate=0.1, max_bin=64, n_jobs=1
    ).fit(X, y)
    ranker = XGBFeatureRanker(threshold=None, validation_fraction=0).fit(X, y)
    expected = reference.feature_importances_
    np.testing.assert_allclose(ranker.feature_importances_, expected, rtol=1e-5)
    np.testing.assert_array_equal(ranker.transform(X), X[:, np.argsort(-expected)])


def test_threshold_and_max_features(table):
    X, y = table
    ranker = XGBFeatureRanker(max_features=1).fit(X, y)
    assert ranker.threshold_ == 0.005
    assert ranker.get_feature_names_out().tolist() == [STRONG]
    at_second = ranker.ranking()["importance"].iloc[1]
    assert list(XGBFeatureRanker(at_second).fit_transform(X, y)) == [STRONG]
    with pytest.warns(DataWarning, match="only the best"):
        assert list(XGBFeatureRanker(0.99).fit_transform(X, y)) == [STRONG]


def test_too_few_rows_to_split_drop_nothing(table):
    X = table[0][:6]
    with pytest.warns(DataWarning, match="no split in these 6 rows") as caught:
        ranker = XGBFeatureRanker(threshold=0.5).fit(X, [0, 1] * 3)
    assert len(caught) == 1
    assert list(ranker.transform(X)) == list(X)


def test_default_suits_a_wide_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(250, 1500))
    y = np.digitize(X[:, :4].sum(axis=1) + rng.normal(size=250), [-2, -0.6, 0.6, 2])
    ranker = XGBFeatureRanker().fit(X, y)
    # The paper's fixed threshold would keep a few columns in a hundred at most.
    assert (ranker.feature_importances_ > 0.005).sum() < 50
    assert {0, 1, 2, 3} <= set(ranker.order_)
    assert 100 < len(ranker.order_) < 750


def test_scans_and_ids_pass_through_and_are_not_stored(table):
    X, y = table
    X["dwi"] = [f"/scans/patient{i}.nii.gz" for i in range(len(X))]
    X["flair"] = scan_column(np.ones((len(X), 2, 2, 2)))
    X["id"] = [f"patient{i}" for i in range(len(X))]
    ranker = XGBFeatureRanker(max_features=2, keep="id").fit(X, y)
    assert list(ranker.transform(X)) == [STRONG, WEAK, "dwi", "flair", "id"]
    assert ranker.transform(X.drop(columns="id"))["id"].isna().all()
    assert b"patient" not in pickle.dumps(ranker)
    assert list(ranker.fit_transform(X[["dwi", "id"]], y)) == ["dwi", "id"]


def test_set_output_names_the_columns_of_an_array(table):
    X, y = table[0].to_numpy(), table[1]
    ranker = XGBFeatureRanker(max_features=2).set_output(transform="pandas")
    assert list(ranker.fit_transform(X, y)) == ["x4", "x1"]


def test_bad_input_is_named(table):
    X, y = table
    with pytest.raises(DataError, match=r"missing.* 7"):
        XGBFeatureRanker().fit(X, y.mask(y.index == 7))
    with pytest.raises(DataError, match="one class"):
        XGBFeatureRanker().fit(X, np.zeros(len(X)))
    with pytest.raises(DataError, match="no column 'id'"):
        XGBFeatureRanker(keep="id").fit(X, y)
    with pytest.raises(DataError, match=r"'id'.*`keep=`"):
        XGBFeatureRanker().fit(X.assign(id=[f"patient{i}" for i in X.index]), y)


def test_plot_draws_the_ranking(table):
    ranker = XGBFeatureRanker(max_features=2).fit(*table)
    ax = ranker.plot(top=4).ax_
    ax.figure.canvas.draw()
    widths = [bar.get_width() for bar in ax.patches]
    np.testing.assert_allclose(widths, np.sort(ranker.feature_importances_)[:1:-1])
    assert ax.get_title() == "2 of 6 features kept"
