"""A blocked Cholesky factorisation that stores one triangle, uses threads and can be stopped."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg
from scipy.linalg import lapack

from mercer.kernels.gram import OVERFLOW, Gram
from mercer.runtime.arrays import Floats, spans
from mercer.runtime.resources import Resources

# Up to this size, one LAPACK call is quicker than strips on threads.
_LARGEST_WHOLE = 384
# Right-hand sides in one task: enough for matrix products to run at full speed.
_ROWS_PER_TASK = 256


def _strip_height(size: int) -> int:
    return 128 if size < 2500 else 256


def cholesky_bytes(size: int, dtype: DTypeLike = np.float64) -> int:
    """Return the memory that a factor of this size takes."""
    return np.dtype(dtype).itemsize * size * (size + 4 * min(size, _strip_height(size))) // 2


def inverse_of(matrix: Floats, resources: Resources) -> Callable[[Floats], Floats] | None:
    """Factorise a lower triangle in place. Return what solves for rows, or None if indefinite."""
    if 0 < len(matrix) <= _LARGEST_WHOLE:
        factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
        return None if failed else lambda rows: lapack.dpotrs(factor, rows.T)[0].T
    blocks = BlockCholesky(len(matrix), resources)
    return blocks.solve if blocks.factorise(lambda part: matrix[part, : part.stop]) else None


def shifted_strip(
    gram: Gram, diagonal: Floats, part: slice, dtype: DTypeLike = np.float64
) -> Floats:
    """Return these rows of K plus a diagonal matrix, as far as the diagonal."""
    strip = np.empty((part.stop - part.start, part.stop), dtype)
    gram.fill(strip, gram.everything[part], gram.everything[: part.stop])
    if not np.isfinite(strip.sum()):
        raise ValueError(OVERFLOW)
    strip.flat[part.start :: part.stop + 1] += diagonal[part]
    return strip


class BlockCholesky:
    """A = L L', with L held as strips of rows that end at the diagonal."""

    def __init__(self, size: int, resources: Resources, dtype: DTypeLike = np.float64) -> None:
        self.dtype = np.dtype(dtype)
        self._size = size
        self._resources = resources
        self._parts = list(spans(size, _strip_height(size)))
        self._strips: list[Floats] = []
        self._corners: list[Floats] = []
        """Each strip's triangle on the diagonal of L."""
        self._potrf = linalg.get_lapack_funcs("potrf", dtype=dtype)
        self._trsm = linalg.get_blas_funcs("trsm", dtype=dtype)

    def factorise(
        self, strip_of: Callable[[slice], Floats], stopped: Callable[[], object] = bool
    ) -> bool:
        """Overwrite ``strip_of(rows)``, A[rows, :rows.stop]. False if stopped or indefinite."""
        for part in self._parts:
            if stopped():
                return False
            self._strips.append(strip_of(part))
        for index, (part, strip) in enumerate(zip(self._parts, self._strips, strict=True)):
            left = strip[:, : part.start]
            corner, failed = self._potrf(strip[:, part] - left @ left.T, lower=True)
            if failed or stopped():
                return False
            self._corners.append(corner)
            self._resources.map(partial(self._eliminate, index), self._strips[index + 1 :])
        return True

    def _eliminate(self, index: int, rows: Floats, offset: int = 0) -> None:
        """Take one step of forward substitution on rows whose first ``offset`` zeros are cut."""
        part = self._parts[index]
        left = self._strips[index][:, offset : part.start]
        own = slice(part.start - offset, part.stop - offset)
        remainder = rows[:, own] - rows[:, : own.start] @ left.T
        solved = self._trsm(1.0, self._corners[index], remainder.T, lower=True, overwrite_b=True)
        rows[:, own] = solved.T

    def _forward(self, rows: Floats) -> None:
        for index in range(len(self._parts)):
            self._eliminate(index, rows)

    def _forward_and_back(self, rows: Floats) -> None:
        self._forward(rows)
        steps = zip(self._parts, self._strips, self._corners, strict=True)
        for part, strip, corner in reversed(list(steps)):
            rows[:, part] = self._trsm(1.0, corner, rows[:, part].T, lower=True, trans_a=True).T
            rows[:, : part.start] -= rows[:, part] @ strip[:, : part.start]

    def _substituted(self, substitute: Callable[[Floats], None], right_sides: Floats) -> Floats:
        rows = right_sides.astype(self.dtype, order="C")
        self._resources.map(substitute, (rows[part] for part in spans(len(rows), _ROWS_PER_TASK)))
        return rows

    def solve(self, right_sides: Floats) -> Floats:
        """Return the inverse of A times each row."""
        return self._substituted(self._forward_and_back, right_sides)

    def whiten(self, right_sides: Floats) -> Floats:
        """Return the inverse of L times each row."""
        return self._substituted(self._forward, right_sides)

    @property
    def log_determinant(self) -> float:
        """The logarithm of A's determinant."""
        pivots = np.concatenate([corner.diagonal() for corner in self._corners])
        return float(2 * np.log(pivots, dtype=np.float64).sum())

    def _inverse_columns(self, first: int, index: int) -> Floats:
        """Return a strip's columns of the inverse of L, as rows, cut before entry ``first``."""
        part = self._parts[index]
        start = max(first, part.start)
        rows = np.eye(part.stop - start, self._size - part.start, start - part.start, self.dtype)
        for later in range(index, len(self._parts)):
            self._eliminate(later, rows, part.start)
        return rows[:, start - part.start :]

    def _strips_from(self, first: int) -> list[int]:
        return [index for index, part in enumerate(self._parts) if part.stop > first]

    def inverse_diagonal(self, n_last: int) -> Floats:
        """Return the last entries on the diagonal of A's inverse, from the last rows of L."""
        first = self._size - n_last

        def squared_norms(index: int) -> Floats:
            columns = self._inverse_columns(first, index)
            return np.einsum("ij,ij->i", columns, columns, dtype=np.float64)

        parts = self._resources.map(squared_norms, self._strips_from(first))
        return np.concatenate([np.zeros(0), *parts])

    def trailing_inverse(self, n_last: int) -> Floats:
        """Return the last rows and columns of A's inverse, from the last rows of L."""
        first = self._size - n_last
        blocks = self._resources.map(
            partial(self._inverse_columns, first), self._strips_from(first)
        )
        inverse = np.empty((n_last, n_last))

        def place_of(block: Floats) -> slice:
            start = n_last - block.shape[1]
            return slice(start, start + len(block))

        def multiply(index: int) -> None:
            lower = blocks[index]
            for upper in blocks[: index + 1]:
                product = lower @ upper[:, -lower.shape[1] :].T
                inverse[place_of(lower), place_of(upper)] = product
                inverse[place_of(upper), place_of(lower)] = product.T

        self._resources.map(multiply, range(len(blocks)))
        return inverse
