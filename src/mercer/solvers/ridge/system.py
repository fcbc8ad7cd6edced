"""The linear system of kernel ridge and LS-SVM, and its solution by refinement.

With weights W = S^2 and beta = S u, the system (K + alpha / W) beta + b = y is the symmetric

    (S K S + alpha I) u + b s = S y,

where s is the diagonal of S. An intercept b comes with the constraint s'u = 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels.grams.gram import Gram
from mercer.runtime.arrays import OVERFLOW, Floats
from mercer.solvers.conjugate_gradients import Operator, conjugate_gradients, row_dots, row_sizes

_FLOAT32_RANGE = 1e12


@dataclass(frozen=True)
class RidgeMatrix:
    """The left side of the system, which all targets share. Every weight is positive."""

    gram: Gram
    weights: Floats
    alpha: float
    has_intercept: bool = False

    @cached_property
    def scales(self) -> Floats:
        """The diagonal of S."""
        return np.sqrt(self.weights)

    @cached_property
    def _normal(self) -> Floats:
        return self.scales / np.linalg.norm(self.scales)

    @cached_property
    def _float32_noise(self) -> float:
        """The norm of float32's errors in S K S: sqrt(n) times an entry's, if they are random."""
        largest_entry = np.abs(self.gram.diagonal * self.weights).max()
        return float(self.gram.float32_error * largest_entry * math.sqrt(len(self.weights)))

    @property
    def is_float32_safe(self) -> bool:
        """Whether the matrix with float32 entries is near enough to refine a solution with."""
        return bool(self._float32_noise < self.alpha / 8)

    @property
    def is_float32_worth_trying(self) -> bool:
        """Whether it most likely is, since few entries have the worst error."""
        return bool(self._float32_noise < 2 * self.alpha)

    @property
    def float32_reduction(self) -> float:
        """How far float32 products can lower a residual before it must be measured again."""
        return min(max(0.05 * self._float32_noise / self.alpha, 2e-4), 3e-3)

    @property
    def is_in_float32_range(self) -> bool:
        """Whether a float32 factor would be far from overflow and underflow."""
        shifts = self.alpha / self.weights
        largest = (shifts + np.abs(self.gram.diagonal)).max()
        return bool(shifts.min() > 1 / _FLOAT32_RANGE and largest < _FLOAT32_RANGE)

    @property
    def product_dtype(self) -> DTypeLike:
        """The quickest precision that is safe for the products of conjugate gradients."""
        return np.float32 if self.gram.float32_speedup > 1 and self.is_float32_safe else np.float64

    def weighted_kernel(self) -> Floats:
        """Return S K S."""
        matrix = self.gram.block(self.gram.everything, self.gram.everything)
        if not np.isfinite(matrix.sum()):
            raise ValueError(OVERFLOW)
        matrix *= self.scales
        matrix *= self.scales[:, None]
        return matrix

    def kernel_product(self, vectors: Floats, dtype: DTypeLike = np.float64) -> Floats:
        """Return S K S times each row."""
        everything, sizes = self.gram.everything, row_sizes(vectors)
        products = self.gram.matvec(vectors / sizes * self.scales, everything, everything, dtype)
        if not np.isfinite(products).all() and np.isfinite(sizes).all():
            raise ValueError(OVERFLOW)
        return products * self.scales * sizes

    def multiply(self, vectors: Floats, dtype: DTypeLike = np.float64) -> Floats:
        """Return S K S + alpha I times each row."""
        return self.kernel_product(vectors, dtype) + self.alpha * vectors

    def project(self, vectors: Floats) -> Floats:
        """Remove what an intercept would absorb."""
        if not self.has_intercept:
            return vectors
        return vectors - np.outer(vectors @ self._normal, self._normal)

    def constrained(self, inverse: Operator) -> Operator:
        """Restrict an approximate inverse to the vectors that meet the intercept's constraint."""
        if not self.has_intercept:
            return inverse
        image = inverse(self._normal[None])[0]
        image = image / (image @ self._normal)

        def restricted(vectors: Floats) -> Floats:
            solved = inverse(vectors)
            return solved - np.outer(solved @ self._normal, image)

        return restricted


class RidgeSystem:
    """The current solution u (n_targets, n_rows), and its residual by float64 kernels."""

    def __init__(self, matrix: RidgeMatrix, targets: Floats) -> None:
        self.matrix = matrix
        self.right_sides = targets * matrix.scales
        self.u = np.zeros_like(self.right_sides)
        self._unexplained = self.right_sides.copy()
        """The residual with b = 0."""
        self.sizes = np.linalg.norm(self.residuals, axis=1)
        self.gaps = np.where(self.sizes == 0, 0.0, 1.0)
        """Each target's relative residual."""
        self.sizes[self.sizes == 0] = 1

    @property
    def residuals(self) -> Floats:
        """Each target's residual at the best intercept."""
        return self.matrix.project(self._unexplained)

    @property
    def intercepts(self) -> Floats:
        """Each target's b."""
        if not self.matrix.has_intercept:
            return np.zeros(len(self.u))
        scales = self.matrix.scales
        return self._unexplained @ scales / (scales @ scales)

    @property
    def objectives(self) -> Floats:
        """Each target's 1/2 u'Au - u'Sy, which the solution minimises."""
        return -row_dots(self.u, self.right_sides + self._unexplained) / 2

    def try_solution(self, u: Floats, slack: float = 1.0) -> None:
        """Take a new u, for the targets whose residual it leaves under ``slack`` times the last."""
        u = self.matrix.project(u)
        unexplained = self.right_sides - self.matrix.multiply(u)
        gaps = np.linalg.norm(self.matrix.project(unexplained), axis=1) / self.sizes
        better = gaps < slack * self.gaps
        self.gaps = np.where(better, gaps, self.gaps)
        if better.all():
            self.u = u
            self._unexplained = unexplained
            return
        self.u[better] = u[better]
        self._unexplained[better] = unexplained[better]

    def correction(
        self,
        multiply: Operator,
        precondition: Operator,
        tols: Floats,
        keep_going: Callable[[float], bool],
    ) -> tuple[Floats, bool]:
        """Return a step that should bring the gaps within ``tols``, and whether it was finished."""
        return conjugate_gradients(
            lambda vectors: self.matrix.project(multiply(vectors)),
            precondition,
            self.residuals,
            tols * self.sizes,
            keep_going,
        )
