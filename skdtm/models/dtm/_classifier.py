"""Deep transformation model for binary and ordinal outcomes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Tags
from torch import Tensor, nn

from skdtm._training import Recipe
from skdtm._validation import Interval, StrOptions
from skdtm.exceptions import DataError, listing
from skdtm.models._classifier import NetworkClassifier
from skdtm.models._cohort import TrainingCohort
from skdtm.models._ensemble import Ensemble
from skdtm.models._labels import (
    class_bases,
    ordinal_ranks,
    require_declared,
    words_behind,
)
from skdtm.models.dtm._hooks import DTMHooks
from skdtm.models.dtm._threshold import cross_validated_latent, gmean_threshold
from skdtm.models.exact._summary import Ratio, describe_ratio
from skdtm.nn import Augment, TransformationNetwork, interval_log_prob
from skdtm.preprocessing import declared_order

__all__ = ["DTMClassifier"]


class DTMClassifier(DTMHooks, NetworkClassifier):
    """Deep transformation model for a binary or ordinal outcome.

    ``P(Y <= k) = F(theta_k(scan) - x @ beta)``: a network reads the scans, while each
    column of the table keeps a coefficient that can be read as a log odds ratio. A
    positive coefficient favours higher classes. Without scans or `nonlinear` columns,
    this is logistic or proportional-odds regression.

    Parameters
    ----------
    image : str, int or list of these, optional
        The column of scans, or several as channels. All other columns are the table.
    image_term : {"intercept", "shift"}, default="intercept"
        Whether the scan moves each cut-point separately, or all of them together.
        The two coincide for a binary outcome.
    nonlinear : str or list of str, optional
        Columns that shift through a small perceptron, and so have no odds ratio.
    distribution : {"logistic", "normal", "cloglog", "loglog"}, default="logistic"
        The distribution F.
    classes : list, optional
        The labels from lowest to highest. By default the order of an ordered
        Categorical, or else that of the numbers.
    threshold : float or "gmean", optional
        For a binary outcome, the probability of the higher class from which
        `predict` gives it. ``"gmean"`` maximises sensitivity times specificity on
        held-out training rows. By default `predict` gives the most probable class.
    criterion : torch.nn.Module or its class, optional
        The network's loss on logits and class numbers, such as `skdtm.nn.KLFocalLoss`.
        By default cross-entropy, which is the likelihood.
    class_weight : "balanced" or dict, optional
        Weight of each class in that loss, and in the choice that `predict` makes.
        Probabilities keep the true prevalence.
    sampler : imbalanced-learn sampler, optional
        Resamples the network's training rows, after the inner split. The linear terms
        are fitted to the real rows, so probabilities keep the true prevalence.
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
        Size of the ensemble, which is averaged on the scale of theta.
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
        Share of the patients held out to stop training.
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
        skorch's settings: ``optimizer__*``, ``module__*``, ``callbacks__NAME__*``,
        ``criterion__*`` and ``augment__*``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted; the columns of `predict_proba` follow them.
    ranks_ : ndarray of shape (n_classes,)
        The place of each label on the outcome's scale.
    coef_ : ndarray of shape (n_terms,)
        The beta that predictions use, in the user's units: the members' weighted mean.
    feature_importances_ : ndarray of shape (n_features_in_,)
        How far each column of X moves the shift, as shares of one.
    penalty_ : dict of str to float
        The ridge penalty of each block: ``"table"``, ``"genes"`` or ``"graph"``.
    network_weights_ : dict of str to float
        The share of its trained size, from 0 to 1, that the ``"image"`` or
        ``"nonlinear"`` term earned on the validation rows.
    log_likelihood_ : float
        The maximised log-likelihood; only for a model without a network.
    threshold_ : float or None
        The threshold that `predict` applies.
    nets_ : list of skorch.NeuralNet
        The members, each with its `module_` and `history`.
    weights_ : ndarray of shape (n_members,)
        The members' weights; see `inner_split`.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    References
    ----------
    .. [1] "Explainability in multimodal deep transformation models for stroke outcome
       prediction", MICCAI 2026.

    Examples
    --------
    >>> from skdtm import DTMClassifier
    >>> from skdtm.datasets import make_stroke_cohort
    >>> cohort = make_stroke_cohort(60, shape=(12, 12, 8), random_state=0).frame
    >>> X, y = cohort[["dwi", "age", "sex"]], cohort["poor_outcome"]
    >>> model = DTMClassifier(image="dwi", backbone="fixed").fit(X, y)
    >>> model.summary().index.tolist()
    ['age', 'sex[M]']
    """

    _parameter_constraints: dict[str, Any] = {
        **DTMHooks._parameter_constraints,
        "classes": ["array-like", None],
        "threshold": [
            Interval(Real, 0, 1, closed="neither"),
            StrOptions({"gmean"}),
            None,
        ],
    }
    _outcome = "ordinal"

    def __init__(
        self,
        image: str | int | Sequence[str | int] | None = None,
        *,
        image_term: str = "intercept",
        nonlinear: str | Sequence[str] | None = None,
        distribution: str = "logistic",
        classes: Sequence[Any] | None = None,
        threshold: float | str | None = None,
        criterion: Any = None,
        class_weight: str | dict[Any, float] | None = None,
        sampler: Any = None,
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
        self.classes = classes
        self.threshold = threshold
        self.criterion = criterion
        self.class_weight = class_weight
        self.sampler = sampler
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

    def predict_cdf(self, X: Any) -> np.ndarray:
        """Predict the probability of each class or a lower one.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            P(Y <= k), from the lowest class on the outcome's scale to the highest.
        """
        proba = self.predict_proba(X)[:, np.argsort(self.ranks_)]
        cumulative = proba.cumsum(axis=1)
        return cumulative / cumulative[:, -1:]

    def _read_target(
        self, y: Any, index: pd.Index, used: Any, first: bool
    ) -> dict[str, np.ndarray]:
        targets = super()._read_target(y, index, used, first)
        n_classes = len(self.classes_)
        if self.threshold is not None and n_classes > 2:
            raise DataError(
                f"threshold needs a binary outcome, but y has {n_classes} classes. "
                "Leave it out, or dichotomise y."
            )
        return targets | class_bases(self.ranks_[targets["stratum"]], n_classes)

    def _rank(self, y: Any) -> np.ndarray:
        labels, order = self.classes_, declared_order(y)
        if self.classes is None:
            words = words_behind(labels)
            if order is None and isinstance(words[0], str) and len(labels) > 2:
                raise DataError(
                    f"The order of the classes {listing(words)} is unknown. Give it, "
                    "from lowest to highest, as classes=[...]."
                )
            return ordinal_ranks(labels, order)
        if not isinstance(y, np.ndarray):
            # Only an array can be cross_val_predict's renumbering of the labels.
            require_declared(labels, self.classes)
        ranks = ordinal_ranks(labels, list(self.classes))
        if order is not None and (ordinal_ranks(labels, order) != ranks).any():
            raise DataError(
                f"y is ordered as {listing(order)}, but classes= says otherwise. Leave "
                "classes out, or make the two agree."
            )
        return ranks

    def _n_coefficients(self) -> int:
        return len(self.classes_) - 1

    def _solve(self, cohort: TrainingCohort) -> TransformationNetwork | None:
        trains = self._fit_linear(cohort)
        self._weigh_classes(cohort)
        if trains:
            # What class weights add to the logits, the network need not learn.
            known = torch.tensor(self.class_weight_).clamp(min=1e-12).log()
            cohort.rows.targets["known_logits"] = known.expand(len(cohort.rows), -1)
            return None
        self._choose_threshold(cohort, None)
        return self.linear_.solve(cohort, self._build_network(), self.n_imputations)

    def _samples(self, cohort: TrainingCohort) -> bool:
        # On other patients no refit follows, which would undo a sampler's prevalence.
        return not cohort.n_absent

    def _recipe(self, recipe: Recipe, cohort: TrainingCohort) -> Recipe:
        link = partial(_log_proba, distribution=self.distribution, ranks=self.ranks_)
        recipe = super()._recipe(recipe, cohort)
        return replace(recipe, link=link, augment=self._augmentation())

    def _finish(self, ensemble: Ensemble, cohort: TrainingCohort) -> None:
        # A focal loss leaves the network far less sure than it may be.
        most = 1 if self.criterion is None else 3
        self._choose_threshold(cohort, self.linear_.settle(ensemble, cohort, most))
        self._estimate_beside(cohort)

    def _choose_threshold(
        self, cohort: TrainingCohort, held_out: Tensor | None
    ) -> None:
        """Set `threshold_`, from the validation rows' latents if there are any."""
        if self.threshold != "gmean":
            self.threshold_: Any = self.threshold
        elif not (cohort.n_absent and self.threshold_):  # a few more cannot choose one
            higher, rows = int(self.ranks_.argmax()), cohort.held_out
            if not len(cohort.masks):
                held_out, rows = cross_validated_latent(cohort)
            risk = (
                None if held_out is None else self._log_proba(held_out)[:, higher].exp()
            )
            self.threshold_ = gmean_threshold(cohort, higher, risk, rows)

    def _log_proba(self, latent: Tensor) -> Tensor:
        return _log_proba(latent, self.distribution, self.ranks_)

    def _decide(self, proba: np.ndarray) -> np.ndarray:
        if self.threshold_ is None:
            return super()._decide(proba)
        higher = self.ranks_.argmax()
        return np.where(proba[:, higher] >= self.threshold_, higher, 1 - higher)

    def _ratio(self) -> Ratio:
        scale = self.classes_[self.ranks_.argsort()]
        # `skdtm fit` notes the cut, such as "mrs > 2", that class 1 stands for.
        higher = getattr(self, "event_", f"class {scale[-1]}")
        if len(scale) > 2:
            higher = f"a higher class (from {scale[0]} up to {scale[-1]})"
        effects = {
            "logistic": higher,
            "cloglog": f"stopping short of {higher}",
            "loglog": f"{higher}, from the top down",
        }
        return describe_ratio(self.distribution, higher, effects)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # scikit-learn's three test blobs have no order for an ordinal model to use.
        tags.classifier_tags.poor_score = True
        tags.classifier_tags.multi_class = self.threshold is None
        return tags


def _log_proba(latent: Tensor, distribution: str, ranks: np.ndarray) -> Tensor:
    lower = nn.functional.pad(latent, (1, 0), value=-math.inf)
    upper = nn.functional.pad(latent, (0, 1), value=math.inf)
    return interval_log_prob(lower, upper, distribution)[:, ranks.tolist()]
