"""The iterators from which skorch takes its batches.

A batch is ``(X, y)``. X is `Rows`, with the network's inputs and the loss's targets,
and y is each row's class.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from skdtm._training._rows import Rows

Batch = tuple[Rows, Tensor]


@dataclass(frozen=True)
class Division:
    """The rows that train a network, and those, if any, that validate it."""

    train: Rows
    valid: Rows

    def on(self, device: torch.device) -> "Division":
        """Move the rows, with weights that average one, lest they act as a rate."""

        def move(rows: Rows) -> Rows:
            weight = rows.targets["weight"]
            targets = {**rows.targets, "weight": weight / weight.mean()}
            return replace(rows, targets=targets).to(device, torch.float32).resident()

        return Division(move(self.train), move(self.valid))


@dataclass(frozen=True)
class Shuffled:
    """Training batches, sliced from the rows at once instead of row by row."""

    rows: Rows
    batch_size: int
    augment: Callable[[Tensor], Tensor] | None = None

    def __iter__(self) -> Iterator[Batch]:
        # Batches of even size: a last batch of one would get a whole step to itself.
        n_steps = math.ceil(len(self.rows) / self.batch_size)
        for index in torch.randperm(len(self.rows)).tensor_split(n_steps):
            inputs, targets = self.rows.batch(index)
            if self.augment is not None:
                inputs["image"] = self.augment(inputs["image"])
            yield Rows(inputs, targets), targets["stratum"]


def whole(rows: Rows, batch_size: int) -> list[Batch]:
    """Give the validation rows as one batch, whose scans are yet to be read."""
    return [(rows, rows.targets["stratum"])]
