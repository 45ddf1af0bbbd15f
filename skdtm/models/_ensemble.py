"""Train the members of an ensemble, and weigh them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from joblib import effective_n_jobs
from scipy.optimize import minimize
from sklearn.utils.parallel import Parallel, delayed
from torch import Tensor
from tqdm.auto import tqdm

from skdtm._training import Recipe, Rows, TrainingNet
from skdtm.nn import Network

_QUIET_SECONDS = 5  # shorter fits show no progress bar


@dataclass(frozen=True)
class Task:
    """A network, the rows that train and validate it, and its seed."""

    network: Network
    train: Rows
    valid: Rows
    seed: int


def train_all(
    tasks: Sequence[Task],
    recipe: Recipe,
    device: torch.device,
    n_jobs: int | None,
    label: str | None,
) -> list[TrainingNet]:
    """Run the tasks through joblib, under one progress bar if `label` is given."""
    nets = []
    with tqdm(
        total=len(tasks) * recipe.max_epochs,
        desc=label,
        disable=label is None,
        bar_format="{l_bar}{bar}| {elapsed}, at most {remaining} left",
        delay=_QUIET_SECONDS,
        mininterval=1,
        leave=False,
    ) as bar:
        serial = len(tasks) == 1 or effective_n_jobs(n_jobs) == 1
        tick = bar.update if serial else None
        for net in Parallel(1 if serial else n_jobs, return_as="generator")(
            delayed(TrainingNet.train)(
                task.network, task.train, task.valid, recipe, task.seed, device, tick
            )
            for task in tasks
        ):
            nets.append(net)
            bar.update(len(nets) * recipe.max_epochs - bar.n)
    return nets


def best_weights(network: Network, latents: Tensor, valid: Rows) -> np.ndarray:
    """Find the weights on the simplex whose mean latent has the lowest loss."""
    start = np.full(len(latents), 1 / len(latents))
    share = valid.targets["weight"] / valid.targets["weight"].sum()

    @torch.enable_grad()
    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(point, requires_grad=True)
        latent = torch.tensordot(weights, latents, dims=1)
        loss = share @ network.loss(latent, valid.targets)
        return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

    result = minimize(
        loss_and_gradient,
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(start),
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-10},
    )
    weights = result.x.clip(min=0)
    return weights / weights.sum()
