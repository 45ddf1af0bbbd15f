"""Run every model on every fold through joblib, reusing folds already on disk."""

import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from pickle import PicklingError
from typing import Any

from joblib import effective_n_jobs, parallel_config
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from skdtm._training import Forecast, foretold
from skdtm._wrappers import parameters
from skdtm.exceptions import DataError, DataWarning, listing
from skdtm.io import atomic_write
from skdtm.persistence import read_archive, write_archive
from skdtm.study.plan._candidates import Candidate, grids, single_job
from skdtm.study.plan._plan import Plan
from skdtm.study.plan._simpler import NAMES
from skdtm.study.plan._splits import Fold
from skdtm.study.run._fingerprint import (
    UnpinnedError,
    environment,
    fingerprint,
    scan_contents,
)
from skdtm.study.run._fit import Job
from skdtm.study.run._workers import Cost, can_move, count_workers, measured, processes

Results = dict[Candidate, list[dict[str, Any]]]
Tasks = dict[int, tuple[Candidate, Fold]]
Finished = Iterator[tuple[int, dict[str, Any]]]

_SLOW = 1  # second; a quicker fold is not worth sending anywhere
_STEADY = 10  # seconds; in a quicker first fold, one-off imports count too much
_NOTE = (
    "Each file is one finished fold of one model, named by a digest of its data and\n"
    "settings. They let a study resume. They hold patients' predictions, and may be\n"
    "deleted once the study has finished.\n"
)


def open_folder(out: Path) -> Path:
    """Prepare the folder of folds, failing at once if it cannot be written."""
    with atomic_write(out / "folds" / "README.txt") as path:
        path.write_text(_NOTE)
    return out


def run_folds(
    plan: Plan, n_jobs: int | None, out: Path | None, verbose: bool, reading: float
) -> Results:
    """Return each model's results, fold by fold.

    `reading` is the processor time that a new process would spend on the scans.
    """
    tasks = [(c, fold) for fold in plan.folds for c in plan.candidates]
    paths = {} if out is None else _paths(plan, tasks, out / "folds")
    done = {}
    for i, path in paths.items():
        # A fold that is absent or damaged is simply fitted again.
        with suppress(OSError, DataError):
            done[i] = read_archive(path, f"fold {path.stem}")

    todo = {i: task for i, task in enumerate(tasks) if i not in done}
    if n_jobs is None and effective_n_jobs(None) == 1:
        finished = _where_quickest(plan, todo, verbose, reading)
    else:
        finished = _through_joblib(plan, todo, verbose, n_jobs)
    # Baselines take next to no time, and would make the time left swing.
    counted = [candidate.role == "model" for candidate, _ in tasks]
    warned = set()
    progress = tqdm(
        desc="Fitting folds",
        total=sum(counted),
        initial=sum(counted[i] for i in done),
        unit="fit",
        smoothing=0,
        delay=3,
        disable=not verbose,
    )
    with progress, warnings.catch_warnings():
        # joblib takes a cache of scans for a leak, and replaces the worker at no loss.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        for i, result in finished:
            for text, category in result.pop("warnings"):
                if text not in warned:
                    warned.add(text)
                    warnings.warn(text, category, stacklevel=4)
            if i in paths:
                write_archive(paths[i], f"fold {paths[i].stem}", result)
            done[i] = result
            progress.update(counted[i])
    step = len(plan.candidates)
    return {
        candidate: [done[i] for i in range(start, len(tasks), step)]
        for start, candidate in enumerate(plan.candidates)
    }


def _where_quickest(plan: Plan, todo: Tasks, verbose: bool, reading: float) -> Finished:
    """Fit each model's first folds here, and the rest in processes if that pays."""
    left, forecasts = dict(todo), _forecasts(todo, 1) if verbose else {}
    costs: dict[Candidate, Cost] = {}
    known = set()
    for i, (candidate, fold) in todo.items():
        if candidate not in known:
            job, again = make_job(plan, candidate, fold), candidate in costs
            with measured() as costs[candidate]:
                result = _run(i, job, False, forecasts.get(i))
            if again or costs[candidate].wall > _STEADY:
                known.add(candidate)
            del left[i]
            yield result

    slow = {
        c
        for c, cost in costs.items()
        if cost.wall > _SLOW and can_move(c, plan.explainer)
    }
    away = {i: task for i, task in left.items() if task[0] in slow}
    workers = count_workers([costs[c] for c, _ in away.values()], reading)
    if workers > 1:
        if verbose:
            tqdm.write(f"Fitting the other folds {workers} at a time.", sys.stderr)
        with processes(workers):
            finished = _through_joblib(plan, away, False, workers)
        # Nobody asked for processes, so what one fails to do is done here.
        with suppress(BrokenExecutor, PicklingError):
            for i, fitted in finished:
                del left[i]
                yield i, fitted
    yield from _through_joblib(plan, left, False, 1)


