"""Simulate labelling on a labelled cohort, to see what a strategy would save."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.parallel import Parallel, delayed

from skdtm._validation import validate_params
from skdtm._wrappers import final_estimator
from skdtm.active._learner import ActiveLearner, labelled_rows
from skdtm.active._query import (
    COUNT,
    count_rows,
    mixed_uncertainty_sampling,
    random_sampling,
)
from skdtm.active._update import in_order
from skdtm.exceptions import DataError
from skdtm.io import is_scan_column
from skdtm.preprocessing import check_groups, declared_order, find_patients

Strategies = Mapping[str, Callable[..., np.ndarray]]


@validate_params(
    {
        "strategies": [Mapping, None],
        "n_initial": COUNT,
        "n_instances": COUNT,
        "n_rounds": COUNT,
        "cv": ["cv_object"],
    },
    prefer_skip_nested_validation=False,
)
def active_learning_curve(
    estimator: Any,
    X: Any,
    y: ArrayLike,
    *,
    strategies: Strategies | None = None,
    n_initial: int = 50,
    n_instances: int = 25,
    n_rounds: int = 6,
    refit: bool = False,
    cv: Any = 5,
    groups: ArrayLike | None = None,
    scoring: Any = "roc_auc_ovr",
    n_jobs: int | None = None,
    random_state: int | None = None,
) -> pd.DataFrame:
    """Score query strategies against the number of labels, beside random sampling.

    In each split the training rows are the pool, and the test rows are never
    queried. All strategies start from one model, fitted on a random sample that
    holds every class.

    Parameters
    ----------
    estimator : classifier or Pipeline
        The model; it is cloned.
    X : DataFrame or array-like
        The cohort.
    y : array-like of shape (n_rows,)
        Its labels, which stand in for the person who would be asked.
    strategies : dict of str to callable, optional
        Query strategies by name; by default ``"mixed"``. ``"random"`` is added.
    n_initial : int, default=50
        Number of labels at the start.
    n_instances : int, default=25
        Number of labels that each round adds.
    n_rounds : int, default=6
        Number of rounds.
    refit : bool, default=False
        Whether each round starts afresh, as in `ActiveLearner.teach`.
    cv : int or splitter, default=5
        A number gives shuffled, stratified folds that keep groups together.
    groups : array-like of shape (n_rows,), optional
        Patients or hospitals; by default the estimator's ``group`` column. Rows that
        share an ID, a scan or values too detailed for chance are grouped as well.
    scoring : str or callable, default="roc_auc_ovr"
        A scikit-learn scorer.
    n_jobs : int, optional
        Number of splits to run at once.
    random_state : int, optional
        Seeds the folds, the first sample and the random strategy.

    Returns
    -------
    DataFrame
        A row per ``split``, ``strategy`` and ``n_labels``, with its ``score``.
        `skdtm.plot.ActiveLearningDisplay` draws it.
    """
    if not is_classifier(estimator):
        raise DataError(
            "active_learning_curve needs a classifier, but got a "
            f"{type(estimator).__name__}."
        )
    order = declared_order(y)
    X, y = labelled_rows(estimator, X, y)
    groups = _units(final_estimator(estimator), X, groups)
    random = np.random.default_rng(random_state)
    if isinstance(cv, int):
        folds = StratifiedKFold if groups is None else StratifiedGroupKFold
        cv = folds(cv, shuffle=True, random_state=random.integers(2**31))
    splits = list(check_cv(cv, y, classifier=True).split(X, y, groups))
    budget, smallest = (
        n_initial + n_rounds * n_instances,
        min(len(s[0]) for s in splits),
    )
    if budget > smallest:
        raise DataError(
            f"n_initial + n_rounds * n_instances is {budget}, but a training fold has "
            f"only {smallest} rows. Lower one of them."
        )
    simulate = partial(
        _simulate,
        X=X,
        y=in_order(y, order),
        strategies=strategies or {"mixed": mixed_uncertainty_sampling},
        sizes=range(n_initial, budget + 1, n_instances),
        refit=refit,
        scorer=check_scoring(estimator, scoring),
    )
    curves = Parallel(n_jobs)(
        delayed(simulate)(clone(estimator), *split, child)
        for split, child in zip(splits, random.spawn(len(splits)), strict=True)
    )
    curve = pd.concat(dict(enumerate(curves)), names=["split"])
    return curve.reset_index("split").reset_index(drop=True)


def _units(model: Any, X: Any, groups: Any) -> np.ndarray | None:
    """Label the rows that belong together; None if none do."""
    frame = pd.DataFrame(
        X if np.ndim(X) == 2 and not issparse(X) else range(count_rows(X))
    )
    if groups is None and (column := getattr(model, "group", None)) is not None:
        groups = frame[column]
    given = [] if groups is None else [check_groups(frame, groups)]
    mask = getattr(model, "mask", None)
    scans = [name for name in frame if name != mask and is_scan_column(frame[name])]
    patients = find_patients(frame, given, scans)
    return patients.units if patients.links or given else None


def _simulate(
    model: Any,
    train: np.ndarray,
    test: np.ndarray,
    random: np.random.Generator,
    *,
    X: Any,
    y: Any,
    strategies: Strategies,
    sizes: range,
    refit: bool,
    scorer: Callable[..., float],
) -> pd.DataFrame:
    def rows(positions: np.ndarray) -> tuple[Any, Any]:
        return _safe_indexing(X, positions), _safe_indexing(y, positions)

    train = random.permutation(train)
    one_of_each_first = pd.Series(y[train]).duplicated().to_numpy().argsort(stable=True)
    first, rest = np.split(train[one_of_each_first], [sizes.start])
    start = ActiveLearner(model).fit(*rows(first))
    first_score = scorer(start.estimator, *rows(test))
    baseline: Strategies = {"random": partial(random_sampling, random_state=random)}
    records = []
    for name, strategy in {**strategies, **baseline}.items():
        learner, pool = deepcopy(start), rest
        records.append((name, sizes.start, first_score))
        for size in sizes[1:]:
            chosen = strategy(learner, rows(pool)[0], n_instances=sizes.step)
            learner.teach(*rows(pool[chosen]), refit=refit)
            pool = np.delete(pool, chosen)
            records.append((name, size, scorer(learner.estimator, *rows(test))))
    return pd.DataFrame(records, columns=["strategy", "n_labels", "score"])
