"""The Gram operator: all that a solver may ask about a kernel matrix."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from mercer.runtime.arrays import OVERFLOW, Floats, Indices, scatter, spans
from mercer.runtime.resources import Resources

BLOCK_ROWS = 512
_MAX_VALUE = 1e250


class Gram(ABC):
    """The matrix K[i, j] = kernel(row point i, column point j), which is never formed whole.

    Solvers get one whose row points are its column points.
    """

    shape: tuple[int, int]
    resources: Resources
    entry_ns: float
    """Estimated nanoseconds for one float64 entry. Methods are chosen by such estimates, not
    by the clock, so that a fit repeats exactly."""
    float32_speedup = 1.0
    is_thread_safe = True
    is_symmetric = False
    """Whether K[i, j] is known to be K[j, i] for all indices that are both rows and columns."""

    @property
    def product_ns(self) -> float:
        """Estimated nanoseconds an entry, in a float64 product with all of a square operator."""
        return self.entry_ns / 2

    @abstractmethod
    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        """Write K[rows, columns] into a C-contiguous array, working in that array's precision."""

    @abstractmethod
    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        """Return ``weights @ K[rows, columns].T``, in float64, of shape (n_vectors, len(rows)).

        ``dtype`` is the precision that K needs. No column is repeated. Passing one array as both
        ``rows`` and ``columns`` lets a square operator use its symmetry.
        """

    def fill_scaled(self, out: Floats, rows: Indices, columns: Indices, weight: float) -> None:
        """Write ``weight`` times what ``fill`` writes."""
        self.fill(out, rows, columns)
        out *= weight

    def add_to(self, out: Floats, rows: Indices, columns: Indices, weight: float) -> None:
        """Add ``weight`` times what ``fill`` writes."""
        term = np.empty_like(out)
        self.fill_scaled(term, rows, columns, weight)
        out += term

    def multiply_into(self, out: Floats, rows: Indices, columns: Indices) -> None:
        """Multiply each entry by what ``fill`` writes."""
        factor = np.empty_like(out)
        self.fill(factor, rows, columns)
        out *= factor

    def block(self, rows: Indices, columns: Indices) -> Floats:
        """Return K[rows, columns] in float64."""
        out = np.empty((len(rows), len(columns)))
        self.fill(out, rows, columns)
        return out

    def _matvec_by_blocks(self, weights: Floats, rows: Indices, columns: Indices) -> Floats:
        sums = np.zeros((len(weights), len(rows)))
        for down in spans(len(rows), BLOCK_ROWS):
            for across in spans(len(columns), BLOCK_ROWS**2 // (down.stop - down.start)):
                sums[:, down] += weights[:, across] @ self.block(rows[down], columns[across]).T
        return sums

    @cached_property
    def everything(self) -> Indices:
        """The index of every row."""
        return np.arange(self.shape[0])

    @cached_property
    def diagonal(self) -> Floats:
        """K[i, i], of shape (n_rows,). It bounds the other entries, so overflow is caught here."""
        diagonal = self._compute_diagonal()
        if not np.abs(diagonal).max() < _MAX_VALUE:
            raise ValueError(OVERFLOW)
        return diagonal

    def _compute_diagonal(self) -> Floats:
        parts = (self.everything[part] for part in spans(self.shape[0], 64))
        return np.concatenate([self.block(part, part).diagonal().copy() for part in parts])

    @property
    def float32_error(self) -> float:
        """Roughly the error of a float32 entry, relative to the largest on the diagonal."""
        return math.inf

    @property
    def suits_float32_steps(self) -> bool:
        """Whether float32 entries give a good direction for steps that are checked in float64."""
        return bool(self.float32_error < 1e-4)

    @property
    def _is_within_float32(self) -> bool:
        """Whether products of its entries stay in that type's range."""
        return bool(1e-12 < np.abs(self.diagonal).max() < 1e12)


class SubsetGram(Gram):
    """The Gram operator of some of another's points."""

    def __init__(self, whole: Gram, kept: Indices, resources: Resources | None = None) -> None:
        self.shape = (len(kept), len(kept))
        self.resources, self.entry_ns = resources or whole.resources, whole.entry_ns
        self.float32_speedup, self.is_thread_safe = whole.float32_speedup, whole.is_thread_safe
        self._whole, self._kept = whole, kept

    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        self._whole.fill(out, self._kept[rows], self._kept[columns])

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        whole_rows = self._kept[rows]
        whole_columns = whole_rows if columns is rows else self._kept[columns]
        return self._whole.matvec(weights, whole_rows, whole_columns, dtype)

    @property
    def product_ns(self) -> float:
        return self._whole.product_ns

    def _compute_diagonal(self) -> Floats:
        return self._whole.diagonal[self._kept]

    @property
    def float32_error(self) -> float:
        return self._whole.float32_error


class DoubledGram(SubsetGram):
    """The operator with every point twice, at little more than the cost of once."""

    def __init__(self, whole: Gram) -> None:
        super().__init__(whole, np.tile(whole.everything, 2))

    def _distinct(self, indices: Indices) -> tuple[Indices, Indices]:
        """Return the points among these, and where in that list each index is."""
        points, is_used = self._kept[indices], np.zeros(self._whole.shape[0], bool)
        is_used[points] = True
        return is_used.nonzero()[0], is_used.cumsum()[points] - 1

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        column_points, column_places = self._distinct(columns)
        row_points, row_places = (
            self._distinct(rows) if rows is not columns else (column_points, column_places)
        )
        merged = np.array([np.bincount(column_places, row) for row in weights])
        return self._whole.matvec(merged, row_points, column_points, dtype).take(row_places, axis=1)


class ShiftedGram(SubsetGram):
    """K plus a diagonal matrix."""

    def __init__(self, whole: Gram, shifts: Floats) -> None:
        super().__init__(whole, whole.everything)
        self._shifts = shifts

    def _compute_diagonal(self) -> Floats:
        return self._whole.diagonal + self._shifts

    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        self._whole.fill(out, rows, columns)
        _, down, across = np.intersect1d(rows, columns, return_indices=True)
        out[down, across] += self._shifts[rows[down]]

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        own = scatter(weights, columns, self.shape[1]) * self._shifts
        return self._whole.matvec(weights, rows, columns, dtype) + own[:, rows]
