"""Call columns, levels and the outcome as the user's labels say."""

import re
from dataclasses import dataclass, replace
from typing import Any

from skdtm.study._privacy import level_id
from skdtm.study.plan._outcomes import Classes, Outcome, Survival
from skdtm.study.results._findings import Findings

_COUNTED = re.compile(r"(year|month|week|day|hour|minute|second|point|unit|beat)s")


@dataclass
class Labels:
    """The reader's names for what a study holds; by default those of the table."""

    study: Findings

    def get(self, column: str, key: str, default: Any = None) -> Any:
        """Return one part of a column's label."""
        label = self.study.labels.get(column, {})
        return ({"name": label} if isinstance(label, str) else label).get(key, default)

    def column(self, column: str) -> str:
        """Name a column, without its unit."""
        return str(self.get(column, "name", column))

    def with_unit(self, column: str) -> str:
        """Name a column as a table or an axis does: "Age, years"."""
        return ", ".join(filter(None, [self.column(column), self.get(column, "unit")]))

    def level(self, column: str, value: Any) -> str:
        """Name one value of a column."""
        return str(self.get(column, "levels", {}).get(level_id(value), value))

    def amount(self, column: str, value: float, form: str = "g") -> str:
        """Write a value with the column's unit: "10 years"."""
        unit = self.get(column, "unit", "")
        if value == 1 and _COUNTED.fullmatch(unit):
            unit = unit[:-1]
        return f"{value:{form}} {unit}".rstrip()

    @property
    def outcome(self) -> str:
        """The outcome's name."""
        return self.column(self.study.outcome.name)

    def of_class(self, label: Any) -> str:
        """Name a class of the outcome, or a side of its cut."""
        outcome = self.study.outcome
        event = self.get(outcome.name, "event")
        classes = outcome.labels if isinstance(outcome, Classes) else []
        if event and len(classes) == 2 and not self.get(outcome.name, "levels"):
            is_event = level_id(label) == level_id(classes[1])
            return str(event) if is_event else "no event"
        return self.level(outcome.name, label)

    @property
    def event(self) -> str:
        """The event whose risk is predicted, in words."""
        outcome = self.study.outcome
        if given := self.get(outcome.name, "event"):
            return str(given)
        return (
            self._renamed.event if isinstance(self._renamed, Classes) else "the event"
        )

    def time(self, value: float) -> str:
        """Write a time of follow-up: "365 days", or "time 365" without a unit."""
        name = self.study.outcome.name
        return self.amount(name, value) if self.get(name, "unit") else f"time {value:g}"

    def heading(self, kind: str) -> str:
        """Say of which event a kind of ratio, or a coefficient, is."""
        outcome = self._renamed
        heading = outcome.heading(kind)
        if isinstance(outcome, Survival):
            return heading.replace("the event", self.event)
        if isinstance(outcome, Classes) and outcome.kind == "binary":
            return heading.removesuffix(outcome.event) + self.event
        return heading

    @property
    def _renamed(self) -> Outcome:
        outcome = replace(self.study.outcome, name=self.outcome)
        # The points of a scale stay numbers, as in "mRS > 2".
        named = outcome.kind != "ordinal" and self.get(
            self.study.outcome.name, "levels"
        )
        if named and isinstance(outcome, Classes):
            return replace(outcome, labels=[*map(self.of_class, outcome.labels)])
        return outcome
