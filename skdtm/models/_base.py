"""The base of all estimators: everything but the network and its loss."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from skdtm._training import (
    Recipe,
    Rows,
    TrainingNet,
    predict_latents,
    prediction_device,
    resolve_device,
    seeded,
)
from skdtm._validation import Interval, check_sample_weight
from skdtm.exceptions import DataError
from skdtm.io import ScanLoader
from skdtm.models._cohort import TrainingCohort
from skdtm.models._description import Description
from skdtm.models._ensemble import Task, best_weights, train_all
from skdtm.models._importance import importances
from skdtm.models._view import ModelView
from skdtm.nn import Network
from skdtm.preprocessing import (
    TableEncoder,
    as_frame,
    check_groups,
    check_same_order,
    declared_order,
    find_patients,
    require_columns,
    require_target,
)

_CPU = torch.device("cpu")


class _Probe(Network):
    """A network made to return something other than its latent."""

    def __init__(self, network: Network, work: Callable[..., Tensor]) -> None:
        super().__init__(network.backbone)
        self.work = partial(work, network)

    def forward(self, image: Tensor | None = None, **inputs: Tensor) -> Tensor:
        return self.work({"image": image, **inputs})


class NetworkEstimator(BaseEstimator):
    """Validation, encoding, the inner split, seeding, ensembling and devices.

    A subclass stores its parameters and defines `_check_target`, `_fit_target`,
    `_encode_target`, `_build_network` and `_explained`. The other private methods are
    hooks with working defaults.
    """

    _parameter_constraints: dict[str, Any] = {
        "n_members": [Interval(Integral, 1, None, closed="left")],
        "max_epochs": [Interval(Integral, 1, None, closed="left")],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "patience": [Interval(Integral, 1, None, closed="left"), None],
        "validation_fraction": [Interval(Real, 0, 1, closed="left")],
        "warm_start": ["boolean"],
        "callbacks": [list, tuple, None],
        "group": [str, None],
        "device": [str],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }
    # Parameters without which the fitted weights have no meaning.
    _structure: tuple[str, ...] = ()
    # With metadata routing on, groups reach the inner split without being asked for.
    __metadata_request__fit = {"groups": True}

    n_members: int
    max_epochs: int
    batch_size: Any
    learning_rate: float
    patience: int | None
    validation_fraction: float
    warm_start: bool
    callbacks: Sequence[Any] | None
    group: str | None
    device: str
    n_jobs: int | None
    verbose: int
    random_state: Any
    nets_: list[TrainingNet]
    validation_masks_: np.ndarray

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            One row per observation, with scans as columns of file paths. An array
            of shape (n_rows, [channels,] x, y, z) is scans without a table.
        y : array-like of shape (n_rows,)
            The outcome, matched to X by position.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.
        groups : array-like of shape (n_rows,), optional
            Patient IDs, as an alternative to the `group` column. A patient is never
            on both sides of the inner split.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._validate_params()
        resolve_device(self.device)
        reset = not (self.warm_start and hasattr(self, "nets_"))
        if reset:
            self._forget()
        self._fit_cohort(self._training_cohort(X, y, sample_weight, groups, reset))
        return self

    def fine_tune(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        repeats: ArrayLike | None = None,
    ) -> Self:
        """Train the fitted model further, keeping classes and preprocessing.

        Pass either new patients alone, or the rows of the last fit, in their order,
        followed by any new ones: each row then stays on its side of the inner split.

        Parameters
        ----------
        X, y, sample_weight, groups
            As in `fit`.
        repeats : array-like of int of shape (n_rows,), optional
            How often an epoch shows each row to the networks. Validation,
            recalibration and exact fits still count every row once.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_is_fitted(self)
        self._validate_params()
        cohort = self._training_cohort(X, y, sample_weight, groups, reset=False)
        if repeats is not None:
            counts = np.asarray(repeats)
            check_consistent_length(X, counts)
            if counts.dtype.kind not in "biu" or (counts < 0).any():
                raise DataError("repeats must hold whole numbers, zero or more.")
            used = slice(None) if sample_weight is None else np.ravel(sample_weight) > 0
            cohort.repeats = counts[used]
        cohort.fine_tuning = True
        self._fit_cohort(cohort)
        return self

    def view(self, X: Any, target: Any = None) -> ModelView:
        """Apply the model to X in the form that explainers use.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients.
        target : optional
            For a classifier, a class or a cut such as ``">2"``. By default, what the
            model predicts for each patient.

        Returns
        -------
        ModelView
            Networks, weights, inputs and the number to explain.
        """
        frame = self._frame(X)
        rows = self._rows(frame)
        scalar, targets = self._explained(rows, target)
        networks, rows = self._place(self.nets_, rows)
        columns = list(self.encoder_.columns_)
        return ModelView(
            networks, self.weights_, frame.index, columns, scalar, targets, rows
        )

    def describe(self, X: Any = None) -> Description:
        """Say which columns the model reads, and what it predicts.

        Parameters
        ----------
        X : DataFrame or array-like, optional
            What `fit` would be given. Without it, the fitted model is described.

        Returns
        -------
        Description
            The part of each column, and the kind of outcome.
        """
        model: Any = self
        if X is None:
            check_is_fitted(self)
            names = getattr(self, "feature_names_in_", None)
            names = (
                [f"x{j}" for j in range(self.n_features_in_)]
                if names is None
                else names
            )
            scans = getattr(self, "image_columns_", [])
            mask, loader = (
                getattr(self, "mask_column_", None),
                getattr(self, "loader_", None),
            )
        else:
            model = clone(self)
            names = frame = as_frame(model, X, reset=True)
            require_columns(frame, self._fit_only_columns())
            scans = model._find_images(frame) if hasattr(self, "image") else []
            mask = loader = None
            if scans:
                mask = (
                    model._find_scans(frame, model.mask)
                    if isinstance(model.mask, str)
                    else None
                )
                loader = ScanLoader(
                    model.image_shape, model.normalize, model._auto_voxels
                )
        others = {*scans, mask, *self._fit_only_columns()}
        outcome = "ordinal" if hasattr(self, "classes") else "nominal"
        exact = hasattr(self, "summary") and not (
            scans or getattr(self, "nonlinear", None)
        )
        return Description(
            outcome if hasattr(self, "predict_proba") else "survival",
            scans,
            mask,
            [name for name in names if name not in others],
            self._fit_only_columns(),
            not getattr(self, "_allow_missing_scans", False),
            not exact,
            loader,
        )

    # What a subclass must define

    def _check_target(self, y: Any, index: pd.Index) -> np.ndarray:
        """Return y as an array with one entry per row, or name what is wrong."""
        raise NotImplementedError

    def _fit_target(self, y: np.ndarray, order: list[Any] | None) -> None:
        """Learn the classes or the range of y; `order` is what its type declares."""
        raise NotImplementedError

    def _encode_target(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return what the loss needs, and an integer ``"stratum"`` to split on."""
        raise NotImplementedError

    def _build_network(self) -> Network:
        """Build an untrained member from parameters and fitted attributes alone."""
        raise NotImplementedError

    def _explained(
        self, rows: Rows, target: Any
    ) -> tuple[Callable[[Tensor, Any], Tensor], Sequence[Any]]:
        """Return the `scalar` and the `targets` of a view."""
        raise NotImplementedError

    # From X to tensors

    def _fit_only_columns(self) -> list[str]:
        """List the columns that are no features, and that prediction can do without."""
        return [] if self.group is None else [self.group]

    def _make_encoder(self) -> TableEncoder:
        return TableEncoder()

    def _fit_inputs(self, frame: pd.DataFrame, weight: np.ndarray) -> None:
        """Learn the preprocessing; an override passes on the columns it leaves."""
        table = frame.drop(columns=self._fit_only_columns())
        self.encoder_ = self._make_encoder().fit(table, weight)

    def _rows(self, frame: pd.DataFrame) -> Rows:
        """Encode a checked frame."""
        return Rows({"table": torch.from_numpy(self.encoder_.transform(frame))})

    def _input_columns(self) -> dict[str, Sequence[str]]:
        """Name the user's column behind each column or channel of each input."""
        scans = getattr(self, "image_columns_", [])
        return {"table": self.encoder_.columns_, "image": scans}

    def _frame(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return as_frame(self, X, reset=False, optional=self._fit_only_columns())

    def _training_cohort(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, reset: bool
    ) -> TrainingCohort:
        frame = as_frame(self, X, reset)
        require_columns(frame, self._fit_only_columns())
        y = require_target(type(self).__name__, frame, y)
        order, y = declared_order(y), self._check_target(y, frame.index)
        weight = check_sample_weight(
            sample_weight, np.empty(len(frame)), dtype=float, ensure_non_negative=True
        )
        given = [] if groups is None else [check_groups(frame, groups)]
        check_same_order(frame, sample_weight, "sample_weight")
        if not weight.all():
            used = weight > 0
            frame, y, weight = frame[used], y[used], weight[used]
            given = [key[used] for key in given]

        if reset:
            self._fit_target(y, order)
            self._fit_inputs(frame, weight)
        targets = {**self._encode_target(y), "weight": weight, "row": np.arange(len(y))}
        if self.group is not None:
            given.append(frame[self.group].to_numpy())
        features = frame.drop(columns=self._fit_only_columns())
        tensors = {name: torch.tensor(values) for name, values in targets.items()}
        # Without a seed, draw from the system rather than NumPy's global generator.
        seed = self.random_state
        random = np.random.RandomState() if seed is None else check_random_state(seed)
        return TrainingCohort(
            frame,
            replace(self._rows(frame), targets=tensors),
            find_patients(features, given, self._input_columns()["image"]),
            random,
        )

    # Training

    def _recipe(self, n_rows: int) -> Recipe:
        """Say how to train on this many rows."""
        return Recipe(
            max_epochs=self.max_epochs,
            batch_size=self._batch_size(n_rows),
            learning_rate=self.learning_rate,
            patience=self.patience,
            callbacks=self.callbacks or (),
        )

    def _batch_size(self, n_rows: int) -> int:
        return self.batch_size

    def _initialise(self, network: Any, train: Rows, cohort: TrainingCohort) -> None:
        """Give a new member a starting point that depends on its training rows."""

    def _resumed(self, network: Any, cohort: TrainingCohort) -> Network:
        """Copy a fitted member for further training."""
        return deepcopy(network)

    def _divide(self, cohort: TrainingCohort, mask: np.ndarray) -> tuple[Rows, Rows]:
        """Return the rows that train a member, and those under `mask` that validate."""
        return cohort.rows.take(cohort.shown(~mask)), cohort.rows.take(mask)

    def _calibrate(self, latent: Tensor, cohort: TrainingCohort) -> None:
        """Learn from held-out latents of the rows of `validation_mask_`."""

    def _fit_cohort(self, cohort: TrainingCohort) -> None:
        """Train the members, weigh them and calibrate; set `nets_` last."""
        masks = self._validation_masks(cohort)
        splits = [self._divide(cohort, mask) for mask in masks]
        tasks = []
        earlier = [net.module_ for net in getattr(self, "nets_", [])]
        for member in range(self.n_members):
            seed, (train, valid) = cohort.seed(), splits[member % len(splits)]
            if member < len(earlier):
                network = self._resumed(earlier[member], cohort)
            else:
                network = self._new_network(train, seed, cohort)
            tasks.append(Task(network, train, valid, seed))
        nets = self._train(tasks, "Training")

        self.validation_masks_ = masks
        self.weights_ = np.full(len(nets), 1 / len(nets))
        self._finish(nets, cohort)
        self._measure_importances(nets, cohort)
        self.nets_ = nets

    def _finish(self, nets: list[TrainingNet], cohort: TrainingCohort) -> None:
        """Learn from the validation rows what training could not."""
        if self.validation_masks_.any():
            self._calibrate(self._weigh(nets, cohort), cohort)

    def _effects(self, latent: Tensor) -> Tensor:
        """Reduce the latent to the columns on which importance is measured."""
        return latent.mean(1, keepdim=True)

    def _measure_importances(
        self, nets: list[TrainingNet], cohort: TrainingCohort
    ) -> None:
        # Inputs that only training has must not stand in for those of prediction.
        inputs = {k: x for k, x in cohort.rows.inputs.items() if k != "held_out"}
        networks, rows = self._place(nets, replace(cohort.rows, inputs=inputs))
        columns = self._input_columns()
        found = importances(networks, self.weights_, rows, columns, self._effects)
        found = found.reindex(cohort.frame.columns, fill_value=0).to_numpy()
        self.feature_importances_ = found / (found.sum() or 1)

    @property
    def validation_mask_(self) -> np.ndarray:
        """The training rows that at least one member was validated on."""
        return np.logical_or.reduce(self.validation_masks_)

    def _n_splits(self) -> int:
        """Say how many inner splits there are: one for all members, or one each."""
        return 1

    def _validation_masks(self, cohort: TrainingCohort) -> np.ndarray:
        split, fraction = cohort.split, self.validation_fraction
        earlier = getattr(self, "validation_masks_", np.zeros((0, 0), bool))
        masks = []
        for turn in range(self._n_splits()):
            if turn < len(earlier) and earlier.shape[1] <= len(split.draws):
                # In a warm start on appended rows, the earlier ones keep their side.
                draws = (split.draws - turn * fraction) % 1
                draws[: earlier.shape[1]] += np.where(earlier[turn], -1, 1)
                masks.append(replace(split, draws=draws).validation(fraction))
            else:
                masks.append(split.validation(fraction, turn))
        return np.array(masks)

    def _weigh(self, nets: list[TrainingNet], cohort: TrainingCohort) -> Tensor:
        """Weigh the members, if they share a split, and return held-out latents."""
        masks = self.validation_masks_
        valid = cohort.rows.take(self.validation_mask_)
        latents = self._member_latents(valid, nets)
        if len(masks) > 1:
            # No row is new to all members, so none can compare them.
            unseen = torch.tensor(masks[:, self.validation_mask_, None])
            return (latents * unseen).sum(0) / unseen.sum(0)
        if len(nets) > 1:
            self.weights_ = best_weights(nets[0].module_.cpu(), latents, valid)
        return self._average(latents)

    def _new_network(self, train: Rows, seed: int, cohort: TrainingCohort) -> Network:
        with seeded(seed):
            network = self._build_network()
            self._initialise(network, train, cohort)
        return network

    def _train(self, tasks: Sequence[Task], label: str) -> list[TrainingNet]:
        return train_all(
            tasks,
            self._recipe(len(tasks[0].train)),
            prediction_device(self.device),
            self.n_jobs,
            label if self.verbose else None,
        )

    # Prediction

    def _place(
        self, nets: Sequence[TrainingNet], rows: Rows
    ) -> tuple[list[Network], Rows]:
        """Put networks and rows on one device, in the precision of prediction."""
        # Double precision costs little without scans, and hides the batch's rounding.
        dtype = torch.float64 if rows.scans is None else torch.float32
        device = prediction_device(self.device)
        networks = [net.module_.to(device, dtype).eval() for net in nets]
        return networks, rows.to(device, dtype)

    def _member_latents(
        self, rows: Rows, nets: Sequence[TrainingNet] | None = None
    ) -> Tensor:
        """Return float64 latents of shape (members, rows, outputs), on the CPU."""
        networks, rows = self._place(self.nets_ if nets is None else nets, rows)
        latents = predict_latents(networks, rows, self._batch_size(len(rows)))
        return latents.to(_CPU, torch.float64)

    def _map(self, network: Any, work: Callable[..., Tensor], rows: Rows) -> Tensor:
        """Apply ``work(network, batch)`` to the rows, a batch at a time."""
        return predict_latents([_Probe(network, work)], rows, self.batch_size)[0].cpu()

    def _average(self, latents: Tensor) -> Tensor:
        return torch.tensordot(torch.tensor(self.weights_), latents, dims=1)

    def _latent(self, X: Any) -> Tensor:
        """Return the ensemble's latent for the user's X."""
        return self._average(self._member_latents(self._rows(self._frame(X))))

    # scikit-learn and pickle

    def set_params(self, **params: Any) -> Self:
        """Set parameters; one that changes the network's structure discards the fit.

        Parameters
        ----------
        **params : dict
            The new values.

        Returns
        -------
        self
            The estimator.
        """
        changed = [
            # Graphs come in forms that cannot be compared by value.
            value is not getattr(self, name)
            and (name == "gene_graph" or value != getattr(self, name))
            for name, value in params.items()
            if name in self._structure
        ]
        if any(changed):
            self._forget()
        return super().set_params(**params)

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "nets_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "nets_" in state:
            state["nets_"] = [net.to_arrays() for net in self.nets_]
        # The matched graph is all that a copy needs, and names no local file.
        if state.get("gene_inputs_") and state["gene_graph"] is not None:
            state["gene_graph"] = state["gene_inputs_"].graph
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "nets_" in state:
            with seeded(0):
                self.nets_ = [
                    TrainingNet.from_arrays(self._build_network(), stored)
                    for stored in state["nets_"]
                ]
