"""Deep transformation model for a continuous outcome."""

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
from torch import Tensor, nn

from skdtm._training import Recipe, Rows
from skdtm._validation import Interval, StrOptions
from skdtm.exceptions import DataError, listing
from skdtm.models._base import Explained, NetworkEstimator
from skdtm.models._cohort import TrainingCohort
from skdtm.models._ensemble import Ensemble
from skdtm.models.dtm._hooks import DTMHooks
from skdtm.models.dtm._scale import OutcomeScale, check_measurements
from skdtm.models.dtm._spread import cross_validated_spread, held_out_spread, widen
from skdtm.models.exact._summary import Ratio, describe_ratio
from skdtm.nn import (
    Augment,
    NegativeLogLikelihood,
    TransformationNetwork,
    log_likelihood,
)
from skdtm.preprocessing import check_same_order, require_target

__all__ = ["DTMRegressor"]


class DTMRegressor(RegressorMixin, DTMHooks, NetworkEstimator):
    """Deep transformation model for a measured outcome, such as age or a test score.

    ``P(Y <= y) = F(h(y) - network(scan) - x @ beta)``, where h increases smoothly and
    takes up any skew. A positive coefficient raises the outcome, and by default is the
    log odds ratio of exceeding any given value. Without scans or `nonlinear` columns
    the model is fitted exactly, and the training settings are unused.

    Parameters
    ----------
    image : str, int or list of these, optional
        The column of scans, or several as channels. All other columns are the table.
    image_term : {"shift", "intercept"}, default="shift"
        Whether the scan only moves a patient's distribution, or also reshapes it.
    nonlinear : str or list of str, optional
        Columns that shift through a small perceptron, and so have no odds ratio.
    distribution : {"logistic", "normal", "cloglog", "loglog"}, default="logistic"
        The distribution F.
    order : int, default=6
        Degree of h, a Bernstein polynomial; at most 30, and less with few values
        or under 15 patients a degree. Order 1 with ``"normal"`` is least squares, or
        with bounds a tobit.
    bounds : "auto", tuple of two floats or None, default="auto"
        The floor and ceiling of the scale, such as ``(0, 30)`` or ``(0, None)``. A
        patient who is there might have lain beyond, and predictions stay within.
        ``"auto"`` takes the lowest or highest outcome for one if a twentieth of the
        patients, and at least five, share it; and zero for the floor of an amount that
        crowds towards it.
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
        The model's grid, with axes running right, anterior and superior. ``"auto"``
        keeps the native grid up to the voxel count of 128×128×28.
        With a frozen backbone each column has its own, which a dict can give.
    mask : str or callable, optional
        A column of brain or organ masks, or a segmenter; see `skdtm.io.ScanLoader`.
    normalize : str, default="auto"
        How intensities are scaled; see `skdtm.io.ScanLoader`. ``"auto"`` z-scores
        each intensity scan and leaves masks and probability maps alone.
    align : {"mni", "rigid"}, optional
        Register each patient's scans to the MNI152 template, and drop what lies
        outside the brain. ``"rigid"`` keeps the head's size.
    augment : bool or skdtm.nn.Augment, default=True
        Random changes to the scans while training. True zooms by up to 3%, shifts
        by up to 10% and turns by up to 10° (masks half as far), and never flips.
    backbone : {"fixed", "dinov2"}, torch.nn.Module or tuple of int, optional
        By default the paper's network, whose blocks have the filters
        (32, 32, 64, 64). A module maps scans (n, channels, x, y, z) to features
        or feature maps. ``"fixed"``, ``"dinov2"`` or its folder, a 2D module and one
        whose weights are all frozen are not trained: the model is fitted exactly on
        their features, in seconds, and the training settings are unused.
    n_members : int, default=1
        Size of the ensemble, which is averaged on the scale of h.
    max_epochs : int, default=100
        Most passes over the training rows.
    batch_size : int, default=16
        Most rows in one training step.
    optimizer : torch.optim.Optimizer class, default=AdamW
        Its own settings go by ``optimizer__*``.
    learning_rate : float, default=0.001
        Step size of the optimizer.
    patience : int or None, default=8
        Stop after this many epochs without a lower validation loss. The best
        epoch's weights are kept either way.
    validation_fraction : float, default=0.2
        Share of the patients held out to stop training, and to measure `spread_`.
    inner_split : {"rotating", "shared"}, default="rotating"
        Whether each member holds out other patients, and all count equally, or they
        share the patients on whom their weights then minimise the loss.
    warm_start : bool, default=False
        Continue from the fitted networks, keeping classes and preprocessing.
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
    bounds_ : tuple of two floats
        The floor and the ceiling; infinite where there is none.
    spread_ : float
        The factor by which each patient's distribution is widened on the scale of h,
        so that it fits held-out patients.
    feature_importances_ : ndarray of shape (n_features_in_,)
        How far each column of X moves the shift, as shares of one.
    penalty_ : dict of str to float
        The ridge penalty of each block: ``"table"``, ``"genes"`` or ``"graph"``.
    network_weights_ : dict of str to float
        The share of its trained size, from 0 to 1, that the ``"image"`` or
        ``"nonlinear"`` term earned on the validation rows.
    log_likelihood_ : float
        The maximised log-likelihood; only for a model without a network.
    nets_ : list of skorch.NeuralNet
        The members, each with its `module_` and `history`.
    weights_ : ndarray of shape (n_members,)
        The members' weights; see `inner_split`.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    Notes
    -----
    Outcomes in equal steps, such as whole points, count as rounded. In the fit, an
    outlier counts only as lying far out: for a normal outcome, beyond 5.6 standard
    deviations. Outside the central five sixths of the outcomes, h is a line.

    Examples
    --------
    >>> from skdtm import DTMRegressor
    >>> from skdtm.datasets import make_stroke_cohort
    >>> cohort = make_stroke_cohort(80, shape=(12, 12, 8), random_state=0).frame
    >>> X = cohort[["age", "sex"]]
    >>> model = DTMRegressor(bounds=(0, 42)).fit(X, cohort["nihss"])
    >>> model.predict_interval(X[:3]).shape
    (3, 2)
    """

    _parameter_constraints: dict[str, Any] = {
        **DTMHooks._parameter_constraints,
        "order": [Interval(Integral, 1, 30, closed="both")],
        "bounds": [StrOptions({"auto"}), tuple, list, None],
    }
    _outcome = "continuous"
    scale_: OutcomeScale

    def __init__(
        self,
        image: str | int | Sequence[str | int] | None = None,
        *,
        image_term: str = "shift",
        nonlinear: str | Sequence[str] | None = None,
        distribution: str = "logistic",
        order: int = 6,
        bounds: str | Sequence[float | None] | None = "auto",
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
        self.image_term = image_term
        self.nonlinear = nonlinear
        self.distribution = distribution
        self.order = order
        self.bounds = bounds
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
        """Predict the expected outcome.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The mean of each patient's distribution.
        """
        return self._mean(self._latent(X)).numpy()

    def predict_quantile(self, X: Any, quantile: float = 0.5) -> np.ndarray:
        """Predict a quantile of the outcome, by default its median.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.
        quantile : float, default=0.5
            The probability of this outcome or a lower one.

        Returns
        -------
        ndarray of shape (n_rows,)
            Values in the unit of `y`, and in its steps if it has any.
        """
        if not 0 < quantile < 1:
            raise ValueError(f"quantile must lie between 0 and 1, got {quantile}.")
        return self._quantiles(X, quantile)[:, 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predict the central range in which each patient's outcome lies.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.
        coverage : float, default=0.9
            The probability of that range, with its ends. An outcome with steps or
            bounds lies there somewhat more often.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and upper ends, in the unit of `y`.
        """
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, got {coverage}.")
        return self._quantiles(X, (1 - coverage) / 2, (1 + coverage) / 2)

    def predict_cdf(self, X: Any, values: ArrayLike) -> np.ndarray:
        """Predict the probability of each value or a lower one.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.
        values : float or array-like of shape (n_values,)
            Outcomes in the unit of `y`.

        Returns
        -------
        ndarray of shape (n_rows, n_values)
            P(Y <= value).
        """
        latent, y = self._widen(self._latent(X)), np.ravel(values).astype(float)
        return self.scale_.cdf(latent, torch.tensor(y), self.distribution).numpy()

    def log_likelihood(self, X: Any, y: ArrayLike) -> np.ndarray:
        """Compute each patient's log density, under the distribution predicted.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.
        y : array-like of shape (n_rows,)
            Their outcomes.

        Returns
        -------
        ndarray of shape (n_rows,)
            The log of the probability per unit of `y`; at a floor or ceiling, of the
            probability of lying there.
        """
        frame = self._frame(X)
        y = check_measurements(require_target("DTMRegressor", frame, y), frame.index)
        latent, scale = self._widen(self._latent(X)), self.scale_
        found = log_likelihood(latent, scale.encode(y), self.distribution).numpy()
        inside = (scale.floor < y) & (y < scale.ceiling)
        return found - inside * math.log(scale.step or 1)

    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute R², the share of the outcome's variance that `predict` explains.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.
        y : array-like of shape (n_rows,)
            Their outcomes.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        float
            1 for perfect predictions, 0 for the mean of `y`.
        """
        check_same_order(self._frame(X), y)
        return super().score(X, y, sample_weight)

    @property
    def bounds_(self) -> tuple[float, float]:
        """The floor and the ceiling of the outcome."""
        return self.scale_.floor, self.scale_.ceiling

    def _widen(self, latent: Tensor) -> Tensor:
        return widen(latent, self.spread_, self.distribution)

    def _mean(self, latent: Tensor) -> Tensor:
        # Differences between neighbouring values of h need double precision.
        mean = self.scale_.mean(self._widen(latent.double()), self.distribution)
        return mean.to(latent)

    def _quantiles(self, X: Any, *shares: float) -> np.ndarray:
        latent = self._widen(self._latent(X))
        found = [self.scale_.quantile(latent, x, self.distribution) for x in shares]
        return torch.stack(found, dim=1).numpy()

    def _explained(self, rows: Rows, target: Any) -> Explained:
        if target is not None:
            raise DataError(
                f"A regressor explains its predicted value, not {target!r}. Leave the "
                "target out."
            )
        return lambda latent, _: self._mean(latent), ["predicted value"] * len(rows)

    def _ratio(self) -> Ratio:
        effects = {
            "logistic": "exceeding any given value",
            "cloglog": "stopping short of a higher value",
            "loglog": "a higher value, from the top down",
        }
        return describe_ratio(self.distribution, "higher values", effects)

    def _read_target(
        self, y: Any, index: pd.Index, used: Any, first: bool
    ) -> dict[str, np.ndarray]:
        value = check_measurements(y, index)[used]
        # As in survival, a stratum of one marks an outcome that was observed.
        return {"value": value, "stratum": np.ones(len(value), np.int64)}

    def _cohort(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, first: bool
    ) -> TrainingCohort:
        """Add the outcome's bases, whose scale depends on weights and patients."""
        cohort = super()._cohort(X, y, sample_weight, groups, first)
        value, weight = (cohort.rows.targets[x].numpy() for x in ("value", "weight"))
        if first:
            units = cohort.patients.units
            self.scale_ = OutcomeScale.of(value, weight, units, self.order, self.bounds)
            self.spread_ = 1.0
        floor, ceiling = self.bounds_
        if (
            self.bounds != "auto"
            and (beyond := value.clip(floor, ceiling) != value).any()
        ):
            raise DataError(
                f"The outcome y lies outside bounds=({floor:g}, {ceiling:g}) for "
                f"{listing(cohort.frame.index[beyond])}, such as {value[beyond][0]:g}. "
                "Correct those cells, leave the patients out, or widen the bounds."
            )
        cohort.rows.targets.update(self.scale_.encode(value, robust=True))
        return cohort

    def _n_coefficients(self) -> int:
        return self.scale_.order + 1

    def _solve(self, cohort: TrainingCohort) -> TransformationNetwork | None:
        if self._fit_linear(cohort):
            return None
        if not cohort.n_absent:
            self.spread_ = cross_validated_spread(cohort, self.distribution)
        return self.linear_.solve(cohort, self._build_network(), self.n_imputations)

    def _recipe(self, recipe: Recipe, cohort: TrainingCohort) -> Recipe:
        criterion = NegativeLogLikelihood(self.distribution)
        return replace(recipe, criterion=criterion, augment=self._augmentation())

    def _finish(self, ensemble: Ensemble, cohort: TrainingCohort) -> None:
        before = self.linear_.settle(ensemble, cohort)
        if before is not None and not cohort.n_absent:
            # The last refit has seen these rows too, and made up part of the spread.
            rows = cohort.held_out
            after = ensemble.latent(cohort.rows.take(rows))
            steeper = float(after.diff().sum() / before.diff().sum())
            spread = held_out_spread(before, cohort, rows, self.distribution)
            self.spread_ = max(spread * steeper, 1.0)
        self._estimate_beside(cohort)
