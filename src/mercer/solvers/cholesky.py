"""A blocked Cholesky factorisation that stores one triangle, uses threads and can be stopped."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import blas, lapack

from mercer.kernels.gram import OVERFLOW, Gram
from mercer.runtime.arrays import Floats, spans
from mercer.runtime.resources import Resources

_LARGEST_WHOLE = 384


def _strip_height(size: int) -> int:
    return 128 if size < 2500 else 256


def cholesky_bytes(size: int) -> int:
    """Return the memory that a factor of this size takes."""
    return 4 * size * (size + 4 * min(size, _strip_height(size)))


def inverse_of(matrix: Floats, resources: Resources) -> Callable[[Floats], Floats] | None:
    """Factorise a lower triangle in place. Return what solves for rows, or None if indefinite."""
    if 0 < len(matrix) <= _LARGEST_WHOLE:
        factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
        return None if failed else lambda rows: lapack.dpotrs(factor, rows.T)[0].T
    blocks = BlockCholesky(len(matrix), resources)
    return blocks.solve if blocks.factorise(lambda part: matrix[part, : part.stop]) else None


def shifted_strip(gram: Gram, diagonal: Floats, part: slice) -> Floats:
    """Return these rows of K plus a diagonal matrix, as far as the diagonal."""
    strip = gram.block(gram.everything[part], gram.everything[: part.stop])
    if not np.isfinite(strip.sum()):
        raise ValueError(OVERFLOW)
    strip.flat[part.start :: part.stop + 1] += diagonal[part]
    return strip


class BlockCholesky:
    """A = L L', with L held as strips of rows that end at the diagonal."""

    def __init__(self, size: int, resources: Resources) -> None:
        self._resources = resources
        self._parts = list(spans(size, _strip_height(size)))
        self._strips: list[Floats] = []
        self._corners: list[Floats] = []

    def factorise(
        self, strip_of: Callable[[slice], Floats], stopped: Callable[[], object] = bool
    ) -> bool:
        """Overwrite ``strip_of(rows)``, A[rows, :rows.stop]. False if stopped or indefinite."""
        for part in self._parts:
            if stopped():
                return False
            self._strips.append(strip_of(part))
        for k, (part, strip) in enumerate(zip(self._parts, self._strips, strict=True)):
            left = strip[:, : part.start]
            corner, failed = lapack.dpotrf(strip[:, part] - left @ left.T, lower=True)
            if failed or stopped():
                return False
            self._corners.append(corner)
            self._resources.map(partial(_eliminate, part, left, corner), self._strips[k + 1 :])
        return True

    def solve(self, right_sides: Floats) -> Floats:
        """Return the inverse of A times each row."""
        x = right_sides.copy()
        steps = list(zip(self._parts, self._strips, self._corners, strict=True))
        for part, strip, corner in steps:
            _eliminate(part, strip[:, : part.start], corner, x)
        for part, strip, corner in reversed(steps):
            x[:, part] = blas.dtrsm(1.0, corner, x[:, part].T, lower=True, trans_a=True).T
            x[:, : part.start] -= x[:, part] @ strip[:, : part.start]
        return x


def _eliminate(part: slice, left: Floats, corner: Floats, rows: Floats) -> None:
    """One step of forward substitution on each row, by the strip [left, corner] of L."""
    remainder = rows[:, part] - rows[:, : part.start] @ left.T
    rows[:, part] = blas.dtrsm(1.0, corner, remainder.T, lower=True, overwrite_b=True).T
