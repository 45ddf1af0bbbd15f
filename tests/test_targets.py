import numpy as np
import pandas as pd
import pytest
from sksurv.util import Surv, check_y_survival

from skdtm import survival_target
from skdtm._targets import check_survival, is_survival
from skdtm.exceptions import DataError

PATIENTS = ["p1", "p2", "p3"]


def test_format_is_shared_with_scikit_survival():
    event, time = check_y_survival(survival_target([3, 1.5, 2], [1, 0, 1]))
    assert (list(time), list(event)) == ([3, 1.5, 2], [True, False, True])
    theirs = Surv.from_arrays(event, time, name_event="dead", name_time="days")
    for y in (theirs, theirs[["days", "dead"]]):
        assert is_survival(y)
        np.testing.assert_array_equal(check_survival(y), (time, event))


def test_plain_times_are_all_observed():
    time, event = check_survival(pd.Series([0, 5], dtype="Int64"))
    assert list(time) == [0, 5]
    assert event.all()
    assert not is_survival(time)


@pytest.mark.parametrize("dtype", [bool, float, "boolean", "Int8", "category", object])
def test_event_indicators_of_any_type(dtype):
    y = survival_target([1, 2], pd.Series([1, 0]).astype(dtype))
    assert list(y["event"]) == [True, False]


def test_time_differences_become_days():
    y = survival_target(pd.to_timedelta([36, 48], unit="h"), [1, 0])
    assert list(y["time"]) == [1.5, 2]


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [
        ([1, -2, 3], [1, 1, 1], "-2 in row p2"),
        ([1, 2, np.inf], [1, 1, 1], "inf in row p3"),
        ([1, 2, "ALIVE"], [1, 1, 0], "'ALIVE' in row p3"),
        ([None, 2, 3], [1, 1, 1], "missing .* row p1"),
        ([1, 2, 3], [0, 0, 0], "True or 1 where the event"),
        ([1, 2, 3], [1, 2, 1], "2 in row p2"),
        ([1, 2, 3], [1, np.nan, 1], "nan in row p2"),
        ([1, 2, 3], ["dead", "alive", "dead"], "status == 'dead'"),
        ([True, False, True], [1, 1, 0], "The order is"),
        ([1, 2, 3], [1, 0], "3 rows, but event has 2"),
        ([1, 2, 3], pd.Series([1, 0, 1], PATIENTS[::-1]), "different indexes"),
    ],
)
def test_bad_targets_name_the_row_or_the_convention(time, event, message):
    with pytest.raises(DataError, match=message):
        survival_target(pd.Series(time, PATIENTS), event)


def test_two_plain_columns_are_not_guessed_at():
    with pytest.raises(DataError, match="survival_target"):
        check_survival(np.ones((3, 2)))


def test_errors_borrow_the_index_of_the_table():
    with pytest.raises(DataError, match="row p3"):
        check_survival([1, 2, -1], index=pd.Index(PATIENTS))
