import pandas as pd
import pytest
from matplotlib.figure import Figure

from skdtm.exceptions import DataError
from skdtm.plot import CausalGraphDisplay, RiskCoverageDisplay


def test_risk_coverage_refers_ties_together():
    display = RiskCoverageDisplay.from_predictions(
        [False, True, True, False], [0.9, 0.1, 0.5, 0.5], ax=Figure().subplots()
    )
    assert display.curve["coverage"].tolist() == [0.25, 0.75, 1]
    assert display.curve["risk"].tolist() == [0, 1 / 3, 0.5]
    assert display.area == pytest.approx(0.5 / 3 + 0.25 * 0.5)


def test_risk_coverage_refuses_labels():
    with pytest.raises(DataError, match="True or False"):
        RiskCoverageDisplay.from_predictions([0, 2], [0.1, 0.2])


def test_causes_are_drawn_left_of_their_effects():
    nodes = ["b", "a", "idle", "outcome"]
    graph = pd.DataFrame(0.0, nodes, nodes)
    graph.loc["a", "b"], graph.loc["b", "outcome"] = 0.5, -0.3
    ax = CausalGraphDisplay(graph).plot(Figure().subplots()).ax_
    x = {text.get_text(): text.get_position()[0] for text in ax.texts}
    assert x["a"] < x["b"] < x["outcome"] == 3
    assert len(ax.patches) == 2
    graph.loc["b", "a"] = 0.1
    with pytest.raises(DataError, match="cycle"):
        CausalGraphDisplay(graph).plot()
