"""Deep transformation model for binary and ordinal outcomes."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_curve
from sklearn.utils import Tags
from torch import Tensor, nn

from skdtm._training import Rows
from skdtm._validation import Interval, StrOptions
from skdtm.exceptions import DataError, listing
from skdtm.models._classifier import NetworkClassifier
from skdtm.models._cohort import TrainingCohort
from skdtm.models._labels import class_bases, ordinal_ranks, require_declared
from skdtm.models._scan_mixin import find_column
from skdtm.models._transformation import TransformationModel
from skdtm.models.exact._summary import Ratio, describe_ratio
from skdtm.nn import Augment, TransformationNetwork, interval_log_prob

__all__ = ["DTMClassifier"]


class DTMClassifier(NetworkClassifier, TransformationModel):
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
    cross_fit : int, default=3
        Number of further networks, each trained without one part of the patients,
        that give `summary` valid intervals. Predictions do not depend on them, so 0
        saves their time in a search.
    image_shape : "auto" or tuple of 3 int, default="auto"
        The model's grid, with axes running right, anterior and superior. ``"auto"``
        keeps the native grid up to the voxel count of 128×128×28.
    mask : str or callable, optional
        A column of brain or organ masks, or a segmenter; see `skdtm.io.ScanLoader`.
    normalize : str, default="auto"
        How intensities are scaled; see `skdtm.io.ScanLoader`. ``"auto"`` z-scores
        each intensity scan and leaves masks and probability maps alone.
    augment : bool or skdtm.nn.Augment, default=True
        Random changes to the scans while training. True zooms by up to 3%, shifts
        by up to 10% and turns by up to 10° (masks half as far), and never flips.
    backbone : torch.nn.Module or tuple of int, optional
        A module from scans (n, channels, x, y, z) to features or feature maps, which
        each member copies; or the filters of each block of the default network,
        which are (32, 32, 64, 64).
    n_members : int, default=1
        Size of the ensemble, which is averaged on the scale of theta.
    max_epochs : int, default=100
        Most passes over the training rows.
    batch_size : int, default=16
        Most rows in one training step.
    learning_rate : float, default=0.001
        Step size of AdamW.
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
    device : str, default="auto"
        ``"cpu"``, ``"cuda"`` or ``"cuda:N"``; ``"auto"`` takes a GPU if there is one.
    n_jobs : int, optional
        Number of networks to train at once.
    verbose : int, default=1
        Whether a fit that lasts over five seconds shows its progress.
    random_state : int or RandomState, optional
        Seeds the inner split, the networks and the augmentation.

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
    >>> model = DTMClassifier(image="dwi", max_epochs=2, random_state=0).fit(X, y)
    >>> model.summary().index.tolist()
    ['age', 'sex[M]']
    """

    _parameter_constraints: dict[str, Any] = {
        **TransformationModel._parameter_constraints,
        **NetworkClassifier._parameter_constraints,
        "image_term": [StrOptions({"intercept", "shift"})],
        "nonlinear": [str, list, tuple, None],
        "classes": ["array-like", None],
        "threshold": [
            Interval(Real, 0, 1, closed="neither"),
            StrOptions({"gmean"}),
            None,
        ],
    }
    _structure = (*TransformationModel._structure, "image_term")

    def __init__(
        self,
        image: str | int | Sequence[str | int] | None = None,
        *,
        image_term: str = "intercept",
        nonlinear: str | Sequence[str] | None = None,
        distribution: str = "logistic",
        classes: Sequence[Any] | None = None,
        threshold: float | str | None = None,
        sampler: Any = None,
        genes: Any = None,
        gene_graph: Any = None,
        penalty: float | str | None = "auto",
        n_imputations: int = 20,
        cross_fit: int = 3,
        image_shape: str | Sequence[int] = "auto",
        mask: str | Callable[..., Any] | None = None,
        normalize: str = "auto",
        augment: bool | Augment = True,
        backbone: nn.Module | Sequence[int] | None = None,
        n_members: int = 1,
        max_epochs: int = 100,
        batch_size: int = 16,
        learning_rate: float = 1e-3,
        patience: int | None = 8,
        validation_fraction: float = 0.2,
        inner_split: str = "rotating",
        warm_start: bool = False,
        callbacks: Sequence[Any] | None = None,
        group: str | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        verbose: int = 1,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.image = image
        self.image_term = image_term
        self.nonlinear = nonlinear
        self.distribution = distribution
        self.classes = classes
        self.threshold = threshold
        self.sampler = sampler
        self.genes = genes
        self.gene_graph = gene_graph
        self.penalty = penalty
        self.n_imputations = n_imputations
        self.cross_fit = cross_fit
        self.image_shape = image_shape
        self.mask = mask
        self.normalize = normalize
        self.augment = augment
        self.backbone = backbone
        self.n_members = n_members
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.inner_split = inner_split
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.group = group
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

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

    def _check_target(self, y: Any, index: pd.Index) -> np.ndarray:
        labels = super()._check_target(y, index)
        if self.classes is not None and not isinstance(y, np.ndarray):
            # Only an array can be cross_val_predict's renumbering of the labels.
            require_declared(np.unique(labels), self.classes)
        return labels

    def _fit_target(self, y: np.ndarray, order: list[Any] | None) -> None:
        super()._fit_target(y, order if self.classes is None else list(self.classes))
        labels = self.classes_
        if order is not None and (ordinal_ranks(labels, order) != self.ranks_).any():
            raise DataError(
                f"y is ordered as {listing(order)}, but classes= says otherwise. Leave "
                "classes out, or make the two agree."
            )
        unknown = order is None and self.classes is None and isinstance(labels[0], str)
        if unknown and len(labels) > 2:
            raise DataError(
                f"The order of the classes {listing(labels)} is unknown. Give it, from "
                "lowest to highest, as classes=[...]."
            )

    def _encode_target(self, y: np.ndarray) -> dict[str, np.ndarray]:
        targets, n_classes = super()._encode_target(y), len(self.classes_)
        if self.threshold is not None and n_classes > 2:
            raise DataError(
                f"threshold needs a binary outcome, but y has {n_classes} classes. "
                "Leave it out, or dichotomise y."
            )
        return targets | class_bases(self.ranks_[targets["stratum"]], n_classes)

    def _fit_inputs(self, frame: pd.DataFrame, weight: np.ndarray) -> None:
        names = [self.nonlinear] if isinstance(self.nonlinear, str) else self.nonlinear
        self.nonlinear_columns_ = [find_column(frame, name) for name in names or ()]
        super()._fit_inputs(frame, weight)
        if others := set(self.nonlinear_columns_) - set(self.encoder_.inputs_):
            raise DataError(
                f"nonlinear takes columns of the table, but {listing(sorted(others))} "
                "holds scans or patient IDs. Leave it out of nonlinear."
            )

    def _divide(self, cohort: TrainingCohort, mask: np.ndarray) -> tuple[Rows, Rows]:
        # On new patients alone no refit follows, which would restore the prevalence.
        if self._absent_lessons(cohort):
            return TransformationModel._divide(self, cohort, mask)
        return super()._divide(cohort, mask)

    def _nonlinear_terms(self) -> list[int]:
        columns = enumerate(self.encoder_.columns_)
        return [j for j, name in columns if name in self.nonlinear_columns_]

    def _default_augment(self) -> Augment:
        # Scans that barely move are memorised before the lesion is found. But a mask
        # holds little besides size and place, and large moves would erase the place.
        if self._reads_only_masks():
            return Augment(shift=0.05, rotation=5, probability=1)
        return Augment(shift=0.1, rotation=10, probability=1)

    def _build_network(self) -> TransformationNetwork:
        return TransformationNetwork(
            len(self.classes_) - 1,
            len(self.encoder_.terms_),
            self.distribution,
            *self._build_backbone(),
            image_term=self.image_term,
            nonlinear=self._nonlinear_terms(),
            standardise=not self._reads_only_masks(),
        )

    def _reads_only_masks(self) -> bool:
        """Tell whether the features start from zero, and so grow with the lesion.

        Standardising those would raise faint, noisy features to the strength of size.
        """
        if not self.image_columns_ or isinstance(self.backbone, nn.Module):
            return False
        return not any(scaling.is_intensity for scaling in self.loader_.scalings_)

    def _log_proba(self, latent: Tensor) -> Tensor:
        lower = nn.functional.pad(latent, (1, 0), value=-math.inf)
        upper = nn.functional.pad(latent, (0, 1), value=math.inf)
        return interval_log_prob(lower, upper, self.distribution)[
            :, self.ranks_.tolist()
        ]

    def _ratio(self) -> Ratio:
        scale = self.classes_[self.ranks_.argsort()]
        higher = f"class {scale[-1]}"
        if len(scale) > 2:
            higher = f"a higher class (from {scale[0]} up to {scale[-1]})"
        effects = {
            "logistic": higher,
            "cloglog": f"stopping short of {higher}",
            "loglog": f"{higher}, from the top down",
        }
        return describe_ratio(self.distribution, higher, effects)

    # The threshold

    def _decide(self, proba: np.ndarray) -> np.ndarray:
        if self.threshold_ is None:
            return super()._decide(proba)
        higher = self.ranks_.argmax()
        return np.where(proba[:, higher] >= self.threshold_, higher, 1 - higher)

    def _fit_cohort(self, cohort: TrainingCohort) -> None:
        if self.threshold == "gmean" and self._absent_lessons(cohort):
            threshold: Any = self.threshold_
            super()._fit_cohort(cohort)
            self.threshold_: Any = threshold  # a few new patients cannot choose one
            return
        self.threshold_ = self.threshold
        if self.threshold == "gmean":
            targets = cohort.rows.targets
            positive = targets["stratum"].numpy() == self.ranks_.argmax()
            # A class may be too rare to hold out. For calibrated risks the prevalence
            # maximises sensitivity plus specificity, which is the next best thing.
            self.threshold_ = float(np.average(positive, weights=targets["weight"]))
            exact = not self._has_network() and 1 < positive.sum() < len(positive) - 1
        super()._fit_cohort(cohort)
        if self.threshold == "gmean" and exact:
            self._choose_threshold(self._held_out_latent(cohort), targets)

    def _calibrate(self, latent: Tensor, cohort: TrainingCohort) -> None:
        if self.threshold == "gmean":
            self._choose_threshold(
                latent, cohort.rows.take(self.validation_mask_).targets
            )

    def _held_out_latent(self, cohort: TrainingCohort) -> Tensor:
        """Cross-validate the exact fit, which itself needs no validation rows."""
        folds, table = cohort.split.folds(5), cohort.solver.design
        latent = table.new_zeros(len(table), 1)
        for fold in np.unique(folds) if folds.any() else ():
            train = cohort.rows.take(folds != fold)
            fit = cohort.solver.take(folds != fold).fit(train.targets)
            held_out = torch.tensor(folds == fold)
            latent[held_out] = fit.theta - table[held_out] @ fit.beta[:, None]
        return latent

    def _choose_threshold(self, latent: Tensor, targets: dict[str, Tensor]) -> None:
        higher = self.ranks_.argmax()
        positive = targets["stratum"].numpy() == higher
        if positive.all() or not positive.any():
            return
        risk = self._log_proba(latent)[:, higher].exp().numpy()
        fpr, tpr, cuts = roc_curve(
            positive, risk, sample_weight=targets["weight"], drop_intermediate=False
        )
        best = 1 + np.argmax((tpr * (1 - fpr))[1:])
        # Any cut down to the next lower risk does as well, so take the middle.
        self.threshold_ = float(cuts[best : best + 2].mean())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # scikit-learn's three test blobs have no order for an ordinal model to use.
        tags.classifier_tags.poor_score = True
        tags.classifier_tags.multi_class = self.threshold is None
        return tags
