"""Shapley values of a function of rows, relative to a background.

The value of a set of columns is the function's mean when those columns are a row's own and the
others are a background row's. ``sources`` gives the column that each feature comes from. Values
have shape (n_rows, n_columns, n_outputs).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
from scipy import sparse

from mercer.inspection.background import FeatureGroup, floor_power, made_up_rows
from mercer.model.additive import AdditiveModel, LookupTable, combined_keys
from mercer.runtime.arrays import Floats, Indices, Rows, spans

Function = Callable[[Rows], Floats]
"""Returns shape (n_rows, n_outputs)."""

_BATCH_CELLS = 2**21
_MAX_ERROR = 0.035
"""The standard error to stay below, as a share of the standard deviation of the predictions."""
_MIN_REFERENCES, _MIN_STEPS = 4, 128
_MAX_REFERENCES, _FEW_COLUMNS = 128, 8
"""With more columns than that, each reference costs more, and the limit falls steeply."""
_SPARSE_REFERENCES = 16
"""Against an empty row, only the few columns that a row stores cost anything."""
_PILOT_ROWS = 32
_ROWS_PER_REFERENCE = 16


def _stored_width(X: Rows) -> float:
    return 1 + X.size / X.shape[0]


def membership(sources: Indices, n_columns: int) -> Rows:
    """Return the matrix that adds up each column's features, of shape (n_features, n_columns)."""
    places = np.arange(len(sources)), sources
    return sparse.csr_array((np.ones(len(sources)), places), (len(sources), n_columns))


@dataclass(frozen=True)
class PermutationSampler:
    """Estimates Shapley values from one antithetic pair of permutations for each reference row.

    A reference row is turned into the explained row a column at a time, in one order and then in
    the reverse. The mean of a column's two steps is exact if no three columns interact.
    """

    function: Function
    references: Rows
    sources: Indices
    n_columns: int

    @cached_property
    def _ranks(self) -> Indices:
        """Each column's place in each reference's order, of shape (n_references, n_columns)."""
        # Over the references, each column comes at every distance from the ends of the order.
        random, shape = np.random.default_rng(0), (self.references.shape[0], self.n_columns)
        distances = random.random(shape).argsort(axis=0) + random.random(shape)
        return (distances * random.choice([-1, 1], shape)).argsort().argsort()

    @cached_property
    def _reference_outputs(self) -> Floats:
        return self.function(self.references)

    def _hybrids(self, own: Rows, references: Indices, lasts: Indices) -> Rows:
        """Return rows that have their own columns up to the rank ``lasts``, then the converse."""
        other = self.references[references]
        if not sparse.issparse(own):
            is_early = self._ranks[:, self.sources][references] <= lasts[:, None]
            return np.vstack([np.where(is_early, own, other), np.where(is_early, other, own)])

        def early(X: Rows) -> Rows:
            X = sparse.coo_array(X, copy=True)
            X.data *= self._ranks[references[X.row], self.sources[X.col]] <= lasts[X.row]
            return X

        mine, theirs = early(own), early(other)
        return sparse.vstack([other - theirs + mine, own - mine + theirs], format="csr")

    def sums(self, X: Rows, rows: Indices, references: Indices) -> Floats:
        """Return each row's values, summed over the listed pairs of a row and a reference.

        A column in which the two are equal costs nothing.
        """
        differences = X[rows] != self.references[references]
        pairs, columns = (differences @ membership(self.sources, self.n_columns)).nonzero()
        ranks = self._ranks[references[pairs], columns]
        order = np.lexsort((ranks, pairs))
        pairs, columns, ranks = pairs[order], columns[order], ranks[order]
        rows, references = rows[pairs], references[pairs]
        is_first, is_last = np.diff(pairs, prepend=-1) > 0, np.diff(pairs, append=np.inf) > 0
        # After each step: the output on the way from the reference, less that on the way back.
        totals = self.function(X)[rows] - self._reference_outputs[references]
        after, inner = totals.copy(), np.flatnonzero(~is_last)
        width = _stored_width(X) + _stored_width(self.references)
        for part in spans(len(inner), _BATCH_CELLS / width):
            steps = inner[part]
            hybrids = self._hybrids(X[rows[steps]], references[steps], ranks[steps])
            after[steps] = np.subtract(*np.split(self.function(hybrids), 2))
        before = np.where(is_first[:, None], -totals, np.roll(after, 1, axis=0))
        sums = np.zeros((X.shape[0], self.n_columns, totals.shape[1]))
        np.add.at(sums, (rows, columns), (after - before) / 2)
        return sums

    def values(self, X: Rows) -> Floats:
        """Return the values relative to all the references."""
        count, parts = self.references.shape[0], []
        for part in spans(X.shape[0], _BATCH_CELLS / (count * _stored_width(X))):
            some = X[part]
            rows, references = np.divmod(np.arange(some.shape[0] * count), count)
            parts.append(self.sums(some, rows, references) / count)
        return np.concatenate(parts)

    def mean_values(self, X: Rows) -> Floats:
        """Return an estimate of the mean of ``values``, which is exact for an additive function.

        Each row meets only a few references, but all rows and all references count equally.
        """
        n_rows, count = X.shape[0], self.references.shape[0]
        n_rounds = math.ceil(_ROWS_PER_REFERENCE * count / n_rows)
        rows = np.random.default_rng(0).permutation(n_rows * n_rounds) % n_rows
        return self.sums(X, rows, np.arange(len(rows)) % count).sum(axis=0) / len(rows)

    def variances(self, X: Rows) -> Floats:
        """Return the variance of one reference's values, less any constant error, by output."""
        n_rows, count = X.shape[0], self.references.shape[0]
        rows, references = np.divmod(np.arange(n_rows * count), count)
        values = self.sums(X[rows], np.arange(len(rows)), references)
        values = values.reshape(n_rows, count, *values.shape[1:])
        return (values - values.mean(axis=0)).var(axis=1, ddof=1).mean(axis=(0, 1))


