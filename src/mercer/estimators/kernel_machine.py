"""What the kernel estimators share: from parameters to a Gram operator, and back to a model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from mercer.estimators.base import Estimator, Training
from mercer.estimators.parameters import POSITIVE, check_parameter
from mercer.kernels.gram import Gram, SubsetGram
from mercer.kernels.kernel import MATERN_ORDERS, Kernel
from mercer.kernels.operators import canonical, gram_operator
from mercer.kernels.stored_gram import stored
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Indices, Rows, scatter, spans
from mercer.solvers.report import Solution

_USES_GAMMA = ("poly", "rbf", "sigmoid", "laplacian", "matern", "chi2")


def variance_of_entries(X: Rows, weights: Floats) -> float:
    """Return the variance of all entries of X, with each row counted ``weights`` times."""
    shares, width = weights / weights.sum() / X.shape[1], X.shape[1]
    if sparse.issparse(X):
        counts = np.diff(X.indptr)
        of_entries, of_zeros = np.repeat(shares, counts), shares @ (width - counts)
        origin = X.data[0] if of_zeros == 0 else 0.0
        mean = of_entries @ (X.data - origin)
        return float(of_entries @ (X.data - origin - mean) ** 2 + of_zeros * mean**2)
    # Measuring from an entry makes the variance of a constant exactly 0.
    origin, parts = X[0, 0], list(spans(len(X), 2**16 // width))
    mean = origin + sum((shares[part] @ (X[part] - origin)).sum() for part in parts)
    return float(sum((shares[part] @ (X[part] - mean) ** 2).sum() for part in parts))


@dataclass(frozen=True)
class KernelSetup:
    """A fit's kernel, and its Gram operator on the rows that have weight."""

    kernel: Kernel
    X: Rows
    kept: Indices
    gram: Gram

    def model(self, solution: Solution, is_sparse: bool) -> KernelModel:
        """Return the model, with only its support vectors if ``is_sparse``."""
        n_rows = self.X.shape[0]
        coef = scatter(solution.coef, self.kept, n_rows)
        support = np.flatnonzero(coef.any(axis=0)) if is_sparse else np.arange(n_rows)
        return self.model_on(support, coef.take(support, axis=1), solution.intercept)

    def model_on(
        self, support: Indices, coef: Floats, intercept: Floats, class_sizes: tuple[int, ...] = ()
    ) -> KernelModel:
        """Return the model whose vectors are these training rows."""
        vectors = np.empty((0, 0)) if self.kernel.name == "precomputed" else self.X[support]
        n_rows = self.X.shape[0]
        return KernelModel(coef, intercept, self.kernel, vectors, support, n_rows, class_sizes)


class KernelMachine(Estimator):
    """An estimator whose model is a sum of kernels."""

    kernel: str | Callable[..., Any]
    gamma: float | str | None
    degree: float
    coef0: float
    kernel_params: dict[str, Any] | None

    def _set_up(self, training: Training, is_reused: bool = False) -> KernelSetup:
        X, kept = training.X, training.weights.nonzero()[0]
        if self.kernel != "precomputed":
            X = canonical(X)
        elif X.shape[0] != X.shape[1]:
            raise ValueError(
                f"A precomputed kernel must be a square matrix, of shape {X.shape[0], X.shape[0]}. "
                f"Got {X.shape}."
            )
        is_subset = len(kept) < X.shape[0]
        rows = X[kept] if is_subset and self.kernel != "precomputed" else X
        kernel = self._resolve_kernel(rows, training.weights[kept])
        gram = gram_operator(kernel, rows, training.resources)
        if len(kept) < gram.shape[0]:
            gram = SubsetGram(gram, kept)
        if kernel.decays and _is_nearly_identity(gram):
            training.advice.append(
                f"At gamma={kernel.gamma:.3g} the rows are so far apart that the kernel matrix is "
                "nearly the identity, and the model will predict a constant for new rows. Scale "
                "the features (with StandardScaler, say), or lower gamma."
            )
        return KernelSetup(kernel, X, kept, stored(gram) if is_reused else gram)

    def _matrix_function(self, function: Callable[..., Any]) -> Callable[[Rows, Rows], Floats]:
        return partial(function, **(self.kernel_params or {}))

    def _resolve_kernel(self, X: Rows, weights: Floats) -> Kernel:
        if callable(self.kernel):
            return Kernel("callable", function=self._matrix_function(self.kernel))
        name = "poly" if self.kernel == "polynomial" else self.kernel
        extras = dict(self.kernel_params or {})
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
        else:
            gamma = self._resolve_gamma(name, X, weights) if name in _USES_GAMMA else 1.0
        if extras:
            raise ValueError(
                f"kernel={name!r} takes no {list(extras)} in kernel_params. "
                "gamma, degree and coef0 are parameters of the estimator."
            )
        return Kernel(name, float(gamma), float(self.degree), float(self.coef0), float(nu))

    def _resolve_gamma(self, name: str, X: Rows, weights: Floats) -> float:
        if self.gamma is None and name == "chi2":
            return 1.0
        if self.gamma in ("auto", None):
            return 1 / X.shape[1]
        if self.gamma != "scale":
            return float(self.gamma)
        variance = variance_of_entries(X, weights)
        gamma = 1 / X.shape[1] / variance if variance else 1.0
        if not 0 < gamma < math.inf:
            raise ValueError(
                f"gamma='scale' is out of float64's range: the variance of X is {variance:g}. "
                "Scale the features (with StandardScaler, say)."
            )
        return gamma

    def _guess(self, setup: KernelSetup, n_scores: int) -> Floats | None:
        """Return the last fit's coefficients if they are wanted and have the right shape."""
        if not self.warm_start or not hasattr(self, "model_"):
            return None
        coef = self.model_.coef_by_row()
        return coef[:, setup.kept] if coef.shape == (n_scores, setup.X.shape[0]) else None

    @property
    def gamma_(self) -> float:
        """The number that ``gamma`` stood for."""
        return self._fitted.kernel.gamma

    def _predict(self, X: Any, finish: Callable[[Floats], Floats] = np.asarray) -> Floats:
        model = self._fitted
        shape: tuple[int, ...] = getattr(X, "shape", ())
        width = model.n_training_rows
        if model.kernel.name == "precomputed" and len(shape) == 2 and shape[1] != width:
            raise ValueError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting {width} "
                "features as input: a precomputed kernel between the new rows and the training "
                f"rows, of shape {shape[0], width}."
            )
        return super()._predict(X, finish)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.positive_only = self.kernel in ("chi2", "additive_chi2")
        return tags


def _is_nearly_identity(gram: Gram) -> bool:
    """Say whether most of a sample of rows have no neighbour at all."""
    n_rows = gram.shape[0]
    if n_rows < 10:
        return False
    sample = np.arange(0, n_rows, -(-n_rows // 32))
    similarities = gram.matvec(np.ones((1, n_rows)), sample, gram.everything) - 1
    return bool(np.count_nonzero(similarities < 0.01) > 0.75 * len(sample))
