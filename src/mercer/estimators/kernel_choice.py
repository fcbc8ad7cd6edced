"""From an estimator's kernel parameters to a ``Kernel``."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from mercer.estimators.parameters import POSITIVE, check_parameter
from mercer.kernels.kernel import MATERN_ORDERS, Kernel
from mercer.runtime.arrays import Floats, Rows, spans
from mercer.runtime.moments import Moments, pooled
from mercer.runtime.partitions import per_block

_USES_GAMMA = ("poly", "rbf", "sigmoid", "laplacian", "matern", "chi2")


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
    return Moments(total, mean, variance**0.5)


def _resolve_gamma(name: str, gamma: float | str | None, X: Rows, weights: Floats) -> float:
    if name not in _USES_GAMMA or (gamma is None and name == "chi2"):
        return 1.0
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


def named_kernel(
    name: str,
    gamma: float | str | None,
    degree: float,
    coef0: float,
    kernel_params: dict[str, Any] | None,
    X: Rows,
    weights: Floats,
) -> Kernel:
    """Return a built-in kernel, with a number for its gamma."""
    name, extras = "poly" if name == "polynomial" else name, dict(kernel_params or {})
    nu = extras.pop("nu", 1.5) if name == "matern" else 1.5
    if nu not in MATERN_ORDERS:
        raise ValueError(
            f"kernel_params['nu'] must be one of {MATERN_ORDERS}. Got {nu!r}. For another, "
            "pass sklearn.gaussian_process.kernels.Matern(nu=...) as the kernel."
        )
    if name == "matern" and "length_scale" in extras:
        length = extras.pop("length_scale")
        check_parameter("the Matern kernel", "length_scale", length, POSITIVE)
        gamma = 0.5 / length / length
    if extras:
        raise ValueError(
            f"kernel={name!r} takes no {list(extras)} in kernel_params. "
            "gamma, degree and coef0 are parameters of the estimator."
        )
    return Kernel(
        name, _resolve_gamma(name, gamma, X, weights), float(degree), float(coef0), float(nu)
    )
