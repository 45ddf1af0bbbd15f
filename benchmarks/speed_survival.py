"""Survival metrics and the fit without scans, beside scikit-survival."""

import numpy as np
from _harness import arguments, compare
from sksurv import metrics as peer
from sksurv.linear_model import CoxPHSurvivalAnalysis

from skdtm import SurvivalCNNRegressor, metrics, survival_target


def race(n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 10))
    risk = X @ np.linspace(-0.5, 0.5, 10)
    death, censoring = rng.exponential(400 * np.exp(-risk)), rng.exponential(600, n)
    y = survival_target(np.ceil(np.minimum(death, censoring)), death <= censoring)
    times = np.linspace(30, 700, 50)
    survival = np.exp(-np.outer(np.exp(risk), times / 400))
    tasks = {
        "Harrell's C": (
            lambda: metrics.concordance_index(y, risk),
            lambda: peer.concordance_index_censored(y["event"], y["time"], risk)[0],
        ),
        "Uno's C": (
            lambda: metrics.uno_concordance_index(y, risk, tau=700),
            lambda: peer.concordance_index_ipcw(y, y, risk, 700)[0],
        ),
        "AUC at 50 times": (
            lambda: metrics.time_dependent_auc(y, risk, times),
            lambda: peer.cumulative_dynamic_auc(y, y, risk, times)[0],
        ),
        "Brier score over 50 times": (
            lambda: metrics.integrated_brier_score(y, survival, times),
            lambda: peer.integrated_brier_score(y, y, survival, times),
        ),
    }
    for title, (ours, theirs) in tasks.items():
        compare(f"{title}, {n} patients", ours, {"sksurv": theirs}, target=2, repeats=3)
    compare(
        f"Hazard ratios of 10 columns, {n} patients",
        lambda: -SurvivalCNNRegressor().fit(X, y).coef_,
        {"sksurv Cox": lambda: CoxPHSurvivalAnalysis().fit(X, y).coef_},
        agree=lambda ours, theirs: np.allclose(ours, theirs, atol=0.02),
        target=2,
        repeats=3,
    )


if __name__ == "__main__":
    for n in [500] if arguments(__doc__).small else [500, 10_000]:
        race(n)
