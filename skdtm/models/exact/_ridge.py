"""Ridge penalties by block of terms, chosen by marginal likelihood."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from scipy.special import softmax
from torch import Tensor
from torch.nn.functional import pad

from skdtm.models.exact._newton import LinearFit, Prior, fit_linear
from skdtm.nn import one_thread

# How far, as a standard deviation over patients, a block may move the latent outcome.
_REACHES = np.geomspace(0.04, 25, 9)
_USUAL_REACH = 2.0  # the mean of its exponential prior
_HOPELESS = 5.0  # a fall in the log posterior after which no weaker penalty is tried


@dataclass(frozen=True)
class Block:
    """Terms that share a penalty.

    With `smooth`, a symmetric linear map of rows, the block holds the smoothed terms.
    """

    terms: np.ndarray
    smooth: Callable[[Tensor], Tensor] | None = None


@dataclass(frozen=True)
class _Part:
    """A block's `columns` in the design; its terms times `loadings` give them."""

    terms: np.ndarray
    columns: slice
    loadings: Tensor | None


@dataclass(frozen=True)
class Solver:
    """The exact fit of some patients' table, in which blocks of terms are penalised.

    A ridge solution lies in the span of the patients, so no block needs more columns
    of the `design` than there are rows. The terms that are `free` come first.
    """

    design: Tensor
    free: np.ndarray
    parts: Mapping[str, _Part]
    n_terms: int
    distribution: str
    penalties: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    @one_thread()
    def build(
        cls, table: Tensor, blocks: Mapping[str, Block], distribution: str
    ) -> Self:
        """Lay out the design; the penalties are still to be set."""
        free = np.arange(table.shape[1])
        for block in blocks.values():
            free = np.setdiff1d(free, block.terms)
        pieces, parts = [table[:, free]], {}
        for name, block in blocks.items():
            values, loadings = table[:, block.terms], None
            if block.smooth is not None:
                span = _span(block.smooth(values))
                loadings = block.smooth(span.T).T
            elif values.shape[1] > len(values):
                loadings = _span(values)
            first = sum(piece.shape[1] for piece in pieces)
            pieces.append(values if loadings is None else values @ loadings)
            columns = slice(first, first + pieces[-1].shape[1])
            parts[name] = _Part(block.terms, columns, loadings)
        return cls(torch.cat(pieces, dim=1), free, parts, table.shape[1], distribution)

    def take(self, rows: np.ndarray) -> Self:
        """Keep these patients, and the penalties."""
        return replace(self, design=self.design[rows])

    def beside(self, column: Tensor) -> Self:
        """Add an unpenalised column that is no term."""
        return replace(self, design=torch.cat([self.design, column[:, None]], dim=1))

    def with_block(self, name: str, columns: Tensor, penalty: float = 1.0) -> Self:
        """Add penalised columns that are no terms."""
        first, n = self.design.shape[1], columns.shape[1]
        part = _Part(np.arange(0), slice(first, first + n), columns.new_zeros(0, n))
        return replace(
            self,
            design=torch.cat([self.design, columns], dim=1),
            parts={**self.parts, name: part},
            penalties={**self.penalties, name: penalty},
        )

    def fit(
        self,
        targets: Mapping[str, Tensor],
        clusters: np.ndarray | None = None,
        start: LinearFit | None = None,
    ) -> LinearFit:
        """Fit the columns of the design; `beta` turns the result into terms."""
        ridge = pad(self.ridge(), (targets["upper"].shape[1], 0))
        prior = Prior(torch.zeros_like(ridge), ridge.diag())
        return fit_linear(
            self.design, targets, self.distribution, clusters, prior, start
        )

    def cross_validate(
        self, targets: Mapping[str, Tensor], folds: np.ndarray
    ) -> Tensor:
        """Give each row's latent, from a fit to the other folds."""
        latent = torch.zeros_like(targets["upper"])
        for fold in np.unique(folds):
            own = torch.tensor(folds == fold)
            others = {name: x[~own] for name, x in targets.items()}
            fit = self.take(folds != fold).fit(others)
            shift = self.design @ fit.beta + targets.get("offset", 0)
            latent[own] = fit.theta - shift[own, None]
        return latent

    def ridge(self) -> Tensor:
        """Give the penalty on each column of the design."""
        ridge = self.design.new_zeros(self.design.shape[1])
        for name, part in self.parts.items():
            ridge[part.columns] = self.penalties[name]
        return ridge

    def beta(self, fit: LinearFit) -> Tensor:
        """Give the coefficient of each term."""
        beta = self.design.new_zeros(self.n_terms)
        beta[self.free] = fit.beta[: len(self.free)]
        for part in self.parts.values():
            own = fit.beta[part.columns]
            beta[part.terms] += own if part.loadings is None else part.loadings @ own
        return beta

    def effects(self, fit: LinearFit) -> np.ndarray:
        """Give each free term its estimate and variance; NaN for all that is open."""
        variance = fit.variance.masked_fill(fit.undetermined, torch.nan)
        effects = np.full((2, self.n_terms), np.nan)
        effects[:, self.free] = torch.stack([fit.beta, variance])[:, : len(self.free)]
        return effects

    @one_thread()
    def tuned(
        self, targets: Mapping[str, Tensor], given: Mapping[str, float]
    ) -> "Solver":
        """Choose each penalty that is not `given`, from independent rows."""
        share = targets["weight"] / targets["weight"].sum()
        variances = share @ (self.design - share @ self.design).square()
        sizes = {
            name: float(variances[part.columns].sum().clamp(min=1e-12))
            for name, part in self.parts.items()
        }
        solver: Solver = replace(self, penalties={**sizes, **given})
        names = [name for name in self.parts if name not in given]
        # Blocks compete for what they share, so the first gets a second turn.
        for name in names + names[:-1]:
            solver = solver._likeliest(targets, name, sizes[name])
        return solver

    def _likeliest(
        self, targets: Mapping[str, Tensor], block: str, size: float
    ) -> "Solver":
        """Estimate one block's penalty, by Laplace's approximation to the evidence.

        The posterior mean of its logarithm varies less between cohorts than the mode.
        """

        def at(reach: float) -> "Solver":
            return replace(self, penalties={**self.penalties, block: size / reach**2})

        fit, posterior = None, []
        for reach in _REACHES:
            fit, ridge = at(reach).fit(targets, start=fit), at(reach).ridge()
            volume = fit.covariance.logdet() + ridge[ridge > 0].log().sum()
            evidence = fit.log_likelihood + float(volume - ridge @ fit.beta**2) / 2
            posterior.append(evidence + np.log(reach) - reach / _USUAL_REACH)
            if posterior[-1] < max(posterior) - _HOPELESS:
                break
        tried = np.log(_REACHES[: len(posterior)])
        fine = np.linspace(tried[0], tried[-1], 200)
        return at(float(np.exp(softmax(CubicSpline(tried, posterior)(fine)) @ fine)))


def _span(values: Tensor) -> Tensor:
    """Find an orthonormal basis of the rows, through the smaller of the two Grams."""
    wide = values.shape[1] > len(values)
    gram = values @ values.T if wide else values.T @ values
    sizes, vectors = torch.linalg.eigh(gram)
    kept = sizes > 1e-10 * sizes[-1]
    vectors = vectors[:, kept]
    return values.T @ (vectors / sizes[kept].sqrt()) if wide else vectors
