"""What all explainers share: finding the model, combining members, transforming."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from tqdm.auto import tqdm

from skdtm._training import without_tf32
from skdtm._validation import HasMethods
from skdtm._wrappers import unwrap
from skdtm.exceptions import DataError, listing
from skdtm.explain._explanation import Explanation
from skdtm.models import ModelView

# Voxels in one batch of whole scans: one of 128×128×28, or many small ones.
BATCH_VOXELS, MAX_BATCH = 2**19, 256

Inputs = Mapping[str, Tensor]
# Per input, each member's attributions, summed over a batch of references. The
# members' weighted mean adds up to the change in the ensemble's output.
Shares = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class ScanView(ModelView):
    """A view that knows the model's scan columns, and which of them to map."""

    sequences: list[str]  # all the scan columns
    scan: str | None
    of_column: Callable[[str], ModelView]  # the same patients, by another column

    @property
    def mapped(self) -> np.ndarray:
        """Which channels the map is of."""
        return np.array([self.scan in (None, name) for name in self.channels], bool)

    @cached_property
    def has(self) -> np.ndarray:
        """Whether each patient has a scan in each of the `sequences`."""
        if self.scanned is None:
            return np.ones((len(self.index), 0), bool)
        return self.scanned[self.sequences].to_numpy()

    def has_channels(self, row: int) -> np.ndarray:
        """Tell which channels of a patient's image hold a scan."""
        return self.has[row, list(map(self.sequences.index, self.channels))]


@dataclass
class Attribution:
    """One patient's attributions, member by member."""

    maps: np.ndarray | None = None  # (members, x, y, z)
    features: np.ndarray | None = None  # (members, features)
    details: dict[str, Any] = field(default_factory=dict)
    sequences: dict[str, float] = field(default_factory=dict)


