"""ResNet-50's forward pass, over weights saved by Hugging Face's `transformers`."""

from collections.abc import Mapping
from itertools import count, takewhile
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from skdtm.exceptions import ModelFileError

WEIGHTS_FILE = "model.safetensors"
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_resnet(source: str | PathLike[str]) -> dict[str, Tensor]:
    """Read the weights from a folder, or else from the Hugging Face Hub."""
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file
    except ImportError as error:
        raise ImportError(
            "ResNet features need an extra: pip install 'skdtm[resnet]'"
        ) from error

    if isinstance(source, str) and not Path(source).exists():
        path = Path(hf_hub_download(source, WEIGHTS_FILE))
    elif not (path := Path(source) / WEIGHTS_FILE).is_file():
        raise ModelFileError(f"{source} is not a folder that holds {WEIGHTS_FILE}.")
    weights = {k.removeprefix("resnet."): v.float() for k, v in load_file(path).items()}
    if "encoder.stages.0.layers.0.layer.2.convolution.weight" not in weights:
        raise ModelFileError(
            f"{source} is not a bottleneck ResNet in the layout of microsoft/resnet-50."
        )
    return weights


@torch.no_grad()
def resnet_features(weights: Mapping[str, Tensor], pictures: Tensor) -> Tensor:
    """Average the last convolutional layer for (n, 3, h, w) pictures in [0, 1]."""

    def convolve(x: Tensor, name: str, stride: int = 1) -> Tensor:
        kernel = weights[f"{name}.convolution.weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, variance, scale, shift = (
            weights[f"{name}.normalization.{p}"] for p in parts
        )
        return F.batch_norm(x, mean, variance, scale, shift)

    def exists(name: str) -> bool:
        return f"{name}.convolution.weight" in weights

    mean, std = torch.tensor([_IMAGENET_MEAN, _IMAGENET_STD])[:, :, None, None]
    x = convolve((pictures - mean) / std, "embedder.embedder", stride=2).relu_()
    x = F.max_pool2d(x, 3, stride=2, padding=1)
    for stage in range(4):
        names = (f"encoder.stages.{stage}.layers.{n}" for n in count())
        for number, name in enumerate(
            takewhile(lambda n: exists(f"{n}.layer.0"), names)
        ):
            stride = 2 if stage > 0 and number == 0 else 1
            y = convolve(x, f"{name}.layer.0").relu_()
            y = convolve(y, f"{name}.layer.1", stride).relu_()
            if exists(f"{name}.shortcut"):
                x = convolve(x, f"{name}.shortcut", stride)
            x = (x + convolve(y, f"{name}.layer.2")).relu_()
    return x.mean(dim=(2, 3))
