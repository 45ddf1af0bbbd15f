"""skorch's nested parameters, such as ``optimizer__weight_decay``."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from skorch.callbacks import LRScheduler


def under(prefix: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the settings of one part, without their prefix."""
    return {
        name.removeprefix(f"{prefix}__"): value
        for name, value in settings.items()
        if name.startswith(f"{prefix}__")
    }


def nested_names(prefix: str, part: Any) -> list[str]:
    """List the settings of a class, or of a callback; ``*`` stands for any."""
    if part is None:
        return [f"{prefix}__*"]
    if not isinstance(part, type):
        names = [f"{prefix}__{name}" for name in part.get_params(deep=False)]
        if isinstance(part, LRScheduler):  # which passes the rest on to its policy
            names += nested_names(prefix, copy(part).initialize().policy_)
        return names
    return [
        f"{prefix}__{'*' if parameter.kind is parameter.VAR_KEYWORD else name}"
        for name, parameter in inspect.signature(part).parameters.items()
    ]


def check_names(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a parameter that does not exist, and suggest the nearest."""
    for name in given:
        if not any(fnmatchcase(name, pattern) for pattern in known):
            close = get_close_matches(name, [x for x in known if "*" not in x], n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"Invalid parameter {name!r} for {owner}.{hint}")
