"""SciPy's BLAS and LAPACK without the GIL, which its Python wrappers hold while other threads wait.

Matrices are float32 or float64, all alike, and may be blocks of a larger C-contiguous one. Fortran
sees each as its transpose.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from mercer.runtime.arrays import Floats
from mercer.runtime.jit import compiled

_MIRRORED_ROWS = 32
# BLAS copies both matrices of a product, which does not pay for fewer rows than this.
_MIN_ROWS = 2


@cache
def _routine(library: str, name: str, n_arguments: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def _integer(value: int) -> Any:
    return ctypes.byref(ctypes.c_int(value))


def _call(library: str, name: str, dtype: Any, *arguments: Any) -> None:
    """Pass each argument by reference, and each matrix with its leading dimension."""
    prefix, real = ("s", ctypes.c_float) if dtype == np.float32 else ("d", ctypes.c_double)
    passed: list[Any] = []
    for each in arguments:
        if isinstance(each, np.ndarray):
            assert each.dtype == dtype
            assert each.strides[1] == each.itemsize or each.shape[1] == 1 or not each.size
            leading = max(1, each.shape[1], each.strides[0] // each.itemsize)
            passed += [each.ctypes.data, _integer(leading)]
        elif isinstance(each, int):
            passed.append(_integer(each))
        elif isinstance(each, float):
            passed.append(ctypes.byref(real(each)))
        else:
            passed.append(each)
    _routine(library, prefix + name, len(passed))(*passed)


def _succeeds(name: str, triangle: bytes, matrix: Floats) -> bool:
    failure = ctypes.c_int(0)
    _call("lapack", name, matrix.dtype, triangle, len(matrix), matrix, ctypes.byref(failure))
    return not failure.value


def subtract_product(out: Floats, left: Floats, right: Floats, is_transposed: bool = False) -> None:
    """Subtract ``left @ right``, or ``left @ right.T``."""
    n_rows, depth = left.shape
    if not depth:
        return
    if n_rows < _MIN_ROWS:
        out -= left @ (right.T if is_transposed else right)
        return
    form = b"T" if is_transposed else b"N"
    sizes = out.shape[1], n_rows, depth
    _call("blas", "gemm", out.dtype, form, b"N", *sizes, -1.0, right, left, 1.0, out)


def add_square(out: Floats, rows: Floats, factor: float) -> None:
    """Add ``factor * rows @ rows.T`` to the lower triangle."""
    if rows.size:
        _call("blas", "syrk", out.dtype, b"U", b"T", *rows.shape, factor, rows, 1.0, out)


def substitute(lower: Floats, rows: Floats, is_transposed: bool = False) -> None:
    """Replace each row by the inverse of a lower triangle, or of its transpose, times that row."""
    form = b"N" if is_transposed else b"T"
    _call("blas", "trsm", rows.dtype, b"L", b"U", form, b"N", *rows.shape[::-1], 1.0, lower, rows)


def multiply_by_triangle(rows: Floats, upper: Floats) -> None:
    """Replace the rows by ``rows @ upper``, for an upper triangle."""
    _call("blas", "trmm", rows.dtype, b"L", b"L", b"N", b"N", *rows.shape[::-1], 1.0, upper, rows)


def factorise_in_place(matrix: Floats) -> bool:
    """Replace the lower triangle by its Cholesky factor. False if it is not positive definite."""
    return _succeeds("potrf", b"U", matrix)


@compiled
def mirror(matrix: Floats) -> None:
    """Copy the upper triangle to the lower, a few rows at a time for the cache's sake."""
    size = len(matrix)
    for first in range(0, size, _MIRRORED_ROWS):
        for column in range(min(first + _MIRRORED_ROWS, size)):
            for row in range(max(first, column + 1), min(first + _MIRRORED_ROWS, size)):
                matrix[row, column] = matrix[column, row]


def invert_in_place(matrix: Floats) -> bool:
    """Invert a symmetric, C-contiguous matrix. Return False if it is not positive definite."""
    if not all(_succeeds(name, b"L", matrix) for name in ("potrf", "potri")):
        return False
    mirror(matrix)
    return True
