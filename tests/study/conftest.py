import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from skdtm import DTMClassifier
from skdtm.datasets import make_stroke_cohort


@pytest.fixture(scope="session")
def stroke(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stroke")
    cohort = make_stroke_cohort(48, shape=(10, 10, 8), folder=folder, random_state=0)
    return cohort.frame


@pytest.fixture(scope="session")
def quick():
    """Settings under which an image model trains in a blink."""
    return {"backbone": (4, 4), "max_epochs": 2, "batch_size": 16, "augment": False}


@pytest.fixture
def dtm(quick):
    return DTMClassifier(image="dwi", **quick)


@pytest.fixture
def table():
    """A table with an ordinal outcome `grade` and a binary one, `poor`."""
    rng = np.random.default_rng(0)
    n = 240
    frame = pd.DataFrame(
        {"age": rng.normal(65, 10, n).round(1), "sex": rng.choice(["F", "M"], n)},
        index=pd.Index([f"p{i:03}" for i in range(n)], name="patient"),
    )
    reached = expit(0.1 * (frame["age"].to_numpy()[:, None] - 65) - [-1, 0, 1.5])
    frame["grade"] = (rng.random((n, 1)) < reached).sum(axis=1)
    frame["poor"] = (frame["grade"] > 1).astype(int)
    return frame
