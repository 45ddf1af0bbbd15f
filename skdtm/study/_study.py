"""The result of `evaluate`."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from skdtm.exceptions import DataError, listing
from skdtm.study import _archive
from skdtm.study.plan._outcomes import OUTCOMES, Classes, Outcome, Survival
from skdtm.study.results import _scoring

COMPARED = [
    "nll",
    "auc",
    "c_index",
    "auc_at_cut",
    "brier",
    "integrated_brier",
    "rps",
    "mse",
    "accuracy",
]
FILE_NAME = "study.npz"


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Held-out predictions of several models on one cohort, and what they show.

    `evaluate` makes one and `Study.load` opens a saved one. It holds no fitted model
    and no row of X, but its predictions do name patients and their outcomes. Each
    parameter is also an attribute.

    Parameters
    ----------
    outcome : object
        The outcome's ``name`` and ``kind``, with its classes or times.
    models : dict
        By name, each model's ``role``, ``baseline``, ``columns``, ``scans`` and
        ``settings``.
    settings : dict
        The folds, the seed and the versions of the libraries.
    predictions : DataFrame
        A row for each ``model``, held-out patient (``id``, and ``row``, the position
        in X) and ``repeat``, with its ``fold``, the outcome and the prediction.
    draws : dict
        By model and metric, the value followed by its bootstrap draws.
    odds_ratios : DataFrame
        Each transformation model's ``summary``, by ``model`` and ``term``. Where
        ``imaging`` is true it is adjusted for the held-out image score. ``kind``
        names the ratio, which is a hazard ratio in a default survival model. The
        normal distribution has none, and gives ``coef_low`` and ``coef_high``.
    proportional_odds : DataFrame
        For an ordinal outcome, each term's odds ratio at each cut, and Brant's test.
    subgroups : DataFrame
        The two leading metrics within each level of some columns. For an ordinal
        outcome, the AUC is that at the cut.
    cohort : DataFrame
        Each column summarised among those analysed and those left out. Figures that
        rest on fewer than five patients, or would give such a figure away, are blank.
    excluded : DataFrame
        The ``id``, ``row``, ``reason`` and numbered ``patient`` of those left out of
        every model.
    flags : DataFrame
        Columns that nearly determine the outcome, with the share ``explained``.
    history : DataFrame
        Training and validation loss by ``model``, ``fold``, ``member`` and ``epoch``.
    maps : dict
        By model, coarse explanation maps of a sample of held-out patients.
    outside : Study or None
        The same for the outside test cohort, under models fitted on all of X.

    Attributes
    ----------
    metrics : DataFrame
        ``model``, ``metric``, ``value``, and the 95% ``ci_low`` and ``ci_high``.
    """

    outcome: Outcome
    models: dict[str, dict[str, Any]]
    settings: dict[str, Any]
    predictions: pd.DataFrame
    draws: _scoring.Draws
    odds_ratios: pd.DataFrame
    proportional_odds: pd.DataFrame
    subgroups: pd.DataFrame
    cohort: pd.DataFrame
    excluded: pd.DataFrame
    flags: pd.DataFrame
    history: pd.DataFrame
    maps: dict[str, dict[str, Any]]
    outside: "Study | None" = None

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Every metric of every model, with its 95% interval."""
        return _scoring.metric_table(self.draws, self._ranked)

    @cached_property
    def _ranked(self) -> pd.DataFrame:
        # The draws of the first format were made without levelling.
        null = self.settings.get("levelled_by")
        return _scoring.ranked(self.outcome, self.predictions, null)

    def compare(
        self,
        a: str | None = None,
        b: str | None = None,
        metrics: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Compare models on the same patients.

        The intervals are conditional on the fitted models: they resample patients,
        and leave out how the fits would vary with another training set.

        Parameters
        ----------
        a : str, optional
            A model; by default each of those given to `evaluate`.
        b : str, optional
            What to hold it against; by default its own baseline.
        metrics : str or list of str, optional
            By default the proper scores, discrimination and accuracy.

        Returns
        -------
        DataFrame
            The ``difference`` (``model`` less ``against``) in each ``metric`` with its
            95% interval, the ``test`` (DeLong's for the AUC of an event, otherwise a
            paired bootstrap), ``p``, and ``p_adjusted`` by Holm's method over all rows.
        """
        _require([a, b], self.models, "model")
        names = [n for n, m in self.models.items() if m["role"] == "model" and n != b]
        pairs = [(n, b or self.models[n]["baseline"]) for n in ([a] if a else names)]
        if any(against is None for _, against in pairs):
            raise DataError(f"Model {a!r} has no baseline: name the other model as b.")
        chosen = [metrics] if isinstance(metrics, str) else metrics
        _require(chosen or [], dict.fromkeys(self.metrics["metric"]), "metric")
        return _scoring.differences(
            self.outcome, self._ranked, self.draws, pairs, chosen or COMPARED
        )

    def by_subgroup(self, labels: pd.Series) -> pd.DataFrame:
        """Score the models within subgroups of at least ten rows and five patients.

        Parameters
        ----------
        labels : Series
            The subgroup of each row of the X given to `evaluate`, with X's index.

        Returns
        -------
        DataFrame
            As `subgroups`.
        """
        rows = self.predictions.drop_duplicates("row")
        if labels.index.is_unique and rows["id"].isin(labels.index).all():
            values = labels.loc[rows["id"]]
        elif len(labels) == self.settings["n_rows"] and not labels.index.is_unique:
            values = labels.iloc[rows["row"]]
        else:
            raise DataError("labels must have the index of the X given to evaluate.")
        return _scoring.subgroup_table(
            self.outcome,
            self._ranked,
            {str(labels.name): values.set_axis(rows["row"])},
            self.settings["n_resamples"],
            self.settings["seed"],
        )

    def referral(self) -> pd.DataFrame:
        """Show what is gained by passing the least certain cases to a clinician.

        Returns
        -------
        DataFrame
            By ``model`` and share ``referred``, the ``accuracy`` on the ``n_kept``
            others with its interval. Certainty is the highest class probability. An
            ordinal outcome is judged on the two sides of its cut.
        """
        if not isinstance(self.outcome, Classes):
            raise DataError("Referral needs a study of classifiers.")
        return _scoring.referral_table(
            self.outcome,
            self._ranked,
            self.settings["n_resamples"],
            self.settings["seed"],
        )

    def to_html(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        scans: bool = False,
        ids: bool = False,
    ) -> Path:
        """Write the report, as one page that works offline.

        Parameters
        ----------
        path : str or Path
            The file to write.
        title : str, optional
            The heading; by default it names the outcome.
        scans : bool, default=False
            Add a browser of the scans kept by ``evaluate(n_scans=...)``.
        ids : bool, default=False
            Name the patients in that browser, instead of numbering them.

        Returns
        -------
        Path
            The file written.
        """
        from skdtm.study.report import write_html

        return write_html(self, Path(path), title, scans, ids)

    def export(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the report's tables as CSV and its figures as SVG.

        Parameters
        ----------
        folder : str or Path
            Where to write; it is created if need be. An earlier export is removed.

        Returns
        -------
        list of Path
            The files written. None of them names a patient.
        """
        from skdtm.study.report import write_parts

        return write_parts(self, Path(folder))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the study as plain data that later versions can open.

        Parameters
        ----------
        path : str or Path
            The file to write, by convention ending in ``.npz``.
        """
        _archive.write(Path(path), "study", self._content())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a saved study; no code in the file can run.

        Parameters
        ----------
        path : str or Path
            A file from `save`, or the `out` folder of a finished `evaluate`.

        Returns
        -------
        Study
            The study.
        """
        file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
        return cls._restore(_archive.read(file, "study"))

    def _content(self) -> dict[str, Any]:
        return {
            **{field.name: getattr(self, field.name) for field in fields(self)},
            "outcome": [type(self.outcome).__name__, asdict(self.outcome)],
            "draws": [
                [model, list(draws), np.array(list(draws.values()))]
                for model, draws in self.draws.items()
            ],
            "outside": self.outside and self.outside._content(),
        }

    @classmethod
    def _restore(cls, content: dict[str, Any]) -> Self:
        kind, values = content.pop("outcome")
        content["draws"] = {
            model: dict(zip(metrics, draws, strict=True))
            for model, metrics, draws in content["draws"]
        }
        outside = content.pop("outside")
        outside = outside and cls._restore(outside)
        return cls(outcome=OUTCOMES[kind](**values), outside=outside, **content)

    def __repr__(self) -> str:
        names = {name: name for name in COMPARED[:-1]}
        if isinstance(self.outcome, Survival):
            names["auc_at_cut"] += f" (time {self.outcome.cut:g})"
        elif isinstance(self.outcome, Classes) and self.outcome.kind == "ordinal":
            names["auc_at_cut"] += f" ({self.outcome.event})"
            del names["auc"]
        elif self.outcome.kind == "nominal":
            names["auc"] += " (mean over classes)"
        shown = self.metrics.assign(metric=self.metrics["metric"].map(names))
        shown = shown.dropna(subset="metric")
        text = "{0.value:.3f} ({0.ci_low:.3f} to {0.ci_high:.3f})".format
        table = shown.assign(value=[text(row) for row in shown.itertuples()])
        wide = table.pivot(index="model", columns="metric", values="value")
        wide = wide.loc[list(self.models), shown["metric"].unique()[:3]].fillna("")
        return (
            f"Study of {self.outcome.name} ({self.outcome.kind}): "
            f"{self.predictions['row'].nunique()} held out, "
            f"{len(self.excluded)} left out"
            f"\n{wide.rename_axis(index=None, columns=None).to_string()}"
        )


def _require(names: Sequence[str | None], known: Any, what: str) -> None:
    if absent := [name for name in names if name is not None and name not in known]:
        raise DataError(
            f"The study has no {what} {listing(map(repr, absent))}; it has "
            f"{listing(map(repr, known), 20)}."
        )
