from functools import partial, wraps

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import loguniform
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skdtm import DTMClassifier
from skdtm.study.run._fingerprint import UnpinnedError, fingerprint

WEIGHTS = {"age": 1.0}


def weighted(X):
    return X * WEIGHTS["age"]


class Own(LogisticRegression):
    pass


@pytest.mark.parametrize(
    "value",
    [
        Own(),
        partial(np.apply_along_axis, weighted),
        wraps(np.mean)(lambda x: x),
        np.vectorize(weighted),
        np.frompyfunc(weighted, 1, 1),
        Own().predict,
        {"deep": [np.array([weighted])]},
        torch.nn.Sequential(type("Block", (torch.nn.ReLU,), {})()),
    ],
)
def test_own_code_is_found_wherever_it_is(value):
    with pytest.raises(UnpinnedError):
        fingerprint(value)


def test_fingerprints_follow_content(tmp_path):
    def model(function, top=10):
        search = RandomizedSearchCV(LogisticRegression(), {"tol": loguniform(1, top)})
        return make_pipeline(FunctionTransformer(function), search)

    assert fingerprint(model(np.log)) == fingerprint(clone(model(np.log)))
    cells = pd.Series(["a", "b"], dtype="category")
    different = [
        *(model(np.log), model(np.exp), model(np.mean), model(np.log, 20)),
        *(StandardScaler(), StandardScaler().set_output(transform="pandas")),
        *(FrozenEstimator(StandardScaler().fit([[0], [x]])) for x in (1, 2)),
        *(pd.Series([1, "a"]), pd.Series(["1", "a"], dtype=object)),
        *(cells, cells.cat.as_ordered()),
    ]
    assert len(set(map(fingerprint, different))) == len(different)

    dtm = DTMClassifier(backbone=torch.nn.Conv3d(1, 2, 3))
    before = fingerprint(dtm)
    assert fingerprint(clone(dtm)) == before
    torch.nn.init.zeros_(dtm.backbone.bias)
    assert fingerprint(dtm) != before

    graph = tmp_path / "graph.tsv"
    graph.write_text("a\tb")
    before = fingerprint(graph)
    graph.write_text("a\tc")
    assert fingerprint(graph) != before


def test_nested_parameters_count_in_any_order():
    a = {"optimizer__weight_decay": 0.1, "module__dropout": 0.2}
    same = DTMClassifier(**dict(reversed(a.items())))
    assert fingerprint(DTMClassifier(**a)) == fingerprint(same)
    changes = [{}, {"module__dropout": 0.3}, {"optimizer": torch.optim.SGD}]
    changes += [{"criterion__weight": torch.tensor([1.0, w])} for w in (2, 3)]
    assert len({fingerprint(DTMClassifier(**a | c)) for c in changes}) == len(changes)
