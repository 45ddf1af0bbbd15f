"""The transformer layers that the encoders and the fusion layer share."""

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
    """Two-headed self-attention and a perceptron, each with a residual path.

    The softmax is a module of its own so that a hook can read the attention.
    """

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
        normed = self.norm(tokens)
        query = self._split(self.query(normed[:, :n_queries]))
        key, value = map(self._split, self.key_value(normed).chunk(2, dim=-1))
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        if present is not None:
            # Finite, so that a patient with no token at all yields no NaN.
            scores = scores.masked_fill(~present[:, None, None], -1e4)
        mixed = (self.softmax(scores) @ value).transpose(1, 2).flatten(2)
        tokens = tokens[:, :n_queries] + self.project(mixed)
        return tokens + self.feed_forward(tokens)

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
        tokens = torch.cat([self.class_token.expand(len(tokens), 1, -1), tokens], 1)
        for block in self.blocks[:-1]:
            tokens = block(tokens)
        return self.blocks[-1](tokens, n_queries=1)[:, 0]
