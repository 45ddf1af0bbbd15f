"""Apply an imbalanced-learn sampler to encoded training rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from sklearn.metrics import pairwise_distances_argmin

from skdtm._training import Division, Rows
from skdtm.exceptions import DataError
from skdtm.models._cohort import TrainingCohort
from skdtm.preprocessing import TableEncoder


def apply_sampler(sampler: Any, cohort: TrainingCohort, classes: np.ndarray) -> None:
    """Resample the training side of each of the cohort's inner splits."""
    for turn, rows in enumerate(cohort.divisions):
        labels = classes[rows.train.targets["stratum"].numpy()]
        drawn = _resample(sampler, rows.train, labels, cohort.encoder, cohort.seed())
        before, after = (
            part.targets["stratum"].bincount(part.targets["weight"], len(classes))
            for part in (rows.train, drawn)
        )
        factors = torch.where(before * after > 0, after / before, 1)
        cohort.oversampling = factors.numpy()
        # Or validation would mistake the sampled prevalence for an error.
        targets = dict(rows.valid.targets)
        targets["weight"] = targets["weight"] * factors[targets["stratum"]]
        cohort.divisions[turn] = Division(drawn, replace(rows.valid, targets=targets))


def _resample(
    sampler: Any, rows: Rows, labels: np.ndarray, encoder: TableEncoder, seed: int
) -> Rows:
    """Return the rows that a sampler keeps, repeats or invents.

    It sees the numeric inputs side by side, the table's terms first. An invented row
    takes all else from the nearest real one of its class.
    """
    inputs = {name: x for name, x in rows.inputs.items() if x.is_floating_point()}
    widths = [x[0].numel() for x in inputs.values()]
    # The last column gives a model of scans alone something to sample.
    parts = [*(x.flatten(1) for x in inputs.values()), torch.zeros(len(rows), 1)]
    values = torch.cat(parts, dim=1).double().numpy()
    sampler = _prepared(sampler, encoder, seed)
    drawn, classes = sampler.fit_resample(values, labels)

    sources = getattr(sampler, "sample_indices_", None)
    if sources is None:
        sources = np.empty(len(drawn), int)
        for label in np.unique(classes):
            real, own = np.flatnonzero(labels == label), classes == label
            sources[own] = real[pairwise_distances_argmin(drawn[own], values[real])]
    elif np.array_equal(drawn, values[sources]):
        return rows.take(sources)
    if rows.scans is not None:
        raise DataError(
            f"{type(sampler).__name__} invents rows, which would have no scans. Use a "
            "sampler that picks whole patients, such as RandomOverSampler."
        )
    taken = rows.take(sources)
    pieces = torch.tensor(np.asarray(drawn, float)[:, :-1]).split(widths, dim=1)
    invented = {
        name: piece.reshape(taken.inputs[name].shape).to(inputs[name].dtype)
        for name, piece in zip(inputs, pieces, strict=True)
    }
    return replace(taken, inputs={**taken.inputs, **invented})


def _prepared(sampler: Any, encoder: TableEncoder, seed: int) -> Any:
    """Seed a copy, and point SMOTENC from the user's columns to their terms."""
    sampler = clone(sampler)
    settings = sampler.get_params(deep=False)
    if settings.get("random_state", seed) is None:
        sampler.set_params(random_state=seed)
    if "categorical_features" in settings:
        chosen, names = settings["categorical_features"], pd.Index(encoder.inputs_)
        if isinstance(chosen, str):
            chosen = []
        elif not all(isinstance(name, str) for name in chosen):
            raise DataError(
                "The sampler sees encoded columns, so give its categorical_features "
                f"by name, or as 'auto'. The table has {', '.join(names[:10])}."
            )
        terms = pd.Index(encoder.columns_).isin([*chosen, *encoder.categories_])
        sampler.set_params(categorical_features=np.flatnonzero(terms).tolist())
    return sampler
