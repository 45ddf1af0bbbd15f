"""Choose a device, and change torch's settings without disturbing the caller."""

import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from skdtm.nn import Network, one_thread

_SETTINGS_LOCK = threading.RLock()
# Each inherits from those before it, unless it has a value of its own.
_PRECISIONS: tuple[Any, ...] = (
    torch.backends,
    torch.backends.cudnn,
    torch.backends.cudnn.conv,  # type: ignore[attr-defined]
    torch.backends.cuda.matmul,
)


def resolve_device(device: str) -> torch.device:
    """Turn the `device` parameter into a device that this machine has."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}."
        )
    if _is_absent(device):
        found = f"only {_n_gpus()}, numbered from 0" if _n_gpus() else "no GPU"
        raise ValueError(f"device={device!r}, but torch finds {found}. Use 'auto'.")
    return torch.device(device)


def prediction_device(device: str) -> torch.device:
    """Resolve `device` for a fitted model, which works even without its GPU."""
    return resolve_device("auto" if _is_absent(device) else device)


def _n_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _is_absent(device: str) -> bool:
    gpu = re.fullmatch(r"cuda(?::(\d+))?", device)
    return gpu is not None and int(gpu[1] or 0) >= _n_gpus()


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """Make a GPU compute float32 in full, and restore the user's settings after.

    By default cuDNN rounds a convolution's inputs to TF32's ten bits. That is much of
    what tells two patients' features apart, and more than hiding a window changes.
    The settings belong to the process, so threads take turns.
    """
    with ExitStack() as restore:
        if device.type == "cuda":
            restore.enter_context(_SETTINGS_LOCK)
            # In this order no inherited value is read, and so none is written back.
            for level in _PRECISIONS:
                if (before := level.fp32_precision) != "ieee":
                    restore.callback(setattr, level, "fp32_precision", before)
                    level.fp32_precision = "ieee"
        yield


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators inside the block, and restore them after it.

    Initialisation and dropout draw from generators that all threads share, so
    threads take turns; processes do not wait for each other.
    """
    gpus = [device] if device is not None and device.type == "cuda" else []
    with _SETTINGS_LOCK, torch.random.fork_rng(gpus):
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
