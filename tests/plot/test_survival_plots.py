import matplotlib.pyplot as plt
import numpy as np
import pytest

from skdtm import survival_target
from skdtm.exceptions import DataError
from skdtm.plot import (
    RiskGroupDisplay,
    SurvivalCalibrationDisplay,
    SurvivalCurveDisplay,
    SurvivalTimeDisplay,
)


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    plt.close(figure)


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    hazard = np.exp(rng.normal(size=3000))
    death, censoring = rng.exponential(1 / hazard), rng.exponential(1.5, 3000)
    return survival_target(np.minimum(death, censoring), death < censoring), hazard


def test_curves_are_sorted_by_time_and_labels_stay_text(ax):
    survival = [[0.2, 0.9], [0.5, 1.0]]
    labels = [r"$\oops$", "_b"]
    SurvivalCurveDisplay.from_predictions(survival, [30, 10], labels=labels, ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[10, 0.9], [30, 0.2]]
    assert len(ax.get_legend().texts) == 2
    ax.figure.canvas.draw()


def test_risk_groups_are_ordered_and_equal_in_size(cohort, ax):
    curves = RiskGroupDisplay.from_predictions(*cohort, ax=ax).curves
    assert list(curves) == ["Low risk", "Mid risk", "High risk"]
    assert [curve["at_risk"].iloc[0] for curve in curves.values()] == [1000] * 3
    low, mid, high = (curve["survival"].asof(0.5) for curve in curves.values())
    assert low > mid > high


def test_equal_risks_share_a_group(ax):
    display = RiskGroupDisplay.from_predictions(range(10), [0] * 2 + [1] * 8, ax=ax)
    assert [len(curve) for curve in display.curves.values()] == [2, 8]
    with pytest.raises(DataError, match="2 patients into 3"):
        RiskGroupDisplay.from_predictions([1, 2], [0, 1], ax=ax)


def test_true_probabilities_are_calibrated_despite_censoring(cohort, ax):
    y, hazard = cohort
    display = SurvivalCalibrationDisplay.from_predictions(y, np.exp(-hazard), 1, ax=ax)
    np.testing.assert_allclose(display.bins.observed, display.bins.predicted, atol=0.05)


def test_a_bin_not_followed_to_the_horizon_has_no_estimate(ax):
    y = survival_target([1, 2, 3, 4, 5, 20], [1, 1, 1, 0, 1, 0])
    bins = SurvivalCalibrationDisplay.from_predictions(
        y, np.linspace(0, 1, 6), 10, n_bins=3, ax=ax
    ).bins
    np.testing.assert_array_equal(bins["observed"], [0, np.nan, 0.5])


def test_censored_times_are_marked_and_zero_is_visible(ax):
    y = survival_target([0, 20, 30], [1, 1, 0])
    SurvivalTimeDisplay.from_predictions(y, [15, 25, 35], ax=ax)
    points = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    assert points["Censored"] == [[30, 35]]
    assert points["Event"] == [[ax.get_xlim()[0], 15], [20, 25]]
