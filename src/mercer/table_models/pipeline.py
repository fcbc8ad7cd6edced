"""An estimator behind its preprocessor: raw rows in, predictions in the user's units out."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer.estimators.common.inputs import check_weights
from mercer.kernel_learning.duplicates import codes_of
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.cluster import is_distributed
from mercer.runtime.pairing import gather_predictions
from mercer.runtime.partitions import lazily
from mercer.search.scoring import CachedPredictions
from mercer.tables.imputation import averaged, averaged_logits
from mercer.tables.preprocessor import Preprocessor, ReadingConfig
from mercer.tables.wrapped import Wrapper, last_step


def delegates(method: str) -> Callable[[Any], bool]:
    """Return a check for ``available_if``: does the wrapped estimator have this method?"""
    return lambda wrapper: bool(getattr(last_step(wrapper.estimator), method))


class TablePipeline(Wrapper):
    """An estimator, or a Pipeline that ends in one, fitted to an encoded and scaled table.

    It is ``Tuned``'s ``best_estimator_``. A Pipeline's own steps come first, on the raw data.

    Attributes
    ----------
    estimator_ : the fitted Mercer estimator, which works in the scaled units
    preprocessor_ : Preprocessor
    """

    def __init__(self, estimator: Any, config: ReadingConfig) -> None:
        self.estimator = estimator
        self.config = config

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the preprocessor, and then the estimator."""
        y = np.asarray(y, float if is_regressor(self) else None)
        weights = check_weights(sample_weight, len(y))
        preprocessor, rows, y = Preprocessor.fit(self.estimator, X, y, weights, self.config)
        # A Gaussian process takes no weights.
        given = () if sample_weight is None else (weights,)
        self.estimator_ = clone(last_step(self.estimator)).fit(rows, y, *given)
        target = y.reshape(len(y), -1)[:, 0] if is_regressor(self) else codes_of(y).astype(float)
        self.preprocessor_ = preprocessor.with_imputer(self.estimator_, X, target, weights)
        return self

    @classmethod
    def around(
        cls, estimator: Any, config: ReadingConfig, preprocessor: Preprocessor, template: Any = None
    ) -> "TablePipeline":
        """Return the pipeline of a fitted estimator. ``template`` is what a refit starts as."""
        pipeline = cls(clone(estimator) if template is None else template, config)
        pipeline.estimator_, pipeline.preprocessor_ = estimator, preprocessor
        return pipeline

    @property
    def outermost(self) -> Any:
        """This pipeline, or the bare estimator if the preprocessor changes nothing."""
        preprocessor = self.preprocessor_
        parts = preprocessor.steps, preprocessor.lower_bounds
        has_parts = any(part is not None for part in parts)
        is_needed = self.config.scale or has_parts or preprocessor.schema.columns
        return self if is_needed else self.estimator_

    @property
    def classes_(self) -> Any:
        """A classifier's labels."""
        return self.estimator_.classes_

    def _answer(
        self,
        X: Any,
        of_rows: Callable[[Rows], Any],
        of_draws: Callable[[Floats, Floats], Any] | None = None,
    ) -> Any:
        """Return ``Preprocessor.answer``, or for Dask's rows a lazy array of it."""
        preprocessor = self.preprocessor_
        if not is_distributed(X):
            return preprocessor.answer(X, of_rows, of_draws)
        whole = of_rows(preprocessor.transform(X))
        if preprocessor.imputer is None:
            return whole
        answer = partial(preprocessor.answer, of_rows=of_rows, of_draws=of_draws)
        return lazily(answer, X, np.empty((0, *whole.shape[1:]), whole.dtype))

    def _as_now(self) -> Self:
        """Return the fitted pipeline, which a later fit must not change under a lazy answer."""
        check_is_fitted(self, "preprocessor_")
        return copy.copy(self)

    def predict_rows(self, rows: Rows) -> Any:
        """Return ``predict`` of rows that are preprocessed already."""
        return self.preprocessor_.in_units(self.estimator_.predict(rows))

    def _likeliest_labels(self, draws: Floats, weights: Floats) -> Any:
        estimator, link = self.estimator_, self.estimator_.link_
        if not link.has_probabilities:
            scores = averaged(estimator.labels_and_scores(draws)[1], weights)
            return self.classes_[np.where(link.is_present, scores, -np.inf).argmax(axis=1)]
        probabilities = averaged(estimator.predict_proba(draws), weights)
        if link.threshold is None:
            return self.classes_[probabilities.argmax(axis=1)]
        return self.classes_[(probabilities[:, 1] > link.threshold).astype(np.int64)]

    def _logits(self, draws: Floats, weights: Floats) -> Floats:
        return averaged_logits(self.estimator_.decision_function(draws), weights)

    def predict(self, X: Any) -> Any:
        """Return labels, or targets in the units of y."""
        now = self._as_now()
        of_draws = now._likeliest_labels if hasattr(now.estimator_, "link_") else None
        return now._answer(X, now.predict_rows, of_draws)

    @available_if(delegates("decision_function"))
    def decision_function(self, X: Any) -> Floats:
        """Return a classifier's scores."""
        now = self._as_now()
        of_draws = now._logits if now.estimator_.link_.scheme == "softmax" else None
        return now._answer(X, now.estimator_.decision_function, of_draws)

    @available_if(delegates("predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        """Return a classifier's probabilities."""
        now = self._as_now()
        return now._answer(X, now.estimator_.predict_proba)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R squared or accuracy, unless the estimator has a scorer of its own."""
        predictions, y, sample_weight = gather_predictions(self.predict, X, y, sample_weight)
        if scorer := last_step(self.estimator).search_space().scorer:
            cached = CachedPredictions(self, {"predict": predictions})
            return scorer(cached, X, y, sample_weight=sample_weight)
        metric = r2_score if is_regressor(self) else accuracy_score
        return metric(y, predictions, sample_weight=sample_weight)