def _through_joblib(
    plan: Plan, todo: Tasks, verbose: bool, n_jobs: int | None
) -> Finished:
    workers = effective_n_jobs(n_jobs)
    forecasts, parallel = _forecasts(todo, workers) if verbose else {}, workers > 1
    calls = (
        delayed(_run)(i, make_job(plan, *task, parallel), parallel, forecasts.get(i))
        for i, task in todo.items()
    )
    return Parallel(n_jobs, batch_size=1, return_as="generator_unordered")(calls)


def _forecasts(todo: Tasks, workers: int) -> dict[int, Forecast]:
    """Let each model's first fold say how long all of them will take."""
    folds: dict[Candidate, list[int]] = {}
    for i, (candidate, _) in todo.items():
        folds.setdefault(candidate, []).append(i)
    return {
        numbers[0]: Forecast(
            f"Fitting {len(numbers)} folds of {c.name!r}, {workers} at a time,",
            math.ceil(len(numbers) / workers) * _fits_in_a_fold(c),
        )
        for c, numbers in folds.items()
    }


def _fits_in_a_fold(candidate: Candidate) -> int:
    fits = 1
    for search, _, grid in grids(candidate.estimator):
        cv = parameters(search).get("cv")
        splits = cv if isinstance(cv, int) else getattr(cv, "n_splits", 5)
        with suppress(TypeError):  # a halving search of distributions sets no number
            fits *= (
                splits * (getattr(search, "n_iter", 0) or len(ParameterGrid(grid))) + 1
            )
    return fits


def make_job(
    plan: Plan, candidate: Candidate, fold: Fold, parallel: bool = False
) -> Job:
    """Gather what a worker needs to fit one model on one fold."""
    estimator = clone(candidate.estimator)
    if parallel:
        single_job(estimator)
    X, groups = plan.cohort.X[candidate.columns], plan.cohort.groups
    return Job(
        f"model {candidate.name!r}, {fold}",
        estimator,
        plan.outcome,
        X.iloc[fold.train],
        plan.y[fold.train],
        None if groups is None else groups[fold.train],
        X.iloc[fold.test],
        plan.y[fold.test],
        plan.map_request(candidate, fold),
        plan.seed,
        candidate.role in NAMES,
    )


def _paths(
    plan: Plan, tasks: Sequence[tuple[Candidate, Fold]], folder: Path
) -> dict[int, Path]:
    """Name each task's file by all that it depends on, where that can be known."""
    scans = {column for candidate in plan.candidates for column in candidate.scans}
    shared = [environment(), plan.outcome, plan.y, plan.cohort.groups, plan.seed]

    @cache
    def column(name: str) -> str:
        cells = plan.cohort.X[name]
        return fingerprint([name, scan_contents(cells) if name in scans else cells])

    @cache
    def model(c: Candidate) -> str:
        return fingerprint([shared, c.estimator, list(map(column, c.columns))])

    paths, unpinned = {}, {}
    for i, (c, fold) in enumerate(tasks):
        try:
            name = fingerprint([model(c), fold, plan.map_request(c, fold)])
            paths[i] = folder / f"{name}.npz"
        except UnpinnedError as error:
            unpinned[c] = f"{c.name!r} (for {error})"

    found = set(folder.glob("[0-9a-f]*.npz"))
    if others := found - set(paths.values()):
        warnings.warn(
            f"{len(others)} of the folds in {folder} come from other data, "
            "settings or versions, and are not used. Delete the folder to be rid "
            "of them.",
            DataWarning,
            stacklevel=5,
        )
    if found and unpinned:
        warnings.warn(
            f"Model {listing(unpinned.values())} is fitted afresh, since code "
            "outside the known libraries may have changed since the last run.",
            DataWarning,
            stacklevel=5,
        )
    return paths


def _run(
    number: int, job: Job, parallel: bool, forecast: Forecast | None = None
) -> tuple[int, dict[str, Any]]:
    # In a worker of Dask, even n_jobs=None would ask for the whole cluster.
    alone = parallel_config(backend="sequential") if parallel else nullcontext()
    with alone, foretold(forecast):
        return number, job.run()
