"""Cells that training never held: no known category, or a fraction among whole numbers."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mercer.runtime.arrays import Floats, Indices, Rows, dense
from mercer.tables.scaling import Scaling
from mercer.tables.schema.schema import Schema

ROUNDING = 1e-6
"""Prepared cells that differ by less are equal."""
_MIN_SAY = 0.01
_MAX_STRANGERS = 0.004
"""Where more of the ordinary rows have no category, the held-out rows speak for them."""
CHANCE_DEVIATIONS = 4.0
"""What a column explains counts only past so many deviations of what chance would."""


def _explained(levels: Floats, targets: Floats) -> float:
    """Return the largest share of a target's variance that the levels explain, beyond chance."""
    _, codes, counts = np.unique(levels, return_inverse=True, return_counts=True)
    most = max(
        (np.bincount(codes, y) ** 2 / counts).sum() / (y @ y + 1e-300)
        for y in (targets - targets.mean(axis=0)).T
    )
    freedom = len(counts) - 1
    return float(most - (freedom + CHANCE_DEVIATIONS * np.sqrt(2 * freedom)) / len(codes))


@dataclass(frozen=True)
class KnownCategories:
    """The categories that matter. A row without one has a low code, or sum of indicators."""

    columns: Indices
    owners: Indices
    """The category that each of those prepared columns is part of."""
    lows: Floats
    slopes: Floats
    """The remoteness of a row that has none: the part of a deviation that the category explains."""

    @classmethod
    def fit(
        cls, X: Rows, targets: Floats, shares: Floats, schema: Schema, scaling: Scaling
    ) -> "KnownCategories | None":
        """Learn from prepared rows. ``shares`` has a learnt kernel's say for each code."""
        sources = np.array([feature.source for feature in schema.features])
        parts, lows, says = [], [], []
        for source, column in enumerate(schema.columns):
            if len(column.categories) < 2:
                continue
            own = np.flatnonzero(sources == source)
            cells = X[:, own]
            low = -scaling.centre[own] @ scaling.factor[own] + (0 if column.is_coded else 1)
            strangers = np.mean(cells @ np.ones(len(own)) < low - 0.5)
            say = _explained(np.round(cells @ np.arange(1.0, len(own) + 1), 3), targets)
            if column.is_coded:
                say = max(say, shares[own[0]])
            if say > _MIN_SAY and max(strangers, column.rare_share or 0) <= _MAX_STRANGERS:
                parts.append(own)
                lows.append(low - 0.5)
                says.append(say)
        if not parts:
            return None
        owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        return cls(np.concatenate(parts), owners, np.array(lows), np.sqrt(says))

    @property
    def sums(self) -> Rows:
        """The matrix that adds up each category's columns."""
        places = np.arange(len(self.columns)), self.owners
        return sparse.csr_matrix((np.ones(len(self.columns)), places))

    def excess(self, X: Rows) -> Floats:
        """Return the remoteness of prepared rows."""
        return (dense(X[:, self.columns] @ self.sums) < self.lows) @ self.slopes


@dataclass(frozen=True)
class WholeNumbers:
    """The measurements that matter and were always whole, as hours are.

    A fraction is remote only by its distance from a whole number, since it may be meant.
    """

    columns: Indices
    zeros: Floats
    steps: Floats
    fills: Floats
    knees: Floats
    """In prepared units: where 0 lies, how long 1 is, a missing cell, and where steps shrink."""
    slopes: Floats

    @classmethod
    def fit(cls, X: Floats, shares: Floats, scaling: Scaling) -> "WholeNumbers | None":
        """Learn from prepared rows. ``shares`` is each number's say, and 0 for other columns."""
        knees = np.full(X.shape[1], np.inf) if scaling.knee is None else scaling.knee
        zeros = -scaling.centre * scaling.factor
        fills = zeros + scaling.fill * scaling.factor

        def among(columns: Indices) -> "WholeNumbers":
            slopes = np.sqrt(shares[columns]) / X[:, columns].std(axis=0)
            steps = scaling.factor[columns]
            return cls(columns, zeros[columns], steps, fills[columns], knees[columns], slopes)

        # Between 0 and 1 alone, a fraction may well be a probability.
        columns = np.flatnonzero((shares > _MIN_SAY) & (np.ptp(X, axis=0) > 1.5 * scaling.factor))
        columns = columns[~among(columns).distances(X).any(axis=0)]
        return among(columns) if len(columns) else None

    def distances(self, X: Rows) -> Floats:
        """Return how far each prepared cell is from one that training could have held."""
        cells = dense(X[:, self.columns])
        counts = (cells - self.zeros) / self.steps
        to_whole = np.abs(counts - np.round(counts)) * self.steps
        to_exempt = np.minimum(np.abs(cells - self.fills), self.knees - np.abs(cells))
        return np.maximum(np.minimum(to_whole, to_exempt) - ROUNDING, 0)

    def excess(self, X: Rows) -> Floats:
        """Return the remoteness of prepared rows."""
        return self.distances(X) @ self.slopes
