"""Who can be analysed. Studies, `skdtm check` and `skdtm fit` all start here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skdtm._wrappers import final_estimator, is_ours, parameters, steps_before
from skdtm.exceptions import DataError, listing
from skdtm.io import has_no_scan, is_scan_column
from skdtm.preprocessing import TableEncoder, without_codes
from skdtm.study.plan._candidates import Candidate, user_candidate
from skdtm.study.plan._cohort import (
    KEPT,
    NO_OUTCOME,
    NO_SCAN,
    Cohort,
    id_columns,
    link_patients,
    read_rows,
)
from skdtm.study.plan._columns import readable
from skdtm.study.plan._outcomes import Outcome
from skdtm.study.plan._sites import site_columns
from skdtm.study.plan._target import read_outcome


@dataclass(frozen=True)
class Selection:
    """The rows as `given`, the `status` of each, and the user's `models`.

    `reserved` names the columns of scans, IDs and sites, which are no features.
    """

    given: Cohort
    status: np.ndarray
    models: list[Candidate]
    reserved: list[str]

    @cached_property
    def kept(self) -> Cohort:
        """The rows that every model can use."""
        return self.given.take(self.status == KEPT)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The features of those rows, but for an outside cohort's."""
        return readable(self.kept.X[self.kept.inside].drop(columns=self.reserved))

    def outcome(
        self, ordinal: bool | None = None, cut: Any = None
    ) -> tuple[Outcome, np.ndarray]:
        """Return the kind of outcome, and the y of the rows kept."""
        estimators = [model.estimator for model in self.models]
        return read_outcome(
            self.kept.outcome, estimators, self.kept.inside, ordinal, cut
        )

    def linked(self) -> Cohort:
        """Return the rows kept, with those of one patient or group marked as such."""
        images = sorted({column for model in self.models for column in model.images})
        return link_patients(self.kept, images, self.reserved)

    def __str__(self) -> str:
        counts = pd.Series(self.status).value_counts()
        reasons = "".join(f", {n} have {why}" for why, n in counts.drop(KEPT).items())
        return f"Of {len(self.status)} rows, {counts[KEPT]} are usable{reasons}."


def select_patients(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    groups: Any = None,
    test: Sequence[Any] | None = None,
    site: Any = None,
) -> Selection:
    """Give each model its columns, and find the rows that all of them can use."""
    own = [parameters(final_estimator(model)).get("group") for model in models.values()]
    ids = [name for name in [groups, *own] if isinstance(name, str)]
    given = read_rows(X, y, ids[0] if groups is None and ids else groups, test, site)
    of_site = site_columns(given.X[given.inside], site)
    for model in models.values():
        # What is missing for a model is so for its baselines and the cohort's table.
        final = final_estimator(model)
        if is_ours(final) and not steps_before(model):
            codes = parameters(final)["missing"] or {}
            given = replace(given, X=without_codes(given.X, codes))
    ids += id_columns(given, ids)
    scans = [name for name in given.X.columns if is_scan_column(given.X[name])]
    chosen = [
        user_candidate(n, model, given.X, scans, ids, of_site)
        for n, model in models.items()
    ]
    status = _statuses(given, [_unscanned(given.X, model) for model in chosen])
    return Selection(given, status, chosen, [*scans, *ids, *of_site])


def select_rows(X: pd.DataFrame, y: Any, stand_in: Any, needs_scans: bool) -> Selection:
    """Select as for one of skdtm's estimators, without importing any.

    The `stand_in` has the parameters `image`, `mask` and `group`.
    """
    group, scans = stand_in.group, [*stand_in.image, *filter(None, [stand_in.mask])]
    model = Candidate("", stand_in, list(X), scans)
    given = read_rows(X, y, group, None)
    lacking = [_without_scans(given.X, model)] if needs_scans and model.scans else []
    reserved = [*model.scans, *filter(None, [group])]
    return Selection(given, _statuses(given, lacking), [model], reserved)


def _unscanned(X: pd.DataFrame, model: Candidate) -> np.ndarray:
    """Mark the rows that lack a scan which the model needs."""
    said = model.describe_scans(X)
    if said is None or said.needs_every_scan:
        return X[model.scans].map(has_no_scan).to_numpy(bool).any(axis=1)
    return _without_scans(X, model) & said.needs_scans


def _without_scans(X: pd.DataFrame, model: Candidate) -> np.ndarray:
    """Mark the rows that lack all of a model's scans, or their brain mask."""
    lacks = X[model.scans].map(has_no_scan).astype(bool)
    no_mask = lacks.drop(columns=model.images).any(axis=1)
    return (no_mask | lacks[model.images].all(axis=1)).to_numpy()


def _statuses(cohort: Cohort, unscanned: Sequence[np.ndarray]) -> np.ndarray:
    """Say of each row that it is analysed, or why it is left out of every model."""
    status = np.full(len(cohort.X), KEPT, dtype=object)
    for rows in unscanned:
        status[rows] = NO_SCAN
    status[cohort.outcome.isna().any(axis=1)] = NO_OUTCOME
    for side, part in pd.Series(status).groupby(cohort.who["outside"]):
        if KEPT not in part.to_numpy():
            reasons = listing(
                f"{n} with {why}" for why, n in part.value_counts().items()
            )
            raise DataError(
                f"No patient of {'test' if side else 'X'} is left: {reasons}."
            )
    return status


def check_table(X: pd.DataFrame, models: Sequence[Candidate]) -> None:
    """Report a faulty cell now, and not once the fold that holds it out has trained."""
    for model in models:
        if is_ours(model.estimator):
            TableEncoder().fit(X[model.estimator.describe(X[model.columns]).table])
