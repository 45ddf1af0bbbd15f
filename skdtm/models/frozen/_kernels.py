"""Reduce blocks of very many features to one narrow design, with the same ridge fit.

A ridge solution lies in the span of the patients. There each block is a Gram matrix,
and its penalty a weight on that matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from skdtm.models.frozen._features import Features
from skdtm.nn import WHOLE, spread

_LANDMARKS = 1500  # patients who span the fit; beyond them its cost is linear
_MAX_RANK = 600
_FEWEST = 5
_SQUARED = 512  # features at a time, which spares a second copy of them all
_KEPT = 0.995  # of the variance that the blocks are expected to explain
# The weights' maximum is noisy; a few steps from equal ones stop short of it.
_STEPS = 6
_LEAST_NOISE, _LEAST_WEIGHT = 0.05, 1e-3


@dataclass(frozen=True)
class Basis:
    """A `design`, whose coefficients times `dual` weigh the landmark patients.

    `weights` holds the inverse of each block's relative penalty.
    """

    design: Tensor
    dual: Tensor
    weights: Tensor


class Kernels:
    """The centred and scaled features of each scan column, and their blocks' Grams.

    `evidence` weighs the rows so that each independent outcome counts once.
    """

    def __init__(self, columns: Sequence[Features], evidence: Tensor) -> None:
        n_rows = len(evidence)
        self.evidence = evidence.float()
        self.landmarks = torch.tensor(
            np.unique(np.linspace(0, n_rows - 1, min(n_rows, _LANDMARKS)).round())
        ).long()
        self.centers, self.scales, self.blocks, self.owners = [], [], [], []
        for column, features in enumerate(columns):
            share = self.evidence * features.has
            share /= share.sum().clamp(min=1e-12)
            center = share @ features.values
            values = features.values - center
            # The weights are a blend of the scans, in which a few could be made out.
            n_scans = len(features.values.sum(1)[features.has].unique())
            values[~features.has | (n_scans < _FEWEST)] = 0
            variance = [share @ x.square() for x in values.split(_SQUARED, dim=1)]
            scale, sizes = _scales(torch.cat(variance), center, features)
            self.centers.append(center)
            self.scales.append(scale)
            self.blocks += values.mul_(scale).split(sizes, dim=1)
            self.owners += [column] * len(sizes)
        self.spanning = [
            x[self.landmarks] if n_rows > _LANDMARKS else x for x in self.blocks
        ]
        self.grams = torch.stack([*spread(lambda x: x @ x.T, self.spanning)])

    def basis(self, response: Tensor, table: Tensor) -> Basis:
        """Weigh the blocks by what they explain of a `response` beside the `table`."""
        weight, known = self.evidence[self.landmarks], table[self.landmarks].float()
        known = known - weight @ known / weight.sum()
        gram = known @ known.T
        gram /= gram.diagonal().mean().clamp(min=1e-12)
        grams = torch.cat([self.grams, gram[None]])
        weights = _likeliest(grams, response[self.landmarks].float(), weight)[:-1]
        sizes, vectors = torch.linalg.eigh(torch.tensordot(weights, self.grams, 1))
        sizes, vectors = sizes.flip(0).double(), vectors.flip(1).double()
        signal = sizes.clamp(min=0) * len(self.evidence) / len(sizes)
        explained = (signal**2 / (signal + 1)).cumsum(0)
        needed = 1 + int((explained < _KEPT * explained[-1]).sum())
        kept = min(
            needed, _MAX_RANK, int((sizes > 1e-6 * sizes[0].clamp(min=1e-9)).sum())
        )
        dual = vectors[:, :kept] / sizes[:kept].sqrt()
        if len(self.landmarks) == len(self.evidence):
            return Basis(dual * sizes[:kept], dual, weights)
        design = sum(
            block @ (own.T @ (weight * dual.float()))
            for block, own, weight in zip(
                self.blocks, self.spanning, weights, strict=True
            )
        )
        return Basis(torch.as_tensor(design).double(), dual, weights)

    def primal(self, basis: Basis, coef: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Turn coefficients (rank, outputs) into each column's weights and bias."""
        dual, found = (basis.dual @ coef).float(), []
        for column, (center, scale) in enumerate(
            zip(self.centers, self.scales, strict=True)
        ):
            pieces = [
                basis.weights[b] * (self.spanning[b].T @ dual)
                for b in np.flatnonzero(np.equal(self.owners, column))
            ]
            weight = scale[:, None] * torch.cat(pieces)
            found.append((weight, -center @ weight))
        return found


def _scales(
    variance: Tensor, center: Tensor, features: Features
) -> tuple[Tensor, list[int]]:
    """Give each block a variance of one, shared equally by its pieces; and its size."""
    # What is left of a constant after centring is rounding.
    varies = variance > 1e-10 * center.square()
    pieces = iter((variance * varies).split([size for _, size in features.layout]))
    scales, sizes = [], []
    for block, own in groupby(features.layout, key=lambda piece: piece[0]):
        parts = [next(pieces) for _ in own]
        for part in parts:
            unit = (
                part + 0.01 * part.mean() if block == WHOLE else torch.ones_like(part)
            )
            scales.append((unit * (part / unit).sum() * len(parts)).rsqrt())
        sizes.append(sum(map(len, parts)))
    return torch.cat(scales).nan_to_num(0, 0) * varies, sizes


def _likeliest(grams: Tensor, response: Tensor, weight: Tensor) -> Tensor:
    """Climb a Gaussian marginal likelihood by MacKay's steps; give signal to noise."""
    root = weight.sqrt()
    response = root * (response - weight @ response / weight.sum())
    response /= (response.square().sum() / weight.sum()).sqrt().clamp(min=1e-12)
    grams = grams * root * root[:, None]
    weights = torch.full((len(grams),), 0.5 / len(grams))
    noise = torch.tensor(0.5)
    for _ in range(_STEPS):
        covariance = torch.tensordot(weights, grams, 1)
        covariance.diagonal().add_(noise)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
        dual = inverse @ response
        expected = (grams.flatten(1) @ inverse.flatten()).clamp(min=1e-12)
        weights = (weights * (grams @ dual @ dual) / expected).clamp(min=_LEAST_WEIGHT)
        noise = (noise * (dual @ dual) / inverse.trace()).clamp(min=_LEAST_NOISE)
    return weights / noise
