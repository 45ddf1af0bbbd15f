"""Two ways to share out the change in output between references and a patient.

Both take the patient's inputs and a batch of references for some of them. They
return, per input, each member's attributions summed over the references. The
members' weighted mean adds up to the change in the ensemble's output.
"""

from __future__ import annotations

import warnings
from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from skdtm.explain._base import Inputs, blend, output, vary
from skdtm.nn import Network, plain

if TYPE_CHECKING:
    from skdtm.models import ModelView

Shares = dict[str, np.ndarray]

_FIRST_STEPS, _MAX_HALVINGS = 8, 12


def deep_shares(
    view: ModelView, row: int, inputs: Inputs, references: Inputs
) -> Shares:
    """Attribute with shap's DeepExplainer.

    Its rules cover modules only, and the step from latent to output is none. So
    it is given the latent times that step's secant, which is its own rule for a
    nonlinearity and makes the members' attributions add up.
    """
    import shap

    names = list(references)
    with torch.no_grad():
        both = vary(inputs, {n: torch.cat([inputs[n], references[n]]) for n in names})
        latents = blend(view, [network(**both) for network in view.networks])
    secants = _secants(view, row, latents[1:], latents[:1])
    members = []
    for network in view.networks:
        module = _Projected(network, names, inputs, secants)
        with plain(module), warnings.catch_warnings(), torch.enable_grad():
            # The residual shows whether a module that shap does not know matters.
            warnings.filterwarnings("ignore", "unrecognized nn.Module")
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            explainer = shap.DeepExplainer(module, list(references.values()))
            patient = [inputs[name] for name in names]
            members.append(explainer.shap_values(patient, check_additivity=False))
    return {
        name: len(secants) * np.stack([member[i][0, ..., 0] for member in members])
        for i, name in enumerate(names)
    }


class _Projected(nn.Module):
    """A network's latent times one vector per reference, with positional inputs."""

    def __init__(
        self, network: Network, names: list[str], fixed: Inputs, vectors: Tensor
    ) -> None:
        super().__init__()
        self.network = deepcopy(network)  # shap leaves its activations on the modules
        self.names, self.fixed, self.vectors = names, fixed, vectors
        for module in self.network.modules():
            if hasattr(module, "inplace"):
                module.__dict__["inplace"] = False  # backward hooks forbid it

    def forward(self, *values: Tensor) -> Tensor:
        variants = dict(zip(self.names, values, strict=True))
        latent = self.network(**vary(self.fixed, variants))
        # shap runs the patient, once per reference, and then the references.
        vectors = self.vectors.repeat(len(latent) // len(self.vectors), 1)
        return (latent * vectors).sum(1, keepdim=True)


def _secants(view: ModelView, row: int, starts: Tensor, end: Tensor) -> Tensor:
    """Return per start a vector v with v · (end - start) = the change in output."""
    nodes, weights = map(starts.new_tensor, np.polynomial.legendre.leggauss(16))
    steps = end - starts
    path = starts + steps * (nodes[:, None, None] + 1) / 2
    with torch.enable_grad():
        values = output(view, path.requires_grad_().flatten(0, 1), row)
        (gradients,) = torch.autograd.grad(values.sum(), path)
    vectors = torch.tensordot(weights / 2, gradients, dims=1)
    # Quadrature sets the direction; what it misses goes along the step.
    change = output(view, end, row) - output(view, starts, row)
    missed = change - (vectors * steps).sum(1)
    length = steps.square().sum(1)
    return vectors + steps * torch.where(length > 1e-18, missed / length, 0)[:, None]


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
