"""A classifier that fuses scans, clinical columns and genes."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted, check_scalar
from torch import nn

from skdtm._training import Recipe, Rows, Schedule, seeded
from skdtm._validation import Interval, StrOptions, validate_params
from skdtm.exceptions import DataError
from skdtm.io import GeneGraph
from skdtm.models._calibration import Calibration
from skdtm.models._classifier import NetworkClassifier
from skdtm.models._cohort import TrainingCohort
from skdtm.models._ensemble import Ensemble
from skdtm.models._parameters import CONSTRAINTS, WEIGHT
from skdtm.models._scan_network import build_augmenter, build_backbone
from skdtm.models._scans import ScanInputs
from skdtm.models.frozen._backbone import Frozen
from skdtm.models.fusion._elastic_net import N_FOLDS
from skdtm.models.fusion._frozen import fit_one_against_rest
from skdtm.models.fusion._modalities import build_encoders, find_times, with_modalities
from skdtm.models.fusion._start import (
    fit_linear_parts,
    known_labels,
    start_linear,
    temper,
)
from skdtm.models.fusion._uncertainty import Uncertainty
from skdtm.nn import (
    FUSIONS,
    N_FACTORS,
    Augment,
    ConvBackbone,
    FusionNetwork,
    ScanEncoder,
    correlation,
)
from skdtm.preprocessing import TableEncoder

__all__ = ["MultimodalFusionClassifier"]

_VIT_VOXELS = 32**3  # a patch is then 8 voxels a side


class MultimodalFusionClassifier(NetworkClassifier):
    """Classify from any subset of scans, clinical columns and genes.

    A Vision Transformer, a tabular transformer and a graph convolutional network
    meet in cross-modal attention with sigmoid gates. Beside each encoder runs a
    penalised linear model, and training starts from their joint prediction. A
    patient may lack any modality: leave those cells empty.

    Parameters
    ----------
    image : str, int or list of these, optional
        The column of scans, or several as channels.
    genes : list of str, callable or dict, optional
        The gene columns, or a selector such as ``make_column_selector("_rna$")``.
        ``EGFR_rna`` and ``EGFR_cnv`` are two values of the gene EGFR; for other
        names give ``{column: (gene, kind)}``. All remaining columns are clinical.
    gene_graph : GeneGraph, path, edge list or sparse matrix, optional
        Links between genes; a path goes through `skdtm.io.read_gene_graph`. An edge
        list has rows (gene, gene[, weight]). A matrix follows the order in which the
        genes first appear. A pickled model holds the matched graph in its place.
    confounders : str or list of str, optional
        Columns, such as the site, whose link to the outcome the model must not
        exploit through any input. They are no features, and prediction needs none.
    times : dict of str to str, optional
        For each clinical column that is a repeated measurement, the numeric column
        that says when it was taken.
    fusion : {"gated", "attention", "early", "late"}, default="gated"
        The full fusion layer, or a baseline: attention without gates, a perceptron
        on the concatenated modalities, or the sum of each modality's own logits.
    shortcuts : bool, default=True
        Whether to fit the linear models. Without them the encoders start from nothing.
    width : int, default=16
        Length of a token, and of the shared representation; an even number.
    dropout : float, default=0.2
        Dropout before and after the fusion layer; `predict_uncertainty` samples the
        latter.
    alignment_weight : float, default=0.3
        Weight of the distance between the modalities' explanation vectors.
    causal_weight : float, default=0.4
        Weight of the change in prediction when non-causal factors are swapped.
    acyclicity_weight : float, default=0.2
        First multiplier of the causal graph's acyclicity constraint. As for the
        other two weights, zero switches the term off.
    balance_classes : bool, default=True
        Without `class_weight`, weigh each class equally in the loss.
    criterion : torch.nn.Module or its class, optional
        The network's loss on logits and class numbers, such as `skdtm.nn.KLFocalLoss`.
        By default cross-entropy.
    class_weight : "balanced" or dict, optional
        Weight of each class in that loss, and in the choice that `predict` makes.
        Probabilities keep the true prevalence.
    sampler : imbalanced-learn sampler, optional
        Resamples the network's training rows, after the inner split. Probabilities
        keep the true prevalence.
    calibrate : bool, default=True
        Rescale and shift the logits on the validation rows.
    image_shape : "auto", tuple of int or dict, default="auto"
        The model's grid, with axes running right, anterior and superior. For the
        Vision Transformer, ``"auto"`` keeps the native grid up to 32³ voxels.
        With a frozen backbone each column has its own, which a dict can give.
    mask : str or callable, optional
        A column of brain or organ masks, or a segmenter; see `skdtm.io.ScanLoader`.
    normalize : str, default="auto"
        How intensities are scaled; see `skdtm.io.ScanLoader`.
    align : {"mni", "rigid"}, optional
        Register each patient's scans to the MNI152 template, and drop what lies
        outside the brain. ``"rigid"`` keeps the head's size.
    augment : bool or skdtm.nn.Augment, default=True
        Random zoom, shift and rotation of the scans while training.
    backbone : str, tuple of int or torch.nn.Module, default="vit"
        The scans' encoder: ``"vit"``, the Vision Transformer with its shortcut;
        ``"cnn"``, or a CNN with these filters; or any module that gives features.
        With a frozen backbone as in `DTMClassifier`, such as ``"fixed"`` or
        ``"dinov2"``, a penalised fit on its features is the scans' shortcut.
    n_members : int, default=1
        Size of the ensemble, whose logits are averaged.
    max_epochs : int, default=30
        Most passes over the training rows, and the length of the cosine schedule.
    batch_size : int, default=32
        Most rows in one training step.
    optimizer : torch.optim.Optimizer class, default=AdamW
        Its own settings go by ``optimizer__*``.
    learning_rate : float, default=0.003
        Peak step size of the optimizer.
    patience : int or None, default=8
        Stop after this many epochs without a lower validation loss. The best
        weights are kept either way, even if they are those of the start.
    validation_fraction : float, default=0.2
        Share of the patients held out from the network, to stop and recalibrate it.
    warm_start : bool, default=False
        Continue from the fitted networks, keeping classes and preprocessing. The
        shortcuts are fitted again if the earlier rows come first.
    callbacks : list, optional
        skorch callbacks, copied for each network.
    group : str, optional
        A column of patient IDs. It is no feature: it keeps a patient's rows on one
        side of every inner split.
    missing : dict of str to list, optional
        By column, the codes that stand for a missing value, such as 99.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"`` or ``"cuda:N"``; ``"auto"`` takes a GPU if there is one.
    n_jobs : int, optional
        Number of networks to train at once.
    verbose : int, default=1
        Whether a fit that lasts over five seconds shows its progress.
    random_state : int or RandomState, optional
        Seeds the inner splits, the networks and the augmentation.
    **nested : dict
        skorch's settings: ``optimizer__*``, ``module__*``, ``callbacks__NAME__*``,
        ``criterion__*`` and ``augment__*``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted; the columns of `predict_proba` follow them.
    modalities_ : list of str
        Those of ``"scan"``, ``"clinical"`` and ``"genes"`` that the model reads.
    gene_graph_ : GeneGraph
        The graph over the genes that have a column.
    unmatched_genes_ : list of str
        Genes with a column that `gene_graph` lacks. They are used without edges.
    unmeasured_genes_ : list of str
        Genes of `gene_graph` without a column. They and their edges are left out.
    nets_ : list of skorch.NeuralNet
        The members. Each `history` logs ``task_loss``, ``alignment_loss``,
        ``causal_loss`` and ``acyclicity_loss``, weights included.
    weights_ : ndarray of shape (n_members,)
        The members' weights, which minimise the validation loss.
    feature_importances_ : ndarray of shape (n_features_in_,)
        How far each column of X moves the logits, as shares of one.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    References
    ----------
    .. [1] T. S. Any and others, "IMPACT-X: a causally-grounded interpretable
       multimodal deep learning framework", IJLTEMAS 15(6), 2026.

    Examples
    --------
    >>> from skdtm import MultimodalFusionClassifier
    >>> from skdtm.datasets import make_multimodal_cohort
    >>> cohort = make_multimodal_cohort(60, shape=(8, 8, 8), random_state=0)
    >>> X, y = cohort.frame.drop(columns="outcome"), cohort.frame["outcome"]
    >>> model = MultimodalFusionClassifier(
    ...     "scan", genes=cohort.genes, gene_graph=cohort.gene_graph,
    ...     confounders=["site"], random_state=0,
    ... ).fit(X, y)
    >>> list(model.gate_values(X))
    ['scan', 'clinical', 'genes']
    """

    _parameter_constraints: dict[str, Any] = {
        **CONSTRAINTS,
        "confounders": [str, "array-like", None],
        "times": [dict, None],
        "fusion": [StrOptions(set(FUSIONS))],
        "shortcuts": ["boolean"],
        "width": [Interval(Integral, 2, None, closed="left")],
        "dropout": [Interval(Real, 0, 1, closed="left")],
        "alignment_weight": WEIGHT,
        "causal_weight": WEIGHT,
        "acyclicity_weight": WEIGHT,
        "balance_classes": ["boolean"],
        "backbone": [str, PathLike, nn.Module, list, tuple],
    }
    _network = FusionNetwork
    _schedule = Schedule(clip=1.0, cosine=True, keep_start=True, autocast=True)

    def __init__(
        self,
        image: str | int | Sequence[str | int] | None = None,
        *,
        genes: Any = None,
        gene_graph: Any = None,
        confounders: str | Sequence[str] | None = None,
        times: Mapping[str, str] | None = None,
        fusion: str = "gated",
        shortcuts: bool = True,
        width: int = 16,
        dropout: float = 0.2,
        alignment_weight: float = 0.3,
        causal_weight: float = 0.4,
        acyclicity_weight: float = 0.2,
        balance_classes: bool = True,
        criterion: Any = None,
        class_weight: str | dict[Any, float] | None = None,
        sampler: Any = None,
        calibrate: bool = True,
        image_shape: str | Sequence[int] | dict[str, Any] = "auto",
        mask: str | Callable[..., Any] | None = None,
        normalize: str = "auto",
        align: str | None = None,
        augment: bool | Augment = True,
        backbone: str | nn.Module | Sequence[int] = "vit",
        n_members: int = 1,
        max_epochs: int = 30,
        batch_size: int = 32,
        optimizer: type[torch.optim.Optimizer] = torch.optim.AdamW,
        learning_rate: float = 3e-3,
        patience: int | None = 8,
        validation_fraction: float = 0.2,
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
        self.genes = genes
        self.gene_graph = gene_graph
        self.confounders = confounders
        self.times = times
        self.fusion = fusion
        self.shortcuts = shortcuts
        self.width = width
        self.dropout = dropout
        self.alignment_weight = alignment_weight
        self.causal_weight = causal_weight
        self.acyclicity_weight = acyclicity_weight
        self.balance_classes = balance_classes
        self.criterion = criterion
        self.class_weight = class_weight
        self.sampler = sampler
        self.calibrate = calibrate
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
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.group = group
        self.missing = missing
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self._nested = nested

    @validate_params(
        {
            "n_passes": [Interval(Integral, 2, None, closed="left")],
            "seed": [Interval(Integral, 0, None, closed="left")],
        },
        prefer_skip_nested_validation=True,
    )
    def predict_uncertainty(
        self, X: Any, n_passes: int = 50, seed: int = 0
    ) -> Uncertainty:
        """Estimate the uncertainty of each prediction by Monte Carlo dropout.

        Each pass drops units of the fused representation, and moves the shortcuts as
        far as they vary between training folds. The members' passes are pooled.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.
        n_passes : int, default=50
            Passes through each member. The encoders run only once.
        seed : int, default=0
            Seeds the passes, which are the same for every patient.

        Returns
        -------
        Uncertainty
            The single passes, their mean and variance, the confidence, the epistemic
            and aleatoric parts, and `refer`.
        """
        frame = self._frame(X)
        rows = self._rows(frame)
        logits = self._ensemble().map(
            rows, lambda net, batch: net.sample(batch, n_passes, seed).transpose(0, 1)
        )
        passes = logits.transpose(1, 2).flatten(0, 1)
        proba = self._log_proba(passes.flatten(0, 1)).exp().view(passes.shape)
        weights = np.repeat(self.weights_, n_passes) / n_passes
        return Uncertainty.from_passes(
            proba.numpy(), weights, frame.index, self.classes_
        )

    def gate_values(self, X: Any) -> pd.DataFrame:
        """Show how far each patient's gates let each modality through.

        Parameters
        ----------
        X : DataFrame or array-like
            The patients, with the columns seen in `fit`.

        Returns
        -------
        DataFrame
            The mean gate by patient and modality. At 0.5 a modality counts as in the
            linear model, at 1 twice as much, and 0 marks one that is absent.
        """
        frame = self._frame(X)
        rows, ensemble = self._rows(frame), self._ensemble()
        gates = ensemble.map(rows, lambda net, batch: net.inspect(batch).gates.mean(2))
        return pd.DataFrame(
            ensemble.average(gates).numpy(), frame.index, self.modalities_
        )

    def causal_graph(self, member: int = 0) -> pd.DataFrame:
        """Return the acyclic graph over confounders, latent factors and the outcome.

        It is a hypothesis from observational data. The nodes named after modalities
        are their gated linear scores, and ``factor 1`` to ``factor 4`` are learned.

        Parameters
        ----------
        member : int, default=0
            The ensemble member; each has factors of its own.

        Returns
        -------
        DataFrame
            The standardised effect of each row's node on each column's, and 0 where
            there is no edge. `skdtm.plot.CausalGraphDisplay` draws it.
        """
        check_is_fitted(self)
        check_scalar(
            member,
            "member",
            Integral,
            min_val=-len(self.nets_),
            max_val=len(self.nets_) - 1,
        )
        graph = deepcopy(self.nets_[member].module_.graph)
        edges = graph.solve(self.factor_correlations_[member])
        labels = (
            [f"[{c}]" for c in self.classes_[1:]] if len(self.classes_) > 2 else [""]
        )
        before, after = [*self._confounders(), *self.modalities_], ["outcome"]
        names = [
            *(name + label for name in before for label in labels),
            *(f"factor {i + 1}" for i in range(N_FACTORS)),
            *(name + label for name in after for label in labels),
        ]
        return pd.DataFrame(
            edges, pd.Index(names, name="cause"), pd.Index(names, name="effect")
        )

    def _confounders(self) -> list[str]:
        names = self.confounders
        given = [names] if isinstance(names, str) else [] if names is None else names
        return list(dict.fromkeys(given))

    def _fit_only_columns(self) -> list[str]:
        return list(dict.fromkeys(super()._fit_only_columns() + self._confounders()))

    def _find_scans(self, frame: pd.DataFrame) -> ScanInputs | None:
        if scans := super()._find_scans(frame):
            scans.optional = True
            if self.backbone == "vit":
                scans.loader.max_voxels = _VIT_VOXELS
        return scans

    def _frozen(self) -> Frozen | None:
        return None if self.backbone in ("vit", "cnn") else super()._frozen()

    def _fit_table(self, table: pd.DataFrame, weight: np.ndarray) -> TableEncoder:
        if genes := self.gene_inputs_:
            genes.learn_scale(table)
            self.gene_graph_: GeneGraph = genes.graph
            self.unmatched_genes_ = genes.unmatched
            self.unmeasured_genes_ = genes.unmeasured
            table = table.drop(columns=genes.columns)
        found = {"scan": self.scans_, "clinical": list(table), "genes": genes}
        self.modalities_ = [name for name, inputs in found.items() if inputs]
        if not self.modalities_:
            raise DataError(
                "X holds no scans, clinical columns or genes to learn from."
            )
        encoder = TableEncoder("onehot", impute=None).fit(table, weight)
        self.times_ = find_times(table, encoder, self.times)
        return encoder

    def _rows(self, frame: pd.DataFrame) -> Rows:
        parts = self.modalities_, self.encoder_, self.gene_inputs_, self.scans_
        return with_modalities(super()._rows(frame), frame, *parts)

    def _solve(self, cohort: TrainingCohort) -> None:
        if self.width % 2:
            raise ValueError(f"width must be even, got {self.width}.")
        self._weigh_classes(cohort)
        weight = torch.tensor(self.class_weight_).clamp(min=1e-12)
        if self.class_weight is None and self.balance_classes:
            targets = cohort.rows.targets
            counts = targets["stratum"].bincount(targets["weight"], len(weight))
            weight = torch.where(counts > 0, counts[counts > 0].mean() / counts, 1)
        # New shortcuts would forget any patients who are not here.
        refit = self.shortcuts and not cohort.n_absent
        labels = known_labels(cohort, self._confounders(), weight)
        if (frozen := self.scans_ and self.scans_.frozen) and not cohort.n_absent:
            fit_one_against_rest(cohort, frozen, labels)
        if refit:
            with seeded(0):
                network = self._build_network()
            self.shortcuts_ = fit_linear_parts(cohort, labels, network, self.batch_size)

    def _build_network(self, **settings: Any) -> FusionNetwork:
        def default(channels: int, **options: Any) -> nn.Module:
            if self.backbone == "vit":
                return ScanEncoder(channels, self.loader_.grid_.shape, self.width)
            return ConvBackbone(channels, **options)

        encoders = build_encoders(
            self.encoder_, self.times_, self.gene_inputs_, self.width
        )
        backbone, n_features = build_backbone(self.scans_, self.backbone, default)
        network = FusionNetwork(
            backbone,
            n_features if backbone is not None else n_features // (1 + N_FOLDS),
            encoders,
            n_classes=len(self.classes_),
            n_confounders=len(self._confounders()),
            width=self.width,
            fusion=self.fusion,
            dropout=settings.get("dropout", self.dropout),
            weights={
                "alignment": self.alignment_weight,
                "causal": self.causal_weight,
                "acyclicity": self.acyclicity_weight,
            },
        )
        network.set_shortcuts(getattr(self, "shortcuts_", {}))
        return network

    def _start(
        self, network: Any, train: Rows, cohort: TrainingCohort, fresh: bool
    ) -> None:
        if fresh:
            start_linear(network, train)

    def _recipe(self, recipe: Recipe, cohort: TrainingCohort) -> Recipe:
        augment = build_augmenter(self.scans_, self.augment, Augment(), self._nested)
        return replace(super()._recipe(recipe, cohort), augment=augment)

    def _finish(self, ensemble: Ensemble, cohort: TrainingCohort) -> None:
        super()._finish(ensemble, cohort)
        factors = ensemble.map(
            cohort.rows, lambda net, batch: net.inspect(batch).factors
        )
        self.factor_correlations_ = [
            correlation(net.module_.nodes(own, cohort.rows.targets))
            for net, own in zip(ensemble.nets, factors, strict=True)
        ]

    def _calibration(self, logits: np.ndarray, cohort: TrainingCohort) -> Calibration:
        calibration = super()._calibration(logits, cohort)
        # Under another criterion even a start that was right is trained away.
        if (
            self.calibrate
            and self.criterion is None
            and "held_out" in cohort.rows.inputs
        ):
            return temper(calibration, logits, cohort)
        return calibration