class BaseExplainer(TransformerMixin, BaseEstimator):
    """Base of the explainers.

    A subclass stores `model` and `target` and writes `_attribute`, which yields an
    `Attribution` for each row of a `ModelView`. The view's networks are frozen
    copies, so hooks and changes never reach the user's model.
    """

    model: Any
    target: Any
    scan: str | None = None
    _needs_scans = True
    _makes_maps = True
    _parameter_constraints: dict[str, Any] = {
        "model": [HasMethods("fit")],
        "target": "no_validation",
    }

    def _attribute(self, view: ScanView) -> Iterator[Attribution]:
        raise NotImplementedError

    def _feature_names(self, view: ModelView) -> list[Any]:
        return []

    def _fill(self, view: ScanView) -> Tensor | float:
        """Give the values that stand for a hidden voxel."""
        return reference(view)

    def _cover(self, view: ScanView, row: int, image: Tensor) -> Tensor:
        """Hide the mapped channels of a patient's image, unless they are missing."""
        hidden = torch.tensor(view.mapped & view.has_channels(row), device=image.device)
        return torch.where(hidden[:, None, None, None], self._fill(view), image)

    def fit(self, X: Any, y: Any = None, **fit_params: Any) -> Self:
        """Train a clone of the model; a ``FrozenEstimator`` stays as it is.

        Parameters
        ----------
        X : DataFrame or array
            As the model takes it.
        y : array-like, default=None
            The outcome.
        **fit_params : dict
            Passed on to the model's ``fit``.

        Returns
        -------
        self
            With the trained model in ``model_``.
        """
        self._validate_params()
        self.model_ = clone(self.model).fit(X, y, **fit_params)
        view = self._view(X)
        scans = view.scans if self._makes_maps else None
        self.map_shape_ = None if scans is None else tuple(scans.shape[2:])
        self.explained_features_ = self._feature_names(view)
        return self

    def explain(self, X: Any, target: Any = None) -> Explanation:
        """Explain the model's prediction for each row.

        Parameters
        ----------
        X : DataFrame or array
            As the model takes it, covariates included.
        target : label or str, default=None
            Replaces the explainer's own `target` for this call.

        Returns
        -------
        Explanation
            The maps and feature values, one row per patient.
        """
        return self._explain(self._view(X, target))

    def transform(self, X: Any) -> pd.DataFrame:
        """Explain each row, and lay the result out as a table.

        Parameters
        ----------
        X : DataFrame or array
            As the model takes it.

        Returns
        -------
        DataFrame
            A row per patient: the features, then the voxels as ``voxel_x_y_z``.
        """
        explanation = self.explain(X)
        features, maps = explanation.features, explanation.maps
        values = features.to_numpy(np.float32)
        if maps is not None:
            values = np.hstack([values, maps.reshape(len(maps), -1)])
        names = _column_names(list(features), None if maps is None else maps.shape[1:])
        return pd.DataFrame(values, explanation.index, names, copy=False)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of `transform`, after `fit`.

        Parameters
        ----------
        input_features : ignored
            Present for scikit-learn's sake.

        Returns
        -------
        ndarray of str
            The features, then the voxels.
        """
        if not hasattr(self, "model_"):
            raise NotFittedError("The columns are known after fit or transform.")
        return _column_names(self.explained_features_, self.map_shape_)

    @property
    def n_features_in_(self) -> int:
        """Number of columns that the model was trained on."""
        return self.model_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if they had any."""
        return self.model_.feature_names_in_

    def __sklearn_is_fitted__(self) -> bool:
        try:
            check_is_fitted(getattr(self, "model_", self.model))
        except NotFittedError:
            return False
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _view(self, X: Any, target: Any = None, scan: str | None = None) -> ScanView:
        self._validate_params()
        check_is_fitted(
            self, msg="%(name)s needs a trained model: fit it, or the explainer."
        )
        model, inputs = unwrap(getattr(self, "model_", self.model), X)
        if not hasattr(model, "view"):
            raise TypeError(
                f"Cannot explain a {type(model).__name__}: give an skdtm estimator, or "
                "a Pipeline or search that ends in one."
            )
        said, scan = model.describe(), self.scan if scan is None else scan
        if scan is not None and scan not in said.scans:
            raise DataError(
                f"The model has no scan column {scan!r}; it reads "
                f"{listing(map(repr, said.scans)) or 'none'}."
            )
        view = model.view(inputs, self.target if target is None else target, scan)
        if self._needs_scans and view.scans is None:
            raise DataError(
                f"{type(self).__name__} explains scans, and this model "
                "reads none. Explain its columns with DeepSHAP."
            )
        members = np.flatnonzero(view.weights)
        networks = [deepcopy(view.networks[m]).requires_grad_(False) for m in members]
        parts = vars(view) | {
            "networks": [network.eval() for network in networks],
            "weights": np.asarray(view.weights)[members],
            # A Pipeline's steps may have dropped the patients' names.
            "index": X.index if isinstance(X, pd.DataFrame) else view.index,
        }
        of_column = partial(model.view, inputs, None)
        return ScanView(**parts, sequences=said.scans, scan=scan, of_column=of_column)

    def _explain(self, view: ScanView) -> Explanation:
        with torch.no_grad(), without_tf32(view.rows.device):
            return self._assemble(view, *self._gather(view))

    def _gather(
        self, view: ScanView
    ) -> tuple[np.ndarray | None, np.ndarray, list[Attribution]]:
        """Return the members' mean and spread of maps and features, and the rest."""
        n_rows, names = len(view.index), self._feature_names(view)
        features = np.zeros((2, n_rows, len(names)))
        maps, rest = None, []
        # Shown only in a terminal or notebook, once the wait is long.
        results = tqdm(
            self._attribute(view),
            "Explaining",
            n_rows,
            leave=False,
            delay=5,
            disable=None,
        )
        for row, result in enumerate(results):
            if result.features is not None:
                features[:, row] = _mean_and_spread(result.features, view.weights)
            if result.maps is not None:
                if maps is None:
                    maps = np.zeros((2, n_rows, *result.maps.shape[1:]), np.float32)
                maps[:, row] = _mean_and_spread(result.maps, view.weights)
            rest.append(Attribution(None, None, result.details, result.sequences))
        return maps, features, rest

    def _assemble(
        self,
        view: ScanView,
        maps: np.ndarray | None,
        features: np.ndarray,
        rest: list[Attribution],
    ) -> Explanation:
        rows = [
            {"method": type(self).__name__, "target": target, **own.details}
            for target, own in zip(view.targets, rest, strict=True)
        ]
        table = pd.DataFrame(rows, view.index)
        if "prediction" not in table:
            table["prediction"] = [
                predict(view, view.batch(np.array([row])), row).item()
                for row in range(len(table))
            ]
        if maps is not None:
            table["empty"] = ~maps[0].any(axis=(1, 2, 3))
        names = self._feature_names(view)
        return Explanation(
            None if maps is None else maps[0],
            None if maps is None else maps[1],
            pd.DataFrame(features[0], view.index, names),
            pd.DataFrame(features[1], view.index, names),
            table,
            ()
            if view.scans is None
            else [(view.scans, row) for row in range(len(table))],
            pd.DataFrame([own.sequences for own in rest], view.index),
            int(view.mapped.argmax()) if view.channels else 0,
        )


