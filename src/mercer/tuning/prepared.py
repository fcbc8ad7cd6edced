"""An estimator behind its preparation: raw data in, answers in the user's units out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer.estimators.base import check_weights
from mercer.preparation.scaling import Scaling
from mercer.preparation.table import Table
from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.cluster import is_distributed
from mercer.runtime.partitions import lazily, mapped
from mercer.tuning.cluster_sample import ClusterRows


def last_step(estimator: Any) -> Any:
    """Return the estimator, or the one that ends a Pipeline."""
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def first_steps(estimator: Any) -> Any:
    """Return a Pipeline's transformers, or None."""
    return estimator[:-1] if isinstance(estimator, Pipeline) and len(estimator) > 1 else None


def prefix_of(estimator: Any) -> str:
    """Return what comes before the names of the last step's parameters."""
    return f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""


def take_rows(X: Any, rows: Indices) -> Any:
    """Index any kind of table."""
    return _safe_indexing(X, rows)


def delegates(method: str) -> Callable[[Any], bool]:
    """Return a check for ``available_if``: does the wrapped estimator have this method?"""
    return lambda wrapper: bool(getattr(last_step(wrapper.estimator), method))


def _by_column(function: Callable[[Floats], Floats], y: Floats) -> Floats:
    return function(y.astype(float)) if y.ndim == 2 else function(y.astype(float)[:, None])[:, 0]


@dataclass(frozen=True)
class Recipe:
    """What the user has said about preparing the data."""

    scale: bool = True
    missing_values: tuple[str, ...] = ()
    day_first: bool | None = None

    def table_of(self, X: Any) -> Table:
        """Describe raw data."""
        return Table.of(X, self.missing_values, self.day_first)


@dataclass(frozen=True)
class Preparation:
    """All that is learnt from the training rows before the estimator sees them."""

    steps: Any
    table: Table
    features: Scaling | None
    targets: Scaling | None

    @classmethod
    def fit(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        weights: Floats,
        recipe: Recipe,
        table: Table | None = None,
    ) -> tuple["Preparation", Rows, Any]:
        """Learn from the rows that have weight; return that, and all of X and y prepared.

        With a ``table``, X is already encoded by it.
        """
        steps, final, rows = first_steps(estimator), last_step(estimator), weights.nonzero()[0]
        if steps is not None:
            # A step such as TargetEncoder treats its own training rows differently.
            steps, others = clone(steps), np.flatnonzero(weights == 0)
            parts = [steps.fit_transform(take_rows(X, rows), y[rows])]
            parts += [steps.transform(take_rows(X, others))] if len(others) else []
            table = recipe.table_of(parts[0])
            stack = partial(sparse.vstack, format="csr") if sparse.issparse(parts[0]) else np.vstack
            X = stack([table.encode(part) for part in parts])[np.argsort(np.append(rows, others))]
        elif table is None:
            table = recipe.table_of(X)
            X = table.encode(X)
        features = targets = None
        tags = get_tags(final).input_tags
        if not tags.pairwise:
            may_scale = recipe.scale and ~table.is_indicator
            features = Scaling.of(X, weights, not tags.positive_only, may_scale)
            X = features.for_training(X)
        if recipe.scale and is_regressor(final):
            targets = Scaling.of(y.reshape(len(y), -1), weights)
        preparation = cls(steps, table, features, targets)
        return preparation, X, preparation.scaled_targets(y)

    def transform(self, X: Any, is_training: bool = False) -> Rows:
        """Return the matrix that the estimator takes."""
        if is_distributed(X):
            example = np.empty((0, self.table.width))
            return lazily(partial(self.transform, is_training=is_training), X, example)
        X = self.table.encode(X if self.steps is None else self.steps.transform(X))
        if self.features is None:
            return X
        return self.features.for_training(X) if is_training else self.features.apply(X)

    def scaled_targets(self, y: Any) -> Any:
        """Return the targets that the estimator is fitted to."""
        scaling = self.targets
        return y if scaling is None else mapped(partial(_by_column, scaling.for_training), y, float)

    def in_units(self, predictions: Floats) -> Floats:
        """Undo the scaling of the targets."""
        if self.targets is None:
            return predictions
        return mapped(partial(_by_column, self.targets.undo), predictions, float)


class Wrapper(MetaEstimatorMixin, BaseEstimator):
    """Has the type of the estimator that it wraps, and takes raw tables."""

    estimator: Any

    def __sklearn_tags__(self) -> Tags:
        tags = get_tags(last_step(self.estimator))
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


class Prepared(Wrapper):
    """An estimator, or a Pipeline that ends in one, fitted to an encoded and scaled table.

    It is ``Tuned``'s ``best_estimator_``. A Pipeline's own steps come first, on the raw data.

    Attributes
    ----------
    estimator_ : the fitted Mercer estimator, which works in the scaled units
    preparation_ : Preparation
    """

    def __init__(self, estimator: Any, recipe: Recipe) -> None:
        self.estimator, self.recipe = estimator, recipe

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, all_rows: ClusterRows | None = None
    ) -> Self:
        """Learn the preparation, then fit the estimator: to ``all_rows``, if X is their sample."""
        y = np.asarray(y, float if is_regressor(self) else None)
        weights = check_weights(sample_weight, len(y))
        preparation, X, y = Preparation.fit(self.estimator, X, y, weights, self.recipe)
        if all_rows is not None:
            X, y = preparation.transform(all_rows.X, True), preparation.scaled_targets(all_rows.y)
            weights = all_rows.weights
        self.estimator_ = clone(last_step(self.estimator)).fit(X, y, weights)
        self.preparation_ = preparation
        return self

    @classmethod
    def around(cls, estimator: Any, recipe: Recipe, preparation: Preparation) -> "Prepared":
        """Put an estimator that is already fitted behind its preparation."""
        prepared = cls(estimator, recipe)
        prepared.estimator_, prepared.preparation_ = estimator, preparation
        return prepared

    @property
    def outermost(self) -> Any:
        """What to show a user: this, or the bare estimator if the preparation changes nothing."""
        preparation = self.preparation_
        is_needed = self.recipe.scale or preparation.steps is not None or preparation.table.columns
        return self if is_needed else self.estimator_

    @property
    def classes_(self) -> Any:
        """A classifier's labels."""
        return self.estimator_.classes_

    def _call(self, method: str, X: Any) -> Any:
        check_is_fitted(self, "preparation_")
        return getattr(self.estimator_, method)(self.preparation_.transform(X))

    def predict(self, X: Any) -> Any:
        """Return labels, or targets in the units of y."""
        predictions = self._call("predict", X)
        return self.preparation_.in_units(predictions)

    @available_if(delegates("decision_function"))
    def decision_function(self, X: Any) -> Floats:
        """Return a classifier's scores."""
        return self._call("decision_function", X)

    @available_if(delegates("predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        """Return a classifier's probabilities."""
        return self._call("predict_proba", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R squared, or accuracy."""
        metric = r2_score if is_regressor(self) else accuracy_score
        return metric(y, self.predict(X), sample_weight=sample_weight)
