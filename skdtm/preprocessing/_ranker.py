"""Drop and order columns by their importance to gradient-boosted trees."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdtm._targets import check_survival, is_survival
from skdtm._validation import Interval, StrOptions, get_output_config
from skdtm.exceptions import DataError, DataWarning, listing
from skdtm.io import is_polars, is_scan_column
from skdtm.plot import RankingDisplay
from skdtm.preprocessing._checks import (
    check_labels,
    one_column,
    require_columns,
    require_target,
)
from skdtm.preprocessing._encoder import TableEncoder
from skdtm.preprocessing._frame import as_frame
from skdtm.preprocessing._holdout import PositionalHoldout

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["XGBFeatureRanker"]

_PAPER_THRESHOLD, _PAPER_WIDTH = 0.005, 122
_MAX_CLASSES = 20  # whole numbers with more distinct values are a measurement


class XGBFeatureRanker(TransformerMixin, BaseEstimator):
    """Drop unimportant columns and order the rest, most important first.

    A column's importance is the mean gain of XGBoost's splits on it, as a share of
    the sum over all columns. Values are never altered: a DataFrame stays one, with
    its text, categories and missing cells. Scan columns are not ranked, and follow
    the ranked columns.

    Parameters
    ----------
    threshold : float or "auto", default="auto"
        Columns whose importance is at most this are dropped. ``"auto"`` is 0.005 up
        to 122 columns, and shrinks in proportion beyond, as the shares do. With
        None, columns are only ordered.
    max_features : int, optional
        Most ranked columns to keep.
    keep : str or list of str, optional
        Further columns to pass through unranked, such as patient IDs.
    task : {"auto", "classification", "regression"}, default="auto"
        With ``"auto"``, labels and up to 20 distinct whole numbers are classes, and
        other numbers a measurement. A survival target is always fitted by Cox's loss.
    validation_fraction : float, default=0.2
        Share of the rows that take no part in the ranking. A `CausalCNNClassifier`
        further down the Pipeline validates on the same `PositionalHoldout`, and so is
        not misled by columns chosen on them. With 0, all rows count.
    n_estimators : int, default=50
        Number of boosting rounds.
    max_depth : int, default=3
        Depth of each tree.
    learning_rate : float, default=0.1
        Shrinkage of each round.
    n_jobs : int, optional
        Number of XGBoost's threads.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Importance of each input column; NaN for those that pass through.
    threshold_ : float
        The threshold applied.
    order_ : ndarray of int
        Position in X of each output column.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> from skdtm import XGBFeatureRanker
    >>> from skdtm.datasets import make_subtype_cohort
    >>> frame = make_subtype_cohort(500, random_state=0).frame
    >>> X, y = frame.drop(columns="subtype"), frame["subtype"]
    >>> XGBFeatureRanker(max_features=10).fit_transform(X, y).shape
    (500, 10)
    """

    _parameter_constraints: dict[str, Any] = {
        "threshold": [Interval(Real, 0, 1, closed="left"), StrOptions({"auto"}), None],
        "max_features": [Interval(Integral, 1, None, closed="left"), None],
        "keep": [str, list, tuple, None],
        "task": [StrOptions({"auto", "classification", "regression"})],
        "validation_fraction": [Interval(Real, 0, 1, closed="left")],
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "max_depth": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, 1, closed="right")],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        threshold: float | str | None = "auto",
        *,
        max_features: int | None = None,
        keep: str | Sequence[str] | None = None,
        task: str = "auto",
        validation_fraction: float = 0.2,
        n_estimators: int = 50,
        max_depth: int = 3,
        learning_rate: float = 0.1,
        n_jobs: int | None = None,
    ) -> None:
        self.threshold = threshold
        self.max_features = max_features
        self.keep = keep
        self.task = task
        self.validation_fraction = validation_fraction
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Rank the columns.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Numbers, text or categories, with missing values and scans allowed.
        y : array-like of shape (n_rows,)
            Class labels, measurements or a survival target.

        Returns
        -------
        self
            The fitted ranker.
        """
        self._validate_params()
        frame = as_frame(self, X, reset=True)
        require_columns(frame, self._kept())
        label, objective = _objective(y, frame, self.task)
        passed = frame.columns.isin(self._kept())
        passed |= [is_scan_column(column) for _, column in frame.items()]

        importances = np.full(len(passed), np.nan)
        self.threshold_ = self._threshold(int((~passed).sum()))
        if not passed.all():
            gains = self._gains(frame.loc[:, ~passed], label, objective)
            if not gains.any():
                warnings.warn(
                    f"The trees found no split in these {len(frame)} rows, so the "
                    "columns keep their order and no threshold is applied. Ranking "
                    "needs more patients, or columns that vary.",
                    DataWarning,
                    stacklevel=2,
                )
                gains, self.threshold_ = np.ones_like(gains), -np.inf
            importances[~passed] = gains / gains.sum()
        self.feature_importances_ = importances
        self.order_ = np.r_[self._ranked(), np.flatnonzero(passed)]
        return self

    def transform(self, X: Any) -> Any:
        """Keep the chosen columns, in rank order.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the columns seen in `fit`.

        Returns
        -------
        DataFrame or ndarray of shape (n_rows, n_kept)
            A DataFrame, of pandas or Polars, if X is one.
        """
        check_is_fitted(self)
        frame = as_frame(self, X, reset=False, optional=self._kept())
        frame = frame.take(self.order_, axis=1)
        if is_polars(X) and get_output_config("transform", self)["dense"] != "pandas":
            absent = [name for name in frame if name not in X.columns]  # of `keep`
            return X.with_columns(**dict.fromkeys(absent))[frame.columns.tolist()]
        named = hasattr(X, "columns") or isinstance(X, Mapping)
        return frame if named else frame.to_numpy(copy=True)

    def get_feature_names_out(
        self, input_features: ArrayLike | None = None
    ) -> np.ndarray:
        """Name the output columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            Names of the input columns, if `fit` saw none.

        Returns
        -------
        ndarray of str
            The kept columns, in rank order.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return names[self.order_]

    def ranking(self) -> pd.DataFrame:
        """List every ranked column, most important first.

        Returns
        -------
        DataFrame
            ``importance`` and ``kept``, indexed by column.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self)
        kept = np.isin(np.arange(len(names)), self.order_)
        table = pd.DataFrame(
            {"importance": self.feature_importances_, "kept": kept},
            pd.Index(names, name="feature"),
        )
        return table.dropna().sort_values("importance", ascending=False, kind="stable")

    def plot(self, top: int = 30, ax: Axes | None = None) -> RankingDisplay:
        """Draw the ranking.

        Parameters
        ----------
        top : int, default=30
            Number of columns to show.
        ax : matplotlib.axes.Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        RankingDisplay
            The drawn display.
        """
        return RankingDisplay(self.ranking(), self.threshold_).plot(top, ax)

    def _kept(self) -> list[str]:
        return [self.keep] if isinstance(self.keep, str) else list(self.keep or ())

    def _gains(
        self, table: pd.DataFrame, label: np.ndarray, objective: dict[str, Any]
    ) -> np.ndarray:
        import xgboost

        encoder = TableEncoder("codes", impute=None, scale=False)
        try:
            values = encoder.fit_transform(table)
        except DataError as error:
            raise DataError(
                f"{error} To pass a column through the ranker, name it in `keep=`."
            ) from None
        # The sign tells deaths from censored rows, and high values from low ones.
        strata = label if label.dtype.kind == "i" else label > 0
        used, _ = next(PositionalHoldout(self.validation_fraction).split(None, strata))
        threads = effective_n_jobs(self.n_jobs)
        # The user's names stay outside, since XGBoost rejects some characters.
        matrix = xgboost.DMatrix(
            values[used],
            label[used],
            feature_types=[
                "c" if name in encoder.categories_ else "q" for name in table
            ],
            enable_categorical=True,
            nthread=threads,
        )
        settings = {
            "max_depth": self.max_depth,
            "eta": self.learning_rate,
            "max_bin": 64,
            # Splits of many levels into two groups would find gain in pure noise.
            "max_cat_to_onehot": len(table) + 1,
            "nthread": threads,
        }
        booster = xgboost.train(settings | objective, matrix, self.n_estimators)
        gains = booster.get_score(importance_type="gain")
        return np.array([gains.get(f"f{j}", 0.0) for j in range(table.shape[1])])

    def _threshold(self, width: int) -> float:
        if self.threshold == "auto":
            return _PAPER_THRESHOLD * _PAPER_WIDTH / max(width, _PAPER_WIDTH)
        return -np.inf if self.threshold is None else float(self.threshold)

    def _ranked(self) -> np.ndarray:
        importances = self.feature_importances_
        order = np.argsort(-importances, kind="stable")  # NaN goes last
        n_above = int((importances > self.threshold_).sum())
        if n_above == 0 and not np.isnan(importances).all():
            warnings.warn(
                f"No column's importance exceeds threshold={self.threshold}, so only "
                f"the best ({importances[order[0]]:.3g}) is kept. Lower the threshold.",
                DataWarning,
                stacklevel=3,
            )
            n_above = 1
        return order[:n_above][: self.max_features]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "order_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _objective(
    y: Any, frame: pd.DataFrame, task: str
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the target as XGBoost wants it, and the settings of its loss."""
    y = require_target("XGBFeatureRanker", frame, y)
    if is_survival(y):
        time, event = check_survival(y, index=frame.index)
        # Censoring is coded by the sign, which a time of zero could not carry.
        rank = np.unique(time, return_inverse=True)[1] + 1.0
        return np.where(event, rank, -rank), {"objective": "survival:cox"}

    outcome = one_column(y)
    distinct = pd.Series(pd.unique(outcome)).infer_objects()
    numeric = distinct.dtype.kind in "iuf" and not isinstance(
        getattr(y, "dtype", None), pd.CategoricalDtype
    )
    measured = numeric and (len(distinct) > _MAX_CLASSES or (distinct % 1 > 0).any())
    if task == "regression" or (task == "auto" and measured):
        values = pd.to_numeric(outcome, errors="coerce").astype(float)
        if (bad := ~np.isfinite(values)).any():
            raise DataError(
                "The outcome y is missing (NaN), infinite or not a number for "
                f"{listing(frame.index[bad])}. Leave these patients out."
            )
        # XGBoost ignores gains below a fixed size, whatever the units.
        values = (values - values.mean()) / (values.std() or 1)
        return values, {"objective": "reg:squarederror"}

    classes, codes = np.unique(check_labels(y, frame.index), return_inverse=True)
    if len(classes) < 2:
        raise DataError(f"y holds only one class, {classes[0]}: nothing can be ranked.")
    if len(classes) == 2:
        return codes, {"objective": "binary:logistic"}
    return codes, {"objective": "multi:softprob", "num_class": len(classes)}
