"""How far new rows are from the training rows: from the nearest few, and from each range."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.metrics.pairwise import euclidean_distances

from mercer.runtime.arrays import Floats, Indices, Rows, spans
from mercer.tuning.dependence import Dependence
from mercer.tuning.ranges import total_variance

N_NEIGHBOURS = 5
LEAST_DISTANCE = 1e-3
"""As a share of the spread. Rounding decides the root of a smaller square."""
_MOST_CENTRES, _FEWEST_CENTRES, _MOST_CENTRE_CELLS = 1000, 200, 100_000
_BLOCK_CELLS = 2**18
_SHARE_TOO_FAR = _SHARE_OUT_OF_RANGE = 0.004
"""Of ordinary rows, about this share is flagged for each of the two causes."""
_TAIL_VALUES = 10
_IGNORED_SHARE = 0.01
"""A column with this share of an average column's say has no range."""
_N_STRETCHES = 6
_CLOCK_CORRELATION = 0.9


def _mean_excess(ascending: Floats) -> float:
    """Return the length of the upper tail, if it is exponential."""
    tail = ascending[-min(_TAIL_VALUES, max(1, len(ascending) // 3)) - 1 :]
    return float(np.mean(tail[1:] - tail[0])) if len(tail) > 1 else 0.0


def upper_fence(values: Floats, share: float) -> float:
    """Return what about this share of new values pass. Too few values have their tail extended."""
    expected = share * (len(values) + 1)
    if expected >= 1:
        return float(np.sort(values)[-int(expected)])
    return float(values.max() - _mean_excess(np.unique(values)) * np.log(expected))


def _clock_columns(X: Floats, times: Indices) -> Floats:
    """Say which columns run with time, so that later rows are bound to leave their range."""
    ranks = rankdata(np.column_stack([times, X]), axis=0)
    ranks -= ranks.mean(axis=0)
    sizes = np.linalg.norm(ranks, axis=0)
    return np.abs(ranks[:, 0] @ ranks[:, 1:]) > _CLOCK_CORRELATION * sizes[0] * sizes[1:]


@dataclass(frozen=True)
class Ranges:
    """The fences of some of the prepared columns. A learnt kernel's maps can be flat past them."""

    columns: Indices
    lows: Floats
    highs: Floats
    slopes: Floats
    """The remoteness that a unit past a fence adds."""

    @classmethod
    def of(cls, X: Rows, shares: Floats, times: Indices | None) -> "Ranges":
        """Fence the measurements that the model heeds. ``shares`` is each column's say, of 1."""
        if sparse.issparse(X):
            return cls(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), np.zeros(0))
        is_measurement = ((X.min(axis=0) < X) & (X.max(axis=0) > X)).any(axis=0)
        is_fenced = is_measurement & (shares > _IGNORED_SHARE / len(shares))
        if times is not None:
            is_fenced &= ~_clock_columns(X, times)
        columns = np.flatnonzero(is_fenced)
        # No training row is out of range, however few the columns are.
        share = min(_SHARE_OUT_OF_RANGE / max(1, 2 * len(columns)), 0.5 / len(X))
        lows = np.array([-upper_fence(-X[:, column], share) for column in columns])
        highs = np.array([upper_fence(X[:, column], share) for column in columns])
        return cls(columns, lows, highs, np.sqrt(shares[columns]) / X[:, columns].std(axis=0))

    def excess(self, X: Rows) -> Floats:
        """Return the most that any of a row's cells is out of range, times its slope."""
        if not len(self.columns):
            return np.zeros(X.shape[0])
        cells = X[:, self.columns].toarray() if sparse.issparse(X) else X[:, self.columns]
        return (np.abs(cells - cells.clip(self.lows, self.highs)) * self.slopes).max(axis=1)


def _mean_distances(
    points: Rows,
    centres: Rows,
    spread: float,
    own: Dependence | None = None,
    of_centres: Dependence | None = None,
) -> Floats:
    """Return each point's mean distance to its nearest centres.

    Training rows come with their dependence, and skip centres that a new row would not have.
    """
    count = min(N_NEIGHBOURS, centres.shape[0])
    distances = np.empty(points.shape[0])
    for part in spans(points.shape[0], _BLOCK_CELLS // centres.shape[0]):
        squares = euclidean_distances(points[part], centres, squared=True)
        if own is not None and of_centres is not None:
            is_skipped = own.units[part, None] == of_centres.units
            if own.times is not None and of_centres.times is not None:
                is_skipped |= own.times[part, None] <= of_centres.times
            squares = np.where(is_skipped, squares.max(axis=1, keepdims=True), squares)
        nearest = np.partition(squares, count - 1)[:, :count]
        distances[part] = np.sqrt(np.maximum(nearest, (LEAST_DISTANCE * spread) ** 2)).mean(axis=1)
    return distances


def _in_stretches(dependence: Dependence) -> Dependence:
    if dependence.times is None:
        return dependence
    edges = np.quantile(dependence.times, np.arange(1, _N_STRETCHES) / _N_STRETCHES)
    return Dependence(dependence.units, edges.searchsorted(dependence.times))


def _some(dependence: Dependence, rows: Indices) -> Dependence:
    """Unlike ``Dependence.of``, keep the numbers, which other rows are compared with."""
    times = None if dependence.times is None else dependence.times[rows]
    return Dependence(dependence.units[rows], times)


class Placing(NamedTuple):
    """Where some rows lie, relative to the training rows."""

    points: Rows | None
    """The rows in the model's space. None for a precomputed kernel."""
    distances: Floats
    remoteness: Floats
    """0 for a familiar row. 1 is a standard deviation of the data past the familiar ones."""


@dataclass(frozen=True)
class Neighbourhood:
    """What counts as near the training rows."""

    centres: Rows
    """Some of them, in the model's space."""
    limit: float
    """The largest familiar distance."""
    spread: float
    ranges: Ranges

    @classmethod
    def of(
        cls, points: Rows, dependence: Dependence, held_out: Indices, ranges: Ranges
    ) -> tuple["Neighbourhood", Floats]:
        """Learn from training rows. Also return the distances of those at ``held_out``."""
        n_stored = points.size / points.shape[0]
        count = np.clip(int(_MOST_CENTRE_CELLS / max(1, n_stored)), _FEWEST_CENTRES, _MOST_CENTRES)
        firsts = np.unique(dependence.units, return_index=True)[1]
        if dependence.has_groups:
            firsts = np.arange(points.shape[0])
        chosen = np.sort(np.random.default_rng(0).permutation(firsts)[:count])
        dependence = _in_stretches(dependence)
        spread = float(np.sqrt(total_variance(points)))
        distances = _mean_distances(
            points[held_out],
            points[chosen],
            spread,
            own=_some(dependence, held_out),
            of_centres=_some(dependence, chosen),
        )
        limit = upper_fence(distances, _SHARE_TOO_FAR) + LEAST_DISTANCE * spread
        return cls(points[chosen], limit, spread, ranges), distances

    def remoteness(self, X: Rows, distances: Floats) -> Floats:
        """Return how far prepared rows are past the familiar ones, given their distances."""
        return np.maximum(distances - self.limit, 0) / self.spread + self.ranges.excess(X)

    def place(self, X: Rows, points: Rows) -> Placing:
        """Place new rows, which come both as prepared and in the model's space."""
        distances = _mean_distances(points, self.centres, self.spread)
        return Placing(points, distances, self.remoteness(X, distances))
