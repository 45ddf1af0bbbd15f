"""How far each input column moves a fitted model's latent."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from skdtm._training import without_tf32
from skdtm.models._cohort import TrainingCohort
from skdtm.models._ensemble import Ensemble
from skdtm.models._scans import ScanInputs
from skdtm.nn import one_thread

_MAX_ROWS, _MAX_SCANS, _MAX_SWAPS = 256, 48, 12


def importances(
    ensemble: Ensemble, cohort: TrainingCohort, scans: ScanInputs | None
) -> np.ndarray:
    """Give each column of X its share of the effects on the latent."""
    if scans and scans.frozen:  # held-out scores do not tell the columns apart
        cohort.rows.inputs["scores"] = scans.frozen.scores(cohort.described)
    columns = {
        "table": cohort.encoder.columns_,
        "image": scans.channels() if scans else [],
        "genes": cohort.genes.columns if cohort.genes else [],
    }
    found = _effects(ensemble, cohort, columns)
    shares: np.ndarray = found.reindex(cohort.frame.columns, fill_value=0).to_numpy()
    return shares / (shares.sum() or 1)


@one_thread()
def _effects(
    ensemble: Ensemble, cohort: TrainingCohort, columns: Mapping[str, Sequence[str]]
) -> pd.Series:
    """Measure the standard deviation, over patients, of each column's effect.

    `columns` names the user's column behind each column of an input, or each channel
    of ``"image"``. The effect on the latent is the gradient times the distance from
    the mean; for a scan, the change on taking another patient's.
    """
    trained = cohort.rows.scans is not None
    most = _MAX_SCANS if trained else _MAX_ROWS
    most *= 1 if ensemble.nets[0].history else 16  # linear terms alone cost little
    index = np.unique(np.linspace(0, len(cohort.rows) - 1, most).round().astype(int))
    networks, rows = ensemble.place(cohort.rows.take(index))
    # Only training has held-out scores in place of the shortcuts.
    inputs = {name: x for name, x in rows.inputs.items() if name != "held_out"}
    tables = {name: inputs[name].requires_grad_() for name in columns if name in inputs}
    features: Sequence[Tensor | None] | Tensor = [None] * len(networks)
    if trained:
        known = cohort.features
        found = ensemble.features(rows) if known is None else known[:, index]
        features = found = found.to(inputs["table"])

    def latent(features: Sequence[Tensor | None] | Tensor, **other: Tensor) -> Tensor:
        members = zip(networks, ensemble.weights, features, strict=True)
        parts = [
            float(w) * network.head(x, **inputs | other) for network, w, x in members
        ]
        return networks[0].effects(torch.stack(parts).sum(0))

    squares: dict[str, float] = {}
    with torch.enable_grad(), without_tf32(rows.device):
        output = latent(features)
        slopes = [
            torch.autograd.grad(
                x.sum(), [*tables.values()], retain_graph=True, materialize_grads=True
            )
            for x in output.T
        ]
    for k, (name, values) in enumerate(tables.items()):
        owners, names = pd.factorize(np.array(columns[name], dtype=object))
        effects = (
            torch.stack([x[k] for x in slopes]) * (values - values.mean(0)).detach()
        )
        summed = effects.new_zeros(*effects.shape[:2], len(names))
        summed.index_add_(2, torch.tensor(owners, device=summed.device), effects)
        squares |= dict(zip(names, summed.square().mean((0, 1)).tolist(), strict=True))

    with torch.no_grad(), without_tf32(rows.device):
        for column, name in enumerate(cohort.scans):
            swapped, other, used = features, {}, torch.arange(len(rows))
            if not trained:
                scores = other["scores"] = inputs["scores"].clone()
                scores[:, column] = scores[_others(len(rows)), column]
            elif len(cohort.scans) == 1:
                swapped = found[:, _others(len(rows))]
            else:  # one column's swap needs the backbone again
                used, swapped = used[:: -(-len(used) // _MAX_SWAPS)], found.clone()
                image = rows.batch(used)[0]["image"]
                channels = [j for j, x in enumerate(columns["image"]) if x == name]
                image[:, channels] = image[_others(len(used))][:, channels]
                for own, network in zip(swapped, networks, strict=True):
                    own[used] = network.backbone(image)  # type: ignore[misc]
            change = (latent(swapped, **other) - output)[used]
            squares[name] = float(change.square().mean()) / 2
    return pd.Series(squares, dtype=float) ** 0.5


def _others(n_rows: int) -> Tensor:
    """Give each row another at random; a fixed distance could be the next visit."""
    order = torch.randperm(n_rows, generator=torch.Generator().manual_seed(0))
    return order.roll(1)[order.argsort()]
