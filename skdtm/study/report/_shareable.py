"""Take out of a study the names and counts that rest on too few patients."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd

from skdtm.io import is_number
from skdtm.study._privacy import MIN_GROUP
from skdtm.study.plan._outcomes import Classes
from skdtm.study.results._findings import Findings


def shareable(study: Findings) -> Findings:
    """Return the study without its rare terms, and with its rare classes unnamed."""
    # A number stays, as a point on the scale that cuts are named by.
    parts = [rare_classes(part) for part in (study, study.outside or study)]
    words = [x for x in parts[0] if x in parts[1] and isinstance(x, str)]
    words = [x for x in words if not is_number(x)]
    return _without(study, {x: f"(rare class {i})" for i, x in enumerate(words, 1)})


def rare_classes(study: Findings) -> list[Any]:
    """List the classes that fewer than five held-out patients have."""
    if not isinstance(study.outcome, Classes):
        return []
    sizes = study.ranked.groupby("observed")["patient"].nunique()
    return [x for x in study.outcome.labels if sizes.get(x, 0) < MIN_GROUP]


def _without(study: Findings, names: dict[str, str]) -> Findings:
    def common(table: pd.DataFrame) -> pd.DataFrame:
        rare = study.settings["rare_terms"]
        return table[~table["term"].isin(rare)] if len(table) else table

    outcome, predictions = study.outcome, study.predictions
    ratios, brant = common(study.odds_ratios), common(study.proportional_odds)
    if names and isinstance(outcome, Classes):
        outcome = replace(outcome, labels=[names.get(x, x) for x in outcome.labels])
        predictions = predictions.replace({"observed": names, "predicted": names})
        for old, new in names.items():
            predictions = predictions.rename(columns={f"p[{old}]": f"p[{new}]"})
            brant = brant.rename(columns={f"ratio[> {old}]": f"ratio[> {new}]"})
            word = re.compile(rf"(?<!\w){re.escape(old)}(?!\w)")
            meanings = [word.sub(new, text) for text in ratios["meaning"]]
            ratios = ratios.assign(meaning=meanings)
    endings = tuple(f"[{label}]" for label in rare_classes(study))
    return replace(
        study,
        outcome=outcome,
        predictions=predictions,
        draws={
            model: {k: v for k, v in draws.items() if not k.endswith(endings)}
            for model, draws in study.draws.items()
        },
        odds_ratios=ratios,
        proportional_odds=brant,
        outside=study.outside and _without(study.outside, names),
    )
