"""A synthetic glioma cohort whose hazards are known."""

from collections.abc import Sequence
from numbers import Integral, Real
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from skdtm._targets import survival_target
from skdtm._validation import Interval, validate_params
from skdtm.datasets import _phantom as phantom
from skdtm.exceptions import DataError

__all__ = ["make_glioma_cohort"]

AGE_HAZARD_RATIO = 1.04
WEIBULL_SHAPE = 1.5
MEDIAN_DAYS = 400.0
# What each sequence adds to the brain in the oedema, the enhancing rim and the core.
CONTRASTS = {
    "t1": (-15, -25, -50),
    "t1ce": (-15, 110, -50),
    "t2": (60, 40, 100),
    "flair": (100, 70, 30),
}


@validate_params(
    {
        "n_patients": [Interval(Integral, 2, None, closed="left")],
        "shape": ["array-like"],
        "sequences": [list, tuple],
        "folder": [str, PathLike, None],
        "tumour_effect": [Interval(Real, None, None, closed="neither")],
        "censoring": [Interval(Real, 0, 1, closed="left")],
        "random_state": [Integral, np.random.Generator, None],
    },
    prefer_skip_nested_validation=True,
)
def make_glioma_cohort(
    n_patients: int = 200,
    *,
    shape: Sequence[int] = (20, 24, 16),
    sequences: Sequence[str] = ("t1", "t1ce", "t2", "flair"),
    folder: str | Path | None = None,
    tumour_effect: float = 1.0,
    censoring: float = 0.4,
    random_state: int | np.random.Generator | None = None,
) -> Bunch:
    """Make brain phantoms with planted tumours, ages and censored survival times.

    Survival is Weibull with proportional hazards, which rise with age and with the
    size of the tumour: ``S(t) = 0.5 ** ((t / 400) ** 1.5 * exp(risk))``. Censoring
    is exponential and independent of both.

    Parameters
    ----------
    n_patients : int, default=200
        Number of patients.
    shape : tuple of three ints, default=(20, 24, 16)
        Voxels along the right, anterior and superior axes.
    sequences : sequence of str, default=("t1", "t1ce", "t2", "flair")
        The scans to draw. Oedema, enhancing rim and core differ in each.
    folder : str or Path, default=None
        A new or empty folder for ``participants.tsv`` and
        ``<patient>/<sequence>.nii.gz``. By default the scans stay in memory.
    tumour_effect : float, default=1.0
        Log hazard ratio per unit of ``truth.tumour_size``.
    censoring : float, default=0.4
        Share of the patients who are censored.
    random_state : int or numpy.random.Generator, default=None
        Seed of the cohort.

    Returns
    -------
    sklearn.utils.Bunch
        ``frame`` is indexed by patient. It has a scan column for each sequence,
        ``seg`` (1 core, 2 oedema, 3 enhancing rim), ``age``, and the outcome as
        ``time`` in days and ``event``. ``target`` joins these two, for use as `y`.

        ``truth`` holds ``hazard_ratios`` (by term, given the tumour's size),
        ``tumour_effect`` and, by patient, ``tumour_size`` (its mean radius in units
        of 4% of the field of view), ``risk`` (the log hazard ratio), ``median``,
        ``time`` (uncensored) and ``masks`` (a boolean array).

    Examples
    --------
    >>> from skdtm.datasets import make_glioma_cohort
    >>> cohort = make_glioma_cohort(20, sequences=["flair"], random_state=0)
    >>> list(cohort.frame)
    ['flair', 'seg', 'age', 'time', 'event']
    """
    shape = phantom.check_shape(shape)
    if len(set(sequences) & set(CONTRASTS)) != len(sequences):
        raise DataError(
            f"sequences must be distinct names from {list(CONTRASTS)}, not {sequences}."
        )
    phantom.check_folder(folder)
    rng = np.random.default_rng(random_state)
    index = phantom.patient_index(n_patients)

    age = pd.Series(rng.normal(60, 12, n_patients).clip(18, 90).round(1), index)
    labels = np.stack([_draw_tumour(shape, rng) for _ in index])
    masks = labels > 0
    size = pd.Series(np.cbrt(6 / np.pi * masks.mean(axis=(1, 2, 3))) / 0.08, index)
    risk = np.log(AGE_HAZARD_RATIO) * (age - 60) + tumour_effect * (size - 3.25)
    median = MEDIAN_DAYS * np.exp(-risk / WEIBULL_SHAPE)
    death = median * rng.weibull(WEIBULL_SHAPE, n_patients)
    death /= np.log(2) ** (1 / WEIBULL_SHAPE)
    follow_up = _draw_follow_up(death.to_numpy(), censoring, rng)
    table = pd.DataFrame(
        {"age": age, "time": death.clip(upper=follow_up), "event": death <= follow_up}
    )

    scans = []
    for name in sequences:
        contrast = np.zeros(4, dtype=np.float32)
        contrast[[2, 3, 1]] = CONTRASTS[name]
        images = (phantom.draw_brain(shape, rng) + contrast[label] for label in labels)
        scans.append(phantom.store_scans(images, name, index, folder))
    scans.append(phantom.store_scans(labels, "seg", index, folder))
    phantom.store_table(table, folder)
    truth = Bunch(
        hazard_ratios=pd.Series({"age": AGE_HAZARD_RATIO}, name="ratio"),
        tumour_effect=tumour_effect,
        tumour_size=size.rename("tumour_size"),
        risk=risk.rename("risk"),
        median=median.rename("median"),
        time=death.rename("time"),
        masks=masks,
    )
    return Bunch(
        frame=pd.concat([*scans, table], axis=1),
        target=survival_target(table["time"], table["event"]),
        truth=truth,
    )


def _draw_tumour(shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Draw oedema around an enhancing rim around a core, with BraTS 2023's labels."""
    centre = phantom.draw_lesion_centre(rng)
    radii = np.clip(rng.normal(0.26, 0.08), 0.08, 0.44) * rng.uniform(0.85, 1.15, 3)
    labels = np.zeros(shape, dtype=np.uint8)
    for label, scale in [(2, 1.0), (3, 0.75), (1, 0.4)]:
        labels[phantom.ellipsoid(shape, centre, scale * radii)] = label
    return labels


def _draw_follow_up(
    death: np.ndarray, censoring: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw exponential times, at the rate that censors the given share."""
    follow_up = rng.exponential(size=len(death))
    if censoring == 0:
        return np.full(len(death), np.inf)
    return follow_up / np.quantile(follow_up / death, censoring)