def reference(view: ModelView) -> Tensor | float:
    """Give the scan that stands for no finding: the mean one if known, or else 0."""
    if view.mean_scan is None:
        return 0.0
    return torch.tensor(view.mean_scan, dtype=torch.float32, device=view.rows.device)


def output(view: ModelView, latent: Tensor, row: int) -> Tensor:
    """Turn several latents of one patient into the quantity explained.

    In float64, as a float32 probability stops changing long before the latent does.
    """
    return view.scalar(latent.double(), np.full(len(latent), row))


def blend(view: ModelView, latents: list[Tensor]) -> Tensor:
    """Average the members' latents, as the model does to predict."""
    weights = torch.tensor(view.weights, dtype=torch.float64, device=latents[0].device)
    return torch.tensordot(weights, torch.stack(latents).double(), dims=1)


@torch.no_grad()
def predict(view: ModelView, inputs: Inputs, row: int) -> Tensor:
    """Return the ensemble's output for one patient's inputs, or variants of them."""
    with without_tf32(view.rows.device):
        latents = [network(**inputs) for network in view.networks]
    return output(view, blend(view, latents), row)


def in_double(inputs: Inputs) -> dict[str, Tensor]:
    """Widen the inputs of a head, whose change may be less than float32 resolves."""
    return {
        name: x.double() if x.is_floating_point() and name != "image" else x
        for name, x in inputs.items()
    }


def repeat(inputs: Inputs, n: int) -> dict[str, Tensor]:
    """Repeat one patient's inputs `n` times, without copying."""
    return {name: value.expand(n, *value.shape[1:]) for name, value in inputs.items()}


def vary(inputs: Inputs, variants: Inputs) -> dict[str, Tensor]:
    """Complete a batch of variants of some inputs with the patient's others."""
    return {**repeat(inputs, len(next(iter(variants.values())))), **variants}


def scans_per_batch(image: Tensor) -> int:
    """Return how many scans like `image` go through a network at once."""
    return int(np.clip(BATCH_VOXELS // image.shape[2:].numel(), 1, MAX_BATCH))


def _mean_and_spread(
    values: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if len(values) == 1:
        return values[0], np.zeros_like(values[0])
    mean = np.tensordot(weights, values, axes=1)
    return mean, np.sqrt(np.tensordot(weights, (values - mean) ** 2, axes=1))


def _column_names(features: list[Any], shape: tuple[int, ...] | None) -> np.ndarray:
    voxels = [] if shape is None else list(np.ndindex(shape))
    names = [*map(str, features), *(f"voxel_{x}_{y}_{z}" for x, y, z in voxels)]
    return np.array(names, dtype=object)


def maps_from_table(table: pd.DataFrame) -> np.ndarray:
    """Fold the voxel columns of an explainer's `transform` back into maps."""
    last = re.fullmatch(
        r"voxel_(\d+)_(\d+)_(\d+)", "".join(map(str, table.columns[-1:]))
    )
    if last:
        shape = tuple(int(n) + 1 for n in last.groups())
        voxels = table.iloc[:, -math.prod(shape) :]
        if np.array_equal(voxels.columns, _column_names([], shape)):
            return voxels.to_numpy().reshape(-1, *shape)
    raise DataError(
        "The table must end in the voxel columns of an explainer, in order."
    )
