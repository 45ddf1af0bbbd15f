"""A transformer over the columns of a clinical table."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from skdtm.nn.backbones._attention import Transformer

__all__ = ["TabularTransformer"]

MAX_SELF_ATTENTION = 128
MAX_DEVIATIONS = 5.0


class TabularTransformer(nn.Module):
    """A transformer with one token for each column.

    A number scales its column's vector, a category selects the vector of its
    level, and a missing value has a vector that is learned for that column.
    Above 128 columns only the class token attends, which keeps the cost linear.

    Parameters
    ----------
    owners : sequence of int
        The column behind each term. A numeric column has one term, and a
        categorical column an indicator for each level.
    width : int, default=16
        Length of a token; an even number.
    depth : int, default=2
        Number of transformer layers.
    times : dict of int to int, default=None
        For each repeated measurement, the numeric column that says when it was
        taken. A sinusoidal embedding of that time is added to its token.

    Attributes
    ----------
    out_features : int
        Features per patient.

    Examples
    --------
    >>> import torch
    >>> from skdtm.nn import TabularTransformer
    >>> terms = torch.tensor([[0.3, 1.0, 0.0], [0.0, 0.0, 1.0]])
    >>> missing = torch.tensor([[0.0, 0.0], [1.0, 0.0]])
    >>> TabularTransformer(owners=[0, 1, 1])(terms, missing).shape
    torch.Size([2, 16])
    """

    owners: Tensor
    frequencies: Tensor

    def __init__(
        self,
        owners: Sequence[int],
        width: int = 16,
        depth: int = 2,
        times: Mapping[int, int] | None = None,
    ) -> None:
        super().__init__()
        n_columns = max(owners) + 1
        self.register_buffer("owners", torch.tensor(owners), persistent=False)
        self.register_buffer(
            "frequencies", 2 ** torch.linspace(-2, 2, width // 2), persistent=False
        )
        self.timed = list(times or {})
        self.clocks = list((times or {}).values())
        self.clock_terms = [list(owners).index(column) for column in self.clocks]
        self.out_features = width
        self.embedding = nn.Parameter(0.3 * torch.randn(len(owners), width))
        self.column = nn.Parameter(0.3 * torch.randn(n_columns, width))
        self.missing = nn.Parameter(0.1 * torch.randn(n_columns, width))
        self.transformer = Transformer(
            width, depth if n_columns <= MAX_SELF_ATTENTION else 1
        )

    def forward(self, terms: Tensor, missing: Tensor) -> Tensor:
        """Encode a batch of patients.

        Parameters
        ----------
        terms : Tensor of shape (n, terms)
            Standardised terms, which count up to ±5; zero where missing.
        missing : Tensor of shape (n, columns)
            One where a cell is missing, and otherwise zero.

        Returns
        -------
        Tensor of shape (n, out_features)
            The class token of each patient.
        """
        terms = terms.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        tokens = self.column + missing[..., None] * self.missing
        tokens = tokens.index_add(1, self.owners, terms[..., None] * self.embedding)
        if self.timed:
            angles = terms[:, self.clock_terms, None] * self.frequencies
            known = 1 - missing[:, self.clocks, None]
            tokens[:, self.timed] += known * torch.cat([angles.sin(), angles.cos()], -1)
        return self.transformer(tokens)

    def design(self, terms: Tensor, missing: Tensor) -> Tensor:
        """Give the terms of a linear model.

        Parameters
        ----------
        terms, missing : Tensor
            As for `forward`.

        Returns
        -------
        Tensor of shape (n, terms + columns)
            The terms, then the indicators of missing cells.
        """
        return torch.cat([terms.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS), missing], 1)
