"""Fitted attributes that several estimators have. Each class lists its own, by their names."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from scipy import sparse

from mercer.kernels.objects import ObjectFunction, objects_at
from mercer.runtime.arrays import Floats, Rows


def frozen(value: Any) -> Any:
    """Return a view that refuses writes, which would otherwise be lost or damage the model."""
    if sparse.issparse(value):
        value = copy.copy(value)
        for name in ("data", "indices", "indptr"):
            setattr(value, name, frozen(getattr(value, name)))
    elif isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def read_only_property(getter: Callable[[Any], Any]) -> Any:
    """Return a property that can be neither assigned nor changed in place."""
    return property(wraps(getter)(lambda estimator: frozen(getter(estimator))))


@read_only_property
def kernel(estimator: Any) -> Any:
    """The kernel of the fitted model, with numbers for all its parameters."""
    return estimator.model_.kernel


@read_only_property
def gamma(estimator: Any) -> float:
    """The number that ``gamma`` stood for, or 1 if the kernel has no such number."""
    return (estimator.model_.kernel.named_parameters or {}).get("gamma", 1.0)


@read_only_property
def vectors(estimator: Any) -> Rows:
    """A copy of the training rows that the model sums over. Empty with a precomputed kernel."""
    model = estimator.model_
    if isinstance(model.kernel, ObjectFunction):
        return objects_at(model.kernel.objects, model.vectors)
    return model.vectors


@read_only_property
def coef(estimator: Any) -> Floats:
    """The coefficient of each column, training row or centre, in a row for each score."""
    return estimator.model_.coef


@read_only_property
def intercept(estimator: Any) -> Floats:
    """The constant of each score."""
    return estimator.model_.intercept


@read_only_property
def shaped_dual_coef(estimator: Any) -> Floats:
    """The coefficient of each training row, or each centre, in the shape of y."""
    return estimator._shaped(estimator.model_.coef.T)


@read_only_property
def shaped_intercept(estimator: Any) -> Any:
    """The constant of each target."""
    return estimator._shaped(estimator.model_.intercept[None])[0]


@read_only_property
def solver(estimator: Any) -> str:
    """The method that was used."""
    return estimator.report_.solver


def like_vectors(model: Any, matrix: Floats) -> Any:
    """Return the matrix, as sparse if the vectors are, as scikit-learn does."""
    return type(model.vectors)(matrix) if sparse.issparse(model.vectors) else matrix


@read_only_property
def support(estimator: Any) -> Floats:
    """The training rows that are support vectors."""
    return estimator.model_.support.astype(np.int32)


@read_only_property
def support_coef(estimator: Any) -> Any:
    """The coefficients of the support vectors."""
    return like_vectors(estimator.model_, estimator.model_.coef)
