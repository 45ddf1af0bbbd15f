import numpy as np
import pandas as pd
import pytest
from scipy.stats import kruskal

from skdtm.datasets import make_subtype_cohort


def test_default_has_the_papers_shape():
    frame = make_subtype_cohort(random_state=0).frame
    assert frame.shape == (2310, 122 + 1)
    counts = {"LAA": 1290, "SAO": 550, "UND": 282, "CE": 107, "OC": 81}
    assert frame["subtype"].value_counts().to_dict() == counts
    assert frame.isna().to_numpy().mean() == pytest.approx(0.005, rel=0.15)
    pd.testing.assert_frame_equal(frame, make_subtype_cohort(random_state=0).frame)


def test_true_probabilities_are_calibrated():
    cohort = make_subtype_cohort(8000, random_state=0)
    for subtype, risk in cohort.truth.probabilities.items():
        bins = pd.qcut(risk, 5)
        observed = (cohort.frame["subtype"] == subtype).groupby(bins).mean()
        np.testing.assert_allclose(observed, risk.groupby(bins).mean(), atol=0.03)


def test_only_the_informative_features_differ_by_subtype():
    cohort = make_subtype_cohort(5000, missing_rate=0, random_state=1)
    groups = [g for _, g in cohort.frame.groupby("subtype")]
    names = cohort.frame.select_dtypes("number")
    found = [n for n in names if kruskal(*(g[n] for g in groups)).pvalue < 1e-5]
    assert found == cohort.truth.informative


def test_seeds_draw_from_one_population():
    a, b = (make_subtype_cohort(random_state=s).frame for s in (0, 1))
    shift = (a.mean(numeric_only=True) - b.mean(numeric_only=True)).abs()
    assert (shift < 0.15 * a.std(numeric_only=True)).all()
