"""SciPy's LAPACK without the GIL, which its Python wrappers hold while other threads wait."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from mercer.runtime.arrays import Floats
from mercer.runtime.jit import compiled

_MIRRORED_ROWS = 32


@cache
def _routine(name: str) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)


@compiled
def _mirror(matrix: Floats) -> None:
    """Copy the upper triangle to the lower, a few rows at a time for the cache's sake."""
    size = len(matrix)
    for first in range(0, size, _MIRRORED_ROWS):
        for column in range(min(first + _MIRRORED_ROWS, size)):
            for row in range(max(first, column + 1), min(first + _MIRRORED_ROWS, size)):
                matrix[row, column] = matrix[column, row]


def invert_in_place(matrix: Floats) -> bool:
    """Invert a symmetric, C-contiguous matrix. Return False if it is not positive definite."""
    prefix = "s" if matrix.dtype == np.float32 else "d"
    size = ctypes.byref(ctypes.c_int(len(matrix)))
    failure = ctypes.c_int(0)
    for name in ("potrf", "potri"):
        _routine(prefix + name)(b"L", size, matrix.ctypes.data, size, ctypes.byref(failure))
        if failure.value:
            return False
    _mirror(matrix)
    return True
