"""Fitted attributes that several estimators have. Each class lists its own, by their names."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from scipy import sparse

from mercer.kernels.objects import ObjectFunction, chosen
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


def _kernel(estimator: Any) -> Any:
    """The kernel of the fitted model, with numbers for all its parameters."""
    return estimator.model_.kernel


def _gamma(estimator: Any) -> float:
    """The number that ``gamma`` stood for, or 1 if the kernel has no such number."""
    return (estimator.model_.kernel.named_parameters or {}).get("gamma", 1.0)


def _vectors(estimator: Any) -> Rows:
    """A copy of the training rows that the model sums over. Empty with a precomputed kernel."""
    model = estimator.model_
    if isinstance(model.kernel, ObjectFunction):
        return chosen(model.kernel.objects, model.vectors)
    return model.vectors


def _coef(estimator: Any) -> Floats:
    """The coefficient of each column, training row or centre, in a row for each score."""
    return estimator.model_.coef


def _intercept(estimator: Any) -> Floats:
    """The constant of each score."""
    return estimator.model_.intercept


def _shaped_dual_coef(estimator: Any) -> Floats:
    """The coefficient of each training row, or each centre, in the shape of y."""
    return estimator._shaped(estimator.model_.coef.T)


def _shaped_intercept(estimator: Any) -> Any:
    """The constant of each target."""
    return estimator._shaped(estimator.model_.intercept[None])[0]


def _solver(estimator: Any) -> str:
    """The method that was used."""
    return estimator.report_.solver


def _like_vectors(model: Any, matrix: Floats) -> Any:
    """scikit-learn returns sparse coefficients after a fit to sparse rows."""
    return type(model.vectors)(matrix) if sparse.issparse(model.vectors) else matrix


def _support(estimator: Any) -> Floats:
    """The training rows that are support vectors."""
    return estimator.model_.support.astype(np.int32)


def _n_support(estimator: Any) -> Floats:
    """How many support vectors there are: with classes, of each."""
    sizes = estimator._fitted.support_sizes
    return np.array([len(estimator.model_.support)], np.int32) if sizes is None else sizes


def _support_coef(estimator: Any) -> Any:
    """The coefficients of the support vectors."""
    return _like_vectors(estimator.model_, estimator.model_.coef)


def _normal(estimator: Any) -> Any:
    """The weights of the features, with a linear kernel."""
    if estimator.model_.normal is None:
        raise AttributeError("coef_ is only available when using a linear kernel")
    return _like_vectors(estimator.model_, estimator.model_.normal)


def _fit_status(estimator: Any) -> int:
    """0 if the fit converged, otherwise 1."""
    return 0 if estimator.report_.converged else 1


def _shape_fit(estimator: Any) -> tuple[int, int]:
    """The shape of the training data."""
    return estimator.model_.n_training_rows, estimator.n_features_in_


kernel = read_only_property(_kernel)
gamma = read_only_property(_gamma)
vectors = read_only_property(_vectors)
coef = read_only_property(_coef)
intercept = read_only_property(_intercept)
shaped_dual_coef = read_only_property(_shaped_dual_coef)
shaped_intercept = read_only_property(_shaped_intercept)
solver = read_only_property(_solver)
support = read_only_property(_support)
n_support = read_only_property(_n_support)
support_coef = read_only_property(_support_coef)
normal = read_only_property(_normal)
fit_status = read_only_property(_fit_status)
shape_fit = read_only_property(_shape_fit)
