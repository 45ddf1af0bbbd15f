"""The simpler explanations of an image model's score, as models of their own."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from skdtm._wrappers import parameters, set_known, steps_before
from skdtm.io import Source, has_no_scan, measure_acquisition, measure_volume
from skdtm.study._privacy import MIN_GROUP
from skdtm.study.plan._baselines import Baselines
from skdtm.study.plan._candidates import Candidate, stripped, traits
from skdtm.study.plan._cohort import Cohort

NAMES = {
    "volume": "lesion volume",
    "fixed": "fixed features",
    "acquisition": "acquisition",
}

_TABLE_SETTINGS = {"nonlinear", "genes", "gene_graph", "confounders", "missing"}
# The least share of a measure's spread that the measures before it must leave over.
_DISTINCT = 0.05
# About twice the SD among IXI's heads from one scanner. What varies less is anatomy,
# which follows age and would be taken for a shortcut.
_ANATOMY = {"sharpness": 0.04, "noise": 0.25}
# A brain exceeds one of these, however its image is padded; a typical lesion neither.
_HEAD_SHARE, _HEAD_ML = 0.1, 500


@dataclass
class Simpler:
    """Builds them; `measures` gathers the columns that they read beside the table's."""

    cohort: Cohort
    baselines: Baselines
    measures: dict[str, np.ndarray] = field(default_factory=dict)

    def of(self, model: Candidate) -> dict[str, Candidate]:
        """Return, by role, those that apply to a model."""
        if (said := model.describe_scans(self.cohort.X)) is None:
            return {}
        # Each differs from its baseline by the one addition.
        table = model.baseline
        if table is None or not _is_exact(table):
            table = self.baselines.regression
        scans, inside = self.cohort.X[model.images], self.cohort.inside
        found = {
            "volume": self._measured(table, _volumes(scans)),
            "fixed": None if said.frozen == "fixed" else self._fixed(table, model),
            "acquisition": self._measured(table, _acquisition(scans, inside)),
        }
        prefix = "table + " if table.role != "null" else ""
        return {
            role: replace(each, name=prefix + NAMES[role], role=role)
            for role, each in found.items()
            if each is not None
        }

    def extended(self) -> Cohort:
        """Return the cohort with the measures as further columns."""
        return replace(self.cohort, X=self.cohort.X.assign(**self.measures))

    def _measured(
        self, table: Candidate, measures: Iterator[tuple[str, Any]]
    ) -> Candidate | None:
        found = pd.DataFrame({name: np.asarray(x, float) for name, x in measures})
        if found.empty or not (names := _distinct(found[self.cohort.inside])):
            return None
        self.measures |= {name: found[name].to_numpy() for name in names}
        columns = [*table.columns, *names]
        plain = table.role != "twin"
        estimator = (
            self.baselines.plain(len(columns)) if plain else clone(table.estimator)
        )
        own = parameters(estimator)
        if names[1:] and own.get("penalty") == "auto" and own["genes"] is None:
            # As a block with its own ridge penalty, they cannot overfit and so flatter
            # the model that is held against them.
            estimator.set_params(genes=names)
        return Candidate("", estimator, columns, [], baseline=table)

    def _fixed(self, table: Candidate, model: Candidate) -> Candidate:
        own, scans = parameters(model.final), self.cohort.X[model.images]
        unseen = scans.map(has_no_scan).all(axis=1).any()
        if not (unseen or self.baselines.outcome.kind == "nominal"):
            twin = table.role == "twin"
            estimator = clone(table.estimator) if twin else self.baselines.plain(1)
        # No regression takes these patients or classes, but the model's own kind does.
        elif model.same and model.baseline and not steps_before(model.estimator):
            estimator, table = stripped(model.final, {"augment"}), model.baseline
        else:
            estimator = type(model.final)(device=self.baselines.device)
        usable = callable(own["mask"]) or own["mask"] in model.scans
        estimator.set_params(
            mask=own["mask"] if usable else None, backbone="fixed", **model.reading
        )
        columns = [*table.columns, *model.scans]
        return Candidate("", estimator, columns, model.scans, baseline=table)


def scans_only(model: Candidate, X: pd.DataFrame, null: Candidate) -> Candidate | None:
    """Return a model without its table; None if it has none, or is not skdtm's."""
    said, own = model.describe_scans(X), parameters(model.final)
    columns = [c for c in model.columns if c in model.scans or c == own.get("group")]
    if said is None or columns == model.columns or not model.reads_table:
        return None
    # A Pipeline's steps are there for the table.
    given = model.final if steps_before(model.estimator) else model.estimator
    estimator = stripped(given, _TABLE_SETTINGS)
    found = Candidate(
        f"{model.name}, scans only", estimator, columns, model.scans, "scans_only", null
    )
    set_known(found.final, **model.reading)
    return found


def _is_exact(table: Candidate) -> bool:
    """Tell whether a baseline is a bare transformation model without a network."""
    model, kind = table.estimator, traits(table.estimator)
    if kind is None or kind.has_network:
        return False
    return (
        not parameters(model).get("nonlinear")
        and parameters(model).get("loss") != "mse"
    )


def _volumes(scans: pd.DataFrame) -> Iterator[tuple[str, Any]]:
    for column, cells in scans.items():
        volume = measure_volume(cells)
        # A blank scan among intensities has a volume too.
        masks = sum(not _shows_a_head(cell) for cell in cells[volume.notna()])
        if 2 * masks > sum(not has_no_scan(cell) for cell in cells):
            # The cube root tames the skew as a logarithm would, at any scale and at 0.
            yield f"{column}: cube root of volume", np.cbrt(volume)


def _shows_a_head(cell: Any) -> bool:
    """Tell intensities from 0 to 1 from a lesion's probabilities, which fill less."""
    scan = Source(cell)
    covered, header = scan.profile.covered, scan.header
    millilitres = covered * header.voxel_size.prod() / 1000
    large = covered > _HEAD_SHARE * np.prod(header.shape) or millilitres > _HEAD_ML
    return scan.content.values == "probability" and bool(large)


def _acquisition(scans: pd.DataFrame, inside: np.ndarray) -> Iterator[tuple[str, Any]]:
    for column, cells in scans.items():
        for name, values in measure_acquisition(cells).items():
            least = _ANATOMY.get(str(name).partition("_")[0])
            if least is None:  # a size
                yield f"{column}: {name}", np.log(values)
            elif values[inside].std() > least:
                yield f"{column}: {name}", values
        yield f"{column}: absent", cells.map(has_no_scan)


def _distinct(measures: pd.DataFrame) -> list[str]:
    """Choose the measures that vary between patients and do not repeat earlier ones."""
    names, basis = [], np.zeros((len(measures), 0))
    for name, column in measures.dropna(axis=1, how="all").items():
        # Headers round a voxel's size in many ways.
        values = column.fillna(column.median()).round(4).to_numpy()
        if len(values) - np.unique_counts(values).counts.max() < MIN_GROUP:
            continue
        centred = values - values.mean()
        rest = centred - basis @ (basis.T @ centred)
        if (length := np.linalg.norm(rest)) > _DISTINCT * np.linalg.norm(centred):
            names.append(str(name))
            basis = np.column_stack([basis, rest / length])
    return names
