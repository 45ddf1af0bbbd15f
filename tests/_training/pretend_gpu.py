"""Pretend CUDA cards, on which whole fits run without a GPU.

The values stay on the CPU. Each tensor's memory is marked with the card that it would
lie on, and a call from Python fails wherever CUDA would refuse it for mixing devices.
Nothing inside a kernel or a backward pass is seen, so this is no proof that a real
card works.
"""

from contextlib import ExitStack, contextmanager
from copy import deepcopy
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CONVOLUTIONS = {"conv1d", "conv2d", "conv3d", "convolution"}
PRODUCTS = {"addmm", "baddbmm", "bmm", "einsum", "linear", "matmul", "mm"}
# Of those that CUDA's autocast widens to float32, the ones that the networks use.
WIDENED = {"cumsum", "exp", "layer_norm", "log", "log_softmax", "logsumexp", "pow"}
WIDENED |= {"cross_entropy", "norm", "normalize", "softmax", "softplus", "sum"}
# These take a second tensor from any device, and leave the first where it is.
ACROSS_DEVICES = {"_has_compatible_shallow_copy_type", "backward", "copy_", "__set__"}
ACROSS_DEVICES |= {"expand_as", "reshape_as", "view_as"}


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in tensors_in(part)]
    return []


def card_of(tensor):
    """Return the number of a tensor's card, or None on the CPU."""
    return getattr(tensor.untyped_storage(), "card", None)


def put_on(card, value):
    if card is not None:
        for tensor in tensors_in(value):
            tensor.untyped_storage().card = card
    return value


