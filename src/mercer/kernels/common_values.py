"""Dense rows that become sparse when shifted, such as standardised one-hot columns.

Distances do not change if each column's commonest value is subtracted, and then most entries are 0.
"""

import numpy as np
from scipy import sparse

from mercer.kernels import costs
from mercer.runtime.arrays import Floats, Indices, read_only
from mercer.runtime.jit import compiled

_SAMPLED_ROWS = 63


def common_values(X: Floats) -> Floats | None:
    """Return each column's mode, of shape (n_columns,), or None if sparse rows would be slower."""
    if not costs.is_sparse_quicker(0, X.shape[1]):
        return None
    sample = X[:: -(-len(X) // _SAMPLED_ROWS)]
    middle = len(sample) // 2
    # A value that most of a column has is its median.
    values = np.partition(sample, middle, axis=0)[middle]
    entries_per_row = np.count_nonzero(sample != values) / len(sample)
    return values if costs.is_sparse_quicker(entries_per_row, X.shape[1]) else None


@compiled
def _differences(X: Floats, common: Floats, values: Floats, columns: Indices) -> None:
    width = len(common)
    count = 0
    for start in range(0, len(X), width):
        for column in range(width):
            difference = X[np.uint64(start + column)] - common[column]
            values[np.uint64(count)] = difference
            columns[np.uint64(count)] = column
            count += X[np.uint64(start + column)] != common[column]


def less_common_values(X: Floats, common: Floats) -> sparse.csr_array | None:
    """Return X - common as sparse rows, unless these rows have too many other values."""
    starts = np.concatenate([[0], np.count_nonzero(common != X, axis=1).cumsum()])
    if not costs.is_sparse_quicker(starts[-1] / len(X), X.shape[1]):
        return None
    # The loop writes one item past the last that it keeps.
    values, columns = np.empty(starts[-1] + 1), np.empty(starts[-1] + 1, np.int64)
    _differences(read_only(X), common, values, columns)
    return sparse.csr_array((values[:-1], columns[:-1], starts), X.shape)
