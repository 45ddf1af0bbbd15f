"""Integrated gradients, for networks whose layers DeepLIFT has no rules for."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from skdtm.explain._base import Inputs, Shares, blend, output, vary

if TYPE_CHECKING:
    from skdtm.models import ModelView

_FIRST_STEPS, _MAX_HALVINGS = 8, 12


def integrated_shares(
    view: ModelView,
    row: int,
    inputs: Inputs,
    references: Inputs,
    tolerance: float,
    batch_size: int,
) -> Shares:
    """Attribute by integrated gradients, with adaptive steps.

    A step is halved while its midpoint gradient misses the output's actual change
    over it by more than `tolerance`. Nothing is rescaled, so a residual stays real.
    """
    paths = _Paths(view, row, inputs, references)
    steps, totals = paths.first_steps(batch_size), dict.fromkeys(references, 0.0)
    for halvings in range(_MAX_HALVINGS + 1):
        width, halves = 1 / (_FIRST_STEPS * 2**halvings), []
        for batch in steps.split(batch_size):
            path, start, before, after = batch.T
            middle, slopes = paths.slopes(path, start + width / 2)
            explained = width * sum(s.flatten(1).sum(1) for s in slopes.values())
            again = (after - before - explained).abs() > tolerance
            again &= halvings < _MAX_HALVINGS
            for name, slope in slopes.items():
                totals[name] += width * slope[~again].sum(0).cpu().numpy()
            halves.append(torch.column_stack([path, start, before, middle])[again])
            halves.append(
                torch.column_stack([path, start + width / 2, middle, after])[again]
            )
        if not len(steps := torch.cat(halves)):
            break
    # The gradients carry the members' weights, which the caller applies again.
    return {name: (np.transpose(t) / view.weights).T for name, t in totals.items()}


class _Paths:
    """The straight lines from each reference, at 0, to the patient, at 1."""

    def __init__(
        self, view: ModelView, row: int, inputs: Inputs, references: Inputs
    ) -> None:
        self.view, self.row, self.inputs, self.origins = view, row, inputs, references
        self.changes = {
            name: inputs[name] - origin for name, origin in references.items()
        }

    @torch.no_grad()
    def first_steps(self, batch_size: int) -> Tensor:
        """Return a row per step: its path, its start, and the output at both ends."""
        origins = next(iter(self.origins.values()))
        knots = torch.linspace(
            0, 1, _FIRST_STEPS + 1, dtype=torch.float64, device=origins.device
        )
        points = torch.cartesian_prod(torch.arange(len(origins)).to(knots), knots)
        values = torch.cat(
            [self._run(*batch.T)[0] for batch in points.split(batch_size)]
        )
        return torch.column_stack([points, values, values.roll(-1)])[points[:, 1] < 1]

    @torch.enable_grad()
    def slopes(self, path: Tensor, at: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the output at some points, and its slope by member and input."""
        values, leaves = self._run(path, at)
        values.sum().backward()
        slopes = {}
        for name, change in self.changes.items():
            own = [member[name] for member in leaves]
            gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in own]
            slopes[name] = (
                torch.stack(gradients, 1).double() * change[path.long(), None]
            )
        return values.detach(), slopes

    def _run(self, path: Tensor, at: Tensor) -> tuple[Tensor, list[dict[str, Tensor]]]:
        """Run each member on its own copy of the points, for its own gradient."""
        points = {}
        for name, change in self.changes.items():
            along = at.to(change).reshape(-1, *[1] * (change.ndim - 1))
            points[name] = self.origins[name][path.long()] + along * change[path.long()]
        networks = self.view.networks
        leaves = [
            {n: p.clone().requires_grad_() for n, p in points.items()} for _ in networks
        ]
        latents = [
            net(**vary(self.inputs, own))
            for net, own in zip(networks, leaves, strict=True)
        ]
        return output(self.view, blend(self.view, latents), self.row), leaves
