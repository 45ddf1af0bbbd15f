"""The training loop; the only package that imports skorch."""

from skdtm._training._device import prediction_device, resolve_device, seeded
from skdtm._training._device import without_tf32 as without_tf32
from skdtm._training._net import Recipe, TrainingNet, predict_latents
from skdtm._training._rows import Rows
from skdtm._training._split import Split

__all__ = [
    "Recipe",
    "Rows",
    "Split",
    "TrainingNet",
    "predict_latents",
    "prediction_device",
    "resolve_device",
    "seeded",
]
