"""Keep a penalty on scans or genes from handing their effect to the table.

Shrunk features explain only part of what they do, and a term that goes with them takes
the rest. Adjusting for what they predict of each term prevents that (Hahn, Carvalho,
Puelz and He, 2018).
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

_PENALTIES = np.geomspace(0.01, 1000, 11)  # relative to the mean component
_SHARES = np.array([0.03, 0.06, 0.1, 0.15, *np.linspace(0.2, 0.9, 8), 0.97])


def predicted_terms(components: Tensor, terms: Tensor, groups: list[Tensor]) -> Tensor:
    """Fit each term by the ridge regression that best predicts held-out patients.

    `groups` holds each patient's rows, in one array (patients, rows) for each size.
    """
    terms = terms - terms.mean(0)
    best, least = torch.zeros_like(terms), terms.square().sum(0)
    for fitted, loss in _ridge_fits(components, terms, groups, _PENALTIES):
        best, least = fitted.where(loss < least, best), least.minimum(loss)
    return best


def shared_with_terms(genes: Tensor, terms: Tensor, groups: list[Tensor]) -> Tensor:
    """Give the combination of genes that goes with each term, on one scale.

    Many weak genes can confound a term that they hardly predict. So this averages over
    the share of the term that they explain, which is never taken to be none.
    """
    penalties = genes.shape[1] / len(genes) * (1 - _SHARES) / _SHARES
    fits = _ridge_fits(genes, terms - terms.mean(0), groups, penalties)
    fitted, losses = map(torch.stack, zip(*fits, strict=True))
    prior = torch.tensor(np.gradient(_SHARES)).log()[:, None]
    n_patients = sum(map(len, groups))
    weights = (prior - n_patients / 2 * losses.clamp(min=1e-300).log()).softmax(0)
    # The more they share, the more of the genes' effect the term can have taken.
    weights /= torch.tensor(_SHARES * (1 - _SHARES) ** 3).sqrt()[:, None]
    return (fitted * weights[:, None]).sum(0)


def _ridge_fits(
    components: Tensor, terms: Tensor, groups: list[Tensor], penalties: Iterable[float]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the fitted terms, and the squared errors of left-out patients."""
    sizes, vectors = torch.linalg.eigh(components.T @ components)
    rotated = components @ vectors
    for penalty in penalties:
        reach = rotated / (sizes + penalty * sizes.mean()).clamp(min=1e-300)
        fitted, loss = reach @ (rotated.T @ terms), terms.new_zeros(terms.shape[1])
        for rows in groups:
            leverage = rotated[rows] @ reach[rows].mT + 1 / len(terms)
            rest = torch.eye(rows.shape[1]) - leverage
            errors = torch.linalg.solve(rest, (terms - fitted)[rows])
            loss += errors.square().sum((0, 1))
        yield fitted, loss
