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
def plant():
    """Make a fitted model's scan term follow the amount of bright lesion.

    The first feature counts what is brighter than healthy tissue in the first
    channel. The other weights are random and have a slight effect. So what a test
    expects of the maps rests on no training run.
    """

    @torch.no_grad()
    def overwrite(model, X, masks, effect):
        view, generator = model.view(X), torch.Generator().manual_seed(0)
        scans = view.batch(np.arange(len(X)))["image"]
        voxels = scans[:, 0].numpy()
        threshold = (np.median(voxels[masks]) + np.quantile(voxels[~masks], 0.99)) / 2
        for network in view.networks:
            head = network.dense if hasattr(network, "dense") else network.image_head
            convolutions = [block.conv for block in network.backbone.blocks]
            *hidden, last = (layer for layer in head if hasattr(layer, "weight"))
            for layer in (*convolutions, *hidden, last):
                torch.nn.init.kaiming_normal_(layer.weight, generator=generator)
                layer.bias.zero_()

            # In two dimensions the slices are channels, and each needs a filter.
            n = scans.shape[-1] if network.backbone.conv == "2d" else 1
            for depth, conv in enumerate(convolutions):
                conv.weight[: 1 if depth else n] = 0
                centres = conv.weight.flatten(2)[..., conv.weight[0, 0].numel() // 2]
                if depth:
                    centres[0, : n if depth == 1 else 1] = 1
                else:
                    centres[:n, :n], conv.bias[:n] = torch.eye(n), -float(threshold)
            network.standardise.settle(network.backbone(scans))

            for layer in hidden:
                layer.weight[0] = torch.eye(layer.in_features)[0]
            hidden[0].bias[0] = 3  # keeps the standardised feature clear of the ReLU
            last.weight *= 0.02 * abs(effect)
            last.weight[:, 0] = 0
            last.weight[0, 0], last.bias[0] = effect, -3 * effect
        return model

    return overwrite


@pytest.fixture(scope="session")
def stroke(plant):
    """A model that fears large lesions, of a cohort with odd, unequal sides."""
    cohort = make_stroke_cohort(60, shape=(13, 15, 9), lesion_effect=3, random_state=0)
    X, y = cohort.frame[["dwi", "age", "sex", "nihss"]], cohort.frame["poor_outcome"]
    model = DTMClassifier(
        "dwi", backbone=(8, 8), max_epochs=1, cross_fit=0, verbose=0, random_state=0
    )
    plant(model.fit(X, y), X, cohort.truth.masks, effect=1)
    return Bunch(X=X, y=y, model=model, **cohort)


@torch.no_grad()
def redraw(network, generator):
    """Keep only the intercept of a training run, which depends on the processor."""
    for name, parameter in network.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim > 1:
            parameter.copy_(noise / parameter[0].numel() ** 0.5)
        elif name != "intercept":  # the scale of a normalisation stays near one
            parameter.copy_(0.05 * noise + name.endswith("weight"))


@pytest.fixture(scope="session")
def random_model():
    """Fit a model to noise, then draw its weights anew so that every part matters."""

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
        view = model.view(X)
        for network in view.networks:
            redraw(network, generator)
            with torch.no_grad():
                features = network.backbone(view.batch(np.arange(24))["image"])
            if hasattr(network, "standardise"):
                network.standardise.settle(features)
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
