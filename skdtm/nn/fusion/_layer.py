"""The layer in which modalities meet."""

import torch
from torch import Tensor, nn

from skdtm.nn.backbones._attention import AttentionBlock, feed_forward

__all__ = ["FusionLayer"]

FUSIONS = ("gated", "attention", "early", "late")


class FusionLayer(nn.Module):
    """Let modalities inform each other, and give each a gate.

    The fused representation is ``(gates * features).sum(1)``.

    Parameters
    ----------
    n_modalities : int
        Number of modalities.
    width : int, default=16
        Features per modality; an even number.
    fusion : {"gated", "attention", "early", "late"}, default="gated"
        Cross-modal attention with sigmoid gates, or without them; a perceptron on
        the concatenated modalities; or one for each modality alone.

    Examples
    --------
    >>> import torch
    >>> from skdtm.nn import FusionLayer
    >>> present = torch.tensor([[True, False, True]])
    >>> features, gates = FusionLayer(3)(torch.ones(1, 3, 16), present)
    >>> gates.mean(2).tolist()
    [[0.5, 0.0, 0.5]]
    """

    def __init__(self, n_modalities: int, width: int = 16, fusion: str = "gated"):
        super().__init__()
        if fusion not in FUSIONS:
            raise ValueError(f"fusion must be one of {FUSIONS}, got {fusion!r}.")
        self.fusion = fusion
        if fusion == "early":
            self.joint = feed_forward(n_modalities * width)
        elif fusion == "late" or n_modalities == 1:
            self.own = nn.ModuleList(feed_forward(width) for _ in range(n_modalities))
        else:
            self.attention = AttentionBlock(width)
        if fusion == "gated":
            self.gate = nn.Linear(2 * width, width)
            nn.init.zeros_(self.gate.weight)
            nn.init.zeros_(self.gate.bias)

    def forward(
        self, tokens: Tensor, present: Tensor, gate_bias: Tensor | float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Mix the modalities of a batch of patients.

        Parameters
        ----------
        tokens : Tensor of shape (n, modalities, width)
            What each encoder found.
        present : Tensor of bool of shape (n, modalities)
            Which modalities each patient has. The others have no effect.
        gate_bias : Tensor of shape (n, modalities, 1), default=0
            Added to the gates before their sigmoid.

        Returns
        -------
        features, gates : Tensor of shape (n, modalities, width)
            Gates are zero for an absent modality, and start at one half, where they
            stay unless `fusion` is ``"gated"``.
        """
        there = present[..., None]
        tokens = tokens * there
        if hasattr(self, "joint"):
            features = tokens + self.joint(tokens.flatten(1)).view_as(tokens)
        elif hasattr(self, "own"):
            updates = [own(tokens[:, m]) for m, own in enumerate(self.own)]
            features = tokens + torch.stack(updates, 1)
        else:
            features = self.attention(tokens, present)
        if self.fusion != "gated":
            return features, torch.full_like(features, 0.5) * there
        count = there.sum(1, keepdim=True).clamp(min=1)
        overall = (features * there).sum(1, keepdim=True) / count
        gates = self.gate(torch.cat([features, overall.expand_as(features)], -1))
        return features, (gates + gate_bias).sigmoid() * there
