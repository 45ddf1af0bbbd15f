"""The curve along which each nonlinear column shifts the outcome."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from skdtm._training import Rows
from skdtm.models._ensemble import Ensemble
from skdtm.models.exact._equation import round_numbers
from skdtm.models.exact._summary import Ratio
from skdtm.preprocessing import TableEncoder

_MAX_ROWS, _MAX_STEPS = 100, 50
_COLUMNS = {
    "column": "str",
    "value": float,
    "level": "str",
    **dict.fromkeys(["shift", "effect", "ratio"], float),
}


def nonlinear_curves(
    ensemble: Ensemble,
    encoder: TableEncoder,
    terms: list[int],
    frame: pd.DataFrame,
    ratio: Ratio,
) -> pd.DataFrame:
    """Move each column of the nonlinear `terms` in turn, and average over the rows."""
    owners, records = np.array(encoder.columns_), []
    table = encoder.transform(frame)
    some = table[:: -(-len(table) // _MAX_ROWS)]
    for name in dict.fromkeys(owners[terms].tolist()):
        own = np.flatnonzero(owners == name)
        levels = encoder.categories_.get(name)
        values, reference = (levels, 0) if levels else _grid(encoder, frame, own[0])
        if not values:
            continue
        cells = pd.DataFrame(np.nan, range(len(values)), encoder.inputs_)
        cells[name] = values
        moved = np.tile(some, (len(cells), 1, 1))
        moved[:, :, own] = encoder.transform(cells)[:, None, own]
        shift = _shift(ensemble, encoder, np.concatenate(moved), own)
        shift = shift.reshape(len(cells), -1).mean(axis=1)
        for value, x in zip(values, shift, strict=True):
            place = (np.nan, value) if levels else (value, "")
            effect = x - shift[reference]
            records.append([name, *place, x, effect, np.exp(ratio.sign * effect)])
    curves = pd.DataFrame(records, columns=list(_COLUMNS)).astype(_COLUMNS)
    curves.attrs.update(ratio=ratio.name, heading=ratio.heading)
    return curves


def _grid(
    encoder: TableEncoder, frame: pd.DataFrame, term: int
) -> tuple[list[Any], int]:
    """Give round values among the central 95%, and the place of the middle one."""
    values = encoder.transform(frame, limited=False)[:, term]
    values = values * encoder.scale_[term] + encoder.center_[term]
    known = values[~encoder.missing(frame)[:, term]]
    if not len(known):
        return [], 0
    low, middle, high = np.quantile(known, [0.025, 0.5, 0.975])
    slack = 1e-9 * encoder.scale_[term]  # what standardising and back has cost
    if high - low <= slack:  # nearly everyone has one value
        return [], 0
    grid = round_numbers(low - slack, high + slack, _MAX_STEPS)
    if np.allclose(known, known.round(), 0, slack) and (grid % 1 == 0).any():
        grid = grid[grid % 1 == 0]
    return grid.tolist(), int(np.abs(grid - middle).argmin())


def _shift(
    ensemble: Ensemble, encoder: TableEncoder, table: np.ndarray, own: np.ndarray
) -> np.ndarray:
    """Add the perceptron's output to the linear shift of the terms `own`."""
    uncentred = torch.tensor((encoder.center_ / encoder.scale_)[own])

    def work(network: Any, batch: Any) -> torch.Tensor:
        x = batch["table"]
        linear = (x[:, own] + uncentred.to(x)) @ network.beta[own]
        return network.outputs(None, x)["nonlinear"] + linear[:, None]

    rows = Rows({"table": torch.tensor(table)})
    return ensemble.average(ensemble.map(rows, work))[:, 0].numpy()
