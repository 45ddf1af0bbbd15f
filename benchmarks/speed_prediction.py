"""Predict from NIfTI files, cold, beside MONAI and a stock torch loop."""

from functools import partial

import numpy as np
import torch
from _cases import run_cases
from _harness import compare
from _stock import monai_scans, stock_backbone
from sklearn.base import is_classifier

from skdtm.io.scans._cache import clear_cache


def ours(model, X):
    clear_cache()
    return model.predict_proba(X)[:, 1] if is_classifier(model) else model.predict(X)


@torch.inference_mode()
def stock_loop(model, X, view, threads, layout):
    """Run the model's weights in stock layers, then its own small head."""
    network = view.networks[0]
    backbone = stock_backbone(network.backbone.parameters()).to(memory_format=layout)
    batches = torch.utils.data.DataLoader(monai_scans(X, threads), model.batch_size)
    features = torch.cat(
        [backbone(image.to(memory_format=layout)) for image in batches]
    )
    latent = network.head(features, table=torch.zeros(len(X), 0))
    return view.scalar(latent.double(), np.arange(len(X))).numpy()


def agree(ours, theirs):
    """Compare with the spread between patients, which a short fit leaves small."""
    return np.abs(ours - theirs).max() < 0.01 * theirs.std()


def race(case, X, y, args):
    model = case.model(max_epochs=1, batch_size=2).fit(X[:8], y[:8])
    model.set_params(batch_size=case.batch_size)
    view = model.view(X, True if is_classifier(model) else None)
    peer = partial(stock_loop, model, X, view, args.threads)
    peers = {
        "stock": partial(peer, torch.contiguous_format),
        "channels-last": partial(peer, torch.channels_last_3d),
    }
    clear_cache()
    compare(
        f"Prediction by {case}",
        partial(ours, model, X),
        peers,
        agree=agree,
        target={"stock": 2},
        repeats=2,
    )


if __name__ == "__main__":
    run_cases(__doc__, race)
