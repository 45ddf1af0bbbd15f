"""Join names and sentences as prose does."""

from collections.abc import Sequence
from typing import Any

from skdtm.exceptions import listing
from skdtm.plot import number


def series(items: Sequence[Any], limit: int = 25) -> str:
    """Join items as a sentence does: "a, b and c"."""
    if not 1 < len(items) <= limit:
        return listing(items, limit)
    return f"{listing(items[:-1], limit)} and {items[-1]}"


def alike(*values: float) -> list[str]:
    """Write numbers that stand side by side with the same decimals."""
    decimals = 1 if any(abs(value) >= 10 for value in values) else 3
    return [number(value, decimals=decimals) for value in values]


def quoted(names: Sequence[str]) -> str:
    """Name some models within a sentence."""
    return series([f"“{name}”" for name in names])


def prose(*sentences: str) -> str:
    """Join the sentences that are not empty."""
    return " ".join(filter(None, sentences))


def by_text(texts: dict[str, str]) -> dict[str, list[str]]:
    """Gather the names that share a text, so that it is said once."""
    found: dict[str, list[str]] = {}
    for name, text in texts.items():
        found.setdefault(text, []).append(name)
    return found
