"""Array types, and the few array helpers that every layer needs."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

Array: TypeAlias = np.ndarray[Any, Any]
"""An array of any type, such as labels."""
Floats: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
Rows: TypeAlias = Any
"""A dense array or a CSR matrix, with one data point in each row."""

CACHE_LINE = 64
OVERFLOW = (
    "The fit or prediction leaves float64's range. Scale the features (with StandardScaler, say), "
    "or lower C, gamma or degree. A fractional degree also needs gamma * x.z + coef0 >= 0."
)


def aligned_array(size: int, dtype: DTypeLike, make: Callable[..., Floats] = np.empty) -> Floats:
    """Return a flat array that starts on a cache line, where vector loads are twice as fast."""
    n_bytes = size * np.dtype(dtype).itemsize
    raw = make(n_bytes + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + n_bytes].view(dtype)


def dense(matrix: Any) -> Floats:
    """Return a sparse matrix, or anything like an array, as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def with_width(X: Rows, width: int) -> Rows:
    """Return the rows cut to this many columns, or padded with zeros."""
    if X.shape[1] >= width:
        return X if X.shape[1] == width else X[:, :width]
    if sparse.issparse(X):
        return type(X)((X.data, X.indices, X.indptr), (X.shape[0], width))
    return np.pad(X, ((0, 0), (0, width - X.shape[1])))


def read_only(array: Floats) -> Floats:
    """Return a flat read-only view, so that Numba compiles once for all of a user's arrays."""
    view = np.ascontiguousarray(array).reshape(-1)
    view.flags.writeable = False
    return view


def csr_arrays(matrix: Rows) -> tuple[Floats, Indices, Indices]:
    """Return the values, columns and row starts for compiled code. A CSR matrix is not copied."""
    if isinstance(matrix, np.ndarray):  # SciPy's constructor is slow for a few rows.
        rows, columns = matrix.nonzero()
        index_type = np.int32 if matrix.size < 2**31 else np.int64
        starts = rows.searchsorted(np.arange(len(matrix) + 1)).astype(index_type)
        values = matrix[rows, columns]
        return read_only(values), read_only(columns.astype(index_type)), read_only(starts)
    return read_only(matrix.data), read_only(matrix.indices), read_only(matrix.indptr)


def spans(stop: int, step: float, start: int = 0) -> Iterator[slice]:
    """Cut ``start:stop`` into slices of at most ``step`` items, and at least one."""
    size = max(1, int(step))
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def as_run(rows: Indices) -> Indices | slice:
    """Return a slice if that selects the same ascending rows, since it need not copy them."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows


def scatter(values: Floats, columns: Indices, width: int) -> Floats:
    """Return rows of ``width`` zeros, but for ``values`` at ``columns``."""
    spread = np.zeros((len(values), width))
    spread[:, columns] = values
    return spread


def midpoints(count: int) -> Floats:
    """Return the centres of so many equal parts of the interval from 0 to 1."""
    return (np.arange(count) + 0.5) / count
