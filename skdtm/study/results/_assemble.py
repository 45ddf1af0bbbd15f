"""Turn the finished folds into a Study."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from skdtm.exceptions import listing
from skdtm.study._study import Study
from skdtm.study.plan._candidates import Candidate
from skdtm.study.plan._cohort import KEPT, Cohort
from skdtm.study.plan._outcomes import Classes
from skdtm.study.plan._splits import Fold
from skdtm.study.results import _scoring
from skdtm.study.results._describe import as_levels, describe, readable
from skdtm.study.results._privacy import patient_codes, rare_terms
from skdtm.study.results._ratios import adjusted_ratios, brant_test
from skdtm.study.run._folds import Plan, Results
from skdtm.study.run._maps import join_maps, read_scans

_SUMMARY = ["term", "coef", "se", "ratio", "ci_low", "ci_high", "p"]
_AUTO_SUBGROUPS, _SUBGROUP_LEVELS = 4, 6
# Set by the study itself, or without effect on results.
_UNREPORTED = {"verbose", "n_jobs", "cross_fit", "n_imputations", "classes", "device"}
_WORD = re.compile(r"[\w +-]{1,40}")


@dataclass
class Assembly:
    """A plan with its results, and the rows as given, with each one's `status`."""

    plan: Plan
    results: Results
    given: Cohort
    status: np.ndarray
    features: list[str]
    subgroups: Sequence[str] | None
    flags: pd.DataFrame
    settings: dict[str, Any]

    def __post_init__(self) -> None:
        self.results = _without_repeated_baselines(self.results)

    def study(self, outside: bool = False) -> Study:
        """Build the study of the cross-validation, or of the outside cohort."""
        plan, side = self.plan, (self.given.who["outside"] == outside).to_numpy()
        folds = {i: f for i, f in enumerate(plan.folds) if f.outside == outside}
        predictions = pd.concat(
            [self._predictions(c, folds) for c in self.results], ignore_index=True
        )
        n_resamples = self.settings["n_resamples"]
        null = next(c.name for c in self.results if c.role == "null")
        if isinstance(plan.outcome, Classes) and not outside:
            # Where classes are even, each training fold's commonest class is the one
            # that is rarer among its held-out patients. Chance would beat that guess.
            commonest = predictions["observed"].mode()[0]
            predictions.loc[predictions["model"] == null, "predicted"] = commonest
        ranked = _scoring.ranked(plan.outcome, predictions, null)
        draws = _scoring.resample(plan.outcome, ranked, n_resamples, plan.seed)
        # Its predictions differ only between folds, so this slope means nothing.
        draws[null].pop("calibration_slope", None)

        table, status = (
            readable(self.given.X.loc[side, self.features]),
            self.status[side],
        )
        outcome = self._outcome_columns(side)
        patients = self._patients(side, status == KEPT)
        who = self.given.who[side].assign(reason=status, patient=patients)
        tested, kept = ranked[ranked["model"] != null], status == KEPT
        ratios = self._ratios({} if outside else folds)
        brant = self._proportional_odds(table[kept], patients[kept], outside)
        terms = [*ratios["term"], *brant.get("term", [])]
        settings = {
            "n_rows": len(table),
            "n_folds": len(folds),
            "levelled_by": null,
            "rare_terms": rare_terms(terms, table[kept], patients[kept]),
        }
        labels = _subgroup_labels(table[kept], self.subgroups)
        has_outside = not outside and plan.folds[-1].outside
        return Study(
            outcome=plan.outcome,
            models={c.name: _record(c) for c in self.results},
            settings=self.settings | settings,
            predictions=predictions,
            draws=draws,
            odds_ratios=ratios,
            proportional_odds=brant,
            subgroups=_scoring.subgroup_table(
                plan.outcome, tested, labels, n_resamples, plan.seed
            ),
            cohort=describe(pd.concat([outcome, table], axis=1), status, patients),
            excluded=who.loc[~kept, ["id", "row", "reason", "patient"]].reset_index(
                drop=True
            ),
            flags=self.flags,
            history=self._history(folds),
            maps={c.name: m for c in self.results if (m := self._maps(c, folds))},
            outside=self.study(outside=True) if has_outside else None,
        )

    def _patients(self, side: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Code the patient behind each row; only those kept have been linked."""
        given, linked = self.given.who[side], self.plan.cohort.who
        codes = patient_codes(given.assign(group=given.get("group", given["id"])))
        own = linked[linked["outside"] == given["outside"].iloc[0]]
        codes[kept] = len(codes) + patient_codes(own)
        return codes

    def _predictions(
        self, candidate: Candidate, folds: dict[int, Fold]
    ) -> pd.DataFrame:
        who = self.plan.cohort.who.drop(columns=["outside", "named"])
        parts = []
        for i, fold in folds.items():
            part = who.iloc[fold.test].reset_index(drop=True)
            part = part.assign(repeat=fold.repeat, fold=fold.number)
            part = part.assign(**self.plan.outcome.observed(self.plan.y[fold.test]))
            parts.append(part.join(self.results[candidate][i]["predictions"]))
        table = pd.concat(parts).sort_values(["repeat", "row"])
        table.insert(0, "model", candidate.name)
        return table

    def _outcome_columns(self, side: np.ndarray) -> pd.DataFrame:
        outcome, table = self.plan.outcome, readable(self.given.outcome[side])
        if isinstance(outcome, Classes):
            column = as_levels(table.iloc[:, 0], most=len(table))
            order = [str(x) for x in outcome.labels]
            if set(order) == set(column.cat.categories):
                column = column.cat.reorder_categories(order)
            return column.to_frame()
        return table

    def _ratios(self, folds: dict[int, Fold]) -> pd.DataFrame:
        tables, plan = [], self.plan
        if folds:
            held_out = np.concatenate([fold.test for fold in folds.values()])
            numbers = np.repeat(list(folds), [len(f.test) for f in folds.values()])
            rows, first = np.unique(held_out, return_index=True)
            X, y, groups = plan.cohort.X.iloc[rows], plan.y[rows], plan.cohort.groups
            groups = None if groups is None else groups[rows]
            for candidate, parts in self.results.items():
                scores = np.concatenate([parts[i]["scores"] for i in folds])[first]
                tables.append(
                    adjusted_ratios(candidate, X, y, scores, numbers[first], groups)
                )
        found = [
            table
            for table in tables
            if table is not None and table["coef"].notna().any()
        ]
        if not found:
            return pd.DataFrame(
                columns=["model", "imaging", *_SUMMARY, "kind", "meaning"]
            )
        return pd.concat(found, ignore_index=True)

    def _proportional_odds(
        self, table: pd.DataFrame, patients: np.ndarray, outside: bool
    ) -> pd.DataFrame:
        outcome = self.plan.outcome
        if outside or not isinstance(outcome, Classes) or outcome.kind != "ordinal":
            return pd.DataFrame()
        # The test takes rows to be independent, so a patient gives only the first.
        rows = np.unique(patients, return_index=True)[1]
        return brant_test(table.iloc[rows], outcome, self.plan.y[rows])

    def _history(self, folds: dict[int, Fold]) -> pd.DataFrame:
        parts = {
            (candidate.name, fold.number): results[i]["history"]
            for candidate, results in self.results.items()
            for i, fold in folds.items()
        }
        table = pd.concat(parts, names=["model", "fold"])
        return table.reset_index(level=[0, 1]).reset_index(drop=True)

    def _maps(self, candidate: Candidate, folds: dict[int, Fold]) -> Any:
        plan, parts = self.plan, []
        rows = plan.cohort.who["row"].to_numpy()
        for i, fold in folds.items():
            request = plan.map_request(candidate, fold)
            if request and (maps := self.results[candidate][i]["maps"]):
                explained = fold.test[request.rows]
                n_shown = np.isin(
                    explained, plan.sample(candidate)[: plan.n_scans]
                ).sum()
                scans = read_scans(maps, plan.cohort.X.iloc[explained[:n_shown]])
                parts.append((rows[explained], {**maps, "scans": scans}))
        return join_maps(parts)


def _without_repeated_baselines(results: Results) -> Results:
    """Drop each baseline that predicts just as an earlier model, and name the rest."""
    kept: Results = {}
    for candidate, parts in results.items():
        same = (c for c in kept if _agree(kept[c], parts))
        twin = next(same, None) if candidate.role in ("twin", "regression") else None
        if twin is None:
            kept[candidate] = parts
            continue
        for other in results:
            if other.baseline is candidate:
                # Such a model is itself the baseline, so it has only the null to beat.
                other.baseline = candidate.baseline if other is twin else twin

    tables = [c for c in kept if c.role in ("twin", "regression")]
    if len(tables) == 1:
        tables[0].name = "table only"
    taken: set[str] = set()
    for candidate in kept:
        while candidate.name in taken:
            candidate.name += " (baseline)"
        taken.add(candidate.name)
    return kept


def _agree(a: list[dict[str, Any]], b: list[dict[str, Any]]) -> bool:
    pairs = zip(a, b, strict=True)
    return all(x["predictions"].equals(y["predictions"]) for x, y in pairs)


def _subgroup_labels(
    table: pd.DataFrame, names: Sequence[str] | None
) -> dict[str, pd.Series]:
    """Pick the first few categories, or cut the columns named into thirds."""
    labels = {}
    for name in table.columns if names is None else names:
        column = as_levels(table[name], 2 if names is None else _SUBGROUP_LEVELS)
        if names is not None:
            numeric = column.dtype != "category"
            labels[name] = _thirds(column) if numeric else column
        elif column.dtype == "category" and 1 < column.nunique() <= _SUBGROUP_LEVELS:
            labels[name] = column
            if len(labels) == _AUTO_SUBGROUPS:
                break
    return labels


def _thirds(column: pd.Series) -> pd.Series:
    """Cut at the tertiles; the outer ends stay open, as each is one patient's value."""
    cuts = column.quantile([1 / 3, 2 / 3]).unique()
    edges = [f"{cut:.6g}" for cut in cuts]
    names = [f"≤ {edges[0]}", *[" to ".join(edges)] * (len(cuts) - 1), f"> {edges[-1]}"]
    return pd.cut(column, [-np.inf, *cuts, np.inf], labels=names)


def _record(candidate: Candidate) -> dict[str, Any]:
    return {
        "role": candidate.role,
        "baseline": candidate.baseline and candidate.baseline.name,
        "same_model": candidate.same,
        "columns": candidate.columns if candidate.reads_table else candidate.scans,
        "scans": candidate.scans,
        "settings": _settings(candidate.estimator),
    }


def _settings(value: Any) -> str:
    """Write a model's own settings, without any that could be a path or data."""
    if isinstance(value, Pipeline):
        return " → ".join(_settings(step) for _, step in value.steps)
    if hasattr(value, "get_params") and not isinstance(value, type):
        defaults = inspect.signature(type(value)).parameters
        changed = [
            f"{name}={text}"
            for name, setting in value.get_params(deep=False).items()
            if name not in _UNREPORTED
            and (text := _settings(setting))
            != _settings(getattr(defaults.get(name), "default", None))
        ]
        return f"{type(value).__name__}({', '.join(changed)})"
    if isinstance(value, dict):
        pairs = (f"{_settings(k)}: {_settings(v)}" for k, v in value.items())
        return "{" + listing(pairs) + "}"
    if isinstance(value, list | tuple):
        return f"[{listing(map(_settings, value))}]"
    if isinstance(value, str):
        return repr(value) if _WORD.fullmatch(value) else "<text>"
    plain = value is None or isinstance(value, int | np.number)
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value) if plain else f"<{type(value).__name__}>"
