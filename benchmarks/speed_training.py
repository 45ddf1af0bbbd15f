"""Train from NIfTI files, with augmentation, beside MONAI and a stock torch loop."""

import argparse
from functools import partial

import torch
from _cases import CASES, run_cases, use_bfloat16
from _harness import compare
from _stock import monai_affine, monai_scans, stock_backbone, stock_loop, stock_network
from skorch.callbacks import Callback

from skdtm.io.scans._cache import clear_cache
from skdtm.nn import Augment
from skdtm.nn.backbones._conv import _has_bfloat16

AUGMENT = Augment()
TARGETS = {"stock": 2.5, "channels-last": 1.5, "torch.compile": 1.5}


class CountScans(Callback):
    batches = []  # on the class, since the estimator copies its callbacks

    def on_batch_end(self, net, batch, **_):
        self.batches.append(tuple(batch[0]["image"].shape))


def ours(case, X, y):
    """Fit from cold, and return the shape of every training batch."""
    clear_cache()
    CountScans.batches.clear()
    case.model(augment=AUGMENT, callbacks=[CountScans()]).fit(X, y)
    return CountScans.batches


def stock(case, X, y, threads, network, layout, bfloat16=False):
    ranges = AUGMENT.probability, AUGMENT.rotation, AUGMENT.shift, AUGMENT.zoom
    scans = monai_scans(X, threads, monai_affine(case.shape, *ranges))
    return stock_loop(network, scans, y, case.epochs, case.batch_size, layout, bfloat16)


def check_gradients(model, X):
    """Two random runs end apart, so check that one step's gradients agree."""
    view = model.view(X[:1])
    backbone, image = view.networks[0].backbone, view.batch([0])["image"]

    def gradients(module):
        return torch.autograd.grad(module(image).square().sum(), [*module.parameters()])

    expected = gradients(stock_backbone(backbone.parameters()))
    # Rounding to bfloat16 moves some maxima to a neighbouring voxel.
    for training, tolerance in [(False, 0.005), (True, 0.2)]:
        for mine, theirs in zip(
            gradients(backbone.train(training)), expected, strict=True
        ):
            assert (mine - theirs).norm() < tolerance * theirs.norm(), (
                "gradients differ"
            )


def race(case, X, y, args):
    use_bfloat16(not args.float32)
    bfloat16 = not args.float32 and _has_bfloat16(torch.device("cpu"))
    # This fit also takes torch's one-off imports out of both timings.
    rows = [y.argmin(), y.argmax()]
    model = case.model(max_epochs=1).fit(X.iloc[rows], y.iloc[rows])
    check_gradients(model, X)
    backbone = model.nets_[0].module_.backbone
    clear_cache()

    def peer(layout, prepare=lambda network: network, **options):
        network = prepare(stock_network([*backbone.parameters()], layout))
        return partial(stock, case, X, y, args.threads, network, layout, **options)

    peers = {
        "stock": peer(torch.contiguous_format),
        "channels-last": peer(torch.channels_last_3d),
    }
    if bfloat16:
        peers["channels-last, bfloat16"] = peer(torch.channels_last_3d, bfloat16=True)
    if case.shape == CASES["stroke"].shape:  # each shape takes a minute to compile
        peers["torch.compile"] = peer(torch.channels_last_3d, torch.compile)
        peers["torch.compile"]()  # compiling is not timed
    precision = "bfloat16" if bfloat16 else "float32"
    title = f"Training {case}, {case.epochs} epochs in {precision}"
    results = compare(
        title, partial(ours, case, X, y), peers, agree=list.__eq__, target=TARGETS
    )
    if not args.small:
        share = results["skdtm"].peak_mb / results["stock"].peak_mb
        verdict = "met" if share <= 0.5 else "MISSED"
        print(f"  skdtm takes {share:.2f} of stock's memory (target 0.5: {verdict})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--float32", action="store_true", help="never use bfloat16")
    run_cases(__doc__, race, parser)
