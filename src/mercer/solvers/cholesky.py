"""A blocked Cholesky factorisation that stores one triangle, uses threads and can be stopped."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import lapack

from mercer.kernels.grams.gram import Gram
from mercer.runtime.arrays import OVERFLOW, Floats, spans
from mercer.runtime.lapack import add_square, factorise_in_place, substitute, subtract_product
from mercer.runtime.resources import Resources

# Up to this size, one LAPACK call is quicker than strips on threads.
_MAX_UNBLOCKED = 384
# Right-hand sides in one task: enough for matrix products to run at full speed.
_ROWS_PER_TASK = 256
# Fewer are not shared between threads, since each task reads the whole factor.
_MIN_SHARED_ROWS = 32


def never() -> bool:
    """Return False: the ``stopped`` callback of a solve that has no limit."""
    return False


def _strip_height(size: int) -> int:
    if size <= _MAX_UNBLOCKED:
        return _MAX_UNBLOCKED
    return 128 if size < 2500 else 256


def cholesky_bytes(size: int, dtype: DTypeLike = np.float64) -> int:
    """Return the memory that a factor of this size takes."""
    return np.dtype(dtype).itemsize * size * (size + 2 * min(size, _strip_height(size))) // 2


def inverse_of(matrix: Floats, resources: Resources) -> Callable[[Floats], Floats] | None:
    """Return the inverse as an operator on rows, or None if indefinite. Overwrites ``matrix``."""
    if 0 < len(matrix) <= _MAX_UNBLOCKED:
        factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
        return None if failed else lambda rows: lapack.dpotrs(factor, rows.T)[0].T
    blocks = BlockCholesky(len(matrix), resources)
    return blocks.solve if blocks.factorise(lambda part: matrix[part, : part.stop]) else None


def shifted_strip(
    gram: Gram, diagonal: Floats, part: slice, dtype: DTypeLike = np.float64
) -> Floats:
    """Return ``(K + diag(diagonal))[part, :part.stop]``."""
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

    def factorise(
        self,
        strip_of: Callable[[slice], Floats],
        stopped: Callable[[], object] = never,
        is_thread_safe: bool = False,
    ) -> bool:
        """Overwrite ``strip_of(rows)``, A[rows, :rows.stop]. False if stopped or indefinite."""

        def make(part: slice) -> Floats | None:
            if stopped():
                return None
            strip = strip_of(part)
            return strip if strip.strides[1] == strip.itemsize else strip.copy()

        run = self._resources.map if is_thread_safe else map
        longest_first = list(run(make, self._parts[::-1]))
        self._strips = [strip for strip in longest_first[::-1] if strip is not None]
        if len(self._strips) < len(self._parts):
            return False
        for index in range(len(self._parts)):
            later = range(index, len(self._parts)) if index else [0]
            is_definite = all(self._resources.map(partial(self._advance, index), later))
            if not is_definite or stopped():
                return False
        return True

    def _advance(self, n_done: int, index: int) -> bool:
        """Eliminate the last finished strip from a later one, and finish that if it is the next."""
        strip = self._strips[index]
        if n_done:
            self._eliminate(n_done - 1, strip)
        if index > n_done:
            return True
        corner = self._corner(index)
        add_square(corner, strip[:, : self._parts[index].start], -1.0)
        return factorise_in_place(corner)

    def _corner(self, index: int) -> Floats:
        """Return a strip's square on the diagonal, whose lower triangle is L's."""
        return self._strips[index][:, self._parts[index]]

    def _eliminate(self, index: int, rows: Floats, offset: int = 0) -> None:
        """Take one step of forward substitution on rows whose first ``offset`` zeros are cut."""
        part = self._parts[index]
        left = self._strips[index][:, offset : part.start]
        own = rows[:, part.start - offset : part.stop - offset]
        subtract_product(own, rows[:, : part.start - offset], left, is_transposed=True)
        substitute(self._corner(index), own)

    def _forward(self, rows: Floats) -> None:
        for index in range(len(self._parts)):
            self._eliminate(index, rows)

    def _forward_and_back(self, rows: Floats) -> None:
        self._forward(rows)
        for index, part in reversed(list(enumerate(self._parts))):
            substitute(self._corner(index), rows[:, part], is_transposed=True)
            if part.start:
                left = self._strips[index][:, : part.start]
                subtract_product(rows[:, : part.start], rows[:, part], left)

    def _substituted(self, steps: Callable[[Floats], None], right_sides: Floats) -> Floats:
        rows = right_sides.astype(self.dtype, order="C")
        n_tasks = 1
        if len(rows) >= _MIN_SHARED_ROWS and len(self._parts) > 1:
            n_tasks = 2 * math.ceil(len(rows) / _ROWS_PER_TASK / 2)
        parts = spans(len(rows), math.ceil(len(rows) / n_tasks))
        self._resources.map(steps, (rows[part] for part in parts))
        return rows

    def solve(self, right_sides: Floats) -> Floats:
        """Return A^-1 times each row, of shape (n_sides, size)."""
        return self._substituted(self._forward_and_back, right_sides)

    def whiten(self, right_sides: Floats) -> Floats:
        """Return L^-1 times each row, of shape (n_sides, size)."""
        return self._substituted(self._forward, right_sides)

    @property
    def pivots(self) -> Floats:
        """The diagonal of L."""
        return np.concatenate([self._corner(k).diagonal() for k in range(len(self._parts))])

    @property
    def log_determinant(self) -> float:
        """The logarithm of A's determinant."""
        return float(2 * np.log(self.pivots, dtype=np.float64).sum())

    def lower_triangle(self) -> Floats:
        """Return L as a square array."""
        lower = np.zeros((self._size, self._size))
        for part, strip in zip(self._parts, self._strips, strict=True):
            lower[part, : part.stop] = np.tril(strip, part.start)
        return lower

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
