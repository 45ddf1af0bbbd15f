"""Survival from scans and a table, with censoring."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from torch import Tensor, nn

from skdtm._targets import check_survival, join_survival, time_range
from skdtm._training import Recipe, Rows, Schedule
from skdtm._validation import Interval, StrOptions
from skdtm.exceptions import DataError, listing
from skdtm.metrics import check_horizons, concordance_index
from skdtm.models._base import Explained, NetworkEstimator
from skdtm.models._cohort import TrainingCohort
from skdtm.models._ensemble import Ensemble
from skdtm.models._parameters import CONSTRAINTS
from skdtm.models._scan_network import build_augmenter, build_backbone
from skdtm.models.exact._mixin import LinearTermsMixin, has_likelihood
from skdtm.models.exact._summary import Ratio, describe_ratio
from skdtm.models.exact._terms import LinearTerms
from skdtm.models.frozen._backbone import Frozen
from skdtm.nn import (
    DISTRIBUTIONS,
    Augment,
    ConvBackbone,
    LogTimeBasis,
    NegativeLogLikelihood,
    SquaredError,
    TimeRegressionNetwork,
    TransformationNetwork,
)
from skdtm.preprocessing import check_same_order

__all__ = ["SurvivalCNNRegressor"]

_FILTERS = (16, 32, 32, 64, 64)
_TURNS = Augment(zoom=0, shift=0, rotation=20)


class SurvivalCNNRegressor(RegressorMixin, LinearTermsMixin, NetworkEstimator):
    """Predict survival from scans and a table, using censored patients too.

    ``P(T <= t) = F(h(t) - network(scan) - x @ beta)``, where h increases smoothly.
    A positive coefficient lengthens survival, so a hazard ratio is ``exp(-coef)``.
    `y` holds plain times, all observed, or comes from :func:`skdtm.survival_target`.
    Without scans the model is fitted exactly, and the training settings are unused.

    Parameters
    ----------
    image : str, int or list of these, optional
        The column of scans, or several sequences as channels. All other columns are
        the table.
    loss : {"likelihood", "mse"}, default="likelihood"
        ``"mse"`` regresses the time on the scan's features and the table by least
        squares. It refuses censored patients, and gives neither curves, intervals
        nor a summary.
    distribution : {"cloglog", "logistic", "normal", "loglog"}, default="cloglog"
        The distribution F. ``"cloglog"`` gives proportional hazards, and
        ``"logistic"`` proportional odds.
    order : int, default=6
        Degree of h, a Bernstein polynomial in log time; at most 30. Order 1 gives
        Weibull, log-logistic or log-normal regression.
    conv : {"3d", "2d"}, default="3d"
        Convolutions of the default network; ``"2d"`` takes axial slices as channels.
    genes : list of str, callable or dict, optional
        Columns, or a selector of them, that form one block under a ridge penalty.
        The other columns keep their ratios.
    gene_graph : GeneGraph, path, edge list or sparse matrix, optional
        Links between the genes, as in `MultimodalFusionClassifier`. Genes smoothed
        along them form a second block, with a penalty of its own.
    penalty : "auto", float or None, default="auto"
        The ridge penalty on standardised terms. ``"auto"`` leaves a narrow table free
        and chooses one for genes or a wide table. A number is the genes' penalty, or
        without genes the table's. None leaves the table free at any width.
    n_imputations : int, default=20
        Number of imputed tables behind `summary`, if cells are missing. Predictions
        do not depend on them, so 0 saves their time in a search.
    cross_fit : int, default=0
        Number of further networks, each trained without one part of the patients,
        whose scores `summary` also adjusts for. Predictions do not depend on them.
    image_shape : "auto", tuple of int or dict, default="auto"
        The model's grid (right, anterior, superior); (120, 120, 78) halves a BraTS
        scan. ``"auto"`` keeps the native grid up to the voxel count of 128×128×28.
        With a frozen backbone each column has its own, which a dict can give.
    mask : str or callable, optional
        A column of brain masks, or a segmenter; see `skdtm.io.ScanLoader`.
    normalize : str, default="auto"
        How intensities are scaled; see `skdtm.io.ScanLoader`.
    align : {"mni", "rigid"}, optional
        Register each patient's scans to the MNI152 template, and drop what lies
        outside the brain. ``"rigid"`` keeps the head's size.
    augment : bool or skdtm.nn.Augment, default=True
        While training, rotate scans by up to 20° about each axis.
    backbone : {"fixed", "dinov2"}, torch.nn.Module or tuple of int, optional
        By default the paper's network, whose blocks have the filters
        (16, 32, 32, 64, 64). A module maps scans (n, channels, x, y, z) to features
        or feature maps. ``"fixed"``, ``"dinov2"`` or its folder, a 2D module and one
        whose weights are all frozen are not trained: the model is fitted exactly on
        their features, in seconds, and the training settings are unused.
    n_members : int, default=1
        Size of the ensemble, which is averaged on the scale of h.
    max_epochs : int, default=100
        Most passes over the training rows.
    batch_size : int, default=16
        Most rows in one training step. A batch needs no event.
    optimizer : torch.optim.Optimizer class, default=AdamW
        Its own settings go by ``optimizer__*``.
    learning_rate : float, default=0.001
        Step size of the optimizer.
    patience : int or None, default=8
        Stop after this many epochs without a lower validation loss.
    validation_fraction : float, default=0.2
        Share of the patients held out to stop training.
    inner_split : {"rotating", "shared"}, default="rotating"
        As in `DTMClassifier`: other validation patients for each member, or the same.
    warm_start : bool, default=False
        Continue from the fitted networks, keeping time range and preprocessing.
    callbacks : list, optional
        skorch callbacks, copied for each network.
    group : str, optional
        A column of patient IDs. It is no feature: it keeps a patient's rows on one
        side of the inner split, and makes the errors cluster-robust.
    missing : dict of str to list, optional
        By column, the codes that stand for a missing value, such as 99.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"`` or ``"cuda:N"``; ``"auto"`` takes a GPU if there is one.
    n_jobs : int, optional
        Number of networks to train at once.
    verbose : int, default=1
        Whether a fit that lasts over five seconds shows its progress.
    random_state : int or RandomState, optional
        Seeds the inner split, the networks and the augmentation.
    **nested : dict
        skorch's settings: ``optimizer__*``, ``module__*``, ``callbacks__NAME__*`` and
        ``augment__*``.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,)
        The linear shifts that predictions use, in the user's units.
    time_range_ : tuple of two floats
        The first event and the end of follow-up. Beyond them h is extrapolated.
    feature_importances_ : ndarray of shape (n_features_in_,)
        How far each column of X moves the shift, as shares of one.
    penalty_ : dict of str to float
        The ridge penalty of each block: ``"table"``, ``"genes"`` or ``"graph"``.
    network_weights_ : dict of str to float
        The share of its trained size, from 0 to 1, that the ``"image"`` or
        ``"nonlinear"`` term earned on the validation rows.
    log_likelihood_ : float
        Of a model without scans, on the scale of the times given.
    nets_ : list of skorch.NeuralNet
        The members, with their `history`.
    weights_ : ndarray of shape (n_members,)
        Their weights in the ensemble.

    Notes
    -----
    An event at time zero is taken to have happened before the smallest positive
    time in training. A patient censored at time zero adds nothing to the likelihood.

    Examples
    --------
    >>> from skdtm import SurvivalCNNRegressor
    >>> from skdtm.datasets import make_glioma_cohort
    >>> cohort = make_glioma_cohort(100, sequences=[], random_state=0)
    >>> model = SurvivalCNNRegressor().fit(cohort.frame[["age"]], cohort.target)
    >>> model.summary().attrs["ratio"]
    'hazard ratio'
    """

    _parameter_constraints: dict[str, Any] = {
        **CONSTRAINTS,
        "loss": [StrOptions({"likelihood", "mse"})],
        "order": [Interval(Integral, 1, 30, closed="both")],
        "conv": [StrOptions({"2d", "3d"})],
    }
    _outcome = "survival"
    _network = TransformationNetwork
    _schedule = Schedule(clip=1.0, averaging=2.0)

    def __init__(
        self,
        image: str | int | Sequence[str | int] | None = None,
        *,
        loss: str = "likelihood",
        distribution: str = "cloglog",
        order: int = 6,
        conv: str = "3d",
        genes: Any = None,
        gene_graph: Any = None,
        penalty: float | str | None = "auto",
        n_imputations: int = 20,
        cross_fit: int = 0,
        image_shape: str | Sequence[int] | dict[str, Any] = "auto",
        mask: str | Callable[..., Any] | None = None,
        normalize: str = "auto",
        align: str | None = None,
        augment: bool | Augment = True,
        backbone: str | nn.Module | Sequence[int] | None = None,
        n_members: int = 1,
        max_epochs: int = 100,
        batch_size: int = 16,
        optimizer: type[torch.optim.Optimizer] = torch.optim.AdamW,
        learning_rate: float = 1e-3,
        patience: int | None = 8,
        validation_fraction: float = 0.2,
        inner_split: str = "rotating",
        warm_start: bool = False,
        callbacks: Sequence[Any] | None = None,
        group: str | None = None,
        missing: dict[str, Any] | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        verbose: int = 1,
        random_state: int | np.random.RandomState | None = None,
        **nested: Any,
    ) -> None:
        self.image = image
        self.loss = loss
        self.distribution = distribution
        self.order = order
        self.conv = conv
        self.genes = genes
        self.gene_graph = gene_graph
        self.penalty = penalty
        self.n_imputations = n_imputations
        self.cross_fit = cross_fit
        self.image_shape = image_shape
        self.mask = mask
        self.normalize = normalize
        self.align = align
        self.augment = augment
        self.backbone = backbone
        self.n_members = n_members
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.inner_split = inner_split
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.group = group
        self.missing = missing
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self._nested = nested

    def predict(self, X: Any) -> np.ndarray:
        """Predict the median survival time (with ``loss="mse"``, the mean).

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Times in the unit of `y`.
        """
        return self._log_time(self._latent(X)).exp().numpy()

    def predict_risk(self, X: Any) -> np.ndarray:
        """Predict a score that is higher for patients expected to die sooner.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Minus the log of the predicted time, so that the scores of different
            models and folds share one scale.
        """
        return -self._log_time(self._latent(X)).numpy()

    @available_if(has_likelihood)
    def predict_survival_function(self, X: Any, times: ArrayLike) -> np.ndarray:
        """Predict the probability of surviving beyond each time.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.
        times : float or array-like of shape (n_times,)
            Times in the unit of `y`, zero or more.

        Returns
        -------
        ndarray of shape (n_rows, n_times)
            The survival curves.
        """
        latent, time = self._latent(X), torch.tensor(check_horizons(times))
        h = latent @ self._basis().values(time).T
        survival = DISTRIBUTIONS[self.distribution].log_sf(h).exp()
        return survival.masked_fill(time == 0, 1).masked_fill(time.isinf(), 0).numpy()

    @available_if(has_likelihood)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predict the central range in which each patient's survival time lies.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.
        coverage : float, default=0.9
            The probability of that range.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and upper ends, in the unit of `y`.
        """
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, got {coverage}.")
        latent = self._latent(X)
        ends = [self._log_time(latent, (1 + side * coverage) / 2) for side in (-1, 1)]
        return torch.stack(ends, dim=1).exp().numpy()

    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute Harrell's C-index.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.
        y : array-like of shape (n_rows,)
            Plain times, or a target made by :func:`skdtm.survival_target`.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        float
            1 for a perfect ranking, 0.5 for chance.
        """
        check_same_order(self._frame(X), y)
        return concordance_index(y, self.predict_risk(X), sample_weight=sample_weight)

    def _basis(self) -> LogTimeBasis:
        return LogTimeBasis(self.order, *self.time_range_)

    def _log_time(self, latent: Tensor, probability: float = 0.5) -> Tensor:
        if self.loss == "mse":
            return math.log(self.time_range_[1]) + nn.functional.logsigmoid(
                latent[:, 0]
            )
        share = torch.tensor(probability, dtype=torch.float64)
        level = DISTRIBUTIONS[self.distribution].quantile(share)
        return self._basis().solve(latent, float(level))

    def _explained(self, rows: Rows, target: Any) -> Explained:
        if target is not None:
            raise DataError(
                f"A survival model explains its predicted time, not {target!r}. Leave "
                "the target out."
            )
        label = "survival time" if self.loss == "mse" else "median survival"
        return lambda latent, _: self._log_time(latent).exp(), [label] * len(rows)

    def _ratio(self) -> Ratio:
        effects = {
            "cloglog": "the event",
            "logistic": "surviving beyond any given time",
            "loglog": "the event, with time running backwards",
        }
        return describe_ratio(self.distribution, "longer survival", effects)

    def _read_target(
        self, y: Any, index: pd.Index, used: Any, first: bool
    ) -> dict[str, np.ndarray]:
        time, event = check_survival(y, index=index, require_event=False)
        if self.loss == "mse" and not event.all():
            raise DataError(
                "loss='mse' needs every time of death, but these patients are "
                f"censored: {listing(index[~event])}. Counting them as deaths, or "
                "dropping them, biases survival downwards. Use loss='likelihood'."
            )
        time, event = time[used], event[used]
        if first:
            self.time_range_ = time_range(*check_survival(join_survival(time, event)))
        if self.loss == "mse":
            targets = {"fraction": time / self.time_range_[1]}
        else:
            targets = self._basis().encode(time, event)
        return {**targets, "stratum": event.astype(np.int64)}

    def _trains_on_the_table(self) -> bool:
        return self.loss == "mse"

    def _frozen(self) -> Frozen | None:
        frozen = super()._frozen()
        if frozen and self.loss == "mse" and not isinstance(self.backbone, nn.Module):
            raise ValueError(f"backbone={self.backbone!r} needs loss='likelihood'.")
        return None if self.loss == "mse" else frozen

    def _linear_terms(self, cohort: TrainingCohort) -> LinearTerms:
        return LinearTerms.of(cohort, self.distribution)

    def _solve(self, cohort: TrainingCohort) -> Any:
        if self.loss == "mse":
            if self.gene_inputs_ is not None:
                raise DataError("genes needs a penalty, and so loss='likelihood'.")
            return None
        if self._fit_linear(cohort):
            return None
        return self.linear_.solve(cohort, self._build_network(), self.n_imputations)

    def _build_network(self, **settings: Any) -> Any:
        def default(channels: int, filters: Sequence[int] = _FILTERS) -> ConvBackbone:
            slices = self.loader_.grid_.shape[2] if self.conv == "2d" else 1
            return ConvBackbone(channels * slices, filters, self.conv)

        n_terms = len(self.encoder_.terms_)
        backbone = build_backbone(self.scans_, self.backbone, default)
        if self.loss == "mse":
            return TimeRegressionNetwork(n_terms, *backbone, **settings)
        return TransformationNetwork(
            self.order + 1, n_terms, self.distribution, *backbone, **settings
        )

    def _start(
        self, network: Any, train: Rows, cohort: TrainingCohort, fresh: bool
    ) -> None:
        if self.loss != "mse":
            self.linear_.start(network, train, cohort, fresh)
        elif fresh:
            weight = train.targets["weight"]
            network.start_at(weight @ train.targets["fraction"] / weight.sum())

    def _recipe(self, recipe: Recipe, cohort: TrainingCohort) -> Recipe:
        likelihood = NegativeLogLikelihood(self.distribution)
        return replace(
            recipe,
            criterion=SquaredError() if self.loss == "mse" else likelihood,
            augment=build_augmenter(self.scans_, self.augment, _TURNS, self._nested),
        )

    def _finish(self, ensemble: Ensemble, cohort: TrainingCohort) -> None:
        if self.loss == "mse":
            if cohort.masks.any():
                ensemble.weigh(cohort.divisions, cohort.masks, cohort.rows)
            return
        self.linear_.settle(ensemble, cohort)
        self._estimate_beside(cohort)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
