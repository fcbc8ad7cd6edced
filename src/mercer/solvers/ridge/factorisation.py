"""One Cholesky factorisation of A = K + alpha / weights, kept for all that follows from it.

With an intercept, the inverse P that maps targets to coefficients is A's less a term of rank one:

    P = A^-1 - v v',   v = A^-1 1 / sqrt(1' A^-1 1).

A row's error when it is left out is beta_i / P_ii, and a block's errors are (P_BB)^-1 beta_B.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from mercer.runtime.arrays import Floats
from mercer.solvers.cholesky import BlockCholesky, cholesky_bytes, never, shifted_strip
from mercer.solvers.conjugate_gradients import Operator, row_sizes
from mercer.solvers.ridge.system import RidgeMatrix

# Added to every float32 entry, as a share of K's largest, so that no product is subnormal.
FLOAT32_FLOOR = 1e-12
_INDEFINITE = (
    "The kernel matrix plus alpha is not positive definite. Raise alpha, or choose a positive "
    "definite kernel."
)


class RidgeFactor:
    """A's Cholesky factor. Methods take and return float64; a float32 factor gives a few digits."""

    def __init__(self, matrix: RidgeMatrix, cholesky: BlockCholesky) -> None:
        self.matrix = matrix
        self.cholesky = cholesky

    @classmethod
    def from_matrix(
        cls,
        matrix: RidgeMatrix,
        may_be_float32: bool = False,
        stopped: Callable[[], object] = never,
    ) -> "RidgeFactor":
        """Factorise, and take the memory from the Gram operator's resources.

        Raises ``LinAlgError`` if A is indefinite by more than rounding, or ``stopped()`` is true.
        """
        tries_float32 = may_be_float32 and matrix.is_in_float32_range and matrix.is_float32_safe
        factor = next(candidate_factors(matrix, tries_float32, stopped), None)
        if factor is None:
            raise np.linalg.LinAlgError(str(stopped() or _INDEFINITE))
        size = len(matrix.weights)
        matrix.gram.resources.take(cholesky_bytes(size, factor.dtype), _purpose(size))
        return factor

    @property
    def dtype(self) -> DTypeLike:
        """The precision of the factor."""
        return self.cholesky.dtype

    def solve(self, right_sides: Floats) -> Floats:
        """Return A^-1 times each row. ``solve_factorised`` adds the intercept and a certificate."""
        return self._in_range(self.cholesky.solve, right_sides)

    def _in_range(self, substitute: Operator, right_sides: Floats) -> Floats:
        if self.dtype == np.float64:
            return substitute(right_sides)
        sizes = row_sizes(right_sides)
        return substitute(right_sides / sizes) * sizes

    def solve_weighted(self, right_sides: Floats) -> Floats:
        """Return the inverse of S A S, the matrix of a ``RidgeSystem``, times each row."""
        return self.solve(right_sides / self.matrix.scales) / self.matrix.scales

    def whiten(self, right_sides: Floats) -> Floats:
        """Return L^-1 times each row, where A = L L'. Their dot products are k' A^-1 k."""
        return self._in_range(self.cholesky.whiten, right_sides)

    @cached_property
    def _intercept_vector(self) -> Floats:
        """The v above; zero without an intercept."""
        if not self.matrix.has_intercept:
            return np.zeros(len(self.matrix.weights))
        image = self.solve(np.ones((1, len(self.matrix.weights))))[0]
        return image / np.sqrt(image.sum())

    def intercept_deviations(self, cross: Floats) -> Floats:
        """Return d, of shape (n_points,), such that d d' is b's share of the covariance."""
        if not self.matrix.has_intercept:
            return np.zeros(len(cross))
        vector = self._intercept_vector
        return 1 / vector.sum() - cross @ vector

    def trailing_inverse(self, n_last: int) -> Floats:
        """Return the last rows and columns of P, at a cost of about ``n_last`` cubed."""
        inverse = self.cholesky.trailing_inverse(n_last)
        if self.matrix.has_intercept:
            vector = self._intercept_vector[len(self.matrix.weights) - n_last :]
            inverse -= np.outer(vector, vector)
        return inverse

    def inverse_diagonal(self, n_last: int) -> Floats:
        """Return the diagonal of ``trailing_inverse``, in half the time and little memory."""
        vector = self._intercept_vector[len(self.matrix.weights) - n_last :]
        return self.cholesky.inverse_diagonal(n_last) - vector**2

    def leave_one_out_errors(self, coef: Floats, n_last: int) -> Floats:
        """Return y - f(x) on each of the last rows, under a fit to all the others."""
        return coef[..., coef.shape[-1] - n_last :] / self.inverse_diagonal(n_last)


def _purpose(size: int) -> str:
    return f"Factorising a kernel of {size:,} rows"


def candidate_factors(
    matrix: RidgeMatrix, tries_float32: bool, stopped: Callable[[], object]
) -> Iterator[RidgeFactor]:
    """Yield the factors that exist, with more and more jitter for where rounding swamps alpha."""
    gram, size = matrix.gram, len(matrix.weights)
    shifts, sizes = matrix.alpha / matrix.weights, np.abs(gram.diagonal)

    def attempts() -> Iterator[tuple[DTypeLike, Floats]]:
        if tries_float32:
            yield np.float32, shifts
        yield np.float64, shifts
        for jitter in (1e-14 * sizes, 1e-14 * sizes.max(), 1e-12 * sizes.max()):
            yield np.float64, shifts + jitter

    for dtype, diagonal in attempts():

        def strip_of(part: slice, dtype: DTypeLike = dtype, diagonal: Floats = diagonal) -> Floats:
            strip = shifted_strip(gram, diagonal, part, dtype)
            if dtype == np.float32:
                strip += np.float32(FLOAT32_FLOOR * sizes.max())
            return strip

        cholesky = BlockCholesky(size, gram.resources, dtype)
        with gram.resources.borrowed():
            gram.resources.take(cholesky_bytes(size, dtype), _purpose(size))
            exists = cholesky.factorise(strip_of, stopped, gram.is_thread_safe)
        if exists:
            yield RidgeFactor(matrix, cholesky)
