"""Finds the few values that lie far beyond all the others, such as a slip of the decimal point."""

import numpy as np

from mercer.runtime.arrays import Floats

NO_BOUNDS = np.array([[-np.inf], [np.inf]])
_MIN_RATIO = 10.0
# A tail as long as that of the other values makes such a jump once in e^9 columns.
_MIN_LOG_ODDS = 9.0
_TAIL_ROWS, _ROWS_PER_OUTLIER, _MAX_OUTLIERS = 15, 20, 20
# A value that sets the standard deviation of 20 rows or more is over this many from the mean.
_MIN_DEVIATIONS = 3.5


def _column_bounds(values: Floats) -> tuple[float, float]:
    values = values[~np.isnan(values)]
    median = np.median(values)
    distances = np.sort(np.abs(values - median))[::-1]
    distances = distances[distances > 0]
    max_count = min(len(distances) // _ROWS_PER_OUTLIER, max(3, len(values) // 200))
    for count in range(min(max_count, _MAX_OUTLIERS), 0, -1):
        tail = np.log(distances[count : count + _TAIL_ROWS + 1])
        tail_length = np.mean(tail[:-1] - tail[-1])  # Hill's estimator.
        min_ratio = max(_MIN_RATIO, np.exp(min(_MIN_LOG_ODDS * tail_length, 700)))
        radius = min_ratio * distances[count]
        if distances[count - 1] > radius:
            return median - radius, median + radius
    return -np.inf, np.inf


def outlier_bounds(X: Floats) -> Floats:
    """Return lower and upper bounds, of shape (2, n_columns): infinite without outliers.

    Outliers are few, and ten times further from the median than any other value. In a column with
    a long tail they must be further still.
    """
    bounds = NO_BOUNDS.repeat(X.shape[1], axis=1)
    is_known = ~np.isnan(X)
    counts = np.maximum(is_known.sum(axis=0), 1)
    with np.errstate(all="ignore"):
        deviations = np.abs(X - X.sum(axis=0, where=is_known) / counts)
        deviations /= deviations.max(axis=0, where=is_known, initial=0)
        spreads = np.sqrt(np.square(deviations).sum(axis=0, where=is_known) / counts)
    for column in np.flatnonzero(_MIN_DEVIATIONS * spreads < 1):
        bounds[:, column] = _column_bounds(X[:, column])
    return bounds


def furthest(centres: Floats, X: Floats) -> Floats:
    """Return each column's values that decide its bounds: the furthest from its centre, first."""
    order = np.argsort(-np.abs(X - centres), axis=0)[: _MAX_OUTLIERS + _TAIL_ROWS + 1]
    return np.take_along_axis(X, order, axis=0)


def is_outlier(bounds: Floats, X: Floats) -> Floats:
    """Return a mask of the cells outside the bounds, in the shape of X."""
    return np.less(X, bounds[0]) | np.greater(X, bounds[1])
