"""Novelty scores for unseen values: an unknown category, or a fraction among whole numbers."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mercer.runtime.arrays import Floats, Indices, Rows, dense
from mercer.tables.scaling import Scaling
from mercer.tables.schema.category_column import CategoryColumn
from mercer.tables.schema.schema import Schema

ROUNDING = 1e-6
"""Preprocessed values that differ by less are equal."""
_MIN_IMPORTANCE = 0.01
_MAX_UNKNOWN_SHARE = 0.004
"""If more ordinary rows than this have no known category, the held-out rows cover that case."""
CHANCE_DEVIATIONS = 4.0
"""Explained variance counts only past this many standard deviations of its null distribution."""


def _explained(levels: Floats, targets: Floats) -> float:
    """Return the largest share of a target's variance that the levels explain, beyond chance."""
    _, codes, counts = np.unique(levels, return_inverse=True, return_counts=True)
    largest = max(
        (np.bincount(codes, y) ** 2 / counts).sum() / (y @ y + 1e-300)
        for y in (targets - targets.mean(axis=0)).T
    )
    freedom = len(counts) - 1
    return float(largest - (freedom + CHANCE_DEVIATIONS * np.sqrt(2 * freedom)) / len(codes))


@dataclass(frozen=True)
class KnownCategories:
    """The categorical columns that matter. An unknown level has a low code or sum of indicators."""

    columns: Indices
    owners: Indices
    """The categorical column that each of those preprocessed columns comes from."""
    lows: Floats
    slopes: Floats
    """The novelty score of an unknown level: the root of the column's importance."""

    @classmethod
    def fit(
        cls, X: Rows, targets: Floats, code_importances: Floats, schema: Schema, scaling: Scaling
    ) -> "KnownCategories | None":
        """Fit to preprocessed rows. ``code_importances`` are a learnt kernel's, by feature."""
        sources = np.array([feature.source for feature in schema.features])
        parts, lows, importances = [], [], []
        for source, column in enumerate(schema.columns):
            if not isinstance(column, CategoryColumn) or len(column.categories) < 2:
                continue
            own = np.flatnonzero(sources == source)
            values = X[:, own]
            low = -scaling.centre[own] @ scaling.factor[own] + (0 if column.is_coded else 1)
            unknown_share = np.mean(values @ np.ones(len(own)) < low - 0.5)
            importance = _explained(np.round(values @ np.arange(1.0, len(own) + 1), 3), targets)
            if column.is_coded:
                importance = max(importance, code_importances[own[0]])
            if (
                importance > _MIN_IMPORTANCE
                and max(unknown_share, column.rare_share or 0) <= _MAX_UNKNOWN_SHARE
            ):
                parts.append(own)
                lows.append(low - 0.5)
                importances.append(importance)
        if not parts:
            return None
        owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        return cls(np.concatenate(parts), owners, np.array(lows), np.sqrt(importances))

    @property
    def sums(self) -> Rows:
        """The matrix that adds up each category's features, of shape (len(columns), len(lows))."""
        places = np.arange(len(self.columns)), self.owners
        return sparse.csr_matrix((np.ones(len(self.columns)), places))

    def excess(self, X: Rows) -> Floats:
        """Return the novelty score of each preprocessed row, of shape (n_rows,)."""
        return (dense(X[:, self.columns] @ self.sums) < self.lows) @ self.slopes


@dataclass(frozen=True)
class WholeNumbers:
    """The measurements that matter and were always whole, as hours are.

    A fraction is novel only by its distance from a whole number, since it may be meant.
    """

    columns: Indices
    zeros: Floats
    steps: Floats
    fills: Floats
    knees: Floats
    """In preprocessed units: where 0 lies, how long 1 is, a missing value, where steps shrink."""
    slopes: Floats

    @classmethod
    def fit(cls, X: Floats, importances: Floats, scaling: Scaling) -> "WholeNumbers | None":
        """Fit to preprocessed rows. ``importances`` are by feature, and 0 for all but numbers."""
        knees = np.full(X.shape[1], np.inf) if scaling.knee is None else scaling.knee
        zeros = -scaling.centre * scaling.factor
        fills = zeros + scaling.fill * scaling.factor

        def subset(columns: Indices) -> "WholeNumbers":
            slopes = np.sqrt(importances[columns]) / X[:, columns].std(axis=0)
            steps = scaling.factor[columns]
            return cls(columns, zeros[columns], steps, fills[columns], knees[columns], slopes)

        # Between 0 and 1 alone, a fraction may well be a probability.
        columns = np.flatnonzero(
            (importances > _MIN_IMPORTANCE) & (np.ptp(X, axis=0) > 1.5 * scaling.factor)
        )
        columns = columns[~subset(columns).distances(X).any(axis=0)]
        return subset(columns) if len(columns) else None

    def distances(self, X: Rows) -> Floats:
        """Return each value's distance from a possible one, of shape (n_rows, n_columns)."""
        values = dense(X[:, self.columns])
        counts = (values - self.zeros) / self.steps
        to_whole = np.abs(counts - np.round(counts)) * self.steps
        to_exempt = np.minimum(np.abs(values - self.fills), self.knees - np.abs(values))
        return np.maximum(np.minimum(to_whole, to_exempt) - ROUNDING, 0)

    def excess(self, X: Rows) -> Floats:
        """Return the novelty score of each preprocessed row, of shape (n_rows,)."""
        return self.distances(X) @ self.slopes
