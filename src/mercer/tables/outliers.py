"""Finds the few values that lie far beyond all the others, such as a slip of the decimal point."""

import numpy as np

from mercer.runtime.arrays import Floats

NO_FENCES = np.array([[-np.inf], [np.inf]])
_MIN_GAP = 10.0
# A tail as long as that of the other values makes such a gap once in e^9 columns.
_MIN_SURPRISE = 9.0
_TAIL_ROWS, _ROWS_PER_WILD_VALUE, _MAX_WILD_VALUES = 15, 20, 20
# A value that sets the standard deviation of 20 rows or more is over this many from the mean.
_MIN_DEVIATIONS = 3.5


def _column_fences(values: Floats) -> tuple[float, float]:
    values = values[~np.isnan(values)]
    middle = np.median(values)
    distances = np.sort(np.abs(values - middle))[::-1]
    distances = distances[distances > 0]
    most = min(len(distances) // _ROWS_PER_WILD_VALUE, max(3, len(values) // 200))
    for count in range(min(most, _MAX_WILD_VALUES), 0, -1):
        tail = np.log(distances[count : count + _TAIL_ROWS + 1])
        tail_length = np.mean(tail[:-1] - tail[-1])  # Hill's estimator.
        least_gap = max(_MIN_GAP, np.exp(min(_MIN_SURPRISE * tail_length, 700)))
        reach = least_gap * distances[count]
        if distances[count - 1] > reach:
            return middle - reach, middle + reach
    return -np.inf, np.inf


def fences_of(X: Floats) -> Floats:
    """Return a lower and an upper row of limits. They are infinite unless a column has wild values.

    Wild values are few, and ten times further from the median than any other value. In a column
    with a long tail they must be further still.
    """
    fences = NO_FENCES.repeat(X.shape[1], axis=1)
    is_known = ~np.isnan(X)
    counts = np.maximum(is_known.sum(axis=0), 1)
    with np.errstate(all="ignore"):
        deviations = np.abs(X - X.sum(axis=0, where=is_known) / counts)
        deviations /= deviations.max(axis=0, where=is_known, initial=0)
        spreads = np.sqrt(np.square(deviations).sum(axis=0, where=is_known) / counts)
    for column in np.flatnonzero(_MIN_DEVIATIONS * spreads < 1):
        fences[:, column] = _column_fences(X[:, column])
    return fences


def is_beyond(fences: Floats, X: Floats) -> Floats:
    """Say which cells are wild."""
    return np.less(X, fences[0]) | np.greater(X, fences[1])
