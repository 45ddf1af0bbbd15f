import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.utils import Bunch

from skdtm import DTMClassifier
from skdtm.datasets import make_stroke_cohort
from skdtm.io import scan_column


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def stroke():
    """A briefly trained model of a cohort with odd, unequal sides."""
    cohort = make_stroke_cohort(60, shape=(13, 15, 9), lesion_effect=3, random_state=0)
    X, y = cohort.frame[["dwi", "age", "sex", "nihss"]], cohort.frame["poor_outcome"]
    model = DTMClassifier(
        "dwi", backbone=(8, 8), max_epochs=8, cross_fit=0, verbose=0, random_state=0
    )
    return Bunch(X=X, y=y, model=model.fit(X, y), **cohort)


@pytest.fixture(scope="session")
def random_model():
    """Fit a model to noise, then shake its weights so that every part matters."""

    def make(shape=(9, 11, 7), seed=0, channels=1, estimator=None, y=None, **options):
        rng = np.random.default_rng(seed)
        names = [f"scan{c}" for c in range(channels)]
        X = pd.DataFrame({n: scan_column(rng.normal(size=(24, *shape))) for n in names})
        X["age"], X["site"] = rng.normal(70, 9, 24), rng.permutation(list("abc") * 8)
        if estimator is None:
            estimator, options = (
                DTMClassifier,
                {"cross_fit": 0, "backbone": (4, 6, 5), **options},
            )
        model = estimator(
            image=names, max_epochs=1, verbose=0, random_state=seed, **options
        )
        model.fit(X, np.arange(24) % 3 if y is None else y)
        generator = torch.Generator().manual_seed(seed)
        for network in model.view(X[:1]).networks:
            for parameter in network.parameters():
                parameter.data += 0.05 * torch.randn(
                    parameter.shape, generator=generator
                )
        weights = np.arange(1.0, len(model.weights_) + 1)
        model.weights_ = weights / weights.sum()
        return model, X

    return make


@pytest.fixture(scope="session")
def as_function():
    """Give Captum one patient's output as a plain function of the inputs."""

    def make(view, row, members=None):
        inputs = view.batch([row])
        weights = (
            view.weights if members is None else np.eye(len(view.weights))[members]
        )

        def function(image, table=inputs["table"]):
            table = table.expand(len(image), -1)
            pairs = zip(weights, view.networks, strict=True)
            latent = sum(w * net(image, table=table).double() for w, net in pairs if w)
            return view.scalar(latent, [row] * len(image))

        return function, inputs

    return make
