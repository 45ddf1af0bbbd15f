import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sksurv import metrics as reference
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import kaplan_meier_estimator

from skdtm import survival_target
from skdtm.exceptions import DataError
from skdtm.metrics import (
    EventStratifiedKFold,
    brats_metrics,
    brier_scores,
    concordance_index,
    concordance_scorer,
    integrated_brier_score,
    kaplan_meier,
    time_dependent_auc,
    uno_concordance_index,
)
from skdtm.metrics._concordance import weighted_concordance
from skdtm.metrics._survival_scorers import evaluation_times

TIMES = np.array([3, 5, 8.5, 12])


def cohort(n, seed, tied=True):
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=n)
    death, censoring = rng.exponential(10 * np.exp(-risk)), rng.exponential(15, n)
    time = np.minimum(death, censoring)
    if tied:
        time, risk = np.ceil(time), risk.round(1) + rng.uniform(0, 5e-9, n)
    return survival_target(time, death <= censoring), risk


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("n", [7, 64, 301])
def test_harrell_matches_scikit_survival(n, tied):
    y, risk = cohort(n, n, tied)
    expected = reference.concordance_index_censored(y["event"], y["time"], risk)[0]
    assert concordance_index(y, risk) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("own_censoring", [False, True])
def test_weighted_metrics_match_scikit_survival(tied, own_censoring):
    y, risk = cohort(200, 0, tied)
    y_train = None if own_censoring else cohort(2000, 1, tied)[0]
    pair = (y if own_censoring else y_train, y)
    survival = np.exp(-np.outer(np.exp(risk), TIMES / 10))

    def same(ours, theirs):
        np.testing.assert_allclose(ours, theirs, atol=1e-12, rtol=0)

    for tau in (None, 12):
        same(
            uno_concordance_index(y, risk, y_train=y_train, tau=tau),
            reference.concordance_index_ipcw(*pair, risk, tau)[0],
        )
    for score in (risk, np.outer(risk, [1, -1, 1, 0])):
        same(
            time_dependent_auc(y, score, TIMES, y_train=y_train),
            reference.cumulative_dynamic_auc(*pair, score, TIMES)[0],
        )
    same(
        brier_scores(y, survival, TIMES, y_train=y_train),
        reference.brier_score(*pair, survival, TIMES)[1],
    )
    same(
        integrated_brier_score(y, survival[:, ::-1], TIMES[::-1], y_train=y_train),
        reference.integrated_brier_score(*pair, survival, TIMES),
    )


@pytest.mark.parametrize("seed", range(3))
def test_kaplan_meier_matches_scikit_survival(seed):
    y, _ = cohort(40, seed, tied=seed > 0)
    time, survival, interval = kaplan_meier_estimator(
        y["event"], y["time"], conf_type="log-log"
    )
    ours = kaplan_meier(y).reset_index()[["time", "survival", "ci_low", "ci_high"]]
    np.testing.assert_allclose(ours.T, [time, survival, *interval])


def test_counts_equal_repeated_patients():
    y, risk = cohort(50, 0)
    counts = np.random.default_rng(0).poisson(size=(4, 50))
    expected = [concordance_index(y.repeat(c), risk.repeat(c)) for c in counts]
    found = weighted_concordance(y["time"], y["event"], risk, counts, counts)
    np.testing.assert_allclose(found, expected)


def test_concordance_of_more_pairs_than_fit_in_memory():
    time = np.arange(200_000.0)
    assert concordance_index(time, -time) == 1


def test_brats_classes_include_both_ends_in_the_middle():
    y = survival_target([299, 300, 450, 451, 500], [1, 1, 1, 1, 0])
    figures = brats_metrics(y, [300, 302, 447, 461, 1])
    assert figures.to_dict() == pytest.approx(
        {
            "accuracy": 0.75,
            "mse": 28.5,
            "median_se": 6.5,
            "std_se": np.std([1, 4, 9, 100], ddof=1),
            "spearman": 1,
            "n_short": 1,
            "correct_short": 0,
            "n_mid": 2,
            "correct_mid": 2,
            "n_long": 1,
            "correct_long": 1,
            "n_censored": 1,
        }
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: concordance_index([1, 1], [0, 1]), "No two patients"),
        (lambda: concordance_index([1, 2], [0, np.nan]), "position 1"),
        (lambda: concordance_index([1, 2], [0, 1, 2]), "shape"),
        (lambda: uno_concordance_index([1, 9], [0, 1], y_train=[1, 2]), "ends at 2"),
        (lambda: time_dependent_auc([2, 3], [0, 1], 1), "No event had happened"),
        (lambda: brier_scores([1, 2], [0.5, 0.5], 365), "times below 2"),
        (lambda: brier_scores([1, 2], [50, 50], 1), "between 0 and 1"),
        (lambda: integrated_brier_score([1, 2], [0.5, 0.5], 1), "two distinct"),
    ],
)
def test_undefined_figures_are_errors(call, message):
    with pytest.raises(DataError, match=message):
        call()


def test_default_horizons_stop_before_a_fixed_end_of_study():
    time = np.minimum(np.arange(1.0, 101), 60)
    assert evaluation_times(survival_target(time, time < 60))[-1] == 59


def test_scorer_ranks_by_time_and_refuses_models_of_risk():
    y, risk = cohort(80, 0, tied=False)
    X = risk[:, None]
    regressor = LinearRegression().fit(X, y["time"])
    assert concordance_scorer(regressor, X, y) == concordance_index(y, risk)
    with pytest.raises(TypeError, match="not a regressor"):
        concordance_scorer(CoxPHSurvivalAnalysis().fit(X, y), X, y)


def test_folds_share_events_evenly_and_keep_patients_whole():
    y = survival_target(np.arange(60) + 1, np.arange(60) < 10)
    cv = EventStratifiedKFold(5, shuffle=True, random_state=0)
    assert [y["event"][test].sum() for _, test in cv.split(y, y)] == [2] * 5
    patient = np.arange(60) // 2
    for train, test in cv.split(y, y, patient):
        assert not set(patient[train]) & set(patient[test])
        assert y["event"][test].sum() == 2
