from functools import partial

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skdtm
from skdtm.io import scan_column
from skdtm.persistence import read_archive

evaluate = partial(skdtm.evaluate, cv=3, n_resamples=20)


def test_scans_that_own_code_chose_are_shown(stroke, dtm):
    paths = stroke["dwi"].set_axis(stroke["dwi"][::-1])
    swap = FunctionTransformer(lambda X: X.assign(dwi=X["dwi"].map(paths)))
    X, y = stroke[["dwi"]], stroke["poor_outcome"]
    maps = evaluate({"m": make_pipeline(swap, dtm)}, X, y, cv=2, n_scans=2).maps["m"]
    seen = dtm.set_params(cross_fit=0).fit(X, y).loader_.load(X[::-1])
    np.testing.assert_allclose(maps["scans"], seen[maps["shown"]][:, 0], atol=1e-5)


def test_small_folds_count_in_the_cohorts_sums_but_keep_none(lesions, tmp_path):
    X, y = lesions.X[:12].copy(), lesions.y[:12]
    masks = np.array([image.get_fdata() for image in X["mask"]])
    masks[:, 2:4, 2:4, 2:4] = 1
    X["mask"] = scan_column(masks, np.eye(4))
    model = {"m": skdtm.DTMClassifier("mask", backbone="fixed")}
    maps = evaluate(model, X, y, simpler=False, out=tmp_path).maps["m"]
    counts = masks.sum(axis=0)
    np.testing.assert_allclose(maps["anatomy"], counts / 12, atol=1e-3)
    np.testing.assert_array_equal(maps["overlap"], counts * (counts >= 5))
    folds = [read_archive(p, f"fold {p.stem}") for p in tmp_path.glob("folds/*.npz")]
    parts = [part for fold in folds for part in fold["maps"] or ()]
    assert len(parts) == 3
    assert all(p[key] is None for p in parts for key in ("total", "overlap", "scans"))
