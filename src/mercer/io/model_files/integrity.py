"""Checks that a loaded model's parts fit together. Compiled code trusts their sizes."""

import dataclasses
import math
import typing
from functools import cache
from types import UnionType
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor

from mercer.estimators.base import Estimator
from mercer.kernels.kernel import KERNEL_NAMES
from mercer.model.kernel_model import KernelModel
from mercer.model.model import Model
from mercer.preparation.dates import DAYS_PER_CYCLE
from mercer.preparation.scaling import Scaling
from mercer.solvers.report import Report
from mercer.tuning.prepared import Prepared
from mercer.tuning.tuned import Tuned

_hints: Any = cache(typing.get_type_hints)


def _need(is_true: Any, what: str) -> None:
    if not is_true:
        raise ValueError(f"it has invalid {what}")


def _is_a(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (UnionType, typing.Union):
        return any(_is_a(value, option) for option in arguments)
    if origin is typing.Literal:
        return isinstance(value, str) and value in arguments
    if origin is tuple:
        return isinstance(value, tuple) and all(_is_a(item, arguments[0]) for item in value)
    origin = getattr(origin, "__value__", origin)
    origin = typing.get_origin(origin) or origin
    if origin is np.ndarray:
        return type(value) is np.ndarray and value.dtype in (np.float64, np.int64, np.bool_)
    return origin is Any or isinstance(value, int | float if origin is float else origin)


def check_fields(record: Any) -> Any:
    """Return a dataclass whose fields have the types that it declares."""
    for field in dataclasses.fields(record):
        _need(_is_a(getattr(record, field.name), _hints(type(record))[field.name]), field.name)
    return record


def _check_arrays(model: Model, width: int) -> None:
    _need(isinstance(model, Model) and model.width == width > 0, "columns")
    n_scores = len(model.intercept)
    _need(model.coef.ndim == 2 and model.intercept.ndim == 1 and n_scores, "coefficients")
    _need(model.coef.dtype == model.intercept.dtype == np.float64, "coefficients")
    if not isinstance(model, KernelModel):
        _need(len(model.coef) == n_scores, "coefficients")
        return
    sizes, support, vectors, kernel = model.class_sizes, model.support, model.vectors, model.kernel
    _need(kernel.name in KERNEL_NAMES and 0 <= kernel.degree < 2**31, "kernel parameters")
    _need(support.ndim == 1 and support.dtype == np.int64, "support")
    _need(((support >= 0) & (support < model.n_training_rows)).all(), "support")
    _need(model.coef.shape == (len(sizes) - 1 if sizes else n_scores, len(support)), "coefficients")
    if sizes:
        is_whole = sum(sizes) == len(support) and math.comb(len(sizes), 2) == n_scores
        _need(is_whole and min(sizes) >= 0, "class sizes")
    if kernel.name != "precomputed":
        _need(vectors.shape == (len(support), width) and vectors.dtype == np.float64, "vectors")
        _need(not sparse.issparse(vectors) or vectors.has_canonical_format, "vectors")
    _need(model.normal is None or model.normal.shape == (n_scores, width), "weights")


def _check_estimator(estimator: Any) -> None:
    _need(isinstance(estimator, Estimator) and isinstance(estimator.report_, Report), "estimator")
    estimator.check_parameters()
    _check_arrays(estimator.model_, estimator.n_features_in_)
    if is_regressor(estimator):
        _need(isinstance(estimator._has_flat_target, bool), "targets")
    if is_classifier(estimator):
        link, (n_classes,) = estimator.link_, estimator.classes_.shape
        is_paired = link.scheme == "one_vs_one" or n_classes == 2
        n_scores = math.comb(n_classes, 2) if is_paired else n_classes
        _need(link.is_present.shape == (n_classes,) and link.is_present.dtype == bool, "classes")
        _need(n_scores == len(estimator.model_.intercept) and link.is_present.any(), "classes")
        _need(link.sigmoids is None or link.sigmoids.shape == (n_scores, 2), "probabilities")
        _need(sorted(link.file_order) in ([], list(range(n_classes))), "classes")


def _check_scaling(scaling: Scaling | None, width: int) -> None:
    arrays = vars(scaling).values() if scaling else ()
    _need(all(array.shape == (width,) for array in arrays), "scaling")


def check_model(model: Any) -> Any:
    """Return a fitted estimator, ``Tuned`` or ``Prepared`` that is safe to predict with."""
    prepared = model._prepared if isinstance(model, Tuned) else model
    if not isinstance(prepared, Prepared):
        _need(prepared is model, "estimator")
        _check_estimator(model)
        return model
    estimator, preparation = prepared.estimator_, prepared.preparation_
    _check_estimator(estimator)
    _need(type(model.estimator) is type(prepared.estimator) is type(estimator), "estimator")
    table, n_scores = preparation.table, len(estimator.model_.intercept)
    width = table.width
    _need(width == estimator.n_features_in_ and preparation.steps is None, "columns")
    _need(all(set(column.cycles) <= DAYS_PER_CYCLE.keys() for column in table.columns), "dates")
    _check_scaling(preparation.features, width)
    _check_scaling(preparation.targets, n_scores)
    if isinstance(model, Tuned) and is_regressor(model):
        _need(len(model.intervals_) == n_scores, "intervals")
        for intervals in model.intervals_:
            errors = intervals.errors
            _need(errors.shape == intervals.weights.shape == (max(1, errors.size),), "intervals")
            if intervals.noise is not None:
                _check_arrays(intervals.noise, 1 if preparation.features is None else width + 1)
    return model
