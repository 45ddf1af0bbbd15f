import pytest

from skdtm.datasets import make_subtype_cohort


@pytest.fixture(scope="session")
def cohort():
    made = make_subtype_cohort(700, random_state=0)
    X = made.frame[[*made.truth.informative, "education", "lab_01", "lab_02"]]
    return X, made.frame["subtype"]
