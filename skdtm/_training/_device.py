"""Choose a device, and seed torch without disturbing the caller."""

import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from skdtm.nn import Network
from skdtm.nn._threads import one_thread

_GENERATOR_LOCK = threading.RLock()


def resolve_device(device: str) -> torch.device:
    """Turn the `device` parameter into a device that this machine has."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}."
        )
    resolved = torch.device(device)
    if resolved.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device={device!r}, but torch finds no GPU. Use 'auto'.")
    return resolved


def prediction_device(device: str) -> torch.device:
    """Resolve `device` for a fitted model, which predicts even without its GPU."""
    lost = device.startswith("cuda") and not torch.cuda.is_available()
    return torch.device("cpu") if lost else resolve_device(device)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators inside the block, and restore them after it.

    Initialisation and dropout draw from generators that all threads share, so
    threads take turns; processes do not wait for each other.
    """
    gpus = [device] if device is not None and device.type == "cuda" else []
    with _GENERATOR_LOCK, torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def repeatable(network: Network) -> AbstractContextManager[None]:
    """Make a network's results independent of the number of threads.

    A user's backbone may be far too large for one thread, so it keeps them all.
    """
    backbone = network.backbone
    is_ours = backbone is None or type(backbone).__module__.startswith("skdtm.")
    return one_thread() if is_ours else nullcontext()
