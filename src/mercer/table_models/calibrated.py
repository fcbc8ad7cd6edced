"""A fitted table model's predictions, intervals, prediction sets and novelty flags."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer.estimators.common.parameters import BOOLEAN, Rule, check_parameter
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.cluster import is_distributed
from mercer.runtime.partitions import lazily
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.table_models.calibration import calibration_rows, novelty_of, unfamiliar_rows
from mercer.table_models.pipeline import TablePipeline
from mercer.tables.imputation import averaged
from mercer.uncertainty.conformal import Intervals, check_coverage
from mercer.uncertainty.neighbours import Neighbourhood, Novelty
from mercer.uncertainty.prediction_sets import PredictionSets, nonconformity_scores
from mercer.uncertainty.threshold import is_share

_COVERAGE: Rule = "a number in (0, 1)", is_share
_QUANTILES: Rule = (
    "a list of numbers in (0, 1)",
    lambda values: np.ndim(values) == 1 and len(values) > 0 and all(map(_COVERAGE[1], values)),
)
_OLD_MODEL = "This model was saved by an earlier Mercer, which kept"


class Calibrated(BaseEstimator, ABC):
    """A subclass's ``fit`` sets the attributes below: intervals for a regressor, or else sets."""

    _pipeline: TablePipeline
    neighbourhood_: Neighbourhood | None
    intervals_: list[Intervals]
    sets_: PredictionSets | None

    @property
    @abstractmethod
    def _n_jobs(self) -> int | None:
        """The threads for its own work."""

    @property
    def _fitted(self) -> TablePipeline:
        if not hasattr(self, "_pipeline"):  # The check's tags would double one row's time.
            check_is_fitted(self, "_pipeline")
        return self._pipeline

    @property
    def classes_(self) -> Any:
        """A classifier's labels."""
        if not is_classifier(self):
            raise AttributeError(f"This {type(self).__name__} is a regressor, and has no classes_.")
        return self._fitted.classes_

    def predict(self, X: Any) -> Any:
        """Return labels, or targets in the units of y."""
        return self._fitted.predict(X)

    def _lazily(self, method: str, X: Any, example: Any, **options: Any) -> Any:
        """Apply a method to each of Dask's partitions, as the model is now."""
        return lazily(partial(getattr(copy.copy(self), method), **options), X, example)

    def _predict_with_novelty(self, rows: Rows) -> tuple[Floats, Novelty]:
        """Return preprocessed rows' predictions, of shape (n_rows, n_targets), and novelty."""
        predictions = self._fitted.predict_rows(rows).reshape(rows.shape[0], -1)
        with computing():
            return predictions, novelty_of(self._fitted.estimator_, self.neighbourhood_, rows)

    def _check_levels(self, levels: Floats, asked: str) -> None:
        check_is_fitted(self, "intervals_")
        check_coverage(len(self.intervals_[0].errors), np.abs(2 * levels - 1).max(), asked)

    def _quantiles(self, levels: Floats, rows: Rows, weights: Floats | None = None) -> Floats:
        """Return each prediction and then its quantiles, of shape (n, n_targets, 1 + n_levels).

        With ``weights``, the rows are draws for blank cells, and their distributions are mixed.
        """
        predictions, novelty = self._predict_with_novelty(rows)
        resources, found = Resources(self._n_jobs), []
        with computing():
            for each, column in zip(self.intervals_, predictions.T, strict=True):
                if weights is None:
                    parts = column, each.quantiles(novelty, column, levels, resources)
                else:
                    mixed = each.mixed_quantiles(novelty, column, weights, levels, resources)
                    parts = averaged(column, weights), mixed
                found.append(np.column_stack(parts))
        return np.stack(found, axis=1)

    def predict_with_quantiles(self, X: Any, levels: Floats) -> tuple[Floats, Floats]:
        """Return the predictions and their quantiles, from one pass over local rows."""
        levels = np.asarray(levels, float)
        self._check_levels(levels, f"The quantile {levels[np.abs(levels - 0.5).argmax()]}")
        quantiles = partial(self._quantiles, levels)
        found = self._fitted.preprocessor_.answer(X, quantiles, quantiles)
        predictions = self._fitted.estimator_._shaped(found[..., 0])
        return predictions, found[..., 1:].reshape(*predictions.shape, len(levels))

    @available_if(is_regressor)
    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9)) -> Floats:
        """Return the target's quantiles, which never cross, in the order given.

        The shape is (n_rows, n_quantiles), or (n_rows, n_targets, n_quantiles).
        """
        check_parameter("predict_quantiles", "quantiles", quantiles, _QUANTILES)
        levels = np.asarray(quantiles, float)
        if not is_distributed(X):
            return self.predict_with_quantiles(X, levels)[1]
        lazy = self.predict(X)
        example = np.empty((0, *lazy.shape[1:], len(levels)), lazy.dtype)
        return self._lazily("predict_quantiles", X, example, quantiles=levels)

    def interval_levels(self, coverage: float) -> Floats:
        """Return the two quantiles at which an interval ends, or refuse the coverage."""
        check_parameter("predict_interval", "coverage", coverage, _COVERAGE)
        levels = np.array([1 - float(coverage), 1 + float(coverage)]) / 2
        self._check_levels(levels, f"coverage={coverage}")
        return levels

    @available_if(is_regressor)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return the lower and upper ends: shape (n_rows, 2), or (n_rows, n_targets, 2).

        About a share ``coverage`` of the intervals hold the true target, over new rows that
        arrive as the held-out rows did, and as many targets lie above as below.
        """
        return self.predict_quantiles(X, self.interval_levels(coverage).tolist())

    def predict_with_interval(self, X: Any, coverage: float) -> tuple[Floats, Floats, Floats]:
        """Return the predictions and both ends of their intervals, from one pass over X."""
        predictions, ends = self.predict_with_quantiles(X, self.interval_levels(coverage))
        return predictions, ends[..., 0], ends[..., 1]

    def _nonconformity(self, rows: Rows) -> Floats:
        estimator = self._fitted.estimator_
        return nonconformity_scores(estimator, estimator.labels_and_scores(rows)[1])

    @available_if(is_classifier)
    def predict_set(self, X: Any, coverage: float = 0.9, by_class: bool = False) -> Any:
        """Return booleans, rows by ``classes_``. A share ``coverage`` of the rows hold their class.

        With ``by_class``, that share of each class's rows does, and the sets are larger. A set is
        empty if no class is likely enough, which needs a coverage below the model's accuracy.
        """
        check_parameter("predict_set", "coverage", coverage, _COVERAGE)
        check_parameter("predict_set", "by_class", by_class, BOOLEAN)
        n_classes = len(self.classes_)
        if self.sets_ is None:
            raise ValueError(f"{_OLD_MODEL} no held-out scores. Call calibrate, or fit it again.")
        limits = self.sets_.limits(coverage, n_classes, by_class)
        if is_distributed(X):
            example = np.empty((0, n_classes), bool)
            return self._lazily("predict_set", X, example, coverage=coverage, by_class=by_class)

        def sets(rows: Rows) -> Floats:
            return self._nonconformity(rows) <= limits

        def merged_sets(draws: Floats, weights: Floats) -> Floats:
            return averaged(sets(draws), weights) > (1 - coverage) / 2

        return self._fitted.preprocessor_.answer(X, sets, merged_sets)

    def is_unfamiliar(self, X: Any) -> Any:
        """Return True for each row that is far from the training rows, or out of their range.

        So is a row with a blank in a column that had few or none in training. Held-out rows
        say little of the errors there. Of ordinary rows, 1% or so are flagged.
        """
        estimator, neighbourhood = self._fitted.estimator_, self.neighbourhood_
        if get_tags(estimator).input_tags.pairwise:
            raise ValueError("is_unfamiliar needs the rows' features, not a precomputed kernel.")
        if neighbourhood is None:
            raise ValueError(f"{_OLD_MODEL} no training rows to compare with. Fit it again.")
        if is_distributed(X):
            return self._lazily("is_unfamiliar", X, np.empty(0, bool))
        return unfamiliar_rows(self._fitted.preprocessor_, estimator, neighbourhood, X)

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Set the intervals, quantiles or sets by these rows alone. Predictions stay as they are.

        The rows should be new to the model, and like those to come. Of Dask's, a sample is used.
        """
        fitted = self._fitted
        X, y, weights = calibration_rows(fitted, X, y, sample_weight)
        # The answers for rows with blanks are mixed from those of whole rows, which these set.
        rows = fitted.preprocessor_.transform(X)
        is_whole = ~fitted.preprocessor_.has_blanks(X)
        if not is_whole.any():
            raise ValueError("Every row has a blank in a column that had few or none in training.")
        rows, y, weights = rows[is_whole], y[is_whole], weights[is_whole]
        if is_classifier(self):
            self.sets_ = PredictionSets.fit(self._nonconformity(rows), y, weights)
            return self
        predictions, novelty = self._predict_with_novelty(rows)
        with computing():
            self.intervals_ = [
                each.recalibrated(novelty, column, target, weights, Resources(self._n_jobs))
                for each, column, target in zip(self.intervals_, predictions.T, y.T, strict=True)
            ]
        return self
