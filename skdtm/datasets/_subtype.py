"""A synthetic cohort for classifying the cause of an ischaemic stroke."""

from numbers import Integral, Real

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.utils import Bunch

from skdtm._validation import Interval, validate_params
from skdtm.datasets._phantom import patient_index

__all__ = ["make_subtype_cohort"]

# Large artery, cardioembolic, small artery, other cause and undetermined cause.
PATIENTS = {"LAA": 1290, "CE": 107, "SAO": 550, "OC": 81, "UND": 282}

# Below, every tuple of five follows the order of PATIENTS.
MEANS_AND_SDS = {
    "age": ((61, 67, 58, 47, 59), (10, 10, 10, 13, 12)),
    "systolic_pressure": ((150, 143, 157, 136, 147), (20, 20, 20, 18, 20)),
    "ldl": ((3.2, 2.6, 2.9, 2.7, 2.8), (0.6, 0.6, 0.6, 0.6, 0.6)),
}
COUNT_MEANS = {"nihss": (6.0, 9.5, 3.2, 5.0, 5.5)}
PREVALENCES = {
    "atrial_fibrillation": (0.03, 0.62, 0.02, 0.03, 0.12),
    "carotid_stenosis": (0.42, 0.10, 0.11, 0.12, 0.22),
    "cortical_signs": (0.34, 0.55, 0.08, 0.30, 0.32),
    "hypertension": (0.66, 0.55, 0.78, 0.30, 0.55),
    "diabetes": (0.30, 0.18, 0.36, 0.10, 0.20),
    "heart_failure": (0.04, 0.28, 0.03, 0.03, 0.09),
    "neck_pain": (0.03, 0.02, 0.02, 0.30, 0.04),
    "smoker": (0.50, 0.28, 0.40, 0.28, 0.36),
}
N_LABS, N_HISTORY, N_DRUGS = 30, 60, 18


@validate_params(
    {
        "n_patients": [Interval(Integral, 20, None, closed="left")],
        "missing_rate": [Interval(Real, 0, 1, closed="left")],
        "random_state": [Integral, np.random.Generator, None],
    },
    prefer_skip_nested_validation=True,
)
def make_subtype_cohort(
    n_patients: int = 2310,
    *,
    missing_rate: float = 0.005,
    random_state: int | np.random.Generator | None = None,
) -> Bunch:
    """Make a table of 122 features and five imbalanced TOAST subtypes.

    Twelve features depend on the subtype, and are independent given it. The other
    110 say nothing of it. All values are invented; only the cohort's size, class
    counts and share of missing cells follow the causal CNN's paper.

    Parameters
    ----------
    n_patients : int, default=2310
        Number of patients. The default gives 1290 LAA, 107 CE, 550 SAO, 81 OC and
        282 UND; other sizes keep these proportions.
    missing_rate : float, default=0.005
        Probability that a feature's cell is missing.
    random_state : int or numpy.random.Generator, default=None
        Seed of the cohort.

    Returns
    -------
    sklearn.utils.Bunch
        ``frame`` is indexed by patient, with the features in alphabetical order
        and then ``subtype``. ``truth`` holds ``informative``, the twelve names, and
        ``probabilities``, each patient's true class probabilities given the
        complete features. No classifier can be expected to beat them.

    Examples
    --------
    >>> from skdtm.datasets import make_subtype_cohort
    >>> make_subtype_cohort(random_state=0).frame.shape
    (2310, 123)
    """
    rng = np.random.default_rng(random_state)
    index = patient_index(n_patients)
    shares = np.array(list(PATIENTS.values())) / sum(PATIENTS.values())
    quantiles = (np.arange(n_patients) + 0.5) / n_patients
    subtype = rng.permutation(np.searchsorted(shares.cumsum(), quantiles))

    signal, log_likelihood = _draw_signal(subtype, rng)
    table = pd.DataFrame(signal | _draw_noise(n_patients, rng), index).sort_index(
        axis=1
    )
    table = table.mask(rng.random(table.shape) < missing_rate)
    labels = pd.Series(np.array(list(PATIENTS))[subtype], index, name="subtype")
    posterior = special.softmax(log_likelihood + np.log(shares), axis=1)
    truth = Bunch(
        informative=sorted(signal),
        probabilities=pd.DataFrame(posterior, index, list(PATIENTS)).sort_index(axis=1),
    )
    return Bunch(frame=pd.concat([table, labels], axis=1), truth=truth)


def _draw_signal(
    subtype: np.ndarray, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Draw the informative features, and their log likelihood under each subtype."""
    laws = {name: stats.norm(*moments) for name, moments in MEANS_AND_SDS.items()}
    for name, means in COUNT_MEANS.items():
        laws[name] = stats.nbinom(3, 3 / (3 + np.array(means)))
    laws |= {name: stats.bernoulli(p) for name, p in PREVALENCES.items()}

    rows = np.arange(len(subtype))
    log_likelihood = np.zeros((len(subtype), len(PATIENTS)))
    features = {}
    for name, law in laws.items():
        values = law.rvs(log_likelihood.shape, rng)[rows, subtype].round(1)
        density = law.logpdf if name in MEANS_AND_SDS else law.logpmf
        log_likelihood += density(values[:, None])
        features[name] = values
    return features, log_likelihood


def _draw_noise(n_patients: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draw features that correlate with each other, but not with the subtype."""
    frailty = rng.standard_normal(n_patients)

    def score() -> np.ndarray:
        return 0.4 * frailty + np.sqrt(0.84) * rng.standard_normal(n_patients)

    features = {
        "sex": rng.choice(["F", "M"], n_patients, p=[0.33, 0.67]),
        "education": rng.choice(["primary", "secondary", "tertiary"], n_patients),
    }
    for i in range(1, N_LABS + 1):
        features[f"lab_{i:02d}"] = np.exp(i % 6 + 0.3 * score()).round(2)
    for prefix, count in [("history", N_HISTORY), ("drug", N_DRUGS)]:
        for i in range(1, count + 1):
            features[f"{prefix}_{i:02d}"] = (score() > 0.3 * (i % 7)).astype(int)
    return features
