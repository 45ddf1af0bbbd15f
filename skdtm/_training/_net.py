"""The skorch net that trains one ensemble member."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, EpochTimer
from skorch.history import History
from skorch.utils import TeeGenerator
from torch import Tensor

from skdtm._training._device import repeatable, seeded, without_tf32
from skdtm._training._optimizer import Optimizer
from skdtm._training._rows import Rows, Tensors
from skdtm.exceptions import TrainingError
from skdtm.nn import ConvBackbone, Network, gpu_autocast

Batch = tuple[Tensors, Tensors]

_SETTLING_ROWS = 512  # enough to know a feature's mean to a twentieth of its spread
_MIN_GAIN = 1e-4  # a smaller fall in validation loss does not renew patience


@dataclass(frozen=True)
class Recipe:
    """How to train a network.

    Attributes
    ----------
    max_epochs, batch_size, learning_rate, patience, callbacks
        As in the estimators.
    weight_decay : float
        AdamW's decay, applied to weight matrices only.
    cosine : bool
        Warm up over the first tenth of the epochs, then decay along a cosine.
    plateau : int or None
        Halve the learning rate after this many epochs without improvement.
    clip : float or None
        Largest norm of the gradient.
    averaging : float
        Validate and keep a moving average of the weights over about this many
        epochs; zero uses the last weights.
    keep_start : bool
        Return the starting weights if no epoch improves on them.
    autocast : bool
        Compute the whole objective in bfloat16 where torch can, on a GPU that has it.
    float32 : bool
        Use neither bfloat16 nor TF32 anywhere, whatever `autocast` says.
    augment : callable or None
        Takes a training batch's scans and a generator, and returns altered scans.
    """

    max_epochs: int
    batch_size: int
    learning_rate: float
    patience: int | None = None
    callbacks: Sequence[Any] = ()
    weight_decay: float = 0.01
    cosine: bool = False
    plateau: int | None = None
    clip: float | None = None
    averaging: float = 0.0
    keep_start: bool = False
    autocast: bool = False
    float32: bool = False
    augment: Callable[..., Tensor] | None = None


class TrainingNet(NeuralNet):
    """A skorch net that takes its batches from `Rows` and its loss from the network.

    Unlike its parent it lets Ctrl-C through, and once trained it holds only the
    weights and one history entry per epoch.
    """

    @classmethod
    def holding(cls, network: Network, history: Sequence[dict[str, Any]] = ()) -> Self:
        """Wrap a network that is already fitted."""
        net = cls(network, criterion=torch.nn.Identity, train_split=None, verbose=0)
        net._initialize_module()
        net.history = History(history)
        net.initialized_ = True
        network.eval()
        return net

    @classmethod
    def from_arrays(cls, network: Network, stored: dict[str, Any]) -> Self:
        """Fill an untrained network with what `to_arrays` returned."""
        weights = {name: torch.tensor(x) for name, x in stored["weights"].items()}
        network.load_state_dict(weights, assign=True)
        return cls.holding(network, stored["history"])

    def to_arrays(self) -> dict[str, Any]:
        """Return the weights and the history as plain data, tied to no device."""
        state = self.module_.state_dict()
        return {
            "weights": {
                name: x.cpu().contiguous().numpy() for name, x in state.items()
            },
            "history": self.history.to_list(),
        }

    @classmethod
    def train(
        cls,
        network: Network,
        train: Rows,
        valid: Rows,
        recipe: Recipe,
        seed: int,
        device: torch.device,
        tick: Callable[[], object] | None = None,
    ) -> Self:
        """Train a network, calling `tick` after each epoch; `valid` may be empty."""
        net = cls(
            network.float(),
            criterion=torch.nn.Identity,
            lr=recipe.learning_rate,
            max_epochs=recipe.max_epochs,
            batch_size=recipe.batch_size,
            callbacks=list(deepcopy(recipe.callbacks)),
            train_split=None,
            device=device,
            verbose=0,
        )
        net._recipe = recipe
        train, valid = (
            _normalised(rows).to(device, torch.float32).resident()
            for rows in (train, valid)
        )
        for module in network.modules():
            if isinstance(module, ConvBackbone):
                module.allow_bfloat16 &= not recipe.float32
        precision = without_tf32(device) if recipe.float32 else nullcontext()
        with seeded(seed, device), precision, repeatable(network), torch.enable_grad():
            net._generator = torch.Generator().manual_seed(seed + 1)
            net.initialize()._run(train, valid, tick)
        network.zero_grad()
        history = [
            {key: value for key, value in epoch.items() if key != "batches"}
            for epoch in net.history
        ]
        return cls.holding(network.cpu(), history)

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        """Time the epochs; the loop records the losses itself."""
        return [("epoch_timer", EpochTimer())]

    def initialize_optimizer(self, *_: Any) -> Self:
        """Build the optimiser that the recipe asks for."""
        self.optimizer_ = Optimizer(self.module_, self.lr, self._recipe.weight_decay)
        return self

    def _run(self, train: Rows, valid: Rows, tick: Callable[[], object] | None) -> None:
        self.notify("on_train_begin", X=train, y=None)
        datasets = {"dataset_train": train, "dataset_valid": valid or None}
        recipe = self._recipe
        best, stale = math.inf, 0
        if len(valid) and recipe.keep_start:
            best = float(self._validation_loss(valid))
        best_weights = deepcopy(self.module_.state_dict())
        for epoch in range(self.max_epochs):
            self.notify("on_epoch_begin", **datasets)
            self._train_epoch(train, epoch)
            if len(valid):
                loss = self._record("valid_loss", self._validation_loss(valid))
                self.history.record("valid_loss_best", loss < best)
                stale = 0 if loss < best - _MIN_GAIN else stale + 1
                if loss < best:
                    best, best_weights = loss, deepcopy(self.module_.state_dict())
                if stale and recipe.plateau and stale % recipe.plateau == 0:
                    self.optimizer_.scale_rate(0.5)
            if tick is not None:
                tick()
            if self._end_epoch(datasets) or stale == recipe.patience:
                break
        if len(valid):
            self.module_.load_state_dict(best_weights)
        if hasattr(self.module_, "standardise"):
            self._settle(train.take(torch.randperm(len(train))[:_SETTLING_ROWS]))
        self.notify("on_train_end", X=train, y=None)

    def _train_epoch(self, rows: Rows, epoch: int) -> None:
        recipe, optimizer = self._recipe, self.optimizer_
        n_steps = math.ceil(len(rows) / self.batch_size)
        self.module_.train()
        optimizer.use_latest()
        totals: Counter[str] = Counter()
        for step, batch in enumerate(self._shuffled(rows, n_steps)):
            if recipe.cosine:
                optimizer.follow_cosine(
                    (epoch + (step + 0.5) / n_steps) / self.max_epochs
                )
            self.notify("on_batch_begin", batch=batch, training=True)
            terms = self._backward(batch)
            optimizer.step()
            if recipe.averaging:
                optimizer.average(horizon=recipe.averaging * n_steps)
            # Sums stay on the device: reading one would make the GPU wait.
            totals.update(terms)
            self.notify(
                "on_batch_end",
                batch=batch,
                training=True,
                loss=terms["train"],
                y_pred=None,
            )
        optimizer.use_average()
        for name, total in totals.items():
            self._record(f"{name}_loss", total / n_steps)
        self.module_.end_epoch()

    def _shuffled(self, rows: Rows, n_steps: int) -> Iterator[Batch]:
        # Batches of even size: a last batch of one would get a whole step to itself.
        for index in torch.randperm(len(rows)).tensor_split(n_steps):
            inputs, targets = rows.batch(index)
            if self._recipe.augment is not None:
                inputs["image"] = self._recipe.augment(
                    inputs["image"], generator=self._generator
                )
            yield inputs, targets

    def _backward(self, batch: Batch) -> Tensors:
        self.optimizer_.zero_grad()
        mixed = self._recipe.autocast and not self._recipe.float32
        with gpu_autocast(self.device, mixed):
            terms = self.module_.objective(*batch)
        first, *others = terms.values()
        loss = sum(others, first)
        loss.backward()
        if self._recipe.clip is not None:
            self.optimizer_.clip(self._recipe.clip)
        parameters = TeeGenerator(self.get_all_learnable_params())
        self.notify(
            "on_grad_computed", named_parameters=parameters, batch=batch, training=True
        )
        logged = {"train": loss, **terms} if others else {"train": loss}
        return {name: term.detach() for name, term in logged.items()}

    @torch.no_grad()
    def _validation_loss(self, rows: Rows) -> Tensor:
        if hasattr(self.module_.eval(), "standardise"):
            # Each epoch's weights need their own statistics, and these cost no pass.
            inputs = {name: x for name, x in rows.inputs.items() if name != "image"}
            latent = self.module_.head(self._settle(rows), **inputs)
        else:
            latent = predict_latents([self.module_], rows, self.batch_size)[0]
        return (self.module_.loss(latent, rows.targets) * rows.targets["weight"]).mean()

    @torch.no_grad()
    def _settle(self, rows: Rows) -> Tensor:
        """Fix the standardisation to these rows' image features, and return them."""
        network = self.module_.eval()
        batches = torch.arange(len(rows)).split(self.batch_size)
        images = (rows.batch(index)[0]["image"] for index in batches)
        with without_tf32(rows.device):  # as in prediction
            features = torch.cat([network.backbone(image) for image in images])
        network.standardise.settle(features)
        return features

    def _record(self, name: str, value: Any) -> float:
        loss = float(value)
        if not math.isfinite(loss):
            raise TrainingError(
                f"{name} became {loss} in epoch {len(self.history)}. Lower "
                f"learning_rate (now {self.lr:g}), and look for extreme inputs."
            )
        self.history.record(name, loss)
        return loss

    def _end_epoch(self, datasets: dict[str, Any]) -> bool:
        """Notify the callbacks, and say whether one of them ends the training."""
        stop = False
        for _, callback in self.callbacks_:
            try:
                callback.on_epoch_end(self, **datasets)
            except KeyboardInterrupt:
                # skorch's EarlyStopping signals with the same exception as Ctrl-C.
                if not isinstance(callback, EarlyStopping):
                    raise
                stop = True
        return stop


@torch.no_grad()
def predict_latents(networks: Sequence[Network], rows: Rows, batch_size: int) -> Tensor:
    """Return latents of shape (networks, rows, outputs), reading each scan once."""
    if rows.scans is None and "image" not in rows.inputs:
        values_per_row = sum(math.prod(x.shape[1:]) for x in rows.inputs.values())
        batch_size = max(batch_size, 2**15 // max(values_per_row, 8))
    batches = (
        rows.batch(index)[0] for index in torch.arange(len(rows)).split(batch_size)
    )
    with without_tf32(rows.device), repeatable(networks[0]):
        return torch.cat(
            [
                torch.stack([network(**inputs) for network in networks])
                for inputs in batches
            ],
            dim=1,
        )


def _normalised(rows: Rows) -> Rows:
    """Scale the weights to a mean of one, lest they act as a learning rate."""
    weight = rows.targets["weight"]
    targets = {**rows.targets, "weight": weight / weight.mean()}
    return replace(rows, targets=targets)
