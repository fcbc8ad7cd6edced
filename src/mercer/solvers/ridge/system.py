"""The linear system of kernel ridge and LS-SVM, and its solution by refinement.

With weights W = S^2 and beta = S u, the system (K + alpha / W) beta + b = y is the symmetric

    (S K S + alpha I) u + b s = S y,

where s is the diagonal of S. An intercept b comes with the constraint s'u = 0.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels.gram import OVERFLOW, Gram
from mercer.runtime.arrays import Floats
from mercer.solvers.cholesky import shifted_strip
from mercer.solvers.conjugate_gradients import Operator, conjugate_gradients, row_dots


class RidgeSystem:
    """Holds u for each target, and its residual as measured with float64 kernels."""

    def __init__(
        self, gram: Gram, targets: Floats, weights: Floats, alpha: float, has_intercept: bool
    ) -> None:
        self.gram, self.alpha, self.has_intercept = gram, alpha, has_intercept
        self.scales = np.sqrt(weights)
        self.largest_entry = np.abs(gram.diagonal * weights).max()
        self._normal = self.scales / np.linalg.norm(self.scales)
        self.right_sides = targets * self.scales
        self.u = np.zeros_like(self.right_sides)
        self._unexplained = self.right_sides.copy()
        """The residual with b = 0."""
        self.sizes = np.linalg.norm(self.residuals, axis=1)
        self.sizes[self.sizes == 0] = 1

    def project(self, vectors: Floats) -> Floats:
        """Remove what an intercept would absorb."""
        if not self.has_intercept:
            return vectors
        return vectors - np.outer(vectors @ self._normal, self._normal)

    def _multiply(self, vectors: Floats, dtype: DTypeLike = np.float64) -> Floats:
        everything = self.gram.everything
        sizes = np.abs(vectors).max(axis=1, keepdims=True) + 1e-300  # For float32's range.
        products = self.gram.matvec(vectors / sizes * self.scales, everything, everything, dtype)
        if not np.isfinite(products).all() and np.isfinite(sizes).all():
            raise ValueError(OVERFLOW)
        return products * self.scales * sizes + self.alpha * vectors

    def strip(self, part: slice, jitter: Floats | float = 0.0) -> Floats:
        """Return these rows of the matrix, as far as the diagonal, with ``jitter`` added to K's."""
        strip = shifted_strip(self.gram, self.alpha / self.scales**2 + jitter, part)
        if (self.scales != 1).any():
            strip *= self.scales[part, None]
            strip *= self.scales[: part.stop]
        return strip

    @property
    def residuals(self) -> Floats:
        """Each target's residual at the best intercept."""
        return self.project(self._unexplained)

    @property
    def gaps(self) -> Floats:
        """Each target's relative residual."""
        return np.linalg.norm(self.residuals, axis=1) / self.sizes

    @property
    def intercepts(self) -> Floats:
        """Each target's b."""
        if not self.has_intercept:
            return np.zeros(len(self.u))
        return self._unexplained @ self.scales / (self.scales @ self.scales)

    @property
    def objectives(self) -> Floats:
        """Each target's 1/2 u'Au - u'Sy, which the solution minimises."""
        return -row_dots(self.u, self.right_sides + self._unexplained) / 2

    def try_solution(self, u: Floats, slack: float = 1.0) -> None:
        """Take a new u, for the targets whose residual it leaves under ``slack`` times the last."""
        u = self.project(u)
        unexplained = self.right_sides - self._multiply(u)
        gaps = np.linalg.norm(self.project(unexplained), axis=1) / self.sizes
        better = gaps < slack * self.gaps
        self.u[better], self._unexplained[better] = u[better], unexplained[better]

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

    def correction(
        self,
        precondition: Operator,
        aims: Floats,
        dtype: DTypeLike,
        keep_going: Callable[[float], bool],
    ) -> tuple[Floats, bool]:
        """Return a step that should bring the gaps to their aims, and whether it was finished."""
        return conjugate_gradients(
            lambda vectors: self.project(self._multiply(vectors, dtype)),
            precondition,
            self.residuals,
            aims * self.sizes,
            keep_going,
        )
