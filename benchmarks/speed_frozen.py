"""Time backbone="fixed" from files to five-fold scores, beside two other ways.

They are the paper's network in MONAI's stock loop, and nilearn's Decoder on the same
grid. All three see the scans alone.

Data: IXI (brain-development.org/ixi-dataset; CC BY-SA 3.0), and the masks of SOOP
(Absher, Rorden and colleagues, 2024; BSD-2-Clause).
"""

import argparse
import warnings
from functools import partial

import nibabel as nib
import numpy as np
import torch
from _cohorts import ixi, soop_outcome
from _harness import arguments, compare
from _stock import monai_affine, monai_scans, stock_loop, stock_network, stock_predict
from monai.data import Dataset
from monai.transforms import NormalizeIntensity
from nilearn.decoding import Decoder
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from torch.utils.data import Subset

from skdtm import DTMClassifier
from skdtm.io.scans._cache import clear_cache
from skdtm.nn import ConvBackbone


def ours(X, y, shape, splits):
    clear_cache()
    model = DTMClassifier(X.columns[0], backbone="fixed", image_shape=shape)
    return cross_val_predict(model, X, y, cv=splits, method="predict_proba")[:, 1]


def read(X, shape):
    steps = [] if X.columns[0] == "lesion" else [NormalizeIntensity()]
    return monai_scans(X, args.threads, *steps, masks_onto=shape)


def stock(X, y, shape, splits):
    scans, scores = read(X, shape), np.zeros(len(y))
    reach = 0.5 if X.columns[0] == "lesion" else 1
    affine = monai_affine(shape, 1, 10 * reach, 0.1 * reach, 0.03)
    how = 16, torch.contiguous_format, False
    torch.manual_seed(0)
    for train, test in splits:
        network = stock_network([*ConvBackbone(1).parameters()])
        moved = Dataset(Subset(scans, train.tolist()), affine)
        stock_loop(network, moved, y.iloc[train], args.epochs, *how)
        scores[test] = torch.cat(stock_predict(network, Subset(scans, test), *how))
    return scores


def decoder(X, y, shape, splits, **settings):
    images = [nib.Nifti1Image(x[0].numpy(), np.eye(4)) for x in read(X, shape)]
    everywhere, scores = nib.Nifti1Image(np.ones(shape), np.eye(4)), np.zeros(len(y))
    for train, test in splits:
        with warnings.catch_warnings(action="ignore"):
            model = Decoder(mask=everywhere, **settings)
            model.fit([images[i] for i in train], y.to_numpy(int)[train])
            scores[test] = model.decision_function([images[i] for i in test]).ravel()
    return scores


def race(title, X, y, shape, **settings):
    X, y = (x[:: len(y) // 50 if args.small else 1] for x in (X, y))
    splits = list(StratifiedKFold(5, shuffle=True, random_state=args.seed).split(X, y))
    ours(X[:30], y[:30], shape, 2)  # which takes one-off imports out of the timing
    peers = {"nilearn's Decoder": partial(decoder, X, y, shape, splits, **settings)}
    if args.epochs:
        peers["MONAI's stock loop"] = partial(stock, X, y, shape, splits)
    targets = {"nilearn's Decoder": 2, "MONAI's stock loop": 50}
    work = partial(ours, X, y, shape, splits)
    results = compare(title, work, peers, agree=lambda *_: None, target=targets)
    for name, result in results.items():
        print(f"  {name:<28}AUC {roc_auc_score(y, result.answer):.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=30, help="0 leaves MONAI out")
    parser.add_argument("--seed", type=int, default=0, help="of the folds")
    args = arguments(__doc__, parser)
    args.epochs = min(args.epochs, 1) if args.small else args.epochs
    heads, age = ixi()
    race("IXI, age of 50 or more", heads, age >= 50, (32, 40, 32))
    masks, mrs = soop_outcome()
    # With its ten inner folds, the Decoder would take over twenty minutes here.
    race("SOOP masks, mRS > 2", masks[["lesion"]], mrs > 2, (20, 24, 17), cv=3)
