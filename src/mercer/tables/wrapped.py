"""What a table model asks of the estimator that it wraps, which may end a Pipeline."""

from typing import Any

from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags

from mercer.estimators.common.kernel_choice import kernel_traits
from mercer.kernels import Kernel, Linear
from mercer.runtime.arrays import Indices


def last_step(estimator: Any) -> Any:
    """Return the estimator, or the one that ends a Pipeline."""
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def first_steps(estimator: Any) -> Any:
    """Return a Pipeline's transformers, or None."""
    return estimator[:-1] if isinstance(estimator, Pipeline) and len(estimator) > 1 else None


def prefix_of(estimator: Any) -> str:
    """Return what comes before the names of the last step's parameters."""
    return f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""


def kernel_of(estimator: Any) -> Kernel:
    """Return an object with the traits of the last step's kernel."""
    kernel = last_step(estimator).search_space().kernel
    return Linear() if kernel is None else kernel_traits(kernel)


def is_linear(estimator: Any) -> bool:
    """Say whether the last step's model is linear in its features."""
    return kernel_of(estimator).is_linear


def take_rows(X: Any, rows: Indices) -> Any:
    """Index any kind of local table: a list or a Polars frame too, unlike ``partitions.take``."""
    return _safe_indexing(X, rows)


def table_tags(estimator: Any) -> Tags:
    """Return the tags of an estimator that is given raw tables."""
    tags = get_tags(last_step(estimator))
    tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
    return tags


class Wrapper(MetaEstimatorMixin, BaseEstimator):
    """Has the type of the estimator that it wraps, and takes raw tables."""

    estimator: Any
    _auto_request_sample_weight = True  # As in ``Estimator``.

    def __sklearn_tags__(self) -> Tags:
        return table_tags(self.estimator)
