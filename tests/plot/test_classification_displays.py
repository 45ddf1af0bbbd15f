import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve

from skdtm.plot import DecisionCurveDisplay, ReliabilityDisplay


@pytest.fixture
def predictions():
    rng = np.random.default_rng(0)
    risk = rng.random(200)
    return rng.random(200) < risk, risk


def test_reliability_matches_scikit_learn(predictions):
    y, risk = predictions
    display = ReliabilityDisplay.from_predictions(
        y, {"_m": risk}, n_bins=5, ax=Figure().add_subplot()
    )
    observed, predicted = calibration_curve(y, risk, n_bins=5, strategy="quantile")
    np.testing.assert_allclose(display.ax_.lines[1].get_data(), [predicted, observed])
    assert (display.bins["ci_low"] < observed).all()
    assert display.ax_.get_legend().get_texts()[0].get_text() == "_m"


def test_decision_curve_puts_a_perfect_model_at_the_prevalence(predictions):
    y, risk = predictions
    display = DecisionCurveDisplay.from_predictions(
        y, {"perfect": y, "m": risk}, thresholds=[0.2, 0.5], ax=Figure().add_subplot()
    )
    np.testing.assert_allclose(display.ax_.lines[0].get_ydata(), y.mean())
    np.testing.assert_allclose(
        display.treat_all, y.mean() - (1 - y.mean()) * np.array([0.25, 1])
    )
    assert (display.benefit["m"] < y.mean()).all()
