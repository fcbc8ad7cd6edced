"""A fitted additive model: a sum of lookup tables, each of a few binned columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mercer.runtime.arrays import Floats, Indices


@dataclass(frozen=True)
class Binning:
    """Puts a column's values in bins. A category's codes, from -1 up, get a bin each."""

    column: int
    edges: Floats
    """Ascending. A value's bin is the number of edges below it."""

    @property
    def n_bins(self) -> int:
        """One more than the edges."""
        return len(self.edges) + 1

    def __call__(self, X: Floats) -> Indices:
        return self.edges.searchsorted(X[:, self.column])


def combined_keys(bins: Sequence[Indices], sizes: Sequence[int], n_rows: int) -> Indices:
    """Return each row's key: its bins as the digits of one number, the first being highest."""
    keys = np.zeros(n_rows, np.int64)
    for digits, size in zip(bins, sizes, strict=True):
        keys *= size
        keys += digits
    return keys


@dataclass(frozen=True)
class LookupTable:
    """A value for each bin of one column, or for each combination of several columns' bins."""

    binnings: tuple[int, ...]
    """Positions among the model's binnings."""
    values: Floats
    """Of shape (n_scores, n_keys)."""
    keys: Indices | None = None
    """If only some keys have a value: those, ascending. The value of any other is 0."""

    def at(self, keys: Indices) -> Floats:
        """Return the values of some keys, of shape (n_scores, *keys.shape)."""
        if self.keys is None:
            return self.values.take(keys, axis=1)
        places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return self.values.take(places, axis=1) * (self.keys[places] == keys)


@dataclass(frozen=True)
class AdditiveModel:
    """score[t](x) = sum of the tables' values[t] at x + intercept[t]."""

    binnings: tuple[Binning, ...]
    tables: tuple[LookupTable, ...]
    intercept: Floats

    def _parts(self, X: Floats) -> Iterator[Floats]:
        bins = [binning(X) for binning in self.binnings]
        for table in self.tables:
            sizes = [self.binnings[index].n_bins for index in table.binnings]
            yield table.at(combined_keys([bins[index] for index in table.binnings], sizes, len(X)))

    def scores(self, X: Floats) -> Floats:
        """Return the scores, of shape (n_scores, n_rows)."""
        return sum(self._parts(X), np.repeat(self.intercept[:, None], len(X), axis=1))

    def column_variances(self, X: Floats) -> Floats:
        """Return the variance of the tables that each column is in, of shape (n_features,)."""
        variances = np.zeros(X.shape[1])
        for table, part in zip(self.tables, self._parts(X), strict=True):
            columns = [self.binnings[index].column for index in table.binnings]
            variances[columns] += part.var(axis=1).sum()
        return variances
