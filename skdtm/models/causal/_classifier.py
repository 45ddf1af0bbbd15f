"""The causal convolutional classifier for ranked tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from skdtm._training import Recipe, Rows, Schedule
from skdtm._validation import Interval, StrOptions
from skdtm.exceptions import DataError
from skdtm.models._classifier import NetworkClassifier
from skdtm.models._cohort import TrainingCohort
from skdtm.models._parameters import CONSTRAINTS, COUNT, WEIGHT
from skdtm.nn import VARIANTS, CausalNetwork, KLFocalLoss
from skdtm.plot import RevealDisplay
from skdtm.preprocessing import PositionalHoldout, TableEncoder

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["CausalCNNClassifier"]

# How each loss departs from the estimator's gamma and kl_weight.
_LOSSES: dict[str, dict[str, Any]] = {
    "kl_focal": {},
    "focal": {"kl_weight": 0},
    "cross_entropy": {"gamma": 0, "kl_weight": 0},
    "kl": {"focal_weight": 0, "kl_weight": 1},
}


class CausalCNNClassifier(NetworkClassifier):
    """Causal convolutions over a table whose columns are in order of importance.

    No position in the network sees a later column, just as a clinician weighs the
    main findings first. "Causal" means only this: the model estimates no causal
    effect. Put `XGBFeatureRanker` before it to order the columns. Missing cells get
    their column's most frequent training value.

    Parameters
    ----------
    variant : {"V1", "V2", "V3", "V4"}, default="V4"
        After the first convolution, V1 pools, V2 applies a strided convolution, V3
        joins both, and V4 adds the first convolution's output.
    filters : int, default=12
        Channels of each convolution.
    kernel_size : int, default=3
        Positions that each convolution spans.
    loss : {"kl_focal", "focal", "cross_entropy", "kl"}, default="kl_focal"
        The training loss; see `skdtm.nn.KLFocalLoss`.
    gamma : float, default=2.0
        Exponent of the focal term.
    kl_weight : float, default=0.5
        Weight of the divergence in ``"kl_focal"``.
    criterion : torch.nn.Module or its class, optional
        A loss on logits and class numbers, in place of `loss`, `gamma` and `kl_weight`.
    class_weight : "balanced" or dict, optional
        Weight of each class in the loss and, once recalibration has restored the
        probabilities, in the choice that `predict` makes from them.
    sampler : imbalanced-learn sampler, optional
        Resamples the encoded training rows, after the inner split. Probabilities keep
        the true prevalence.
    scale : bool, default=True
        Whether to standardise the columns.
    calibrate : bool, default=True
        Whether to rescale the logits on the validation rows so that mean risk equals
        prevalence, which focal loss and class weights distort.
    n_members : int, default=1
        Size of the ensemble.
    max_epochs : int, default=100
        Most passes over the training rows.
    batch_size : int or "auto", default="auto"
        Most rows in one step. ``"auto"`` is a fiftieth of the rows, from 32 to 256.
    optimizer : torch.optim.Optimizer class, default=AdamW
        Its own settings go by ``optimizer__*``.
    learning_rate : float, default=0.003
        Step size of the optimizer.
    weight_decay : float, default=0.5
        The decay of the weights, if the optimizer is AdamW.
    patience : int or None, default=5
        Stop after this many epochs without a lower validation loss. The best
        epoch's weights are kept either way.
    validation_fraction : float, default=0.2
        Share of the patients held out to stop training and to recalibrate. They
        are those of `skdtm.preprocessing.PositionalHoldout`, with patients kept whole.
    warm_start : bool, default=False
        Continue from the fitted networks, keeping classes and preprocessing.
    callbacks : list, optional
        skorch callbacks, copied for each network.
    group : str, optional
        A column of patient IDs. It is no feature: it keeps a patient's rows on one
        side of the inner split.
    missing : dict of str to list, optional
        By column, the codes that stand for a missing value, such as 99.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"`` or ``"cuda:N"``; ``"auto"`` takes a GPU if there is one.
    verbose : int, default=1
        Whether a fit that lasts over five seconds shows its progress.
    random_state : int or RandomState, optional
        Seeds the networks and their batches.
    **nested : dict
        skorch's settings: ``optimizer__*``, ``module__*``, ``callbacks__NAME__*`` and
        ``criterion__*``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted; the columns of `predict_proba` follow them.
    nets_ : list of skorch.NeuralNet
        The members, each with its ``module_`` and ``history``.
    weights_ : ndarray of shape (n_members,)
        Their weights in the average of logits.
    logit_scale_ : float
        Factor by which recalibration multiplies the logits.
    logit_bias_ : ndarray of shape (n_classes,)
        What it then adds to them.
    validation_auc_ : float
        Macro one-vs-rest AUC on the validation rows. They also chose the epoch, so
        report a cross-validated AUC instead.
    feature_importances_ : ndarray of shape (n_features_in_,)
        How far each column of X moves the logits, as shares of one.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    References
    ----------
    "Interpretable CNN for ischemic stroke subtype classification with active model
    adaptation".

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skdtm import CausalCNNClassifier, XGBFeatureRanker
    >>> from skdtm.datasets import make_subtype_cohort
    >>> frame = make_subtype_cohort(300, random_state=0).frame
    >>> X, y = frame.drop(columns="subtype"), frame["subtype"]
    >>> model = make_pipeline(XGBFeatureRanker(), CausalCNNClassifier(random_state=0))
    >>> model.fit(X, y).predict_proba(X).shape
    (300, 5)
    """

    _parameter_constraints: dict[str, Any] = {
        **CONSTRAINTS,
        "variant": [StrOptions(set(VARIANTS))],
        "filters": COUNT,
        "kernel_size": [Interval(Integral, 2, None, closed="left")],
        "loss": [StrOptions(set(_LOSSES))],
        "gamma": WEIGHT,
        "kl_weight": WEIGHT,
        "scale": ["boolean"],
        "batch_size": [*COUNT, StrOptions({"auto"})],
        "weight_decay": WEIGHT,
    }
    _network = CausalNetwork
    _schedule = Schedule(averaging=1.0)

    def __init__(
        self,
        variant: str = "V4",
        *,
        filters: int = 12,
        kernel_size: int = 3,
        loss: str = "kl_focal",
        gamma: float = 2.0,
        kl_weight: float = 0.5,
        criterion: Any = None,
        class_weight: str | dict[Any, float] | None = None,
        sampler: Any = None,
        scale: bool = True,
        calibrate: bool = True,
        n_members: int = 1,
        max_epochs: int = 100,
        batch_size: int | str = "auto",
        optimizer: type[torch.optim.Optimizer] = torch.optim.AdamW,
        learning_rate: float = 0.003,
        weight_decay: float = 0.5,
        patience: int | None = 5,
        validation_fraction: float = 0.2,
        warm_start: bool = False,
        callbacks: Sequence[Any] | None = None,
        group: str | None = None,
        missing: dict[str, Any] | None = None,
        device: str = "auto",
        verbose: int = 1,
        random_state: int | np.random.RandomState | None = None,
        **nested: Any,
    ) -> None:
        self.variant = variant
        self.filters = filters
        self.kernel_size = kernel_size
        self.loss = loss
        self.gamma = gamma
        self.kl_weight = kl_weight
        self.criterion = criterion
        self.class_weight = class_weight
        self.sampler = sampler
        self.scale = scale
        self.calibrate = calibrate
        self.n_members = n_members
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.group = group
        self.missing = missing
        self.device = device
        self.verbose = verbose
        self.random_state = random_state
        self._nested = nested

    def reveal_proba(self, X: Any) -> pd.DataFrame:
        """Predict as the features are revealed one at a time, in rank order.

        A feature not yet revealed is held at its training mean, so each step shows
        the effect of that feature alone, given those before it.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.

        Returns
        -------
        DataFrame
            A column per class, indexed by patient and by the feature just revealed.
            A patient's first row, ``"(none)"``, is the prediction for an average
            patient; the last equals `predict_proba`.
        """
        frame = self._frame(X)
        table, means = self._rows(frame).inputs["table"], torch.tensor(self.means_)
        ranks, features = self._features()
        steps = []
        for n_revealed in range(len(features) + 1):
            known = torch.where(torch.tensor(ranks < n_revealed), table, means)
            latent = self._ensemble().latent(Rows({"table": known}))
            steps.append(self._log_proba(latent).exp())
        index = pd.MultiIndex.from_product(
            [frame.index.to_flat_index(), ["(none)", *features]],
            names=[frame.index.name, "revealed"],
        )
        proba = torch.stack(steps, dim=1).flatten(0, 1).numpy()
        return pd.DataFrame(proba, index, self.classes_)

    def plot_reveal(
        self, X: Any, top: int = 15, ax: Axes | None = None
    ) -> RevealDisplay:
        """Draw `reveal_proba` for one patient.

        Parameters
        ----------
        X : DataFrame or array-like of one row
            The patient, with the columns seen in `fit`.
        top : int, default=15
            Number of features to show singly; the rest share one last step.
        ax : matplotlib.axes.Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        RevealDisplay
            The drawn display.
        """
        frame = self._frame(X)
        if len(frame) != 1:
            raise DataError(f"X holds {len(frame)} patients: pass one, as X.iloc[[0]].")
        steps = ["average patient"]
        for name in self._features()[1]:
            value = frame[name].iloc[0]
            text = f"{value:g}" if isinstance(value, float) else value
            steps.append(f"{name} missing" if pd.isna(value) else f"{name} = {text}")
        return RevealDisplay(self.reveal_proba(X).set_axis(steps)).plot(top, ax)

    def _features(self) -> tuple[np.ndarray, list[str]]:
        """Return the rank of each encoded term's feature, and the features."""
        ranks, features = pd.Index(self.encoder_.columns_).factorize()
        return ranks, list(features)

    def _decide(self, proba: np.ndarray) -> np.ndarray:
        restored = self.calibrate and self.validation_mask_.any()
        return (proba * self.class_weight_ if restored else proba).argmax(axis=1)

    def _fit_table(self, table: pd.DataFrame, weight: np.ndarray) -> TableEncoder:
        return TableEncoder("onehot", impute="mode", scale=self.scale).fit(
            table, weight
        )

    def _solve(self, cohort: TrainingCohort) -> None:
        table, weight = (
            cohort.rows.inputs["table"].numpy(),
            cohort.rows.targets["weight"],
        )
        if table.shape[1] == 0:
            raise DataError("X has no feature: a causal CNN needs at least one column.")
        self.means_ = np.average(table, 0, weight.numpy() * cohort.originals)
        self._weigh_classes(cohort)
        draws = PositionalHoldout.priorities(len(table))
        cohort.split = replace(cohort.split, draws=draws)

    def _build_network(self, **settings: Any) -> CausalNetwork:
        return CausalNetwork(
            self._features()[0].tolist(),
            len(self.classes_),
            self.variant,
            self.filters,
            self.kernel_size,
            **settings,
        )

    def _start(
        self, network: Any, train: Rows, cohort: TrainingCohort, fresh: bool
    ) -> None:
        if fresh:
            codes, weight = train.targets["stratum"], train.targets["weight"]
            sizes = np.bincount(codes, weight, len(self.classes_)) * self.class_weight_
            shares = (sizes / sizes.sum()).clip(min=1e-3)
            network.output.bias.data = torch.tensor(np.log(shares), dtype=torch.float32)

    def _criterion(self) -> Any:
        return KLFocalLoss if self.criterion is None else self.criterion

    def _recipe(self, recipe: Recipe, cohort: TrainingCohort) -> Recipe:
        settings = {}
        if self.criterion is None:
            own = {"gamma": self.gamma, "kl_weight": self.kl_weight} | _LOSSES[
                self.loss
            ]
            settings = {f"criterion__{name}": value for name, value in own.items()}
        if self.optimizer is torch.optim.AdamW:
            settings["optimizer__weight_decay"] = self.weight_decay
        automatic = int(np.clip(len(cohort.divisions[0].train) // 50, 32, 256))
        return replace(
            super()._recipe(recipe, cohort),
            settings=settings | self._nested,
            batch_size=automatic if self.batch_size == "auto" else self.batch_size,
        )
