"""Time occlusion and Grad-CAM beside Captum, on the DTM paper's network and grid.

Captum runs twice: on ordinary torch layers, and on skdtm's own fused backbone. Its
occlusion on ordinary layers is timed on some windows and scaled to all of them.
skdtm's times start from the DataFrame; Captum's from a ready tensor.
"""

import resource
import time
from contextlib import nullcontext, suppress
from functools import partial

import numpy as np
import torch
from _harness import arguments, compare, measure
from captum import attr
from torch.nn import functional as F

from skdtm import DTMClassifier
from skdtm.datasets import make_stroke_cohort
from skdtm.explain import GradCAM, Occlusion
from skdtm.nn import plain

args = arguments(__doc__)
SHAPE = (38, 38, 10) if args.small else (128, 128, 28)
WINDOW, STRIDE = (18, 18, 4), (10, 10, 3)
# Layer, gradients and the width of a cell, from the default to the paper's.
GRADCAMS = [
    ("blocks.1", "local", 4),
    ("blocks.1", "mean", 4),
    ("blocks.3.conv", "mean", 8),
]
N_WINDOWS = np.prod(-(-np.subtract(SHAPE, WINDOW) // STRIDE) + 1)
BATCH_SIZES, N_TIMED = (1, 2, 4, 8), 16

frame = make_stroke_cohort(16, shape=SHAPE, lesion_effect=3, random_state=0).frame
X = frame[["dwi", "age"]]
model = DTMClassifier(
    "dwi", max_epochs=2, validation_fraction=0, cross_fit=0, verbose=0, random_state=0
)
model.fit(X, frame["poor_outcome"])
X = X[:8]
view = model.view(X, target=1)
network = view.networks[0].requires_grad_(False)
images, tables = (view.batch(np.arange(len(X)))[name] for name in ("image", "table"))
assert (images != 0).all(), "no window may be skipped as blank"


def probability(image, table):
    latent = network(image, table=table.expand(len(image), -1))
    return view.scalar(latent.double(), [0] * len(image))


def captum_occlusion(batch_size, function=probability):
    return (
        attr.Occlusion(lambda image: function(image, tables[:1]))
        .attribute(
            images[:1], (1, *WINDOW), (1, *STRIDE), perturbations_per_eval=batch_size
        )[0, 0]
        .numpy()
    )


def seconds_per_window(batch_size):
    """Stop Captum after some windows; its clean pass and first batch are not timed."""
    stamps = []

    def stopping(image, table):
        stamps.append(time.perf_counter())
        if len(stamps) == 3 + N_TIMED // batch_size:
            raise InterruptedError
        return probability(image, table)

    with suppress(InterruptedError):
        measure(lambda: captum_occlusion(batch_size, stopping))
    return (stamps[-1] - stamps[2]) / N_TIMED


def best_batch_size(context):
    with context:
        times = {size: seconds_per_window(size) for size in BATCH_SIZES}
    return min(times, key=times.get), min(times.values())


def captum_gradcam(layer, gradients, cell, batch_size):
    kind = attr.LayerGradCam if gradients == "mean" else attr.LayerGradientXActivation
    method = kind(probability, network.backbone.get_submodule(layer))
    with plain(network):
        cells = [
            method.attribute(image.requires_grad_(), additional_forward_args=table).sum(
                1, keepdim=True
            )
            for image, table in zip(
                images.split(batch_size), tables.split(batch_size), strict=True
            )
        ]
    fine = F.interpolate(torch.cat(cells).detach(), scale_factor=cell, mode="trilinear")
    return fine[:, 0, : SHAPE[0], : SHAPE[1], : SHAPE[2]].numpy()


def same_maps(ours, theirs):
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    print(f"  largest difference: {error:.1e} of the largest magnitude")
    return error < 1e-3


def occlusion(stride=STRIDE):
    explainer = Occlusion(model, window=WINDOW, stride=stride, target=1)
    return explainer.explain(X[:1]).maps[0]


def gradcam(layer=None, gradients="local"):
    explainer = GradCAM(model, layer=layer, gradients=gradients, signed=True, target=1)
    return explainer.explain(X).maps


def time_occlusion():
    first, ours = measure(occlusion), measure(occlusion, repeats=3)
    dense = measure(partial(occlusion, (5, 5, 2)))
    print(f"\nOcclusion, {N_WINDOWS} windows at {SHAPE} ({args.threads} threads)")
    print(f"  skdtm: {ours.seconds:.3f} s, or {first.seconds:.3f} s on the first call")
    print(f"  memory: {ours.peak_mb:.0f} MB; {dense.peak_mb:.0f} MB at stride 5, 5, 2")
    measure(gradcam)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"  peak of the process, after training and Grad-CAM too: {peak:.2f} GB")

    def report(name, seconds):
        print(
            f"  {name}: {seconds:.1f} s; skdtm is {seconds / ours.seconds:.0f}x as fast"
        )

    size, seconds = best_batch_size(plain(network))
    report(f"Captum, batch {size}, scaled from {N_TIMED} windows", seconds * N_WINDOWS)
    size, _ = best_batch_size(nullcontext())
    fused = measure(partial(captum_occlusion, size))
    report(f"Captum on the fused backbone, batch {size}, all windows", fused.seconds)
    assert same_maps(ours.answer, fused.answer)


time_occlusion()
for layer, gradients, cell in GRADCAMS:
    peers = {
        f"Captum, batch {n}": partial(captum_gradcam, layer, gradients, cell, n)
        for n in BATCH_SIZES
    }
    title = f"Grad-CAM at {layer}, {gradients} gradients, {len(X)} scans"
    ours = partial(gradcam, layer, gradients)
    compare(title, ours, peers, agree=same_maps, target=2, repeats=2)
