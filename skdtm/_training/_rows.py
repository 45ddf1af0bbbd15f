"""A cohort as tensors, from which batches are sliced."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from skdtm._training._device import repeatable, without_tf32
from skdtm.io import ScanStack
from skdtm.nn import ConvBackbone, Network

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Rows:
    """Network inputs and targets, one row per observation.

    Scans stay in their cache until a batch asks for them; `scan_rows` says which
    scan of the stack belongs to each row.
    """

    inputs: Tensors
    targets: Tensors = field(default_factory=dict)
    scans: ScanStack | None = None
    scan_rows: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.inputs["table"])

    def __getitem__(self, name: str) -> Tensor:
        return self.inputs[name]

    @property
    def device(self) -> torch.device:
        """Where the tensors lie."""
        return self.inputs["table"].device

    def take(self, rows: ArrayLike) -> Self:
        """Return the rows at these positions, or under this mask."""
        rows = np.arange(len(self))[np.asarray(rows)]
        index = torch.from_numpy(rows).to(self.device)
        return replace(
            self,
            inputs=_select(self.inputs, index),
            targets=_select(self.targets, index),
            scan_rows=self._scan_rows(rows),
        )

    def to(self, device: torch.device, dtype: torch.dtype) -> Self:
        """Move the tensors, giving the floating-point ones this precision."""

        def move(tensors: Tensors) -> Tensors:
            return {
                name: tensor.to(device, dtype if tensor.is_floating_point() else None)
                for name, tensor in tensors.items()
            }

        return replace(self, inputs=move(self.inputs), targets=move(self.targets))

    def resident(self) -> Self:
        """Copy the scans to the rows' GPU once, if they fill under a quarter of it."""
        if self.scans is None or self.device.type != "cuda":
            return self
        n_bytes = 4 * len(self) * int(np.prod(self.scans.shape[1:]))
        if n_bytes > torch.cuda.mem_get_info(self.device)[0] / 4:
            return self
        images = [self._images(rows) for rows in torch.arange(len(self)).split(16)]
        inputs = {**self.inputs, "image": torch.cat(images)}
        return replace(self, inputs=inputs, scans=None)

    def batch(self, rows: Tensor) -> tuple[Tensors, Tensors]:
        """Return the inputs and the targets at these positions."""
        index = rows.to(self.device, non_blocking=True)
        inputs = _select(self.inputs, index)
        if self.scans is not None:
            inputs["image"] = self._images(rows)
        return inputs, _select(self.targets, index)

    def _scan_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.scan_rows is None else self.scan_rows[rows]

    def _images(self, rows: Tensor) -> Tensor:
        assert self.scans is not None
        images = torch.from_numpy(self.scans[self._scan_rows(rows.numpy())])
        if self.device.type == "cuda":
            images = images.pin_memory()
        return images.to(self.device, non_blocking=True)


@torch.no_grad()
def predict_latents(networks: Sequence[Network], rows: Rows, batch_size: int) -> Tensor:
    """Return latents of shape (networks, rows, outputs), reading each scan once."""
    if rows.scans is None and "image" not in rows.inputs:
        values_per_row = sum(math.prod(x.shape[1:]) for x in rows.inputs.values())
        batch_size = max(batch_size, 2**15 // max(values_per_row, 8))
    elif rows.scans is not None and isinstance(networks[0].backbone, ConvBackbone):
        # Small scans go together, in about the memory of one at 128 x 128 x 28.
        batch_size = max(batch_size, 2**19 // math.prod(rows.scans.shape[1:]))
    batches = (
        rows.batch(index)[0] for index in torch.arange(len(rows)).split(batch_size)
    )
    with without_tf32(rows.device), repeatable(networks[0]):
        return torch.cat(
            [
                torch.stack([network(**inputs) for network in networks])
                for inputs in batches
            ],
            dim=1,
        )


def _select(tensors: Tensors, index: Tensor) -> Tensors:
    return {name: tensor.index_select(0, index) for name, tensor in tensors.items()}
