"""Novelty scores: how far new rows are from the nearest training rows, and from their ranges."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from mercer.kernels.points import squared_norms
from mercer.runtime.arrays import Floats, Indices, Rows, dense, spans
from mercer.tables.dependence import Dependence, individuals_of, nearest_of_individuals
from mercer.tables.scaling import total_variance
from mercer.uncertainty.bounds import BitPatterns, Ranges, upper_bound
from mercer.uncertainty.new_values import KnownCategories, WholeNumbers

N_NEIGHBOURS = 5
MIN_DISTANCE = 1e-3
"""As a share of the spread. Rounding decides the root of a smaller square."""
_MAX_CENTRES, _MIN_CENTRES, _MAX_CENTRE_ENTRIES = 1000, 200, 100_000
_BLOCK_ENTRIES = 2**16
_SHARE_TOO_FAR = 0.004
"""The false alarm rate on ordinary rows."""
_N_TIME_BLOCKS = 6
_ROWS_PER_MEAN, _NEIGHBOURS_PER_MEAN = 5, 20
"""A made-up centre averages some of a row's neighbours. The very nearest may be nearly the same."""


def _mean_distances(
    points: Rows, centres: Rows, spread: float, skipped: Callable[[slice], Floats] | None = None
) -> Floats:
    """Return each point's mean distance to its nearest centres, of shape (n_points,).

    ``skipped`` marks, for a slice of the points, the centres that do not count as neighbours.
    """
    count = min(N_NEIGHBOURS, centres.shape[0])
    factors, centre_norms = -2.0 * centres.T, squared_norms(centres)
    distances = np.empty(points.shape[0])
    for part in spans(points.shape[0], _BLOCK_ENTRIES // centres.shape[0]):
        # A point's own norm does not change its order of the centres, so it is added last.
        squares = dense(points[part] @ factors)
        squares += centre_norms
        if skipped is not None:
            np.copyto(squares, squares.max(axis=1, keepdims=True), where=skipped(part))
        squares.partition(count - 1)
        nearest = squares[:, :count] + squared_norms(points[part])[:, None]
        distances[part] = np.sqrt(np.maximum(nearest, (MIN_DISTANCE * spread) ** 2)).mean(axis=1)
    return distances


class Novelty(NamedTuple):
    """Rows' distances to the training rows and their novelty scores, both of shape (n_rows,)."""

    rows: Rows
    """As they are preprocessed."""
    points: Rows | None
    """The rows in the model's space. None for a precomputed kernel."""
    distances: Floats
    scores: Floats
    """0 for a familiar row. 1 is a standard deviation of the data past the familiar ones."""


@dataclass(frozen=True)
class Neighbourhood:
    """A novelty detector: what counts as near the training rows."""

    centres: Rows
    """A sample of them, in the model's space."""
    limit: float
    """The largest familiar distance."""
    spread: float
    ranges: Ranges
    bits: BitPatterns | None
    categories: KnownCategories | None = None
    wholes: WholeNumbers | None = None
    distance_map: tuple[float, float] = (1.0, 0.0)
    """A slope and an intercept, which turn distances to made-up centres into those to rows."""
    groups: Indices | None = None
    """The user's group of each centre, while those are training rows."""

    @classmethod
    def fit(
        cls,
        points: Rows,
        dependence: Dependence,
        held_out: Indices,
        ranges: Ranges,
        bits: BitPatterns | None,
    ) -> tuple["Neighbourhood", Floats]:
        """Fit to training rows. Also return the distances of those at ``held_out``."""
        n_stored = points.size / points.shape[0]
        count = np.clip(int(_MAX_CENTRE_ENTRIES / max(1, n_stored)), _MIN_CENTRES, _MAX_CENTRES)
        firsts = np.unique(dependence.groups, return_index=True)[1]
        if dependence.has_groups:
            firsts = np.arange(points.shape[0])
        chosen = np.sort(np.random.default_rng(0).permutation(firsts)[:count])
        groups, blocks = dependence.groups, dependence.time_blocks(_N_TIME_BLOCKS)

        def skipped(part: slice) -> Floats:
            """A new row would have no centre of its own group, nor of its own or a later time."""
            rows = held_out[part, None]
            is_skipped = groups[rows] == groups[chosen]
            return is_skipped if blocks is None else is_skipped | (blocks[rows] <= blocks[chosen])

        spread = float(np.sqrt(total_variance(points)))
        distances = _mean_distances(points[held_out], points[chosen], spread, skipped)
        limit = upper_bound(distances, _SHARE_TOO_FAR) + MIN_DISTANCE * spread
        given = groups[chosen] if dependence.has_groups else None
        return cls(points[chosen], limit, spread, ranges, bits, groups=given), distances

    def without_rows(self) -> "Neighbourhood":
        """Return it with made-up centres, each the mean of rows of several individuals."""
        points = dense(self.centres)
        owners = individuals_of(points, self.groups)
        anchors = np.random.default_rng(0).permutation(points)[::_ROWS_PER_MEAN]
        near = nearest_of_individuals(cdist(anchors, points), owners, _NEIGHBOURS_PER_MEAN)
        stride = max(near.shape[1] // _ROWS_PER_MEAN, 1)
        members = np.unique(np.sort(near[:, ::stride]), axis=0)
        centres = points[members].mean(axis=1)
        # Both distances are those that a row of a new individual would have.
        is_own = owners[:, None] == owners
        old = _mean_distances(points, points, self.spread, lambda part: is_own[part])
        is_member = is_own[:, members].any(axis=2)
        new = _mean_distances(points, centres, self.spread, lambda part: is_member[part])
        slope = float(old.std() / new.std()) if new.std() else 1.0
        intercept = float(old.mean() - slope * new.mean())
        limit = max(self.limit, upper_bound(slope * new + intercept, _SHARE_TOO_FAR))
        line = slope, intercept
        return replace(self, centres=centres, limit=limit, distance_map=line, groups=None)

    def novelty_scores(self, X: Rows, distances: Floats) -> Floats:
        """Return the novelty scores of preprocessed rows, of shape (n_rows,)."""
        total = np.maximum(distances - self.limit, 0) / self.spread + self.ranges.excess(X)
        for test in (self.bits, self.categories, self.wholes):
            if test is not None:
                total += test.excess(X)
        return total

    def novelty_of(self, X: Rows, points: Rows) -> Novelty:
        """Return the novelty of rows, given preprocessed (X) and in the model's space."""
        slope, intercept = self.distance_map
        distances = slope * _mean_distances(points, self.centres, self.spread) + intercept
        return Novelty(X, points, distances, self.novelty_scores(X, distances))
