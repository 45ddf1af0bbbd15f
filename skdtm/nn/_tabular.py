"""A transformer over the columns of a clinical table."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from skdtm.nn._attention import Transformer

__all__ = ["TabularTransformer"]

MAX_SELF_ATTENTION = 128


class TabularTransformer(nn.Module):
    """A transformer with one token for each column.

    A number scales its column's vector, a category looks its vector up, and a
    missing value (NaN) takes a vector that is learned for that column. Above 128
    columns only the class token attends, which keeps the cost linear.

    Parameters
    ----------
    n_levels : sequence of int
        Number of categories in each column, and 0 for a numeric column.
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
    >>> table = torch.tensor([[0.3, 2.0], [torch.nan, 0.0]])
    >>> TabularTransformer(n_levels=[0, 3])(table).shape
    torch.Size([2, 16])
    """

    numeric: Tensor
    first_row: Tensor
    frequencies: Tensor

    def __init__(
        self,
        n_levels: Sequence[int],
        width: int = 16,
        depth: int = 2,
        times: Mapping[int, int] | None = None,
    ) -> None:
        super().__init__()
        levels = torch.tensor(list(n_levels))
        # A column's rows in the embedding: one for missing, then one a level.
        rows = 1 + levels.clamp(min=1)
        self.register_buffer("numeric", levels == 0, persistent=False)
        self.register_buffer("first_row", rows.cumsum(0) - rows, persistent=False)
        self.register_buffer(
            "frequencies", 2 ** torch.linspace(-2, 2, width // 2), persistent=False
        )
        self.times = dict(times or {})
        self.out_features = width
        self.embedding = nn.Parameter(0.3 * torch.randn(int(rows.sum()), width))
        self.slope = nn.Parameter(0.3 * torch.randn(len(levels), width))
        self.transformer = Transformer(
            width, depth if len(levels) <= MAX_SELF_ATTENTION else 1
        )

    def forward(self, table: Tensor) -> Tensor:
        """Encode a batch of patients.

        Parameters
        ----------
        table : Tensor of shape (n, columns)
            Standardised numbers and category positions; NaN where missing.

        Returns
        -------
        Tensor of shape (n, out_features)
            The class token of each patient.
        """
        numbers, rows = self._read(table)
        tokens = self.embedding[rows] + numbers[..., None] * self.slope
        if self.times:
            measured, when = list(self.times), list(self.times.values())
            angles = numbers[:, when, None] * self.frequencies
            known = ~table[:, when, None].isnan()
            tokens[:, measured] += known * torch.cat([angles.sin(), angles.cos()], -1)
        return self.transformer(tokens)

    def design(self, table: Tensor) -> Tensor:
        """Give the terms of a linear model: numbers, levels and missingness.

        Parameters
        ----------
        table : Tensor of shape (n, columns)
            As for `forward`.

        Returns
        -------
        Tensor of shape (n, terms)
            One term for each row of the embedding.
        """
        numbers, rows = self._read(table)
        entries = torch.where(self.numeric & ~table.isnan(), numbers, 1.0)
        terms = table.new_zeros(len(table), len(self.embedding))
        return terms.scatter(1, rows, entries)

    def _read(self, table: Tensor) -> tuple[Tensor, Tensor]:
        """Split cells into numbers (0 if there is none) and embedding rows."""
        values = table.nan_to_num()
        level = torch.where(self.numeric, 0, values.long())
        rows = self.first_row + torch.where(table.isnan(), 0, 1 + level)
        return values * self.numeric, rows
