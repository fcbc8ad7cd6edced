"""Gram operators that read their entries from memory: a user's matrix, or a cache of rows."""

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels import costs
from mercer.kernels.grams.gram import Gram, SubsetGram
from mercer.kernels.grams.source import add_rows, gather
from mercer.runtime.arrays import Floats, Indices, scatter, spans
from mercer.runtime.resources import Resources

_CHUNK_ENTRIES = 2**16


class MatrixGram(Gram):
    """A precomputed kernel matrix of any float type and layout. It is never copied whole."""

    entry_ns = costs.STORED_ENTRY_NS

    def __init__(self, matrix: Floats, resources: Resources) -> None:
        self.shape = (matrix.shape[0], matrix.shape[1])
        self.resources = resources
        self._matrix = matrix.view()
        self._matrix.flags.writeable = False

    @property
    def float32_error(self) -> float:
        return 1e-7 if self._is_within_float32 else np.inf

    def _compute_diagonal(self) -> Floats:
        return self._matrix.diagonal().astype(np.float64)

    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        def copy(part: slice) -> None:
            gather(self._matrix, rows[part], columns, out[part])

        self.resources.map(copy, spans(len(rows), 4 * _CHUNK_ENTRIES // max(1, len(columns))))

    def combine_rows(self, weights: Floats, rows: Indices, dtype: DTypeLike) -> Floats:
        """Return ``weights @ matrix[rows]``, gathering a few rows at a time."""
        weights = np.ascontiguousarray(weights, np.result_type(dtype, self._matrix.dtype))
        chunk = max(4, _CHUNK_ENTRIES // self.shape[1])

        def combine(group: slice) -> Floats:
            sums = np.zeros((len(weights), self.shape[1]))
            if len(weights) == 1:
                add_rows(self._matrix, rows[group], weights[0, group], sums[0])
                return sums
            for part in spans(group.stop, chunk, group.start):
                sums += weights[:, part] @ self._matrix[rows[part]]
            return sums

        groups = spans(len(rows), max(8 * chunk, -(-len(rows) // 8)))
        return sum(self.resources.map(combine, groups), np.zeros((len(weights), self.shape[1])))

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        # In a solver's step, symmetry lets whole rows stand in for scattered columns.
        if dtype == np.float32 and 4 * len(rows) > self.shape[0]:
            return self.combine_rows(weights, columns, dtype).take(rows, axis=1)
        if 6 * len(rows) * len(columns) < self._matrix.size:
            return self._matvec_by_blocks(weights, rows, columns)
        spread = scatter(weights, columns, self.shape[1])
        sums = np.empty((len(weights), self.shape[0]))

        def multiply(part: slice) -> None:
            sums[:, part] = spread @ self._matrix[part].T

        self.resources.map(multiply, spans(self.shape[0], 4 * _CHUNK_ENTRIES // self.shape[1]))
        return sums.take(rows, axis=1)


class CachedGram(Gram):
    """Keeps the most recently used rows of a costly square operator, in one precision."""

    entry_ns = MatrixGram.entry_ns
    is_thread_safe = False

    def __init__(self, source: Gram, capacity: int, dtype: DTypeLike) -> None:
        n_rows = source.shape[0]
        self.shape, self.resources = source.shape, source.resources
        self._source = source
        self._rows = np.empty((capacity, n_rows), dtype)
        self._store = MatrixGram(self._rows, source.resources)
        self._slot_of_row = np.full(n_rows, -1)
        self._row_in_slot = np.full(capacity, -1)
        self._last_used = np.zeros(capacity, np.int64)
        self._clock = 0

    @property
    def float32_error(self) -> float:
        return self._source.float32_error

    def _compute_diagonal(self) -> Floats:
        return self._source.diagonal

    def _serves(self, dtype: DTypeLike, n_rows: int) -> bool:
        return np.dtype(dtype).itemsize <= self._rows.itemsize and n_rows <= len(self._rows)

    def _load(self, rows: Indices) -> Indices:
        """Return where these rows are, after computing those that are missing."""
        self._clock += 1
        slots = self._slot_of_row[rows]
        self._last_used[slots[slots >= 0]] = self._clock
        missing = np.unique(rows[slots < 0])
        if not len(missing):
            return slots
        freed = np.argsort(self._last_used, kind="stable")[: len(missing)]
        evicted = self._row_in_slot[freed]
        self._slot_of_row[evicted[evicted >= 0]] = -1
        self._slot_of_row[missing], self._row_in_slot[freed] = freed, missing
        self._last_used[freed] = self._clock
        batch = min(256, max(1, len(self._rows) // 16), len(missing))
        buffer = np.empty((batch, self.shape[0]), self._rows.dtype)
        for part in spans(len(missing), batch):
            computed = buffer[: part.stop - part.start]
            self._source.fill(computed, missing[part], self.everything)
            self._rows[freed[part]] = computed
        return self._slot_of_row[rows]

    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        if self._serves(out.dtype, len(rows)):
            self._store.fill(out, self._load(rows), columns)
        else:
            self._source.fill(out, rows, columns)

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        if not self._serves(dtype, len(columns)):
            return self._source.matvec(weights, rows, columns, dtype)
        return self._store.combine_rows(weights, self._load(columns), dtype).take(rows, axis=1)


class Float32Copy(SubsetGram):
    """Serves float32 requests from a matrix, and the others from the operator that it copies."""

    def __init__(self, source: Gram, copy: MatrixGram) -> None:
        super().__init__(source, source.everything)
        self._copy, self.entry_ns, self.float32_speedup = copy, copy.entry_ns, 1.0

    @property
    def product_ns(self) -> float:
        return self._copy.product_ns

    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        (self._copy if out.dtype == np.float32 else self._whole).fill(out, rows, columns)

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        gram = self._copy if dtype == np.float32 else self._whole
        return gram.matvec(weights, rows, columns, dtype)


def fill_by_symmetry(gram: Gram, matrix: Floats, points: Indices) -> None:
    """Write K[points, points], from strips that end at the diagonal."""
    height = min(256, max(64, len(points) // 8))
    buffer = np.empty(height * len(points), matrix.dtype)
    for part in spans(len(points), height):
        strip = buffer[: (part.stop - part.start) * part.stop].reshape(-1, part.stop)
        gram.fill(strip, points[part], points[: part.stop])
        matrix[part, : part.stop] = strip
        matrix[: part.stop, part] = strip.T


def stored(gram: Gram, may_be_float32: bool = False) -> Gram:
    """Return a square operator stored as a matrix, if it is costly and there is room.

    A float32 copy takes half the time and memory, and suits solvers that seldom need float64.
    """
    n_rows = gram.shape[0]
    if 2 * gram.product_ns < costs.WORTH_STORING_NS:
        return gram
    is_float32 = may_be_float32 and gram.suits_float32_steps
    dtype = np.dtype(np.float32 if is_float32 else np.float64)
    if not gram.resources.fits(dtype.itemsize * n_rows**2, 0.6):
        return gram
    gram.resources.take(dtype.itemsize * n_rows**2, "The kernel matrix")
    matrix = np.empty((n_rows, n_rows), dtype)
    fill_by_symmetry(gram, matrix, gram.everything)
    copy = MatrixGram(matrix, gram.resources)
    return Float32Copy(gram, copy) if is_float32 else copy


def with_cache(gram: Gram, dtype: DTypeLike, min_rows: int) -> Gram:
    """Return the operator behind a cache, if it is costly and ``min_rows`` of its rows fit."""
    if 2 * gram.product_ns < costs.WORTH_CACHING_NS:
        return gram
    n_rows = gram.shape[0]
    row_bytes = n_rows * np.dtype(dtype).itemsize
    capacity = int(gram.resources.grant(n_rows * row_bytes, 0.75) // row_bytes)
    if capacity < min(min_rows, n_rows):
        return gram
    gram.resources.take(capacity * row_bytes, "The kernel cache")
    return CachedGram(gram, capacity, dtype)
