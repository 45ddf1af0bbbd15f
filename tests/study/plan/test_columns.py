import pytest

from skdtm import DTMClassifier
from skdtm.exceptions import DataWarning
from tests.study.helpers import FEATURES, evaluate


@pytest.mark.filterwarnings("ignore::skdtm.exceptions.SeparationWarning")
@pytest.mark.parametrize(
    ("outcome", "leak"),
    [
        ("poor", lambda t: t["grade"]),
        ("grade", lambda t: t["poor"].map({0: "home", 1: "ward"})),
        ("poor", lambda t: t["age"].where(t["poor"] == 1)),
    ],
)
def test_a_column_that_gives_the_outcome_away_is_flagged(table, outcome, leak):
    X = table[FEATURES].assign(later=leak(table))
    with pytest.warns(DataWarning, match="'later' nearly determines"):
        study = evaluate(DTMClassifier(), X, table[outcome])
    assert study.flags["column"].tolist() == ["later"]
