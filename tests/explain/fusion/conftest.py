import pytest

from skdtm import MultimodalFusionClassifier
from skdtm.datasets import make_multimodal_cohort

SHAPE = (12, 12, 12)


@pytest.fixture(scope="session")
def train():
    def fit(X, y, **settings):
        settings = {"max_epochs": 2, "augment": False, "random_state": 0} | settings
        return MultimodalFusionClassifier(verbose=0, **settings).fit(X, y)

    return fit


@pytest.fixture(scope="session")
def cohort():
    # With fewer patients, a column of noise can rank level with a driver.
    return make_multimodal_cohort(1200, shape=SHAPE, missing_rate=0.05, random_state=0)


@pytest.fixture(scope="session")
def model(cohort, train):
    X, y = cohort.frame.drop(columns=["outcome", "site"]), cohort.frame["outcome"]
    genes = {"genes": cohort.genes, "gene_graph": cohort.gene_graph}
    settings = {"n_members": 2, "max_epochs": 1, "validation_fraction": 0}
    return train(X, y, image="scan", **settings, **genes)


@pytest.fixture(scope="session")
def new():
    return make_multimodal_cohort(24, shape=SHAPE, random_state=1)
