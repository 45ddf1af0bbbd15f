"""Build estimators from their short names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

import skdtm
from skdtm._wrappers import set_known
from skdtm.cli._inputs import Data
from skdtm.cli._scale import refuse_codes, refuse_stray_fractions
from skdtm.exceptions import DataError, listing
from skdtm.io import read_gene_graph

_CLASSES = {
    "dtm": "DTMClassifier",
    "regression": "DTMRegressor",
    "survival": "SurvivalCNNRegressor",
    "causal": "CausalCNNClassifier",
    "fusion": "MultimodalFusionClassifier",
}
_OWN_OPTION = {"image", "mask", "group", "genes", "gene_graph", "classes", "missing"}


@dataclass(frozen=True)
class ModelChoice:
    """Short names, and parameters as ``name`` or, for one model, ``model.name``.

    `scans` holds the parameters that have an option of their own.
    """

    names: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    gene_graph: Path | None = None
    seed: int = 0
    scans: Mapping[str, Any] = field(default_factory=dict)

    def kinds(self, data: Data) -> Sequence[str]:
        """Give the models' short names, if the options suit them and the data."""
        names = self.names or [_default(data)]
        for name in self.scans:
            option = f"--{name.replace('_', '-')}"
            if not data.images:
                raise DataError(f"{option} needs an --image to apply to.")
            if name in self.settings:
                raise DataError(f"Give {name} as {option} or with --set, not as both.")
        if self.gene_graph and not (data.genes and set(names) != {"causal"}):
            raise DataError("--gene-graph needs --genes, and a model besides causal.")
        if data.images and set(names) == {"causal"}:
            raise DataError("The causal model reads no scans. Leave out --image.")
        return names

    def check_outcome(self, data: Data) -> None:
        """Refuse an outcome that these models would read otherwise than it is meant."""
        y = data.y
        if isinstance(y, pd.DataFrame) or getattr(y.dtype, "ordered", False):
            return
        numbers = pd.to_numeric(y.astype(object), errors="coerce").astype(float)
        if numbers.count() == y.count():
            if not self.names:
                refuse_stray_fractions(numbers)
            if "dtm" in self.kinds(data):
                refuse_codes(numbers)
        elif "dtm" in self.kinds(data) and y.nunique() > 2:
            raise DataError(
                f"Column {y.name!r} has the classes {listing(y.dropna().unique())}. If "
                "they have an order, list them from lowest to highest with --classes. "
                "If not, give --model causal, or --model fusion with scans."
            )

    def build(self, data: Data) -> dict[str, Any]:
        """Make unfitted estimators that know the roles of the columns."""
        self.check_outcome(data)
        survival = isinstance(data.y, pd.DataFrame)
        models = {name: getattr(skdtm, _CLASSES[name])() for name in self.kinds(data)}
        ordered = not survival and getattr(data.y.dtype, "ordered", False)
        roles = {
            "image": data.images or None,
            "mask": data.mask,
            "group": data.group,
            "genes": data.genes or None,
            "gene_graph": self.gene_graph and read_gene_graph(self.gene_graph),
            "classes": data.y.cat.categories.tolist() if ordered else None,
            "random_state": self.seed,
        }
        for model in models.values():
            set_known(model, **roles)
        for key, value in {**self.scans, **self.settings}.items():
            _apply(models, key, value)
        return models


def _default(data: Data) -> str:
    if isinstance(data.y, pd.DataFrame):
        return "survival"
    if data.y.dtype.kind == "f" and (data.y % 1 > 0).any():
        return "regression"
    return "fusion" if data.genes else "dtm"


def _apply(models: Mapping[str, Any], key: str, value: Any) -> None:
    owner, _, name = key.rpartition(".")
    if name in _OWN_OPTION:
        raise DataError(f"Give {name} as --{name.replace('_', '-')}, not with --set.")
    if owner and owner not in models:
        raise DataError(f"--set {key} names no chosen --model: {listing(models)}.")
    chosen = {owner: models[owner]} if owner else models
    if name.startswith("sampler__"):
        raise DataError(f"--set {name}: a command has no sampler. Use Python.")
    refusals = []
    for model in chosen.values():
        try:
            model.set_params(**{name: value})
        except ValueError as error:  # another model may have it
            refusals.append(str(error))
    if len(refusals) == len(chosen):
        raise DataError(" ".join(refusals))
