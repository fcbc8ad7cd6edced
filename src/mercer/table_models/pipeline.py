"""An estimator behind its preprocessor: raw rows in, predictions in the user's units out."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer.estimators.common.inputs import check_weights
from mercer.runtime.arrays import Floats
from mercer.runtime.pairing import gather_predictions
from mercer.search.scoring import CachedPredictions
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
        preprocessor, X, y = Preprocessor.fit(self.estimator, X, y, weights, self.config)
        # A Gaussian process takes no weights.
        given = () if sample_weight is None else (weights,)
        self.estimator_ = clone(last_step(self.estimator)).fit(X, y, *given)
        self.preprocessor_ = preprocessor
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

    def _call(self, method: str, X: Any) -> Any:
        check_is_fitted(self, "preprocessor_")
        return getattr(self.estimator_, method)(self.preprocessor_.transform(X))

    def predict(self, X: Any) -> Any:
        """Return labels, or targets in the units of y."""
        predictions = self._call("predict", X)
        return self.preprocessor_.in_units(predictions)

    @available_if(delegates("decision_function"))
    def decision_function(self, X: Any) -> Floats:
        """Return a classifier's scores."""
        return self._call("decision_function", X)

    @available_if(delegates("predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        """Return a classifier's probabilities."""
        return self._call("predict_proba", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R squared or accuracy, unless the estimator has a scorer of its own."""
        predictions, y, sample_weight = gather_predictions(self.predict, X, y, sample_weight)
        if scorer := last_step(self.estimator).search_space().scorer:
            cached = CachedPredictions(self, {"predict": predictions})
            return scorer(cached, X, y, sample_weight=sample_weight)
        metric = r2_score if is_regressor(self) else accuracy_score
        return metric(y, predictions, sample_weight=sample_weight)
