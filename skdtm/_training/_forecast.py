"""Say how long training will take, once its first epochs have shown their pace."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from time import monotonic

from tqdm.auto import tqdm

from skdtm._training._net import Recipe

_MINUTE, _HOUR = 60, 3600
_STEADY_SECONDS = 20  # in a shorter first epoch, one-off imports would count too much
_QUICKER = (
    ' For a first answer in minutes, use backbone="fixed", which trains nothing'
    " (in a command, --backbone fixed)."
)


@dataclass
class Forecast:
    """To be called after each epoch; it speaks once, and only of long work.

    `subject` trains `rounds` networks in turn, each for a number of `epochs` between
    these two.
    """

    subject: str
    rounds: int = 1
    epochs: tuple[int, int] = (1, 1)
    reads_scans: bool = False
    times: list[float] = field(default_factory=list, init=False)

    def __call__(self) -> None:
        """Note the start of training, or the end of an epoch."""
        self.times.append(monotonic())
        slow = len(self.times) > 1 and self.times[1] - self.times[0] > _STEADY_SECONDS
        if len(self.times) != (2 if slow else 3):
            return
        epoch = self.times[-1] - self.times[-2]
        least, most = (epoch * self.rounds * n for n in self.epochs)
        if most < 2 * _MINUTE:
            return
        text = f"{self.subject} will take about {_duration(most)}."
        if _duration(least) != _duration(most):
            text = (
                f"{self.subject} will take from {_duration(least)} to "
                f"{_duration(most)}, depending on when it stops improving."
            )
        hint = _QUICKER if self.reads_scans and most >= 2 * _HOUR else ""
        tqdm.write(text + hint, file=sys.stderr)


_waiting = ContextVar[list[Forecast] | None]("waiting", default=None)


@contextmanager
def foretold(forecast: Forecast | None) -> Iterator[None]:
    """Have the first fit inside the block speak for all the rounds of a larger work."""
    token = _waiting.set([forecast] if forecast else None)
    try:
        yield
    finally:
        _waiting.reset(token)


def forecast_for(
    recipe: Recipe, rounds: int, validated: bool, reads_scans: bool, subject: str | None
) -> Forecast | None:
    """Give a fit the forecast of a larger work, or else its own if it has a subject."""
    if waiting := _waiting.get():
        whole = waiting.pop()
    elif subject:
        whole = Forecast(subject)
    else:
        return None
    most = recipe.max_epochs
    least = min(recipe.patience + 1, most) if recipe.patience and validated else most
    return replace(
        whole,
        rounds=whole.rounds * rounds,
        epochs=(least, most),
        reads_scans=reads_scans,
    )


def _duration(seconds: float) -> str:
    for unit, length in (("hours", _HOUR), ("minutes", _MINUTE)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(round(seconds, -1), 10):.0f} seconds"
