"""From an estimator's kernel parameters to a ``Kernel``, and from a solution to a model."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from mercer.estimators.parameters import POSITIVE, check_parameter
from mercer.kernels.gram import Gram
from mercer.kernels.kernel import MATERN_ORDERS, Kernel
from mercer.kernels.operators import canonical
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Indices, Rows, scatter, spans
from mercer.runtime.moments import Moments, pooled
from mercer.runtime.partitions import per_block, take
from mercer.solvers.report import Solution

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


def kernel_model(
    kernel: Kernel,
    X: Rows,
    support: Indices,
    coef: Floats,
    intercept: Floats,
    class_sizes: tuple[int, ...] = (),
) -> KernelModel:
    """Return the model whose vectors are these training rows."""
    vectors = np.empty((0, 0)) if kernel.name == "precomputed" else canonical(take(X, support))
    return KernelModel(
        coef, intercept, kernel, vectors, support, X.shape[0], class_sizes
    ).with_normal()


@dataclass(frozen=True)
class KernelSetup:
    """An exact fit's kernel, and its Gram operator on the rows that have weight."""

    kernel: Kernel
    X: Rows
    kept: Indices
    gram: Gram

    def model(
        self, solution: Solution, is_sparse: bool, normal: Floats | None = None
    ) -> KernelModel:
        """Return the model, with only its support vectors if ``is_sparse``.

        A ``normal`` that was solved for directly is more accurate than the sum over the vectors.
        """
        n_rows = self.X.shape[0]
        coef = scatter(solution.coef, self.kept, n_rows)
        support = np.flatnonzero(coef.any(axis=0)) if is_sparse else np.arange(n_rows)
        model = kernel_model(
            self.kernel, self.X, support, coef.take(support, axis=1), solution.intercept
        )
        return model if normal is None else replace(model, normal=normal)
