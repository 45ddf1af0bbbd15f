"""X and y in containers other than pandas' give the right answer or a clear error."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from skdtm import (
    CausalCNNClassifier,
    DTMClassifier,
    MultimodalFusionClassifier,
    SurvivalCNNRegressor,
    XGBFeatureRanker,
    survival_target,
)
from skdtm.exceptions import DataError

rng = np.random.default_rng(0)
COLUMNS = {
    "age": rng.normal(60, 9, 90).tolist(),
    "site": [None, *rng.choice(list("123"), 89).tolist()],
}
X = pd.DataFrame(COLUMNS).astype({"site": "category"})
y = (rng.random(90) < np.where(X["site"] == "2", 0.8, 0.3)).astype(int)
SURVIVAL = survival_target(rng.exponential(100, 90), y)


@pytest.mark.parametrize(
    ("dtype", "levels"), [(pl.Categorical, "123"), (pl.Enum(list("312")), "312")]
)
def test_polars_categories_stay_categories(dtype, levels):
    table = pl.DataFrame(COLUMNS, schema_overrides={"site": dtype})
    same = X.astype({"site": pd.CategoricalDtype(list(levels))})
    same["site"] = same["site"].cat.reorder_categories(list(levels))
    expected = DTMClassifier().fit(same, y)
    model = DTMClassifier().fit(table, pl.Series(y))
    assert model.encoder_.terms_ == ["age", *(f"site[{x}]" for x in levels[1:])]
    assert_allclose(model.predict_proba(table), expected.predict_proba(same))

    for output in ("default", "pandas", "polars"):
        ranker = XGBFeatureRanker(None).set_output(transform=output)
        ranked = make_pipeline(ranker, DTMClassifier()).fit(table, y)
        assert set(ranked[-1].encoder_.terms_) == set(model.encoder_.terms_)
    ranker = XGBFeatureRanker(None, keep="site").fit(table, y)
    assert ranker.transform(table).equals(table)
    assert ranker.transform(table.drop("site"))["site"].null_count() == 90


def test_polars_nulls_stay_missing():
    table = pl.DataFrame({"a": [1, None] * 45, "b": [True, None, False] * 30})
    ranker = XGBFeatureRanker(None).set_output(transform="pandas")
    ranker.fit(table, pl.Series(y.astype(str)))
    assert ranker.transform(table).isna().sum().to_dict() == {"a": 45, "b": 30}


@pytest.mark.parametrize(
    "table",
    [{"age": X["age"]}, X[["age"]].to_dict("records"), X[["age"]].to_records(False)],
    ids=["columns", "rows", "records"],
)
def test_named_columns_in_plain_containers(table):
    model = DTMClassifier().fit(table, y)
    assert list(model.feature_names_in_) == ["age"]
    assert_allclose(model.coef_, DTMClassifier().fit(X[["age"]], y).coef_)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "not NoneType"),
        (iter([[1]]), "not list_iterator"),
        (pl.LazyFrame(COLUMNS), "not LazyFrame"),
        ("cohort.csv", "read_cohort"),
        (Path("cohort.csv"), "read_cohort"),
        (X["age"], "is a Series"),
        (pl.Series(COLUMNS["age"]), "is a Series"),
        (COLUMNS["age"], "Reshape"),
        ([[1, 2], [3]], "differ in size"),
        ({"age": 61}, "no table"),
        ({"age": [61], "site": [1, 2]}, "no table"),
        ({"age": X["age"], "site": X["site"][::-1]}, "different indexes"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_table(table, message):
    with pytest.raises(DataError, match=message):
        DTMClassifier().fit(table, y)


@pytest.mark.parametrize(
    "estimator", [DTMClassifier, CausalCNNClassifier, MultimodalFusionClassifier]
)
@pytest.mark.parametrize(
    ("target", "message"),
    [
        (SURVIVAL, "SurvivalCNNRegressor"),
        (SURVIVAL[:, None], "SurvivalCNNRegressor"),
        (pd.DataFrame(SURVIVAL), "one column"),
        (np.c_[y, y], "one column"),
        ("mrs", "is a str"),
        (dict(enumerate(y)), "is a dict"),
        (iter(y), "one outcome for each row"),
        (y[1:], "90 and 89 rows"),
        (X["age"], "continuous"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_class(estimator, target, message):
    with pytest.raises(DataError, match=message):
        estimator().fit(X, target)


def test_a_survival_target_as_a_column():
    expected = SurvivalCNNRegressor().fit(X, SURVIVAL)
    model = SurvivalCNNRegressor().fit(X, SURVIVAL[:, None])
    assert_allclose(model.predict(X), expected.predict(X))
    assert model.score(X, SURVIVAL[:, None]) == expected.score(X, SURVIVAL)
    assert XGBFeatureRanker(None).fit_transform(X, SURVIVAL[:, None]).shape == (90, 2)
