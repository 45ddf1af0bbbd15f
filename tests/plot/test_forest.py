import numpy as np
import pytest
from matplotlib.figure import Figure

from skdtm import DTMClassifier
from skdtm.datasets import make_stroke_cohort
from skdtm.plot import ForestDisplay


@pytest.mark.parametrize(
    ("distribution", "column"), [("logistic", "ratio"), ("normal", "coef")]
)
def test_draws_the_summary(distribution, column):
    cohort = make_stroke_cohort(80, shape=(8, 8, 8), random_state=0).frame
    X = cohort[["age", "sex", "nihss"]].rename(columns={"age": "$^$"})
    model = DTMClassifier(distribution=distribution).fit(X, cohort["mrs"])
    ax = ForestDisplay.from_estimator(model, ax=Figure().subplots()).ax_
    ax.figure.draw_without_rendering()
    np.testing.assert_allclose(
        ax.collections[1].get_offsets()[:, 0], model.summary()[column]
    )
    assert ax.get_yticklabels()[1].get_text() == "sex[M]"
