"""The base of all estimators: one fit, from X to trained networks."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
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
    Division,
    Recipe,
    Rows,
    Schedule,
    TrainingNet,
    prediction_device,
    resolve_device,
    seeded,
    under,
)
from skdtm._validation import check_sample_weight
from skdtm.exceptions import DataError
from skdtm.io import ScanLoader
from skdtm.models._cohort import TrainingCohort
from skdtm.models._description import Description, describe
from skdtm.models._ensemble import Ensemble, Task, train_all
from skdtm.models._genes import find_genes
from skdtm.models._importance import importances
from skdtm.models._parameters import CONSTRAINTS, check_nested, restructures
from skdtm.models._scans import ScanInputs
from skdtm.models._unusual import InputCheck, Usual
from skdtm.models._view import ModelView, with_scans
from skdtm.models.frozen._backbone import Frozen
from skdtm.nn import Network
from skdtm.preprocessing import (
    TableEncoder,
    as_frame,
    check_groups,
    check_same_order,
    find_patients,
    refuse_group_ids,
    require_columns,
    require_target,
)

Explained = tuple[Callable[[Tensor, Any], Tensor], Sequence[Any]]


class NetworkEstimator(BaseEstimator):
    """Reads X, splits it, has skorch train the members, and keeps them.

    A subclass stores its parameters, and defines the hooks under "What a subclass
    defines". `_fit` shows the order in which they are called.
    """

    _parameter_constraints = CONSTRAINTS
    # With metadata routing on, groups reach the inner split without being asked for.
    __metadata_request__fit = {"groups": True}
    _outcome = "nominal"
    _network: type[Network]
    _schedule: Schedule
    _nested: dict[str, Any] = {}

    n_members: int
    max_epochs: int
    batch_size: Any
    optimizer: Any
    learning_rate: float
    patience: int | None
    validation_fraction: float
    warm_start: bool
    callbacks: Sequence[Any] | None
    group: str | None
    missing: dict[str, Any] | None
    device: str
    verbose: int
    random_state: Any
    nets_: list[TrainingNet]
    seen_: list[dict[str, Any]]
    usual_: Usual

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
        self._check_parameters()
        resolve_device(self.device)
        # An exact fit has no use for a warm start.
        fitted = self.__sklearn_is_fitted__()
        first = not (self.warm_start and fitted and self.describe().has_network)
        if first:
            self._forget()
        return self._fit(self._cohort(X, y, sample_weight, groups, first))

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
        self._check_parameters()
        cohort = self._cohort(X, y, sample_weight, groups, first=False)
        if repeats is not None:
            counts = np.asarray(repeats)
            check_consistent_length(X, counts)
            if counts.dtype.kind not in "biu" or (counts < 0).any():
                raise DataError("repeats must hold whole numbers, zero or more.")
            used = slice(None) if sample_weight is None else np.ravel(sample_weight) > 0
            cohort.repeats = counts[used]
        return self._fit(cohort)

    def _fit(self, cohort: TrainingCohort) -> Self:
        if (solved := self._solve(cohort)) is not None:
            ensemble = self._ensemble([TrainingNet.holding(solved)])
        else:
            self._divide(cohort)
            earlier = [] if cohort.first else self.nets_
            divisions = (cohort.divisions * self.n_members)[: self.n_members]
            ensemble = self._train(cohort, divisions, earlier)
            self._finish(ensemble, cohort)
            self.validation_masks_ = cohort.masks
        if cohort.n_absent < len(self.seen_):  # the last cohort has been fitted anew
            self.__dict__.pop("recalibration_", None)
        if not cohort.n_absent:  # a few new patients show no spread
            self.feature_importances_ = importances(ensemble, cohort, self.scans_)
        before = self.usual_ if cohort.n_absent else None
        self.usual_ = self._input_check().learn(cohort.frame, before)
        self.seen_ = [*self.seen_[: cohort.n_absent], cohort.record()]
        self.weights_, self.nets_ = ensemble.weights, ensemble.nets
        return self

    def view(self, X: Any, target: Any = None, scan: str | None = None) -> ModelView:
        """Apply the model to X in the form that explainers use.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients.
        target : optional
            For a classifier, a class or a cut such as ``">2"``. By default, what the
            model predicts for each patient.
        scan : str, optional
            With a frozen backbone, the column that the networks take as their image;
            by default the first. The others stay as they are, among the ``"scores"``.

        Returns
        -------
        ModelView
            Networks, weights, inputs and the number to explain.
        """
        frame, ensemble = self._frame(X), self._ensemble()
        rows = self._rows(frame)
        scalar, targets = self._explained(rows, target)
        networks, rows = ensemble.place(rows)
        columns = list(self.encoder_.columns_)
        view = ModelView(
            networks, self.weights_, frame.index, columns, scalar, targets, rows
        )
        return with_scans(view, self.scans_, frame, scan) if self.scans_ else view

    def unusual(self, X: Any) -> pd.DataFrame:
        """List the patients who are unlike the training cohort, and why.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients.

        Returns
        -------
        DataFrame
            A row for each finding, indexed like X, with the patient's position `row`,
            the `column`, the `reason` and its `level`:

            "refused"
                A scan of another kind, unit or space, or one that cannot be used.
                Predicting raises a `ScanError`.
            "extreme"
                A number far beyond any in training. Predicting warns.
            "unseen"
                A new category, which counts as missing. Predicting warns.
            "unusual"
                A scan that is worth a look. Predicting warns.
        """
        check_is_fitted(self)
        frame = as_frame(self, X, reset=False, optional=self._fit_only_columns())
        return self._input_check().unusual(frame, self.usual_)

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
        if X is None:
            check_is_fitted(self)
            unnamed = [f"x{j}" for j in range(self.n_features_in_)]
            names, scans = getattr(self, "feature_names_in_", unnamed), self.scans_
        else:
            self._check_parameters()
            blank = clone(self)
            frame = as_frame(blank, X, reset=True)
            require_columns(frame, self._fit_only_columns())
            names, scans = frame.columns, blank._find_scans(frame)
        parts = self._outcome, self._fit_only_columns(), self._trains_on_the_table()
        return describe(names, scans, *parts, fitted=X is None)

    @property
    def validation_mask_(self) -> np.ndarray:
        """The training rows that at least one member was validated on."""
        return np.logical_or.reduce(self.validation_masks_)

    @property
    def loader_(self) -> ScanLoader:
        """What reads the model's scans."""
        if self.scans_ is None:
            raise AttributeError("A model without scans has no loader_.")
        return self.scans_.loader

    # What a subclass defines

    def _read_target(
        self, y: Any, index: pd.Index, used: Any, first: bool
    ) -> dict[str, np.ndarray]:
        """Check y; give the loss's targets and a ``"stratum"`` for the rows used."""
        raise NotImplementedError

    def _solve(self, cohort: TrainingCohort) -> Network | None:
        """Fit what needs no training; if that is the whole model, return it."""
        raise NotImplementedError

    def _build_network(self, **settings: Any) -> Network:
        """Build an untrained member from parameters and fitted attributes alone."""
        raise NotImplementedError

    def _start(
        self, network: Any, train: Rows, cohort: TrainingCohort, fresh: bool
    ) -> None:
        """Ready a member, new or already fitted, for its training rows."""
        raise NotImplementedError

    def _recipe(self, recipe: Recipe, cohort: TrainingCohort) -> Recipe:
        """Add the criterion, and whatever else is the model's own."""
        raise NotImplementedError

    def _finish(self, ensemble: Ensemble, cohort: TrainingCohort) -> None:
        """Learn from the validation rows what training could not."""
        raise NotImplementedError

    def _explained(self, rows: Rows, target: Any) -> Explained:
        """Return the `scalar` and the `targets` of a view."""
        raise NotImplementedError

    def _trains_on_the_table(self) -> bool:
        """Tell whether there is a network even without scans."""
        return True

    # From X to tensors

    def _cohort(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, first: bool
    ) -> TrainingCohort:
        if first:
            self.missing_codes_, self.seen_ = dict(self.missing or {}), []
        frame = as_frame(self, X, first)
        require_columns(frame, self._fit_only_columns())
        y = require_target(type(self).__name__, frame, y)
        weight = check_sample_weight(
            sample_weight, np.empty(len(frame)), dtype=float, ensure_non_negative=True
        )
        check_same_order(frame, sample_weight, "sample_weight")
        keys = [] if groups is None else [check_groups(frame, groups)]
        keys += [] if self.group is None else [frame[self.group].to_numpy()]

        used = slice(None) if weight.all() else weight > 0
        targets = self._read_target(y, frame.index, used, first)
        frame, weight, keys = frame[used], weight[used], [key[used] for key in keys]
        features = frame.drop(columns=self._fit_only_columns())
        if first:
            self._fit_inputs(frame, weight)
            for key in keys:
                refuse_group_ids(frame[self.encoder_.inputs_], key)
        targets |= {"weight": weight, "row": np.arange(len(frame))}
        tensors = {name: torch.tensor(values) for name, values in targets.items()}
        # Without a seed, draw from the system rather than NumPy's global generator.
        seed = self.random_state
        cohort = TrainingCohort(
            frame,
            replace(self._rows(frame), targets=tensors),
            self.encoder_,
            self.gene_inputs_,
            scans := self.scans_.columns if self.scans_ else [],
            find_patients(features, keys, scans),
            np.random.RandomState() if seed is None else check_random_state(seed),
            first,
        )
        if self.scans_:
            cohort.described = self.scans_.features(frame, self.device)
        absent = takewhile(lambda record: not cohort.begins_with(record), self.seen_)
        cohort.n_absent = len(list(absent))
        return cohort

    def _fit_only_columns(self) -> list[str]:
        """List the columns that are no features, and that prediction can do without."""
        return [] if self.group is None else [self.group]

    def _find_scans(self, frame: pd.DataFrame) -> ScanInputs | None:
        model: Any = self
        if not hasattr(self, "image"):
            return None
        named = hasattr(self, "feature_names_in_")
        loader = ScanLoader(model.image_shape, model.normalize, align=model.align)
        image, frozen = model.image, self._frozen()
        return ScanInputs.find(frame, named, image, model.mask, loader, frozen)

    def _frozen(self: Any) -> Frozen | None:
        return Frozen.of(self.backbone, self.image_shape)

    def _fit_inputs(self, frame: pd.DataFrame, weight: np.ndarray) -> None:
        self.scans_ = scans = self._find_scans(frame)
        others = [*scans.columns, scans.mask_column] if scans else []
        table = frame.drop(columns=[*filter(None, others), *self._fit_only_columns()])
        genes, graph = (getattr(self, name, None) for name in ("genes", "gene_graph"))
        self.gene_inputs_ = find_genes(table, genes, graph)
        # The table goes first, since its faults are found in no time.
        self.encoder_ = self._fit_table(table, weight)
        if scans:
            scans.fit(frame)

    def _fit_table(self, table: pd.DataFrame, weight: np.ndarray) -> TableEncoder:
        return TableEncoder().fit(table, weight)

    def _frame(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        frame = as_frame(self, X, reset=False, optional=self._fit_only_columns())
        self._input_check().enforce(frame, self.usual_)
        return frame

    def _input_check(self) -> InputCheck:
        return InputCheck(self.encoder_, self.gene_inputs_, self.scans_)

    def _rows(self, frame: pd.DataFrame) -> Rows:
        """Encode a checked frame."""
        inputs = {"table": torch.from_numpy(self.encoder_.transform(frame))}
        scans = self.scans_
        if scans and not scans.frozen:
            return Rows(inputs, scans=scans.load(frame))
        if scans and scans.frozen and scans.frozen.weights:
            inputs["scores"] = scans.frozen.scores(scans.features(frame, self.device))
        return Rows(inputs)

    # Training

    def _divide(self, cohort: TrainingCohort) -> None:
        rotating = getattr(self, "inner_split", None) == "rotating"
        # If any of the first rows have come again, they must keep their side.
        earlier = getattr(self, "validation_masks_", cohort.masks)
        earlier = earlier if earlier.shape[1] <= len(cohort.rows) else cohort.masks
        cohort.divide(
            self.validation_fraction, self.n_members if rotating else 1, earlier
        )

    def _train(
        self,
        cohort: TrainingCohort,
        divisions: Sequence[Division],
        earlier: Sequence[TrainingNet] = (),
        kind: str = "member",
    ) -> Ensemble:
        """Train a network on each division, going on from any `earlier` ones."""
        tasks = []
        for number, rows in enumerate(divisions):
            seed, fresh = cohort.seed(), number >= len(earlier)
            with seeded(seed):
                network = self._new_network()
                if not fresh:
                    network.load_state_dict(earlier[number].module_.state_dict())
                self._start(network, rows.train, cohort, fresh)
            name = f"{kind}{number + 1}_" if number or kind != "member" else ""
            tasks.append(Task(network, rows, seed, name))
        recipe = Recipe(
            max_epochs=self.max_epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            patience=self.patience,
            optimizer=self.optimizer,
            callbacks=self.callbacks,
            schedule=self._schedule,
            settings=self._nested,
            # bfloat16 costs accuracy on masks, which any unstandardised channel may be.
            float32=bool(self.scans_ and not all(self.scans_.intensities)),
        )
        label = {"member": "Training", "crossfit": "Cross-fitting intervals"}[kind]
        nets = train_all(
            tasks,
            self._recipe(recipe, cohort),
            prediction_device(self.device),
            getattr(self, "n_jobs", None),
            label if self.verbose else None,
        )
        return self._ensemble(nets)

    def _new_network(self) -> Network:
        return self._build_network(**under("module", self._nested))

    def _ensemble(self, nets: list[TrainingNet] | None = None) -> Ensemble:
        """Gather the fitted members, or give new ones equal weights."""
        batch_size = 256 if self.batch_size == "auto" else self.batch_size
        if nets is None:
            return Ensemble(self.nets_, self.weights_, self.device, batch_size)
        return Ensemble(
            nets, np.full(len(nets), 1 / len(nets)), self.device, batch_size
        )

    def _latent(self, X: Any) -> Tensor:
        """Return the ensemble's latent for the user's X."""
        rows = self._rows(self._frame(X))
        return self._ensemble().latent(rows)

    # scikit-learn and pickle

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, and those of skorch's nested ones that are set.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the parameters of a sampler.

        Returns
        -------
        dict
            The values by name.
        """
        return super().get_params(deep) | self._nested

    def set_params(self, **params: Any) -> Self:
        """Set parameters; one that changes the network's structure discards the fit.

        Parameters
        ----------
        **params : dict
            The new values, also by skorch's names such as ``optimizer__betas``.

        Returns
        -------
        self
            The estimator.
        """
        own = super().get_params(deep=False)
        plain = {
            k: x for k, x in params.items() if k in own or k.startswith("sampler__")
        }
        nested = {k: x for k, x in params.items() if k not in plain}
        before = self.get_params(deep=False)
        super().set_params(**plain)
        if restructures(before, plain):
            self._forget()
        self._check_nested([name for name in nested if name not in self._nested])
        if restructures(before, nested):
            self._forget()
        self._nested = self._nested | nested
        return self

    def _check_parameters(self) -> None:
        self._validate_params()
        self._check_nested(self._nested)

    def _check_nested(self, names: Any) -> None:
        if names:
            own = super().get_params(deep=False)
            parts = self._network, self._criterion(), self._schedule
            check_nested(type(self).__name__, names, own, *parts)

    def _criterion(self) -> Any:
        """Give the criterion, or its class, that ``criterion__*`` would set."""
        return None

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
        if isinstance(state.get("backbone"), os.PathLike):
            state["backbone"] = os.fspath(state["backbone"])
        # The matched graph is all that a copy needs, and names no local file.
        if state.get("gene_inputs_") and state["gene_graph"] is not None:
            state["gene_graph"] = state["gene_inputs_"].graph
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "nets_" in state:
            with seeded(0):
                self.nets_ = [
                    TrainingNet.from_arrays(self._new_network(), stored)
                    for stored in state["nets_"]
                ]
