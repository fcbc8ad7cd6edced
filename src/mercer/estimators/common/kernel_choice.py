"""From an estimator's kernel parameters to a ``Kernel``."""

import copy
import math
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from mercer.estimators.common.parameters import POSITIVE, check_parameter
from mercer.estimators.common.sklearn_kernels import check_unmixed, from_sklearn, is_sklearn_kernel
from mercer.kernels import Kernel, Matern
from mercer.kernels.given import Function
from mercer.kernels.names import KERNEL_CLASSES, kernel_named
from mercer.kernels.objects import ObjectFunction, Objects
from mercer.runtime.arrays import Floats, Rows, spans
from mercer.runtime.moments import Moments, pooled
from mercer.runtime.partitions import per_block

_default_kernel = cache(kernel_named)


def _moments_of_entries(X: Rows, weights: Floats) -> Moments:
    """Return the moments of all entries of X, with each row counted ``weights`` times."""
    total, width = float(weights.sum()), X.shape[1]
    shares = weights / (total or 1) / width
    if sparse.issparse(X):
        counts = np.diff(X.indptr)
        of_entries, of_zeros = np.repeat(shares, counts), shares @ (width - counts)
        origin = X.data[0] if of_zeros == 0 else 0.0
        mean = of_entries @ (X.data - origin)
        variance = of_entries @ (X.data - origin - mean) ** 2 + of_zeros * mean**2
        return Moments(total, origin + mean, variance**0.5)
    # Measuring from an entry makes the variance of a constant exactly 0.
    origin, parts = np.float64(X[weights.argmax(), 0]), list(spans(len(X), 2**16 // width))
    mean = origin + sum((shares[part] @ (X[part] - origin)).sum() for part in parts)
    variance = sum((shares[part] @ (X[part] - mean) ** 2).sum() for part in parts)
    return Moments(total, float(mean), variance**0.5)


def _resolve_gamma(gamma: float | str | None, X: Rows, weights: Floats) -> float:
    if gamma is None or gamma == "auto":
        return 1 / X.shape[1]
    if gamma != "scale":
        return float(gamma)
    variance = float(np.square(pooled(per_block(_moments_of_entries, X, weights)).spread))
    gamma = 1 / X.shape[1] / variance if variance else 1.0
    if not 0 < gamma < math.inf:
        raise ValueError(
            f"gamma='scale' is out of float64's range: the variance of X is {variance:g}. "
            "Scale the features (with StandardScaler, say)."
        )
    return gamma


def kernel_traits(kernel: Any) -> Kernel:
    """Return an object with the traits of a ``kernel`` parameter, before there are data."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str) and kernel in KERNEL_CLASSES:
        return _default_kernel(kernel)
    return from_sklearn(kernel) or Function(kernel)


def uses_gamma(kernel: Any, kernel_params: Mapping[str, Any] | None) -> bool:
    """Say whether an estimator's ``gamma`` shapes its kernel. An object has its own parameters."""
    is_named = isinstance(kernel, str) and "gamma" in kernel_traits(kernel).takes
    return is_named and "length_scale" not in (kernel_params or {})


def _named_kernel(estimator: Any, X: Rows, weights: Floats) -> Kernel:
    traits, extras = kernel_traits(estimator.kernel), dict(estimator.kernel_params or {})
    parameters = {"degree": float(estimator.degree), "coef0": float(estimator.coef0)}
    gamma = traits.default_gamma if estimator.gamma is None else estimator.gamma
    if isinstance(traits, Matern):
        parameters["nu"] = extras.pop("nu", traits.nu)
        if "length_scale" in extras:
            length = extras.pop("length_scale")
            check_parameter("the Matern kernel", "length_scale", length, POSITIVE)
            gamma = 0.5 / length / length
    if extras:
        raise ValueError(
            f"kernel={estimator.kernel!r} takes no {list(extras)} in kernel_params. "
            "gamma, degree and coef0 are parameters of the estimator."
        )
    if "gamma" in traits.takes:
        parameters["gamma"] = _resolve_gamma(gamma, X, weights)
    return kernel_named(estimator.kernel, **parameters)


def _pair_by_pair(function: Any, first: Objects, second: Objects) -> Floats:
    rows, columns = (
        np.asarray(side) if hasattr(side, "iloc") else side for side in (first, second)
    )
    return np.array([[function(one, other) for other in columns] for one in rows], np.float64)


def object_kernel(estimator: Any, objects: Objects, takes_two_rows: bool) -> Kernel:
    """Return an estimator's function as a kernel on the positions of these objects."""
    function = partial(estimator.kernel, **(estimator.kernel_params or {}))
    if takes_two_rows and not is_sklearn_kernel(estimator.kernel):
        return ObjectFunction(partial(_pair_by_pair, function), objects)
    return ObjectFunction(function, objects)


def resolve_kernel(
    estimator: Any, X: Rows, weights: Floats, takes_two_rows: bool = False
) -> Kernel:
    """Return the kernel of an estimator's parameters, which later changes to them do not reach.

    A function takes two matrices, unless it ``takes_two_rows``.
    """
    kernel, extras = estimator.kernel, estimator.kernel_params or {}
    if isinstance(kernel, str):
        return _named_kernel(estimator, X, weights)
    if isinstance(kernel, Kernel):
        if extras:
            raise ValueError(
                f"kernel={kernel!r} has its own parameters, and takes no kernel_params."
            )
        return copy.deepcopy(kernel)
    if is_sklearn_kernel(kernel):
        check_unmixed(kernel)
        kernel = copy.deepcopy(kernel)
        if not extras and (converted := from_sklearn(kernel)):
            return converted
    if takes_two_rows:
        return Function(partial(pairwise_kernels, metric=kernel, **extras))
    return Function(partial(kernel, **extras))
