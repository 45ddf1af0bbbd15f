"""How far each input column moves a fitted model's latent."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from skdtm._training import Rows, without_tf32
from skdtm.models._ensemble import Ensemble
from skdtm.nn import one_thread

_MAX_ROWS, _MAX_SCANS, _BATCH = 256, 48, 16


@one_thread()
def importances(
    ensemble: Ensemble,
    rows: Rows,
    columns: Mapping[str, Sequence[str]],
) -> pd.Series:
    """Measure the standard deviation, over patients, of each column's effect.

    `columns` names the user's column behind each column of an input, or each channel
    of ``"image"``. The effect, on the latent, is the gradient
    times the distance from the mean; for a scan, the change on taking another's.
    """
    networks, rows = ensemble.place(rows)
    most = _MAX_ROWS if rows.scans is None else _MAX_SCANS
    most *= 1 if ensemble.nets[0].history else 16  # linear terms alone cost little
    index = torch.linspace(0, len(rows) - 1, min(most, len(rows))).round().long()
    inputs, _ = rows.batch(index)
    image = inputs.pop("image", None)
    inputs.pop("held_out", None)  # only training has these in place of the shortcuts
    tables = {name: inputs[name].requires_grad_() for name in columns if name in inputs}

    def latent(image: Tensor | None) -> Tensor:
        members = []
        for network, weight in zip(networks, ensemble.weights, strict=True):
            features = None
            if image is not None and network.backbone is not None:
                with torch.no_grad():
                    features = torch.cat([*map(network.backbone, image.split(_BATCH))])
            members.append(float(weight) * network.head(features, **inputs))
        return networks[0].effects(torch.stack(members).sum(0))

    with torch.enable_grad(), without_tf32(rows.device):
        output = latent(image)
        slopes = [
            torch.autograd.grad(
                column.sum(),
                [*tables.values()],
                retain_graph=True,
                materialize_grads=True,
            )
            for column in output.T
        ]
    squares: dict[str, float] = {}
    for (name, values), gradients in zip(
        tables.items(), zip(*slopes, strict=True), strict=True
    ):
        owners, names = pd.factorize(np.array(columns[name], dtype=object))
        effects = torch.stack(gradients) * (values - values.mean(0)).detach()
        summed = effects.new_zeros(*effects.shape[:2], len(names))
        summed.index_add_(2, torch.tensor(owners, device=summed.device), effects)
        squares |= dict(zip(names, summed.square().mean((0, 1)).tolist(), strict=True))
    for channel, name in enumerate(columns.get("image", ())):
        assert image is not None
        swapped = image.clone()
        swapped[:, channel] = image[:, channel].roll(len(image) // 2, 0)
        with torch.no_grad(), without_tf32(rows.device):
            squares[name] = float((latent(swapped) - output).square().mean()) / 2
    return pd.Series(squares, dtype=float) ** 0.5
