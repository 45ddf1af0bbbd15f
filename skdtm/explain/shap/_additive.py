"""What the explainers share whose values add up to the prediction."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skdtm._validation import StrOptions
from skdtm.explain._base import (
    MAX_BATCH,
    Attribution,
    BaseExplainer,
    Inputs,
    ScanView,
    Shares,
    reference,
    scans_per_batch,
)
from skdtm.models import ModelView

TOLERANCE = 1e-3

# From a patient's position to the references, a batch at a time.
References = Callable[[int], Iterator[Inputs]]
Result = tuple[Shares, dict[str, Any]]


class Additive(BaseExplainer):
    """Shares out the change from a `background`; a subclass writes `_shares`."""

    background: Any
    _needs_scans = False
    _parameter_constraints = {
        **BaseExplainer._parameter_constraints,
        "background": ["array-like", StrOptions({"blank"}), None],
        "scan": [str, None],
    }

    def _shares(self, view: ScanView, references: References) -> Iterator[Result]:
        raise NotImplementedError

    def _feature_names(self, view: ModelView) -> list[Any]:
        return list(dict.fromkeys(view.columns))

    def _attribute(self, view: ScanView) -> Iterator[Attribution]:
        names = self._feature_names(view)
        position = {name: i for i, name in enumerate(names)}
        owners = np.array([position[column] for column in view.columns], dtype=int)
        for shares, details in self._shares(view, self._references(view)):
            features = np.zeros((len(view.networks), len(names)))
            if "table" in shares:
                np.add.at(features.T, owners, shares["table"].T)
            maps, sequences = None, dict.fromkeys(view.sequences, 0.0)
            if "image" in shares:
                maps = shares["image"][:, view.mapped].sum(axis=1)
                totals = view.weights @ shares["image"].sum((2, 3, 4), dtype=float)
                for name, total in zip(view.channels, totals, strict=True):
                    sequences[name] += total
            if "scores" in shares:
                totals = view.weights @ shares["scores"].sum(2)
                for name, total in zip(view.sequences, totals, strict=True):
                    sequences[name] += total
            yield Attribution(maps, features, details, sequences)

    def _references(self, view: ScanView) -> References:
        example = view.batch([0])
        given = ["image", "table"]
        names = [n for n in given if n in example and example[n].numel()]
        if not names:
            raise ValueError("The model reads neither scans nor columns to explain.")
        if "scores" in example and len(view.sequences) > 1:
            names.append("scores")  # a frozen backbone's, of the columns not mapped
        if self.background is not None and not isinstance(self.background, str):
            background = self._view(self.background, scan=view.scan)
            return partial(_for_patient, view, partial(_batches, background, names))
        average = {name: torch.zeros_like(example[name]) for name in names}
        if "image" in names:
            average["image"] = self._average_scan(view)
        if "scores" in names:
            for j, name in enumerate(view.sequences):
                if name not in view.channels:
                    other: Any = view.of_column(name)
                    scores = other.networks[0].backbone(self._average_scan(other))
                    average["scores"][:, j] = scores
        return partial(_for_patient, view, lambda: iter([average]))

    def _average_scan(self, view: ModelView) -> Tensor:
        blank = torch.zeros_like(view.batch([0])["image"])
        return blank + reference(view) if self.background is None else blank


def _batches(background: ModelView, names: list[str]) -> Iterator[Inputs]:
    # DeepExplainer runs the patient beside every reference.
    size = max(1, batch_size(background.batch([0])) // 2)
    rows = np.arange(len(background.index))
    for start in rows[::size]:
        batch = background.batch(rows[start : start + size])
        yield {name: batch[name] for name in names}


def _for_patient(
    view: ScanView, read: Callable[[], Iterator[Inputs]], row: int
) -> Iterator[Inputs]:
    """Take from the references the scans that a patient lacks, which so get nothing."""
    if view.has[row].all():
        yield from read()
        return
    own = view.batch([row])
    for batch in read():
        batch = {name: x.clone() for name, x in batch.items()}
        for name, has in ("image", view.has_channels(row)), ("scores", view.has[row]):
            if name in batch:
                lacks = np.flatnonzero(~has).tolist()
                batch[name][:, lacks] = own[name][:, lacks]
        yield batch


def add(totals: Shares, shares: Shares) -> Shares:
    """Add one batch of references to those before it."""
    return {name: totals.get(name, 0) + share for name, share in shares.items()}


def averaged(
    method: str, view: ModelView, totals: Shares, outputs: np.ndarray
) -> Result:
    """Average over the references, whose outputs follow the patient's."""
    prediction, bases = outputs[0], outputs[1:]
    shares = {name: total / len(bases) for name, total in totals.items()}
    explained = sum(
        view.weights @ share.reshape(len(share), -1).sum(1, dtype=float)
        for share in shares.values()
    )
    return shares, {
        "method": method,
        "prediction": prediction,
        "base_value": bases.mean(),
        "residual": abs(explained + bases.mean() - prediction) / distance(outputs),
    }


def distance(outputs: np.ndarray) -> float:
    """Measure how far the references are, but not so near that rounding counts."""
    return max(np.abs(outputs[0] - outputs[1:]).mean(), 1e-2 * abs(outputs[0]), 1e-30)


def batch_size(inputs: Inputs) -> int:
    """Return how many variants of these inputs go through a network at once."""
    return scans_per_batch(inputs["image"]) if "image" in inputs else MAX_BATCH
