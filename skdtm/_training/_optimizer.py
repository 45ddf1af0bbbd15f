"""AdamW with a learning-rate schedule and a moving average of the weights."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from skdtm.nn import Network


class Optimizer(torch.optim.AdamW):
    """Fused AdamW that decays weight matrices only, never biases or linear shifts."""

    def __init__(self, module: Network, lr: float, weight_decay: float) -> None:
        self._weights: list[Tensor] = [
            p for p in module.parameters() if p.requires_grad
        ]
        groups = defaultdict(list)
        for name, weight in module.named_parameters():
            if weight.requires_grad:
                groups[module.rates.get(name, 1), weight.ndim > 1].append(weight)
        super().__init__(
            [
                {
                    "params": weights,
                    "lr": lr * rate,
                    "weight_decay": weight_decay * decays,
                }
                for (rate, decays), weights in groups.items()
            ],
            fused=True,
        )
        self._cosine = 1.0
        self._n_averaged = 0
        # The average while training; the latest weights while the average is in use.
        self._spare: list[Tensor] = []

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group; torch's method first imports its compiler, which takes 1 s."""
        self.param_groups.append({**self.defaults, **param_group})

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients."""
        for weight in self._weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Take AdamW's step without its bookkeeping, which small networks feel."""
        for group in self.param_groups:
            weights = [w for w in group["params"] if w.grad is not None]
            states = [self.state[w] for w in weights]
            for weight, state in zip(weights, states, strict=True):
                if not state:
                    state["step"] = weight.new_zeros((), dtype=torch.float32)
                    state["exp_avg"] = torch.zeros_like(weight)
                    state["exp_avg_sq"] = torch.zeros_like(weight)
            if not weights:
                continue
            steps = [state["step"] for state in states]
            torch._foreach_add_(steps, 1)
            torch._fused_adamw_(
                weights,
                [weight.grad for weight in weights],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                steps,
                amsgrad=False,
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                lr=group["lr"],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                maximize=False,
            )

    # Or torch would wrap each step for its profiler, which costs more than the step.
    step.hooked = True  # type: ignore[attr-defined]

    def scale_rate(self, factor: float) -> None:
        """Multiply the learning rate from now on."""
        for group in self.param_groups:
            group["lr"] *= factor

    def follow_cosine(self, progress: float) -> None:
        """Warm up for a tenth of the run, then fall to a hundredth of the peak."""
        decay = (1 + math.cos(math.pi * (progress - 0.1) / 0.9)) / 2
        cosine = progress / 0.1 if progress < 0.1 else 0.01 + 0.99 * decay
        self.scale_rate(cosine / self._cosine)
        self._cosine = cosine

    def clip(self, norm: float) -> None:
        """Shrink the gradient to this norm if it is longer."""
        nn.utils.clip_grad_norm_(self._weights, norm)

    @torch.no_grad()
    def average(self, horizon: float) -> None:
        """Fold the current weights into an average over about `horizon` steps."""
        self._n_averaged += 1
        if not self._spare:
            self._spare = [weight.clone() for weight in self._weights]
        share = 1 / max(1, min(self._n_averaged, horizon))
        torch._foreach_lerp_(self._spare, self._weights, share)

    @torch.no_grad()
    def use_average(self) -> None:
        """Swap the average, if there is one, with the module's weights."""
        for weight, spare in zip(self._weights, self._spare, strict=False):
            held = weight.clone()
            weight.copy_(spare)
            spare.copy_(held)

    use_latest = use_average
