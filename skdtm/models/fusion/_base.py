"""How the fusion classifier reads its modalities, and builds and starts a network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skdtm._training import Recipe, Rows, seeded
from skdtm.exceptions import DataError, listing
from skdtm.models._classifier import SoftmaxClassifier
from skdtm.models._cohort import TrainingCohort
from skdtm.models._genes import find_genes
from skdtm.models._scan_mixin import ScanMixin, find_column
from skdtm.models.fusion._elastic_net import N_FOLDS, Labels, stack
from skdtm.models.fusion._shortcuts import confounder_effects, fit_shortcuts
from skdtm.nn import (
    N_FACTORS,
    FusionNetwork,
    ScanEncoder,
    TabularTransformer,
    correlation,
    one_thread,
)
from skdtm.preprocessing import TableEncoder

_CPU = torch.device("cpu")
_VIT_VOXELS = 32**3  # a patch is then 8 voxels a side
_LARGE_GROUP = 10  # rows


class FusionBase(SoftmaxClassifier, ScanMixin):
    """The training side of `MultimodalFusionClassifier`, which documents it."""

    _allow_missing_scans = True
    _structure = (
        *ScanMixin._structure,
        "confounders",
        "fusion",
        "gene_graph",
        "shortcuts",
        "width",
    )

    genes: Any
    gene_graph: Any
    confounders: str | Sequence[str] | None
    times: Mapping[str, str] | None
    fusion: str
    shortcuts: bool
    width: int
    dropout: float
    alignment_weight: float
    causal_weight: float
    acyclicity_weight: float
    balance_classes: bool

    # From X to tensors

    def _confounders(self) -> list[str]:
        names = self.confounders
        given = [names] if isinstance(names, str) else [] if names is None else names
        return list(dict.fromkeys(given))

    def _fit_only_columns(self) -> list[str]:
        return list(dict.fromkeys(super()._fit_only_columns() + self._confounders()))

    def _make_encoder(self) -> TableEncoder:
        return TableEncoder("onehot", impute=None)

    @property
    def _auto_voxels(self) -> int:  # type: ignore[override]
        return _VIT_VOXELS if self.backbone == "vit" else ScanMixin._auto_voxels

    def _fit_inputs(self, frame: pd.DataFrame, weight: np.ndarray) -> None:
        reserved = [*self._fit_only_columns(), *self._find_images(frame)]
        self.gene_inputs_ = find_genes(frame, reserved, self.genes, self.gene_graph)
        if self.gene_inputs_ is not None:
            self.gene_inputs_.learn_scale(frame)
            self.gene_graph_ = self.gene_inputs_.graph
            self.unmatched_genes_ = self.gene_inputs_.unmatched
            self.unmeasured_genes_ = self.gene_inputs_.unmeasured
            frame = frame.drop(columns=self.gene_inputs_.columns)
        super()._fit_inputs(frame, weight)
        found = {
            "scan": self.image_columns_,
            "clinical": self.encoder_.inputs_,
            "genes": self.gene_inputs_,
        }
        self.modalities_ = [name for name, columns in found.items() if columns]
        if not self.modalities_:
            raise DataError(
                "X holds no scans, clinical columns or genes to learn from."
            )
        self.times_ = {
            self._clinical_position(frame, name): self._clinical_position(frame, when)
            for name, when in (self.times or {}).items()
        }
        clocks = [self.encoder_.inputs_[j] for j in self.times_.values()]
        if text := [name for name in clocks if name in self.encoder_.categories_]:
            raise DataError(
                f"`times` needs numbers, such as days since onset, in {listing(text)}."
            )

    def _clinical_position(self, frame: pd.DataFrame, name: str) -> int:
        clinical = frame[self.encoder_.inputs_]
        return self.encoder_.inputs_.index(find_column(clinical, name))

    def _owners(self) -> np.ndarray:
        """Give the position of the clinical column behind each term."""
        return pd.Index(self.encoder_.inputs_).get_indexer(
            pd.Index(self.encoder_.columns_)
        )

    def _input_columns(self) -> dict[str, Sequence[str]]:
        genes = {"genes": self.gene_inputs_.columns} if self.gene_inputs_ else {}
        return {**super()._input_columns(), **genes}

    def _rows(self, frame: pd.DataFrame) -> Rows:
        rows = super()._rows(frame)
        table = rows.inputs["table"]
        missing = table.isnan()[:, np.unique(self._owners(), return_index=True)[1]]
        inputs = {"table": table.nan_to_num(), "missing": missing.double()}
        present = {"clinical": ~missing.all(1)}
        if rows.scans is not None:
            present["scan"] = torch.tensor(rows.scans.present)
        if self.gene_inputs_ is not None:
            genes = torch.from_numpy(self.gene_inputs_.transform(frame))
            inputs["genes"], present["genes"] = (
                genes.nan_to_num(),
                ~genes.isnan().all(1),
            )
        inputs["present"] = torch.stack([present[m] for m in self.modalities_], 1)
        return replace(rows, inputs=inputs)

    # The network

    def _default_backbone(self, **options: Any) -> nn.Module:
        if self.backbone == "vit":
            shape = self.loader_.grid_.shape
            return ScanEncoder(len(self.image_columns_), shape, self.width)
        return super()._default_backbone(**({} if self.backbone == "cnn" else options))

    def _build_network(self) -> FusionNetwork:
        encoders: dict[str, nn.Module] = {}
        if "clinical" in self.modalities_:
            encoders["clinical"] = TabularTransformer(
                self._owners().tolist(), self.width, times=self.times_
            )
        if self.gene_inputs_ is not None:
            encoders["genes"] = self.gene_inputs_.build_encoder(self.width)
        network = FusionNetwork(
            *self._build_backbone(),
            encoders,
            n_classes=len(self.classes_),
            n_confounders=len(self._confounders()),
            width=self.width,
            fusion=self.fusion,
            dropout=self.dropout,
            weights=self._loss_weights(),
        )
        network.set_shortcuts(getattr(self, "shortcuts_", {}))
        return network

    def _loss_weights(self) -> dict[str, float]:
        return {
            "alignment": self.alignment_weight,
            "causal": self.causal_weight,
            "acyclicity": self.acyclicity_weight,
        }

    # Training

    def _recipe(self, n_rows: int) -> Recipe:
        return replace(
            super()._recipe(n_rows),
            cosine=True,
            plateau=5,
            clip=1.0,
            autocast=True,
            keep_start=True,
        )

    def _fit_cohort(self, cohort: TrainingCohort) -> None:
        if self.width % 2:
            raise ValueError(f"width must be even, got {self.width}.")
        rows, targets = cohort.rows, dict(cohort.rows.targets)
        outcome = Labels(
            targets["stratum"],
            targets["weight"] * torch.tensor(cohort.originals),
            torch.tensor(cohort.split.folds(N_FOLDS)),
            torch.zeros(len(rows), len(self.classes_), dtype=torch.float64),
        )
        # Groups may be the sites themselves, and a site's effect cannot be checked on
        # a fold that holds the whole of it.
        by_row = replace(cohort.split, units=np.arange(len(rows))).folds(N_FOLDS)
        with one_thread():
            effects = confounder_effects(
                cohort.frame[self._confounders()],
                replace(outcome, folds=torch.tensor(by_row)),
            )
            outcome = replace(outcome, offset=F.pad(effects.sum(1), (1, 0)).double())
            held_out = self._fit_shortcuts(rows, outcome)

        class_weight = self._class_weights(targets)
        targets["class_weight"] = class_weight[outcome.codes]
        targets["offset"] = outcome.offset + class_weight.log()
        targets["confounders"] = effects.flatten(1)
        cohort.rows = replace(rows, inputs={**rows.inputs, **held_out}, targets=targets)
        for net in getattr(self, "nets_", []):
            net.module_.weights = self._loss_weights()
            net.module_.dropout = self.dropout
        super()._fit_cohort(cohort)

        networks, rows = self._place(self.nets_, cohort.rows)
        self.factor_correlations_ = [
            correlation(
                network.nodes(  # type: ignore[operator]
                    self._map(network, lambda n, batch: n.inspect(batch).factors, rows),
                    targets,
                )
            )
            for network in networks
        ]

    def _class_weights(self, targets: Mapping[str, Tensor]) -> Tensor:
        counts = targets["stratum"].bincount(targets["weight"], len(self.classes_))
        if not self.balance_classes:
            return torch.ones_like(counts)
        return torch.where(counts > 0, counts[counts > 0].mean() / counts, 1)

    def _fit_shortcuts(self, rows: Rows, outcome: Labels) -> dict[str, Tensor]:
        """Fit the shortcuts, and return the inputs that replace them in training."""
        # A warm start on fewer rows brings new patients, and must not forget the old.
        n_last = len(getattr(self, "validation_mask_", ()))
        n_earlier = max(n_last, getattr(self, "n_shortcut_rows_", 0))
        if not self.shortcuts or len(rows) < n_earlier:
            return {}
        self.n_shortcut_rows_ = len(rows)
        with seeded(0):
            network = self._build_network().eval()
        rows, terms = rows.to(_CPU, torch.float32), []
        backbone: Any = network.backbone
        has_terms = isinstance(backbone, ScanEncoder)
        if not has_terms:
            rows = replace(rows, scans=None)
        with torch.no_grad():
            for index in torch.arange(len(rows)).split(self.batch_size):
                batch, _ = rows.batch(index)
                features = network.features(batch) if has_terms else None
                terms.append(network.terms(features, batch))
        blocks = []
        for name in terms[0]:
            values = torch.cat([part[name] for part in terms])
            # Smoothed genes are a block of their own, so a useless graph does no harm.
            size = rows.inputs["genes"].shape[1] if name == "genes" else values.shape[1]
            scales = backbone.term_scales if name == "scan" else torch.sqrt
            blocks += [(name, block, scales) for block in values.split(size, dim=1)]
        self.shortcuts_, scores = fit_shortcuts(
            blocks, self.modalities_, rows.inputs["present"], outcome
        )
        for net in getattr(self, "nets_", []):
            net.module_.set_shortcuts(self.shortcuts_)
        return {"held_out": scores}

    def _initialise(self, network: Any, train: Rows, cohort: TrainingCohort) -> None:
        """Start at the linear model, by giving the output its intercepts."""
        # Untrained tokens add the same constant for everyone with all modalities.
        inputs, _ = train.take([0]).to(_CPU, torch.float32).batch(torch.arange(1))
        inputs["present"] = torch.ones_like(inputs["present"])
        with torch.no_grad():
            learned = network.eval().inspect(inputs).factors[0, -N_FACTORS:]
            constant = network.output(learned)
        network.output.bias.data += torch.tensor(_intercepts(train)) - constant

    def _calibrate(self, latent: Tensor, cohort: TrainingCohort) -> None:
        """Recalibrate only as far as training has moved the logits from their start.

        The start is calibrated on all rows, which the validation rows cannot better.
        """
        super()._calibrate(latent, cohort)
        if "held_out" in cohort.rows.inputs:
            start = cohort.rows.inputs["held_out"][self.validation_mask_].sum(1)
            moved, total = (
                float(x.var(0, correction=0).sum())
                for x in (latent[:, 1:] - start, latent)
            )
            share = moved / total if moved < total else 1.0
            self.logit_scale_ = 1 + share * (self.logit_scale_ - 1)
            self.logit_bias_ = share * self.logit_bias_
            # Large groups, such as sites, cannot be stratified, so the intercepts of
            # the start are those of the groups that happened to train.
            rows, n_units = cohort.rows, len(np.unique(cohort.split.units))
            if self.calibrate and len(rows) > _LARGE_GROUP * n_units:
                train = rows.take(~self.validation_mask_)
                shift = _intercepts(rows) - _intercepts(train)
                self.logit_bias_[1:] += (1 - share) * shift


def _intercepts(rows: Rows) -> np.ndarray:
    """Fit the intercepts that complete the shortcuts' scores on these rows."""
    targets = rows.targets
    no_scores = torch.zeros(len(rows), 0, targets["offset"].shape[1] - 1)
    scores = rows.inputs.get("held_out", no_scores).sum(1)
    weight = targets["weight"] * targets["class_weight"]
    offset = targets["offset"] + F.pad(scores, (1, 0))
    outcome = Labels(targets["stratum"], weight, targets["stratum"], offset)
    return stack(no_scores, outcome)[1]
