"""Train from NIfTI files at default settings, beside MONAI and a stock torch loop.

Only the epochs are cut short, on both sides. The peer has the same network, batches,
augmentation and validation share; it leaves out the table and the intervals.

The masks are those of SOOP (Absher, Rorden and colleagues, 2024; BSD-2-Clause).
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from _cohorts import soop_outcome
from _harness import arguments, compare
from _stock import (
    monai_affine,
    monai_scans,
    stock_backbone,
    stock_loop,
    stock_network,
    stock_predict,
)
from monai.data import Dataset
from sklearn.model_selection import StratifiedKFold, train_test_split
from torch.utils.data import Subset

from skdtm import DTMClassifier, evaluate
from skdtm.datasets import make_stroke_cohort
from skdtm.io.scans._cache import clear_cache
from skdtm.nn import ConvBackbone

FINE, COARSE = (128, 128, 28), (20, 24, 17)


def stock(X, y, shape, epochs, splits, bfloat16):
    """Read once, then train and predict split by split; count the epochs."""
    args, is_mask = arguments(__doc__), X.columns[0] == "lesion"
    scans = monai_scans(X.iloc[:, :1], args.threads, masks_onto=is_mask and shape)
    reach = 0.5 if is_mask else 1
    affine = monai_affine(shape, 1, 10 * reach, 0.1 * reach, 0.03)
    layout = torch.channels_last_3d if bfloat16 else torch.contiguous_format
    how, n_epochs = (16, layout, bfloat16), 0
    for known, test in splits:
        train, valid = train_test_split(known, test_size=0.2, random_state=0)
        network = stock_network([*ConvBackbone(1).parameters()], layout).to(args.device)
        moved = Dataset(Subset(scans, train.tolist()), affine)
        optimizer = torch.optim.AdamW(network.parameters(), fused=True)
        for _ in range(epochs):
            stock_loop(network, moved, y.iloc[train], 1, *how, optimizer)
            stock_predict(network, Subset(scans, valid.tolist()), *how)
            n_epochs += 1
        stock_predict(network, Subset(scans, test.tolist()), *how)
    return n_epochs


def check_gradients(model, X):
    """Two random runs end apart, so check that one step's gradients agree."""
    view = model.view(X[:1])
    backbone, image = view.networks[0].backbone.cpu(), view.batch([0])["image"].cpu()
    mine, theirs = (
        torch.autograd.grad(module(image).square().sum(), [*module.parameters()])
        for module in (backbone, stock_backbone(backbone.parameters()))
    )
    for a, b in zip(mine, theirs, strict=True):
        assert (a - b).norm() < 0.005 * b.norm(), "gradients differ"


def race(title, X, y, shape, epochs, cv=None):
    args = arguments(__doc__)
    model = partial(
        DTMClassifier, X.columns[0], image_shape=shape, device=args.device, verbose=0
    )
    # These fits also take one-off imports and compilation out of both timings.
    some = np.r_[np.flatnonzero(y)[:2], np.flatnonzero(y == 0)[:2]]
    few = X.iloc[some, :1], y.iloc[some]
    check_gradients(model(max_epochs=1, validation_fraction=0).fit(*few), few[0])
    stock(*few, shape, 1, [(np.arange(2), some[:0])], False)
    clear_cache()

    def ours():
        if cv is None:
            return len(model(max_epochs=epochs).fit(X, y).nets_[0].history)
        study = evaluate({"dtm": model(max_epochs=epochs)}, X, y, cv, verbose=False)
        return (study.history["model"] == "dtm").sum()

    splits = list(cv.split(X, y)) if cv else [(np.arange(len(X)), some[:0])]
    peer = partial(stock, X, y, shape, epochs, splits)
    peers = {"stock": partial(peer, False)}
    # A processor that is held to AVX2 still lists bfloat16, but would emulate it.
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if args.device != "cpu" or (wide and torch.cpu.get_capabilities()["avx512_bf16"]):
        peers["channels-last, bfloat16"] = partial(peer, True)
    size = f"{len(X)} {title} at {'×'.join(map(str, shape))}, {epochs} epochs"
    results = compare(size, ours, peers, agree=np.equal)
    return size, *(result.seconds for result in results.values())


def intensities():
    n, shape, epochs = (20, COARSE, 2) if arguments(__doc__).small else (60, FINE, 4)
    with tempfile.TemporaryDirectory() as folder:
        frame = make_stroke_cohort(
            n, shape=shape, folder=Path(folder) / "cohort", random_state=0
        ).frame
        X, y = frame[["dwi", "age", "sex", "nihss"]], frame["poor_outcome"]
        return race("phantoms", X, y, shape, epochs)


def masks():
    n, shape, epochs = (20, COARSE, 2) if arguments(__doc__).small else (60, FINE, 4)
    X, rankin = soop_outcome()
    X = X[["lesion", "age", "sex", "nihss"]]
    return race("SOOP masks", X[:n], rankin[:n] > 2, shape, epochs)


def folds():
    n, epochs = (40, 1) if arguments(__doc__).small else (None, 8)
    X, rankin = soop_outcome()
    cv = StratifiedKFold(5, shuffle=True, random_state=0)
    return race("SOOP masks", X[:n], rankin[:n] > 2, COARSE, epochs, cv)


if __name__ == "__main__":
    for row in (intensities, masks, folds):
        row()
