"""From a cohort and some models to a Study, in one call."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from skdtm._validation import Interval, StrOptions, validate_params
from skdtm.io import write_csv
from skdtm.study._labels import read_labels
from skdtm.study._study import FILE_NAME, Study
from skdtm.study.plan._atlas import study_atlas
from skdtm.study.plan._candidates import named_models
from skdtm.study.plan._columns import flag_telltales
from skdtm.study.plan._inner import refuse_blind_splits
from skdtm.study.plan._lineup import line_up
from skdtm.study.plan._plan import MAX_EXPLAINED, Plan
from skdtm.study.plan._scans import check_scans, refuse_odd_scans
from skdtm.study.plan._selection import Selection, check_table, select_patients
from skdtm.study.plan._sites import check_sites, site_title
from skdtm.study.plan._splits import make_folds, refuse_leaks
from skdtm.study.plan._subgroups import read_subgroups
from skdtm.study.report._folder import clear_reports
from skdtm.study.results._assemble import Assembly
from skdtm.study.results._merge import merged
from skdtm.study.results._methods import study_settings
from skdtm.study.run._equations import write_out
from skdtm.study.run._folds import open_folder, run_folds


@validate_params(
    {
        "cv": ["cv_object"],
        "n_jobs": [Integral, None],
        "out": [str, os.PathLike, None],
        "n_repeats": [Interval(Integral, 1, None, closed="left")],
        "test": [tuple, list, None],
        "ordinal": ["boolean", None],
        "labels": [Mapping, None],
        "subgroups": [str, list, tuple, pd.Series, pd.DataFrame, Mapping, None],
        "simpler": ["boolean"],
        "scans_only": ["boolean"],
        "explainer": [callable, StrOptions({"auto"}), None],
        "n_scans": [Interval(Integral, 0, MAX_EXPLAINED, closed="both")],
        "n_resamples": [Interval(Integral, 2, None, closed="left")],
        "random_state": [Interval(Integral, 0, 2**32, closed="left")],
        "verbose": ["verbose"],
    },
    prefer_skip_nested_validation=False,
)
def evaluate(
    models: Mapping[str, Any] | Any,
    X: Any,
    y: Any,
    cv: int | Iterable[Any] | Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    n_repeats: int = 1,
    site: Any = None,
    test: Sequence[Any] | None = None,
    ordinal: bool | None = None,
    cut: Any = None,
    subgroups: Any = None,
    simpler: bool = True,
    scans_only: bool = False,
    labels: Mapping[str, Any] | None = None,
    atlas: Any = None,
    explainer: Callable[[Any], Any] | str | None = "auto",
    n_scans: int = 0,
    n_resamples: int = 1000,
    random_state: int = 0,
    verbose: bool = True,
) -> Study:
    """Cross-validate models on the same patients, beside the baselines they must beat.

    A null model is added, and for each model its table-only baseline. Patients
    without an outcome, or without a scan that some model needs, are left out of every
    model. Rows that share a group, a repeated ID, a scan, or values too detailed for
    chance stay together, and a split that separates them is refused.

    Parameters
    ----------
    models : dict of str to estimator, or one estimator
        Any scikit-learn classifiers with probabilities, regressors or survival
        models, also inside Pipelines and searches. Each is given the table, and
        those scan columns that its settings name.
    X : DataFrame or array-like
        One row per observation. The index names the patients.
    y : array-like, survival target, or DataFrame of ``time`` and ``event``
        The outcome, matched to X by position. Cells may be missing.
    cv : int, splitter or iterable of (train, test), optional
        A number gives shuffled folds that are stratified and keep groups whole. By
        default each `site` is held out in turn, and without sites there are ten folds.
    groups : array-like or str, optional
        The patient or hospital behind each row, or the column that holds it. Either
        way, that column is no feature. By default a model's `group` column.
    n_jobs : int, optional
        Number of folds to fit at once, through joblib. By default, as many as the
        first fold shows to be quickest and to fit in memory.
    out : str or Path, optional
        A folder for each finished fold, so that a stopped study resumes, and for
        ``study.npz``, ``metrics.csv`` and ``predictions.csv``.
    n_repeats : int, default=1
        How often to repeat the cross-validation, if `cv` is a number.
    site : array-like or str, optional
        The hospital or country of each row, or the column that holds it, which is
        then no feature. Each site is held out in turn, unless `cv` is given, and is
        scored in ``study.by_site``.
    test : tuple, optional
        ``(X, y)`` or ``(X, y, groups)`` of an outside cohort, on which models fitted
        on all of X are scored as ``study.outside``.
    ordinal : bool, optional
        Whether the classes are in order. By default they are if y is an ordered
        categorical or one of the models is a `DTMClassifier`.
    cut : label or float, optional
        Where curves split the outcome in two: the last class below the event (2 for
        mRS > 2), or a time. By default near the median.
    subgroups : list of str or Series, or DataFrame, optional
        Columns within whose levels, or thirds, to report results: names in X, or the
        values of columns that are no features. By default the first four features
        with two to six categories.
    simpler : bool, default=True
        Whether to fit, beside each of skdtm's image models, the table with lesion
        volume, with fixed features, and with measures of the scans' acquisition.
    scans_only : bool, default=False
        Whether to fit each such model without its table too.
    labels : dict, optional
        How the report names columns and the outcome, such as
        ``{"age": "Age, years"}``. In place of the text, a dict may give the ``name``,
        the ``unit``, the step that a ratio is ``per`` (a number or ``"sd"``), names of
        ``levels`` and, for the outcome, words for its ``event``.
    atlas : tuple or Bunch, optional
        ``(image, names)``, a label image with its table of names, or an atlas from
        nilearn. ``study.regions`` then gives each region's attribution.
    explainer : callable, "auto" or None, default="auto"
        What maps the held-out patients, such as `skdtm.explain.GradCAM`; it is called
        with each fitted model, for 120 of them. "auto" is SHAP against the mean
        training scan, for all patients where that is quick; or integrated gradients,
        for the vision transformer and your own frozen module.
    n_scans : int, default=0
        Number of those patients whose scans to keep, for the report's viewer. Correct
        and incorrect predictions of each kind take turns.
    n_resamples : int, default=1000
        Bootstrap draws.
    random_state : int, default=0
        Seeds the folds, the bootstrap, and every model that has no seed of its own.
    verbose : bool, default=True
        Whether a long study says how long it will take, and shows its progress.

    Returns
    -------
    Study
        Metrics, predictions, comparisons, odds ratios and the report.

    Examples
    --------
    >>> from skdtm import DTMClassifier, evaluate
    >>> from skdtm.datasets import make_stroke_cohort
    >>> cohort = make_stroke_cohort(80, shape=(8, 8, 8), random_state=0).frame
    >>> X, y = cohort[["age", "nihss"]], cohort["poor_outcome"]
    >>> study = evaluate({"dtm": DTMClassifier()}, X, y, cv=3)
    >>> list(study.models)
    ['dtm', 'null']
    """
    named, seed = named_models(models), random_state
    folder = None if out is None else open_folder(Path(out))

    # Who is analysed, and is anything wrong with their data?
    selection = select_patients(named, X, y, groups, test, site)
    outcome, target = selection.outcome(ordinal, cut)
    check_table(selection.kept.X, selection.models)
    before = time.process_time()
    readers = check_scans(selection.kept.X, selection.models)
    reading = time.process_time() - before
    atlas = study_atlas(atlas, explainer, selection.kept.X, selection.models)
    check_sites(selection.kept.who[selection.kept.inside])
    within = read_subgroups(selection, subgroups)
    names = read_labels(labels, _nameable(selection, within, site), outcome)

    # No patient may be on both sides of a split: ours, or a model's own.
    cohort = selection.linked()
    n_given = selection.given.inside.sum()
    folds = make_folds(cv, n_repeats, seed, cohort, target, outcome, n_given)
    refuse_leaks(folds, cohort)
    refuse_blind_splits(selection.models, folds, cohort)
    refuse_odd_scans(cohort.X, readers, folds)

    # Fit the models and their baselines on every fold.
    table, y_inside = selection.table, target[cohort.inside]
    flags = flag_telltales(table, outcome, y_inside)
    candidates, cohort = line_up(
        selection.models,
        cohort,
        list(table),
        outcome,
        target,
        seed,
        simpler,
        scans_only,
    )
    plan = Plan(
        candidates,
        folds,
        cohort,
        target,
        outcome,
        explainer,
        n_scans,
        seed,
        names,
        atlas,
    )
    results = merged(run_folds(plan, n_jobs, folder, verbose, reading))
    written = write_out(plan, results)

    # Score the held-out predictions.
    settings = study_settings(plan, cv, n_resamples, site)
    assembly = Assembly(plan, results, selection, within, flags, settings, *written)
    study = assembly.build(Study)
    if folder is not None:
        _write(study, folder)
    return study


def _nameable(selection: Selection, within: Any, site: Any) -> pd.DataFrame:
    """Gather all the columns that the report may name."""
    columns = {} if within is None else {k: x.array for k, x in within.items()}
    if site is not None:
        columns[site_title(site)] = selection.given.who["site"].to_numpy()
    return selection.given.X.assign(**columns)


def _write(study: Study, folder: Path) -> None:
    clear_reports(folder)
    study.save(folder / FILE_NAME)
    for prefix, part in {"": study, "outside_": study.outside}.items():
        for name in ("metrics", "predictions"):
            path = folder / f"{prefix}{name}.csv"
            if part is None:
                path.unlink(missing_ok=True)  # it would describe an earlier study
            else:
                write_csv(getattr(part, name), path)
