"""Fills missing cells, and gives all columns a like size."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mercer.runtime.arrays import Floats, Rows, dense

_GRID = 2.0**24


@dataclass(frozen=True)
class Scaling:
    """(x - centre) * factor, with ``fill`` for a missing x. A constant column's factor is 0."""

    fill: Floats
    centre: Floats
    factor: Floats

    @classmethod
    def of(
        cls,
        X: Rows,
        weights: Floats,
        may_centre: bool = True,
        may_scale: bool | Floats = True,
    ) -> "Scaling":
        """Learn from the rows that have weight. A sparse column's size is its largest value."""
        X, weights, none = X[weights > 0], weights[weights > 0], np.zeros(X.shape[1])
        if sparse.issparse(X):
            mean, size = none, dense(abs(_filled(X, none)).max(axis=0)).ravel()
        else:
            is_known = ~np.isnan(X)
            # Measuring from one of its cells leaves a constant column exactly 0.
            origin = np.nan_to_num(X[is_known.argmax(axis=0), range(X.shape[1])])
            X, totals = np.where(is_known, X - origin, 0), np.maximum(weights @ is_known, 1e-300)
            unit = np.maximum(np.abs(X).max(axis=0), 1e-300)
            shift = weights @ (X / unit) / totals
            size = unit * np.sqrt(weights @ ((X / unit - shift) * is_known) ** 2 / totals)
            mean = origin + shift * unit
            size[size <= 1e-14 * np.abs(mean)] = 0
        if not np.any(may_scale):
            return cls(mean, none, none + 1)
        factor = (size > 0) / np.where(may_scale & (size > 0), size, 1)
        return cls(mean, mean if may_centre else none, factor)

    def apply(self, X: Rows) -> Rows:
        """Return scaled rows. Sparse ones stay sparse, unless the scaling was learnt on dense."""
        if sparse.issparse(X) and not self.centre.any():
            X = _filled(X, self.fill)
            X.data *= self.factor[X.indices]
            return X
        X = dense(X)
        return (np.where(np.isnan(X), self.fill, X) - self.centre) * self.factor

    def for_training(self, X: Rows) -> Rows:
        """Also round off the last digits, so that the same data in other units fit identically."""
        X = self.apply(X)
        if (self.factor != 1).any():
            values = X.data if sparse.issparse(X) else X
            values[:] = np.round(values * _GRID) / _GRID
        return X

    def undo(self, X: Floats) -> Floats:
        """Return dense rows in their first units."""
        return X / np.where(self.factor > 0, self.factor, np.inf) + self.centre


def _filled(X: Rows, fill: Floats) -> Rows:
    X = X.copy()
    X.data = np.where(np.isnan(X.data), fill[X.indices], X.data)
    return X
