"""Measures of whether maps can be trusted."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import ndimage, stats

from skdtm._validation import Interval, validate_params
from skdtm.exceptions import DataError
from skdtm.explain._base import BaseExplainer, predict, scans_per_batch, vary
from skdtm.explain._explanation import Explanation

_PATCHES_PER_AXIS = 8
_SHARE = Interval(Real, 0, 1, closed="right")
_COUNT = Interval(Integral, 1, None, closed="left")


@validate_params(
    {
        "explainer": [BaseExplainer],
        "fraction": [_SHARE],
        "n_steps": [_COUNT],
        "n_random": [_COUNT],
    },
    prefer_skip_nested_validation=False,
)
def faithfulness(
    explainer: BaseExplainer,
    X: Any,
    *,
    fraction: float = 0.1,
    n_steps: int = 10,
    n_random: int = 3,
    random_state: int | None = 0,
) -> pd.DataFrame:
    """Measure whether hiding what a map ranks first changes the prediction most.

    The scan is cut into up to 8×8×8 patches, which are hidden step by step in the
    order of their mean map value, and in random orders. Hidden voxels take the values
    of the mean training scan (0 in a mask), or the explainer's own `fill`.

    Parameters
    ----------
    explainer : explainer
        With a trained model.
    X : DataFrame or array
        Patients that the model was not trained on.
    fraction : float, default=0.1
        Share of the patches hidden at the last step.
    n_steps : int, default=10
        Points on the perturbation curve.
    n_random : int, default=3
        Random orders per patient.
    random_state : int or None, default=0
        Seed of the random orders, which also break ties.

    Returns
    -------
    DataFrame
        Per patient, the area under the curve of the fall in output (its mean over
        the steps) for the ``map`` and for a ``random`` order, and their difference
        ``gain``, which is positive for a faithful map.
    """
    view = explainer._view(X)
    maps = explainer._explain(view)._require_maps()
    rng = np.random.default_rng(random_state)
    counts = np.minimum(maps.shape[1:], _PATCHES_PER_AXIS)
    axes = [np.arange(n) * k // n for n, k in zip(maps.shape[1:], counts, strict=True)]
    patches, n_patches = np.ravel_multi_index(np.ix_(*axes), counts), counts.prod()
    n_hidden = np.ceil(np.arange(1, n_steps + 1) / n_steps * fraction * n_patches)

    def area(row: int, order: np.ndarray) -> float:
        inputs = view.batch([row])
        image = inputs["image"]
        covered = explainer._cover(view, row, image)
        ranks = torch.as_tensor(order.argsort()[patches]).to(image)
        limits = image.new_tensor([0, *n_hidden]).reshape(-1, 1, 1, 1, 1)
        curve = torch.cat(
            [
                predict(
                    view,
                    vary(inputs, {"image": torch.where(ranks < n, covered, image)}),
                    row,
                )
                for n in limits.split(scans_per_batch(image))
            ]
        )
        return (curve[0] - curve[1:]).mean().item()

    areas = []
    for row, values in enumerate(maps):
        relevance = ndimage.mean(values, patches, np.arange(n_patches))
        ranked = np.lexsort([rng.random(n_patches), -relevance])
        chance = [area(row, rng.permutation(n_patches)) for _ in range(n_random)]
        areas.append([area(row, ranked), np.mean(chance)])
    table = pd.DataFrame(areas, view.index, ["map", "random"])
    return table.assign(gain=table["map"] - table["random"])


@validate_params(
    {"explanation": [Explanation], "threshold": [_SHARE]},
    prefer_skip_nested_validation=True,
)
def localization(
    explanation: Explanation, masks: Any, *, threshold: float = 0.5
) -> pd.DataFrame:
    """Compare the maps with masks of where the evidence should be.

    Parameters
    ----------
    explanation : Explanation
        The maps.
    masks : path, image, or a column of them with one per patient
        Non-zero inside, and placed as by `Explanation.region_totals`.
    threshold : float, default=0.5
        A map's region is where it reaches this share of its peak.

    Returns
    -------
    DataFrame
        Per patient: ``dice`` and ``iou`` of the region with the mask; ``hit``, 1
        if the peak lies in the mask (the pointing game), against ``chance``, the
        mask's share of the grid; and the peak's ``distance`` from the mask in
        millimetres. A map with no positive value misses. A patient with no scan,
        or no mask within the model's grid, has NaN.
    """
    scores = np.full((len(explanation), 5), np.nan)
    for i in explanation._labelled(masks):
        values, mask = explanation._locate(i)[0], explanation._mask(i, masks)
        if not mask.any():
            continue
        distance = np.nan
        if values.max() > 0:
            peak = np.unravel_index(values.argmax(), values.shape)
            offsets = (np.argwhere(mask) - peak) * explanation.voxel_size
            distance = np.linalg.norm(offsets, axis=1).min()
        region = (values > 0) & (values >= threshold * values.max())
        iou = (region & mask).sum() / (region | mask).sum()
        scores[i] = 2 * iou / (1 + iou), iou, distance == 0, mask.mean(), distance
    return pd.DataFrame(
        scores, explanation.index, ["dice", "iou", "hit", "chance", "distance"]
    )


@validate_params(
    {"first": [Explanation], "second": [Explanation], "top": [_SHARE]},
    prefer_skip_nested_validation=True,
)
def agreement(
    first: Explanation, second: Explanation, *, top: float = 0.05
) -> pd.DataFrame:
    """Compare two methods' maps of the same patients and targets.

    Parameters
    ----------
    first, second : Explanation
        The maps, on one grid.
    top : float, default=0.05
        Share of the voxels that count as a map's most relevant.

    Returns
    -------
    DataFrame
        Per patient, the ``pearson`` and ``spearman`` correlations over voxels, and
        ``overlap``, the Dice score of the most relevant ones. A flat map gives NaN.
    """
    ours, theirs = first._require_maps(), second._require_maps()
    if ours.shape != theirs.shape or not first.details["target"].equals(
        second.details["target"]
    ):
        raise DataError(
            "The explanations must be of the same patients, in one order, with the "
            "same targets and grid."
        )
    scores = np.full((len(first), 3), np.nan)
    for i, pair in enumerate(zip(ours, theirs, strict=True)):
        a, b = (values.ravel().astype(float) for values in pair)
        if np.ptp(a) and np.ptp(b):
            in_a, in_b = ((v >= np.quantile(v, 1 - top)) & (v != 0) for v in (a, b))
            overlap = 2 * (in_a & in_b).sum() / max(in_a.sum() + in_b.sum(), 1)
            scores[i] = (
                np.corrcoef(a, b)[0, 1],
                stats.spearmanr(a, b).statistic,
                overlap,
            )
    return pd.DataFrame(scores, first.index, ["pearson", "spearman", "overlap"])


@validate_params(
    {"explainer": [BaseExplainer], "n_stages": [_COUNT]},
    prefer_skip_nested_validation=False,
)
def randomization_check(
    explainer: BaseExplainer, X: Any, *, n_stages: int = 4, random_state: int | None = 0
) -> pd.DataFrame:
    """Measure how much of each map survives when the weights are made random.

    From the output towards the input, the layers of a copy of the model get random
    weights of their own scale. A map that survives shows the scan, not the model.

    Parameters
    ----------
    explainer : explainer
        With a trained model, which is left as it is.
    X : DataFrame or array
        The patients.
    n_stages : int, default=4
        How many times to randomise further layers and explain again.
    random_state : int or None, default=0
        Seed of the weights.

    Returns
    -------
    DataFrame
        Per patient and stage, the rank correlation between the magnitudes of the
        original map and the new one; NaN if either is flat. Columns name the
        earliest layer randomised so far.
    """
    view = explainer._view(X)
    rng = np.random.default_rng(random_state)

    def magnitudes() -> Explanation:
        explanation = explainer._explain(view)
        return replace(explanation, maps=np.abs(explanation._require_maps()))

    original, stages = magnitudes(), {}
    parameters = dict(view.networks[0].named_parameters())
    names = [name for name, value in parameters.items() if value.ndim > 1]
    # Modules register their layers in the order of use, and the backbone comes first.
    names.sort(key=lambda name: not name.startswith("backbone."))
    for stage in np.array_split(names[::-1], min(n_stages, len(names))):
        for network, name in product(view.networks, stage):
            weight = network.get_parameter(name)
            noise = weight.new_tensor(rng.standard_normal(weight.shape))
            weight.copy_(noise * weight.square().mean().sqrt())
        stages[stage[-1].removesuffix(".weight")] = agreement(original, magnitudes())[
            "spearman"
        ].to_numpy()
    return pd.DataFrame(stages, view.index)