class SampledValues:
    """Estimates a function's values relative to a background, from a few rows that summarise it.

    The background's own rows have values that average 0. Their mean relative to the summary is
    therefore an error, and is subtracted. That makes a sum of functions of one column exact.
    """

    def __init__(
        self,
        function: Function,
        background: Rows,
        sources: Indices,
        n_columns: int,
        groups: list[FeatureGroup],
        variance: float,
    ) -> None:
        """The error of a value is judged against ``variance``, that of the predictions."""
        sampler = partial(PermutationSampler, function, sources=sources, n_columns=n_columns)
        n_rows, n_used = background.shape[0], len(np.unique(sources))
        count = max(_MIN_REFERENCES, floor_power(_MIN_STEPS / n_used))
        limit = floor_power(_MAX_REFERENCES * (_FEW_COLUMNS / max(n_used, _FEW_COLUMNS)) ** 3)
        if n_rows == 1 and sparse.issparse(background):
            count = _SPARSE_REFERENCES
        elif limit > count and variance:
            pilot = background[:: max(1, n_rows // _PILOT_ROWS)]
            noise = sampler(pilot[::2]).variances(pilot[1::2]).mean()
            count = floor_power(np.clip(2 * noise / (_MAX_ERROR**2 * variance), count, limit))
        self._error: Floats | float = 0.0
        if count >= n_rows:  # Each row then gets several orders of the columns.
            self._sampler = sampler(background[np.arange(count) % n_rows])
        else:
            self._sampler = sampler(made_up_rows(background, np.ones(n_rows), groups, count))
            self._error = self._sampler.mean_values(background)

    def __call__(self, X: Rows) -> Floats:
        return self._sampler.values(X) - self._error


def _table_means(table: LookupTable, own: Indices, others: Indices) -> Floats:
    """Return the table's mean over keys made of a row's own digits and the background's."""
    distinct, rows = np.unique(own, return_inverse=True)
    others, counts = np.unique(others, return_counts=True)
    return (table.at(distinct[:, None] + others) @ (counts / counts.sum())).T[rows]


def additive_values(
    model: AdditiveModel, X: Floats, background: Floats, sources: Indices, n_columns: int
) -> Floats:
    """Return an additive model's exact values, by listing all sets of each table's few columns."""
    values = np.zeros((len(X), n_columns, len(model.intercept)))
    both = np.vstack([X, background])
    bins = [binning(both) for binning in model.binnings]
    for table in model.tables:
        sizes = [model.binnings[k].n_bins for k in table.binnings]
        owners = sources[[model.binnings[k].column for k in table.binnings]]
        columns, places = np.unique(owners, return_inverse=True)
        digits = np.array([bins[k] for k in table.binnings])
        for is_in in map(np.array, product([False, True], repeat=len(columns))):
            own, others = (
                combined_keys(list(digits * mask[places, None]), sizes, len(both))
                for mask in (is_in, ~is_in)
            )
            means = _table_means(table, own[: len(X)], others[len(X) :])
            size, count = is_in.sum(), len(columns)
            for column, is_member in zip(columns, is_in, strict=True):
                weight = 1 / (count * math.comb(count - 1, size - is_member))
                values[:, column] += (weight if is_member else -weight) * means
    return values
