"""The transformer layers that the encoders and the fusion layer share."""

from typing import cast

import torch
from torch import Tensor, nn


def feed_forward(width: int) -> nn.Sequential:
    """Build the perceptron of a transformer layer, normalisation first."""
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, 2 * width),
        nn.GELU(),
        nn.Linear(2 * width, width),
    )


class AttentionBlock(nn.Module):
    """Two-headed self-attention and a perceptron, each with a residual path."""

    n_heads = 2

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.softmax = nn.Softmax(dim=-1)
        self.project = nn.Linear(width, width)
        self.feed_forward = feed_forward(width)

    def forward(
        self,
        tokens: Tensor,
        present: Tensor | None = None,
        n_queries: int | None = None,
    ) -> Tensor:
        """Update the first `n_queries` tokens from all those that are present."""
        return self.attend(tokens, present, n_queries)[0]

    def attend(
        self,
        tokens: Tensor,
        present: Tensor | None = None,
        n_queries: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the new tokens, and the attention (n, heads, queries, tokens)."""
        normed = self.norm(tokens)
        query = self._split(self.query(normed[:, :n_queries]))
        key, value = map(self._split, self.key_value(normed).chunk(2, dim=-1))
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        if present is not None:
            # Finite, so that a patient with no token at all yields no NaN.
            scores = scores.masked_fill(~present[:, None, None], -1e4)
        attention = self.softmax(scores)
        mixed = (attention @ value).transpose(1, 2).flatten(2)
        tokens = tokens[:, :n_queries] + self.project(mixed)
        return tokens + self.feed_forward(tokens), attention

    def _split(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.n_heads, -1)).transpose(1, 2)


class Transformer(nn.Module):
    """Summarise a sequence of tokens in a class token.

    Only the class token is read afterwards, so the last layer updates no other.
    """

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.class_token = nn.Parameter(0.02 * torch.randn(width))
        self.blocks = nn.ModuleList(AttentionBlock(width) for _ in range(depth))

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (n, length, width) to summaries (n, width)."""
        return self.attend(tokens)[0]

    def attend(self, tokens: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the summaries, and each layer's attention, class token first."""
        tokens = torch.cat([self.class_token.expand(len(tokens), 1, -1), tokens], 1)
        layers = []
        for block in self.blocks:
            n_queries = 1 if block is self.blocks[-1] else None
            tokens, attention = cast(AttentionBlock, block).attend(
                tokens, None, n_queries
            )
            layers.append(attention)
        return tokens[:, 0], layers
