"""The user's own code in a model, which a file names but does not hold."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from skdtm.exceptions import ModelFileError, listing
from skdtm.io import segmenter_key


class Parts:
    """Give a keyword of `load` to each distinct backbone, segmenter or function."""

    def __init__(self) -> None:
        self.described: dict[str, dict[str, Any]] = {}
        self._keywords: dict[Any, str] = {}

    def add(self, part: Any, parameter: str) -> str:
        """Return the part's keyword, which its clones share."""
        key = repr(part) if isinstance(part, nn.Module) else segmenter_key(part)
        if key not in self._keywords:
            keyword, number = parameter, 1
            while keyword in self.described:
                number += 1
                keyword = f"{parameter}_{number}"
            self._keywords[key] = keyword
            name = getattr(part, "__name__", type(part).__name__)
            self.described[keyword] = {"name": name, "layers": _layers(part)}
        return self._keywords[key]


def check_parts(described: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Refuse parts that are missing, unasked for or visibly not the original."""
    if missing := [keyword for keyword in described if keyword not in given]:
        call = ", ".join(f"{key}=<your {described[key]['name']}>" for key in missing)
        raise ModelFileError(
            f"The model uses code of your own, which a file does not hold. Hand it "
            f"over: load(path, {call})."
        )
    if extra := [keyword for keyword in given if keyword not in described]:
        raise ModelFileError(
            f"The saved model has no custom {listing(extra)}; leave that out of load."
        )
    for keyword, part in given.items():
        if not callable(part) or _layers(part) != described[keyword]["layers"]:
            raise ModelFileError(
                f"`{keyword}` is not built like the {described[keyword]['name']} that "
                "the model was trained with. Build it with the same arguments."
            )


def _layers(part: Any) -> list[str]:
    """Name a network's layers, since those without weights could differ unseen."""
    modules = list(part.modules())[1:] if isinstance(part, nn.Module) else []
    return [type(module).__name__ for module in modules if not list(module.children())]
