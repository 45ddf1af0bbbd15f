"""Query strategies, in the form that modAL calls them."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array

from skdtm._validation import Interval, validate_params
from skdtm.exceptions import DataError

ALPHA = [Interval(Real, 0, 1, closed="both")]
COUNT = [Interval(Integral, 1, None, closed="left")]


@validate_params({"alpha": ALPHA}, prefer_skip_nested_validation=True)
def mixed_uncertainty(proba: ArrayLike, alpha: float = 0.3) -> np.ndarray:
    """Score predictions by ``alpha * entropy + (1 - alpha) * (1 - margin)``.

    The margin is the gap between the two likeliest classes. Entropy is divided by
    its maximum, so that both terms run from 0 (certain) to 1 (uniform).

    Parameters
    ----------
    proba : array-like of shape (n_rows, n_classes)
        Class probabilities.
    alpha : float, default=0.3
        Weight of the entropy, from 0 to 1.

    Returns
    -------
    ndarray of shape (n_rows,)
        Each row's uncertainty, from 0 to 1.

    Examples
    --------
    >>> from skdtm.active import mixed_uncertainty
    >>> mixed_uncertainty([[0.5, 0.5], [1.0, 0.0]])
    array([1., 0.])
    """
    table = check_array(proba, ensure_non_negative=True, input_name="proba")
    if table.shape[1] == 1:
        return np.zeros(len(table))
    entropy = entr(table).sum(axis=1) / np.log(table.shape[1])
    second, first = np.sort(table, axis=1)[:, -2:].T
    return alpha * entropy + (1 - alpha) * (1 - (first - second))


@validate_params(
    {"n_instances": COUNT, "alpha": ALPHA}, prefer_skip_nested_validation=False
)
def mixed_uncertainty_sampling(
    classifier: Any, X: Any, n_instances: int = 1, alpha: float = 0.3
) -> np.ndarray:
    """Choose the rows of highest `mixed_uncertainty`.

    Parameters
    ----------
    classifier : estimator or ActiveLearner
        Anything with ``predict_proba``. Before it is fitted, the rows are spread
        evenly over the pool.
    X : DataFrame or array-like
        The pool.
    n_instances : int, default=1
        Number of rows to choose.
    alpha : float, default=0.3
        Weight of the entropy: 1 is entropy sampling, and 0 is margin sampling.

    Returns
    -------
    ndarray of shape (n_instances,)
        Positions in X, the most uncertain first.
    """
    require_probabilities(classifier)
    size = _pool_size(X, n_instances)
    try:
        proba = classifier.predict_proba(X)
    except NotFittedError:
        return np.arange(n_instances) * size // n_instances
    return np.argsort(-mixed_uncertainty(proba, alpha), kind="stable")[:n_instances]


@validate_params({"n_instances": COUNT}, prefer_skip_nested_validation=True)
def random_sampling(
    classifier: Any,
    X: Any,
    n_instances: int = 1,
    random_state: int | np.random.Generator | np.random.RandomState | None = None,
) -> np.ndarray:
    """Choose rows at random: the baseline that a strategy has to beat.

    Parameters
    ----------
    classifier : estimator or ActiveLearner
        Not consulted; every query strategy takes it.
    X : DataFrame or array-like
        The pool.
    n_instances : int, default=1
        Number of rows to choose.
    random_state : int, Generator or RandomState, optional
        Seed of the draw.

    Returns
    -------
    ndarray of shape (n_instances,)
        Distinct positions in X.
    """
    size = _pool_size(X, n_instances)
    return np.random.default_rng(random_state).choice(size, n_instances, replace=False)


def require_probabilities(estimator: Any) -> None:
    """Refuse a model whose uncertainty cannot be read from class probabilities."""
    if not hasattr(estimator, "predict_proba"):
        raise DataError(
            f"An uncertainty query needs class probabilities, and this "
            f"{type(estimator).__name__} gives none. Use a classifier with "
            "predict_proba, or query_strategy=random_sampling or one of your own."
        )


def count_rows(X: Any) -> int:
    """Count the rows of a table, a sparse matrix or anything like an array."""
    return X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))


def _pool_size(X: Any, n_instances: int) -> int:
    size = count_rows(X)
    if n_instances > size:
        raise DataError(
            f"n_instances={n_instances}, but the pool holds only {size} rows. Ask "
            "for min(n_instances, len(pool))."
        )
    return size
