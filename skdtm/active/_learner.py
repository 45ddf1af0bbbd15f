"""modAL's learner, for labelling by a person."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

import modAL.models
import numpy as np
import pandas as pd
from modAL.utils.data import data_vstack
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from skdtm._wrappers import last_step, unwrap
from skdtm.active._adapt import adapt
from skdtm.active._query import (
    count_rows,
    mixed_uncertainty_sampling,
    require_probabilities,
)
from skdtm.active._update import addressed, in_order, repeat_rows, update
from skdtm.exceptions import DataError, listing
from skdtm.io import is_scan_column
from skdtm.preprocessing import (
    TableEncoder,
    check_labels,
    declared_order,
    require_columns,
    require_target,
)


class ActiveLearner(modAL.models.ActiveLearner):
    """Ask which patients to label next, and learn from the answers.

    ``query(pool, n_instances=...)`` returns positions in the pool and those rows;
    `teach` takes the rows with their labels. Unlike its parent in modAL, it works
    with DataFrames, missing values, Pipelines and scan columns. It holds every row
    that it was taught, so save and share its `estimator`, never the learner.

    Parameters
    ----------
    estimator : estimator or Pipeline
        The model, which is fitted in place. Without `X_training`, a network of skdtm
        that is fitted already is adapted: `teach` moves it only by the taught rows'
        share of all its rows.
    query_strategy : callable, default=mixed_uncertainty_sampling
        Takes the learner, the pool and the keywords of ``query``; returns positions.
    X_training : DataFrame or array-like, optional
        Rows labelled already, on which the estimator is fitted at once.
    y_training : array-like, optional
        Their labels.
    bootstrap_init : bool, default=False
        Whether that first fit ends on a bootstrap sample, as for a committee.
    on_transformed : bool, default=True
        Whether strategies that measure distances get preprocessed, numeric rows.
    random_state : int, optional
        Seed of the bootstrap samples.
    **fit_kwargs : dict
        Passed to that first fit.

    Examples
    --------
    >>> from skdtm import CausalCNNClassifier
    >>> from skdtm.active import ActiveLearner
    >>> from skdtm.datasets import make_subtype_cohort
    >>> frame = make_subtype_cohort(200, random_state=0).frame
    >>> X, y = frame.drop(columns="subtype"), frame["subtype"]
    >>> model = CausalCNNClassifier(random_state=0)
    >>> learner = ActiveLearner(model, X_training=X[:100], y_training=y[:100])
    >>> _, patients = learner.query(X[100:], n_instances=10)
    >>> len(learner.teach(patients, y[patients.index]).X_training)
    110
    """

    X_training: Any
    y_training: Any
    estimator: Any

    def __init__(
        self,
        estimator: Any,
        query_strategy: Callable[..., np.ndarray] = mixed_uncertainty_sampling,
        X_training: Any = None,
        y_training: Any = None,
        bootstrap_init: bool = False,
        on_transformed: bool = True,
        random_state: int | None = None,
        **fit_kwargs: Any,
    ) -> None:
        super().__init__(estimator, query_strategy, on_transformed=on_transformed)
        self.bootstrap_init = bootstrap_init
        self.random_state = random_state
        self._random = np.random.default_rng(random_state)
        self._original: Any = None  # a model that came fitted, before any lesson
        self._order: list[Any] | None = None  # of the classes, if one was declared
        if X_training is not None:
            self.fit(X_training, y_training, bootstrap_init, **fit_kwargs)

    def fit(self, X: Any, y: Any, bootstrap: bool = False, **fit_kwargs: Any) -> Self:
        """Forget all that was taught, and fit afresh.

        Parameters
        ----------
        X : DataFrame or array-like
            The labelled rows.
        y : array-like
            Their labels.
        bootstrap : bool, default=False
            Whether to train on a bootstrap sample of them.
        **fit_kwargs : dict
            Passed to the estimator.

        Returns
        -------
        self
            The learner.
        """
        self.X_training, self.y_training = labelled_rows(self.estimator, X, y)
        self._order = declared_order(y)
        self._train(0, bootstrap, True, fit_kwargs)
        return self

    def teach(
        self,
        X: Any,
        y: Any,
        bootstrap: bool = False,
        only_new: bool = False,
        *,
        refit: bool = False,
        **fit_kwargs: Any,
    ) -> Self:
        """Add labelled rows and fine-tune, keeping the classes and the preprocessing.

        A class that the model has not met makes it start afresh from all rows. Until
        two classes are known, labels are only collected. If the call fails, the
        learner is as it was.

        Parameters
        ----------
        X : DataFrame or array-like
            The new rows.
        y : array-like
            Their labels.
        bootstrap : bool, default=False
            Whether to train on a bootstrap sample.
        only_new : bool, default=False
            Whether to train on the new rows alone. Earlier rows still validate.
        refit : bool, default=False
            Whether to start afresh from all rows, learning the preprocessing again.
        **fit_kwargs : dict
            Passed to the estimator; one value per row must cover all rows taught.

        Returns
        -------
        self
            The learner.
        """
        before = self.X_training, self.y_training, self._order, deepcopy(self.estimator)
        n_known = 0 if self.X_training is None else len(self.y_training)
        try:
            self._add_training_data(X, y)
            self._train(n_known if only_new else 0, bootstrap, refit, fit_kwargs)
        except BaseException:  # Ctrl-C too: teaching again must not add rows twice
            self.X_training, self.y_training, self._order, self.estimator = before
            raise
        return self

    def predict_proba(self, X: Any, **params: Any) -> np.ndarray:
        """Predict the class probabilities, on which uncertainty queries rest.

        Parameters
        ----------
        X : DataFrame or array-like
            The rows.
        **params : dict
            Passed to the estimator.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            What the estimator gives. A survival model or a regressor is refused.
        """
        require_probabilities(self.estimator)
        return self.estimator.predict_proba(X, **params)

    def transform_without_estimating(self, X: Any) -> Any:
        """Give the numbers on which modAL's strategies measure distances.

        Parameters
        ----------
        X : DataFrame or array-like
            The rows.

        Returns
        -------
        array of shape (n_rows, n_values)
            What the last step receives. A DataFrame is imputed, coded and scaled,
            and predicted probabilities, or scaled predictions, stand in for its scans.
        """
        fitted = self._is_fitted()
        known = X if self.X_training is None else self.X_training
        rows, known = (
            unwrap(self.estimator, x)[1] if fitted else x for x in (X, known)
        )
        if not isinstance(rows, pd.DataFrame):
            return rows
        scans = [name for name, column in known.items() if is_scan_column(column)]
        group = getattr(last_step(self.estimator), "group", None)
        table = known.drop(columns=[*scans, group], errors="ignore")
        values = TableEncoder("onehot").fit(table).transform(rows)
        if not (scans and fitted):
            return values
        if is_classifier(self.estimator):
            return np.hstack([values, self.predict_proba(X)])
        taught = self.predict(X if self.X_training is None else self.X_training)
        return np.column_stack([values, self.predict(X) / (taught.std() or 1)])

    # modAL's committees call the next three.

    def _add_training_data(self, X: Any, y: Any) -> None:
        order = declared_order(y) or self._order
        if (
            order
            and self._order
            and self._order != [x for x in order if x in self._order]
        ):
            raise DataError(
                f"The classes were declared as {listing(self._order)}, but now as "
                f"{listing(order)}. Keep their order, or call fit to start afresh."
            )
        X, y = labelled_rows(self.estimator, X, y)
        if self.X_training is None:
            self._original = deepcopy(self.estimator) if self._is_fitted() else None
        else:
            X = _append(self.X_training, X)
            if (y.dtype.kind in "OU") != (self.y_training.dtype.kind in "OU"):
                y = y.astype(object)  # or NumPy would turn numbers into text
            y = np.concatenate([self.y_training, y])
        if order and (unplaced := [x for x in pd.unique(y) if x not in order]):
            raise DataError(
                f"{listing(unplaced)} has no place in the declared order of classes, "
                f"{listing(order)}. Teach an ordered Categorical that lists them all."
            )
        self._order = order
        self.X_training, self.y_training = labelled_rows(self.estimator, X, y)

    def _fit_to_known(self, bootstrap: bool = False, **fit_kwargs: Any) -> None:
        self._train(0, bootstrap, False, fit_kwargs)

    def _fit_on_new(
        self, X: Any, y: Any, bootstrap: bool = False, **kwargs: Any
    ) -> None:
        self._train(len(self.y_training) - len(y), bootstrap, False, kwargs)

    def _is_fitted(self) -> bool:
        try:
            check_is_fitted(self.estimator)
        except NotFittedError:
            return False
        return True

    def _train(
        self, first: int, bootstrap: bool, afresh: bool, params: dict[str, Any]
    ) -> None:
        """Learn from the rows taught, of which those from `first` on are to train."""
        X, model = self.X_training, self.estimator
        y = in_order(self.y_training, self._order)
        classifies = is_classifier(model)
        afresh = afresh or not self._is_fitted()
        adapts = self._original is not None and not afresh
        if classifies and not afresh and not adapts:
            afresh = not np.isin(y, model.classes_).all()
        if afresh and classifies and len(np.unique(y)) < 2 and not self._is_fitted():
            return
        rows = np.arange(0 if afresh or adapts else first, len(y))
        if bootstrap:
            rows = self._random.choice(rows, len(rows))
        repeats = np.bincount(rows, minlength=len(y))
        if adapts:
            adapt(model, self._original, X, y, repeats, **params)
        elif not afresh:
            update(model, X, y, repeats, **params)
        elif bootstrap and hasattr(last_step(model), "fine_tune"):
            # Copies made here would shift the rows that later fine-tuning relies on.
            model.fit(X, y, **addressed(model, params))
            update(model, X, y, repeats, **params)
        else:
            X, y, params = repeat_rows(model, X, y, repeats, params)
            model.fit(X, y, **addressed(model, params))
        if afresh:
            self._original = None


def labelled_rows(estimator: Any, X: Any, y: Any) -> tuple[Any, np.ndarray]:
    """Return copies of X and y, having checked that they describe the same rows."""
    if isinstance(X, pd.Series):  # one patient, as pool.iloc[i] gives
        X = X.to_frame().T.infer_objects()
    y = [y] if np.isscalar(y) else y
    index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(count_rows(X))
    y = require_target("ActiveLearner", pd.DataFrame(index=index), y)
    labels = check_labels(y, index) if is_classifier(estimator) else y
    return X.copy(), np.array(labels)


def _append(known: Any, new: Any) -> Any:
    if isinstance(known, pd.DataFrame) != isinstance(new, pd.DataFrame):
        raise DataError(
            f"The learner was taught a {type(known).__name__}, but X is a "
            f"{type(new).__name__}. Teach the rows that query returned."
        )
    if not isinstance(known, pd.DataFrame):
        return data_vstack([known, new])
    require_columns(new, known.columns.tolist())
    return pd.concat([known, new[known.columns]])
