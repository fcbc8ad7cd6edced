"""A fitted additive model: a sum of lookup tables, each of a few binned columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mercer.model.model import WithCaches
from mercer.runtime.arrays import Array, Floats, Indices, read_only
from mercer.runtime.jit import compiled, inlined

_BLOCK_ROWS = 128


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


Ragged = tuple[Array, Indices]
"""Some arrays end to end, and where each starts, followed by their total length."""


def _ragged(parts: Sequence[Array | Sequence[int]], dtype: type) -> Ragged:
    items = np.concatenate([np.zeros(0, dtype), *(np.asarray(part, dtype) for part in parts)])
    return items, np.cumsum([0, *map(len, parts)])


@inlined
def _part(ragged: Ragged, index: int) -> Array:
    return ragged[0][ragged[1][index] : ragged[1][index + 1]]


@inlined
def _count_below(ascending: Array, values: Array, counts: Indices) -> None:
    """Write ``ascending.searchsorted(values)``. All rows take each step together, unbranched."""
    counts[:] = 0
    size = len(ascending)
    while size:
        half = (size + 1) // 2
        for row in range(len(values)):
            counts[row] += half * (ascending[np.uint64(counts[row] + half - 1)] < values[row])
        size -= half


@compiled
def _add_tables(
    X: Floats,
    columns: Indices,
    edges: Ragged,
    binnings: Ragged,
    keys: Ragged,
    values: Ragged,
    scores: Floats,
) -> None:
    """Add the tables' values to ``scores``. X is flat.

    ``values`` has a part for each table and score, which is empty if it is all 0.
    """
    n_scores, n_rows = scores.shape
    width = len(X) // n_rows
    bins, cells = np.empty((len(columns), _BLOCK_ROWS), np.int64), np.empty(_BLOCK_ROWS)
    wanted, places = np.empty(_BLOCK_ROWS, np.int64), np.empty(_BLOCK_ROWS, np.int64)
    for first in range(0, n_rows, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, n_rows - first)
        for binning, column in enumerate(columns):
            for row in range(count):
                cells[row] = X[np.uint64((first + row) * width + column)]
            _count_below(_part(edges, binning), cells[:count], bins[binning, :count])
        for table in range(len(binnings[1]) - 1):
            places[:count] = 0
            for binning in _part(binnings, table):
                n_bins = len(_part(edges, binning)) + 1
                for row in range(count):
                    places[row] = places[row] * n_bins + bins[binning, row]
            known = _part(keys, table)
            if len(known):  # An unknown key takes the 0 after the values.
                for row in range(count):
                    wanted[row] = places[row]
                _count_below(known[:-1], wanted[:count], places[:count])
                for row in range(count):
                    places[row] = places[row] if known[places[row]] == wanted[row] else len(known)
            for score in range(n_scores):
                own = _part(values, table * n_scores + score)
                if len(own):
                    for row in range(count):
                        scores[score, np.uint64(first + row)] += own[np.uint64(places[row])]


@dataclass(frozen=True)
class AdditiveModel(WithCaches):
    """score[t](x) = sum of the tables' values[t] at x + intercept[t]."""

    binnings: tuple[Binning, ...]
    tables: tuple[LookupTable, ...]
    intercept: Floats

    def with_tables(self, tables: Sequence[LookupTable]) -> "AdditiveModel":
        """Return the model with other tables of its binnings, and only the binnings they use."""
        used = sorted({index for table in tables for index in table.binnings})
        tables = [replace(each, binnings=tuple(map(used.index, each.binnings))) for each in tables]
        return AdditiveModel(tuple(self.binnings[k] for k in used), tuple(tables), self.intercept)

    @cached_property
    def _arrays(self) -> tuple[Indices, Ragged, Ragged, Ragged, Ragged]:
        """The arguments of ``_add_tables``."""
        rows = [row for table in self.tables for row in table.values]
        return (
            np.array([binning.column for binning in self.binnings], np.int64),
            _ragged([binning.edges for binning in self.binnings], float),
            _ragged([table.binnings for table in self.tables], np.int64),
            _ragged([() if table.keys is None else table.keys for table in self.tables], np.int64),
            _ragged([np.append(row, 0) if row.any() else () for row in rows], float),
        )

    def scores(self, X: Floats) -> Floats:
        """Return the scores, of shape (n_scores, n_rows)."""
        scores = self.intercept[:, None].repeat(len(X), axis=1)
        if self.tables and len(X):
            _add_tables(read_only(X.astype(float, copy=False)), *self._arrays, scores)
        return scores

    def column_variances(self, X: Floats) -> Floats:
        """Return the variance of the tables that each column is in, of shape (n_features,)."""
        variances = np.zeros(X.shape[1])
        for table in self.tables:
            columns = [self.binnings[index].column for index in table.binnings]
            variances[columns] += self.with_tables([table]).scores(X).var(axis=1).sum()
        return variances
