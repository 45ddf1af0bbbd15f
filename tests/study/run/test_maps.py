from functools import partial

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skdtm

evaluate = partial(skdtm.evaluate, cv=3, n_resamples=20)


def test_scans_that_own_code_chose_are_shown(stroke, dtm):
    paths = stroke["dwi"].set_axis(stroke["dwi"][::-1])
    swap = FunctionTransformer(lambda X: X.assign(dwi=X["dwi"].map(paths)))
    X, y = stroke[["dwi"]], stroke["poor_outcome"]
    maps = evaluate({"m": make_pipeline(swap, dtm)}, X, y, cv=2, n_scans=2).maps["m"]
    seen = dtm.set_params(cross_fit=0).fit(X, y).loader_.load(X[::-1])
    np.testing.assert_allclose(maps["scans"], seen[maps["shown"]][:, 0], atol=1e-5)