class PretendGPU(TorchFunctionMode):
    """A machine with some cards, for the length of `plugged_in`.

    Attributes
    ----------
    used : set of int
        The cards that have computed anything.
    precisions, with_gradients : set of str
        In which of "bfloat16", "tf32", "float32" and "float64" the convolutions and
        matrix products on a card would have run: all, and those that keep a graph.
    """

    def __init__(self, n_cards=1, with_bfloat16=(0,), free_bytes=2**33):
        super().__init__()
        self.n_cards, self.with_bfloat16 = n_cards, with_bfloat16
        self.free_bytes = free_bytes
        self.current, self.autocasting = 0, False
        self.used, self.precisions, self.with_gradients = set(), set(), set()

    @contextmanager
    def plugged_in(self):
        # These note at import whether there is a GPU, and would remember ours.
        import shap  # noqa: F401
        import torch._dynamo

        cuda = {
            "is_available": lambda: self.n_cards > 0,
            "device_count": lambda: self.n_cards,
            "device": self._select,
            "is_bf16_supported": self._is_bf16_supported,
            "is_current_stream_capturing": lambda: False,
            "mem_get_info": lambda device=None: (self.free_bytes, self.free_bytes),
            "manual_seed": lambda seed: None,
        }
        fork_rng, self._real_autocast = torch.random.fork_rng, torch.autocast
        with ExitStack() as stack:
            for change in (
                patch.multiple(torch.cuda, **cuda),
                patch.object(torch, "autocast", self._autocast),
                patch.object(torch.random, "fork_rng", lambda devices: fork_rng([])),
                self,
            ):
                stack.enter_context(change)
            yield self

    # What stands in for torch's functions

    @contextmanager
    def _select(self, device):
        with patch.object(self, "current", self._card(device)):
            yield

    def _is_bf16_supported(self, including_emulation=True):
        return including_emulation or self.current in self.with_bfloat16

    def _autocast(self, device_type, dtype=None, enabled=True):
        if device_type == "cuda":
            return patch.object(self, "autocasting", enabled)
        return self._real_autocast(device_type, dtype, enabled)

    def _card(self, device):
        device = torch.device(device)
        if device.type != "cuda":
            return None
        card = self.current if device.index is None else device.index
        if card >= self.n_cards:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return card

    # Every call on a tensor

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu"):
            return self._move(*args, *["cpu"] * (name == "cpu"), **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        if name == "register_hook":
            card, hook = card_of(args[0]), args[1]
            return function(args[0], lambda gradient: hook(put_on(card, gradient)))
        if name == "__deepcopy__":
            return put_on(card_of(args[0]), deepcopy(*args))
        if name in ACROSS_DEVICES or name in ("device", "_parse_to"):
            return function(*args, **kwargs)

        card = self._check(name, args, kwargs)
        if kwargs.get("device") is not None:
            card, kwargs["device"] = self._card(kwargs["device"]), "cpu"
        if card is not None:
            if kwargs.get("generator") is not None:
                raise RuntimeError(f"{name}: expected a 'cuda' generator")
            self.used.add(card)
            args = self._in_precision(name.strip("_"), args, card)
        return put_on(card, function(*args, **kwargs))

    def _attribute(self, getter, tensor):
        name, card = getattr(getter.__self__, "__name__", ""), card_of(tensor)
        if card is None:
            return getter(tensor)
        if name == "device":
            return torch.device("cuda", card)
        if name in ("is_cpu", "is_cuda"):
            return name == "is_cuda"
        return put_on(card, getter(tensor))  # such as the gradient

    def _move(self, tensor, *args, copy=False, non_blocking=False, **kwargs):
        card, dtype = card_of(tensor), kwargs.pop("dtype", None) or tensor.dtype
        for wish in (*args, kwargs.pop("device", None)):
            if isinstance(wish, Tensor):
                card, dtype = card_of(wish), wish.dtype
            elif isinstance(wish, torch.dtype):
                dtype = wish
            elif isinstance(wish, str | torch.device):
                card = self._card(wish)
        copy = copy or card != card_of(tensor)
        return put_on(card, tensor.to(dtype, copy=copy, **kwargs))

    def _check(self, name, args, kwargs):
        """Return the card that a call runs on, or refuse it as CUDA would."""
        tensors = tensors_in((args, kwargs))
        cards = {card_of(tensor) for tensor in tensors} - {None}
        if not cards:
            return None
        if name in ("numpy", "__array__") or "mkldnn" in name:
            raise TypeError(f"{name} cannot take a cuda tensor")
        if name == "new_tensor":
            return card_of(args[0])
        if name in ("__getitem__", "__setitem__"):
            # A tensor on a card takes indices from the CPU, but not the reverse.
            indices = tensors_in(args[1])
            if card_of(args[0]) is None and any(card_of(i) in cards for i in indices):
                raise RuntimeError("indices should be on the CPU, like their tensor")
            if name == "__getitem__" or isinstance(args[1], int | slice):
                return card_of(args[0])  # writing to a slice is a copy
            tensors = tensors_in((args[0], args[2]))
        # Single numbers may come from the CPU.
        if len(cards) > 1 or any(t.ndim and card_of(t) is None for t in tensors):
            raise RuntimeError(f"{name}: expected all tensors on the same device")
        return cards.pop()

    def _in_precision(self, name, args, card):
        """Cast the arguments as autocast would, and note a product's precision."""
        is_product = name in CONVOLUTIONS or name in PRODUCTS
        if self.autocasting and (is_product or name in WIDENED):
            if card not in self.with_bfloat16:
                raise RuntimeError(f"cuda:{card} has no bfloat16")
            dtype = torch.bfloat16 if is_product else torch.float32
            args = [put_on(card, _cast(value, dtype)) for value in args]
        if is_product:
            backends = torch.backends
            setting = backends.cuda.matmul if name in PRODUCTS else backends.cudnn.conv
            precision = str(tensors_in(args)[0].dtype).removeprefix("torch.")
            if precision == "float32" and setting.fp32_precision == "tf32":
                precision = "tf32"
            self.precisions.add(precision)
            if torch.is_grad_enabled():
                self.with_gradients.add(precision)
        return args


def _cast(value, dtype):
    if isinstance(value, list | tuple):
        return type(value)(_cast(part, dtype) for part in value)
    castable = isinstance(value, Tensor) and value.is_floating_point()
    return value.to(dtype) if castable and value.dtype != torch.float64 else value
