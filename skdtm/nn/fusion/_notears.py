"""NOTEARS: a directed acyclic graph over confounders, factors and the outcome.

Nodes come in that order. Confounders have no parents and the outcome has no
children, so only the edges among factors can form a cycle. Everything works on the
correlation matrix, which makes the graph independent of units.
"""

import numpy as np
import torch
from scipy.linalg import expm
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn

SPARSITY = 0.02
MIN_EDGE = 0.05
_MIN_CARRIED = 0.3
_TOLERANCE, _MAX_PENALTY = 1e-8, 1e12


def acyclicity(weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Return ``tr exp(W∘W) - d``, which is zero only for a DAG, and its gradient."""
    walks = expm(weights * weights)
    return float(np.trace(walks)) - len(weights), 2 * weights * walks.T


def correlation(values: Tensor) -> np.ndarray:
    """Correlate columns in float64; a constant one correlates with nothing."""
    centred = values.detach().cpu().double()
    centred = centred - centred.mean(0)
    spread = centred.square().mean(0).sqrt()
    scores = torch.where(spread > 1e-7, centred / spread, 0)
    return (scores.T @ scores / len(scores)).numpy()


class CausalGraph(nn.Module):
    """A graph that is learned beside the network, one step after each epoch.

    Each step is one round of the augmented Lagrangian method: it minimises least
    squares, an L1 term and ``multiplier * h + penalty / 2 * h²`` over the edges, and
    then raises the multiplier and, if h fell too slowly, the penalty. Both start at
    `weight`.
    """

    edges: Tensor
    schedule: Tensor
    noise: Tensor

    def __init__(
        self, n_confounders: int, n_factors: int, n_outcomes: int, weight: float
    ) -> None:
        super().__init__()
        self.n_nodes = n_confounders + n_factors + n_outcomes
        self.factors = slice(n_confounders, n_confounders + n_factors)
        self.allowed = ~np.eye(self.n_nodes, dtype=bool)
        self.allowed[:, :n_confounders] = False
        self.allowed[self.factors.stop :] = False
        self.register_buffer("edges", torch.zeros(self.n_nodes, self.n_nodes))
        # The multiplier, the penalty, and h after the last step.
        self.register_buffer("schedule", torch.tensor([weight, weight, 0.0]))
        self.register_buffer("noise", torch.zeros(n_factors, dtype=torch.bool))

    def penalty(self) -> Tensor:
        """Return the acyclicity term of the loss at the current edges."""
        multiplier, penalty, h = self.schedule
        return multiplier * h + penalty / 2 * h**2

    def step(self, correlations: np.ndarray) -> None:
        """Take one round, and decide anew which factors are noise."""
        multiplier, penalty, before = self.schedule.tolist()
        edges = self._minimise(correlations, multiplier, penalty)
        h, _ = acyclicity(edges[self.factors, self.factors])
        multiplier += penalty * h
        if h > max(before / 4, _TOLERANCE):
            penalty = min(10 * penalty, _MAX_PENALTY)
        parent = np.abs(edges[self.factors, self.factors.stop :]).max(1) >= MIN_EDGE
        self.edges.copy_(torch.from_numpy(edges))
        self.schedule.copy_(torch.tensor([multiplier, penalty, max(h, 0)]))
        self.noise.copy_(torch.from_numpy(~parent | self._carriers(correlations)))

    def solve(self, correlations: np.ndarray) -> np.ndarray:
        """Run the schedule to its end, and return the edges of an acyclic graph."""
        for _ in range(30):
            self.step(correlations)
            if self.schedule[2] <= _TOLERANCE or not self.schedule[1]:
                break
        edges = self.edges.cpu().double().numpy().copy()
        edges[np.abs(edges) < MIN_EDGE] = 0
        # h only approaches zero, so any cycle that is left loses its weakest edge.
        while True:
            _, part = connected_components(edges != 0, connection="strong")
            cyclic = (edges != 0) & (part[:, None] == part)
            if not cyclic.any():
                return edges
            edges.flat[np.where(cyclic, np.abs(edges), np.inf).argmin()] = 0

    def _minimise(
        self, correlations: np.ndarray, multiplier: float, penalty: float
    ) -> np.ndarray:
        edges = self.edges.cpu().double().numpy().copy()
        block, identity = (self.factors, self.factors), np.eye(self.n_nodes)

        # Positive and negative parts make the L1 term smooth.
        def loss_and_gradient(parts: np.ndarray) -> tuple[float, np.ndarray]:
            edges[self.allowed] = np.subtract(*parts.reshape(2, -1))
            gradient = correlations @ (edges - identity)
            loss = np.vdot(edges - identity, gradient) / 2 + SPARSITY * parts.sum()
            h, slope = acyclicity(edges[block])
            gradient[block] += (multiplier + penalty * h) * slope
            free = gradient[self.allowed]
            loss += multiplier * h + penalty / 2 * h**2
            return loss, np.concatenate([free, -free]) + SPARSITY

        start = np.r_[edges[self.allowed], -edges[self.allowed]].clip(min=0)
        best = minimize(
            loss_and_gradient,
            start,
            jac=True,
            bounds=[(0, 3)] * len(start),
            options={"maxiter": 60},
        )
        edges[self.allowed] = np.subtract(*best.x.reshape(2, -1))
        return edges

    def _carriers(self, correlations: np.ndarray) -> np.ndarray:
        """Mark the factors that go with a confounder, also at a fixed outcome.

        Either test alone would catch true predictors: the outcome links them to a
        confounder if it is their cause, and fixing it does so if it is their effect.
        """
        outcome = slice(self.factors.stop, None)
        through = correlations[:, outcome]
        partial = correlations - through @ np.linalg.pinv(through[outcome]) @ through.T
        spread = np.sqrt(partial.diagonal().clip(min=1e-12))
        partial /= np.outer(spread, spread)
        strength = np.minimum(np.abs(correlations), np.abs(partial))
        return (strength[: self.factors.start, self.factors] > _MIN_CARRIED).any(0)
