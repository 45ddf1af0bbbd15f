"""Turn the finished folds into findings."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from skdtm.study._privacy import patient_codes, rare_terms
from skdtm.study.plan._candidates import Candidate
from skdtm.study.plan._cohort import KEPT, NO_OUTCOME, NO_SCAN
from skdtm.study.plan._columns import as_levels, readable
from skdtm.study.plan._outcomes import Classes
from skdtm.study.plan._plan import Plan
from skdtm.study.plan._selection import Selection
from skdtm.study.plan._splits import Fold
from skdtm.study.plan._subgroups import subgroup_labels
from skdtm.study.results import _scoring
from skdtm.study.results._describe import (
    MAX_DESCRIBED,
    describe,
    flow,
    gene_columns,
    outcome_groups,
)
from skdtm.study.results._findings import Findings
from skdtm.study.results._maps import HeldOutMaps, held_out_maps
from skdtm.study.results._methods import fold_settings, model_record, versions
from skdtm.study.results._ranking import levelled_models
from skdtm.study.results._ratios import adjusted_ratios, brant_test, with_columns
from skdtm.study.results._regions import region_table
from skdtm.study.results._sample_size import sample_size
from skdtm.study.results._sites import site_table
from skdtm.study.run._folds import Results

F = TypeVar("F", bound=Findings)

_SUMMARY = ["term", "coef", "se", "ratio", "ci_low", "ci_high", "p"]


@dataclass
class Assembly:
    """A plan with its results, and what else the findings tell of."""

    plan: Plan
    results: Results
    selection: Selection
    subgroups: pd.DataFrame | None
    flags: pd.DataFrame
    settings: dict[str, Any]
    equations: dict[str, pd.DataFrame]
    curves: pd.DataFrame

    def __post_init__(self) -> None:
        self.given = self.selection.given
        self.genes = gene_columns(self.results, self.plan.cohort.X)

    def build(self, kind: type[F], outside: bool = False) -> F:
        """Build the findings of the cross-validation, or of the outside cohort."""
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

        table = readable(self.given.X.loc[side, self.selection.table.columns])
        status = self.selection.status[side]
        tested, kept = ranked[ranked["model"] != null], status == KEPT
        patients = self._patients(side, kept)
        who = self.given.who[side].assign(reason=status, patient=patients)
        ratios = self._ratios({} if outside else folds)
        brant = self._proportional_odds(table[kept], patients[kept], outside)
        equations = {} if outside else self.equations
        terms = [*ratios["term"], *brant.get("term", [])]
        terms += [term for e in equations.values() for term in e.index]
        models = {
            c.name: model_record(c, [parts[i] for i in folds], plan)
            for c, parts in self.results.items()
        }
        settings = {
            "versions": versions(models.values()),
            "n_rows": len(table),
            "n_genes": len(self.genes),
            **fold_settings(plan, list(folds.values())),
            "levelled_by": null,
            "levelled": levelled_models(plan.outcome, tested),
            "rare_terms": rare_terms(terms, table[kept], patients[kept]),
        }
        chosen = self.subgroups is not None
        clinical = table.drop(columns=self.genes, errors="ignore")
        among = clinical if self.subgroups is None else readable(self.subgroups[side])
        labels = subgroup_labels(among[kept].dropna(axis=1, how="all"), chosen)
        maps = self._maps(ranked, folds)
        has_outside = not outside and plan.folds[-1].outside
        return kind(
            outcome=plan.outcome,
            models=models,
            settings=self.settings | settings,
            predictions=predictions,
            draws=draws,
            odds_ratios=with_columns(ratios, table[kept], patients[kept]),
            proportional_odds=brant,
            subgroups=_scoring.subgroup_table(
                plan.outcome, tested, labels, n_resamples, plan.seed
            ),
            by_site=site_table(plan.outcome, tested, n_resamples, plan.seed),
            **self._cohort(table, patients, side, outside),
            equations=equations,
            curves=self.curves[:0] if outside else self.curves,
            excluded=who.loc[~kept, ["id", "row", "reason", "patient"]].reset_index(
                drop=True
            ),
            flags=self.flags,
            history=self._history(folds),
            maps={own.name: own.record() for own in maps},
            labels=plan.labels,
            regions=region_table(maps, plan.atlas, n_resamples, plan.seed),
            outside=self.build(kind, outside=True) if has_outside else None,
        )

    def _cohort(
        self, table: pd.DataFrame, patients: np.ndarray, side: np.ndarray, outside: bool
    ) -> dict[str, Any]:
        """Describe and count the patients: by their status, and by their outcome."""
        plan, status = self.plan, self.selection.status[side]
        kept, y = status == KEPT, plan.y[plan.cohort.inside != outside]
        steps = {s: status == s for s in (KEPT, NO_SCAN, NO_OUTCOME) if s in status}
        sides = plan.outcome.split(plan.outcome.observed(y))
        spread = pd.Series(sides, np.flatnonzero(kept)).reindex(range(len(kept)))
        parts = outcome_groups(spread, patients)
        first = table.drop(columns=self.genes, errors="ignore").iloc[:, :MAX_DESCRIBED]
        shown = pd.concat([self._outcome_columns(side), first], axis=1)
        last = ~pd.Series(patients[kept]).duplicated(keep="last").to_numpy()
        flowing = {
            "given": np.ones(len(kept), bool),
            **dict(reversed(steps.items())),
            **{f"outcome: {name}": rows for name, rows in parts.items()},
        }
        return {
            "cohort": describe(shown, steps, patients),
            "cohort_by_outcome": describe(first, parts, patients, of_a_whole=True),
            "flow": flow(flowing, patients),
            "sample_size": (
                {} if outside else sample_size(plan.outcome, sides[last], table[kept])
            ),
        }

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

    def _maps(self, ranked: pd.DataFrame, folds: dict[int, Fold]) -> list[HeldOutMaps]:
        return [
            maps
            for candidate, results in self.results.items()
            for maps in held_out_maps(
                self.plan,
                candidate,
                [(fold, results[i]["maps"]) for i, fold in folds.items()],
                ranked[ranked["model"] == candidate.name],
            )
        ]
