"""Run every model on every fold through joblib, reusing folds already on disk."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from joblib import effective_n_jobs, parallel_config
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

import skdtm
from skdtm.exceptions import DataError, DataWarning, listing
from skdtm.io import atomic_write, has_no_scan
from skdtm.study import _archive
from skdtm.study.plan._candidates import Candidate, single_job
from skdtm.study.plan._cohort import Cohort, scan_contents
from skdtm.study.plan._outcomes import Outcome
from skdtm.study.plan._splits import Fold
from skdtm.study.results._privacy import patient_codes, too_few
from skdtm.study.run._fingerprint import UnpinnedError, environment, fingerprint
from skdtm.study.run._fit import Job
from skdtm.study.run._maps import MAX_EXPLAINED, MapRequest
from skdtm.study.run._outputs import clear_reports

Results = dict[Candidate, list[dict[str, Any]]]

_NOTE = (
    "Each file is one finished fold of one model, named by a digest of its data and\n"
    "settings. They let a study resume. They hold patients' predictions, and may be\n"
    "deleted once the study has finished.\n"
)


def versions() -> dict[str, str]:
    """Name the versions of the libraries on which predictions depend."""
    names = ["torch", "scikit-learn", "numpy", "scipy", "pandas"]
    return {"skdtm": skdtm.__version__} | {name: version(name) for name in names}


def open_folder(out: Path) -> None:
    """Prepare the folder of folds, failing at once if it cannot be written."""
    with atomic_write(out / "folds" / "README.txt") as path:
        path.write_text(_NOTE)


@dataclass(frozen=True)
class Plan:
    """Everything that decides what the folds of a study give."""

    candidates: Sequence[Candidate]
    folds: Sequence[Fold]
    cohort: Cohort
    y: np.ndarray
    outcome: Outcome
    explainer: Callable[[Any], Any] | str | None
    n_scans: int
    seed: int

    def run(self, n_jobs: int | None, out: Path | None, verbose: bool) -> Results:
        """Return each model's results, fold by fold."""
        tasks = [(c, fold) for fold in self.folds for c in self.candidates]
        paths = {} if out is None else self._paths(tasks, out / "folds")
        done = {}
        for i, path in paths.items():
            # A fold that is absent or damaged is simply fitted again.
            with suppress(OSError, DataError):
                done[i] = _archive.read(path, f"fold {path.stem}")

        parallel = effective_n_jobs(n_jobs) > 1
        todo = [i for i in range(len(tasks)) if i not in done]
        calls = (
            delayed(_run)(i, self._job(*tasks[i], parallel), parallel) for i in todo
        )
        finished = Parallel(n_jobs, batch_size=1, return_as="generator_unordered")(
            calls
        )
        # Baselines take next to no time, and would make the time left swing.
        counted = [candidate.role == "model" for candidate, _ in tasks]
        with tqdm(
            desc="Fitting folds",
            total=sum(counted),
            initial=sum(counted[i] for i in done),
            unit="fit",
            smoothing=0,
            delay=3,
            disable=not verbose,
        ) as progress:
            for i, result in finished:
                if i in paths:
                    _archive.write(paths[i], f"fold {paths[i].stem}", result)
                done[i] = result
                progress.update(counted[i])
        if out is not None:
            clear_reports(out)
        step = len(self.candidates)
        return {
            candidate: [done[i] for i in range(start, len(tasks), step)]
            for start, candidate in enumerate(self.candidates)
        }

    def map_request(self, candidate: Candidate, fold: Fold) -> MapRequest | None:
        """Pick this fold's part of one random sample of the cohort to explain."""
        if (
            self.explainer is None
            or not candidate.images
            or fold.repeat
            or fold.outside
        ):
            return None
        sample = self.sample(candidate)
        sample = sample[np.isin(sample, fold.test)]
        enough = not too_few(patient_codes(self.cohort.who)[sample])
        return MapRequest(self.explainer, np.searchsorted(fold.test, sample), enough)

    def sample(self, candidate: Candidate) -> np.ndarray:
        """Draw the rows to explain; the first `n_scans` of them are also shown."""
        first = [f.test for f in self.folds if not (f.repeat or f.outside)]
        sample = np.random.default_rng(self.seed).permutation(np.concatenate(first))
        cells = self.cohort.X[candidate.images[0]].to_numpy()
        return sample[[not has_no_scan(cell) for cell in cells[sample]]][:MAX_EXPLAINED]

    def _job(self, candidate: Candidate, fold: Fold, parallel: bool) -> Job:
        estimator = clone(candidate.estimator)
        if parallel:
            single_job(estimator)
        X, groups = self.cohort.X[candidate.columns], self.cohort.groups
        return Job(
            f"model {candidate.name!r}, {fold}",
            estimator,
            self.outcome,
            X.iloc[fold.train],
            self.y[fold.train],
            None if groups is None else groups[fold.train],
            X.iloc[fold.test],
            self.y[fold.test],
            self.map_request(candidate, fold),
            self.seed,
        )

    def _paths(
        self, tasks: Sequence[tuple[Candidate, Fold]], folder: Path
    ) -> dict[int, Path]:
        """Name each task's file by all that it depends on, where that can be known."""
        scans = {column for candidate in self.candidates for column in candidate.scans}
        shared = [environment(), self.outcome, self.y, self.cohort.groups, self.seed]

        @cache
        def column(name: str) -> str:
            cells = self.cohort.X[name]
            return fingerprint([name, scan_contents(cells) if name in scans else cells])

        @cache
        def model(c: Candidate) -> str:
            return fingerprint([shared, c.estimator, list(map(column, c.columns))])

        paths, unpinned = {}, {}
        for i, (c, fold) in enumerate(tasks):
            try:
                name = fingerprint([model(c), fold, self.map_request(c, fold)])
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
                stacklevel=4,
            )
        if found and unpinned:
            warnings.warn(
                f"Model {listing(unpinned.values())} is fitted afresh, since code "
                "outside the known libraries may have changed since the last run.",
                DataWarning,
                stacklevel=4,
            )
        return paths


def _run(number: int, job: Job, parallel: bool) -> tuple[int, dict[str, Any]]:
    # In a worker of Dask, even n_jobs=None would ask for the whole cluster.
    with parallel_config(backend="sequential") if parallel else nullcontext():
        return number, job.run()
