"""The Gram operator of a built-in kernel, whose entries are computed when needed."""

import math
import threading
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels import costs, tiles
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.source import Source
from mercer.kernels.points import PointSet
from mercer.runtime.arrays import Floats, Indices, aligned_array, scatter, spans
from mercer.runtime.costs import READ_NS
from mercer.runtime.resources import Resources
from mercer.runtime.simd import MAX_LANES, VECTOR_BYTES

# Shorter tasks do not repay waking a thread, and longer ones delay Ctrl-C.
_MIN_TASK_NS = 60e3
_MAX_TASK_NS = 20e6
_TERM_NS = {tiles.DOT: costs.DOT_TERM_NS, tiles.CHI_SQUARED: costs.CHI_SQUARED_TERM_NS}
_MAX_SERIAL_TERMS = 500_000
_NO_SUMS = np.zeros((0, 0))
_NO_SLOTS = np.zeros(0, np.int64)
# Exponentials under 2 to these powers become 0. In a fit that happens early enough that products of
# them are not denormal, which is slow. A prediction keeps all the normal numbers.
_FLOAT32_FLOOR, _FITTING_FLOOR, _PREDICTION_FLOOR = -60.0, -330.0, -1022.0


class _Sweeper:
    """Runs ``tiles.sweep`` in one precision, with scratch space for each thread."""

    def __init__(self, across: PointSet, down: PointSet, floor: float) -> None:
        metric, profile, scale, offset, order = across.formula
        # Other types would be compiled anew, and a named tuple is slow for Numba to recognise.
        self._formula = (metric, profile, float(scale), float(offset), float(order))
        self._floor = floor
        self._across = across.arrays(down.prefers_norms)
        self._down = self._across if down is across else down.arrays(down.prefers_norms)
        self._points = across
        self._local = threading.local()

    def _new_scratch(self) -> tuple[Floats, Indices, Floats]:
        """Return a panel, its slots and a tile."""
        points = self._points
        dtype = points.rows.dtype
        lanes = VECTOR_BYTES // dtype.itemsize
        tile_size = (tiles.TILE_ROWS + 1) * lanes
        space = aligned_array(tile_size + points.panel_vectors * lanes, dtype, np.zeros)
        slots = np.zeros(points.rows.shape[1], np.int64) if points.is_sparse else _NO_SLOTS
        return space[tile_size:], slots, space[:tile_size]

    def _scratch(self) -> tuple[Floats, Indices, Floats]:
        if not hasattr(self._local, "scratch"):
            self._local.scratch = self._new_scratch()
        return self._local.scratch

    def source(self) -> Source:
        return None, (self._formula, self._floor, self._across, *self._scratch())

    def run(
        self,
        task: int,
        across_rows: Indices,
        down_rows: Indices,
        part: slice,
        matrix: Floats,
        sums: Floats = _NO_SUMS,
        weight: float = 1.0,
    ) -> None:
        tiles.sweep(
            task,
            self._formula,
            weight,
            self._floor,
            self._across,
            across_rows,
            self._down,
            down_rows,
            part.start,
            part.stop,
            matrix,
            sums,
            *self._scratch(),
        )


class CompiledGram(Gram):
    """K between two sets of points that are both dense or both sparse."""

    float32_speedup = costs.FLOAT32_SPEEDUP

    def __init__(
        self,
        row_points: PointSet,
        column_points: PointSet,
        resources: Resources,
        keeps_tiny_values: bool,
    ) -> None:
        X = column_points.rows
        self.shape = (row_points.rows.shape[0], X.shape[0])
        self.resources = resources
        self._rows, self._columns = row_points, column_points
        self.is_symmetric = row_points is column_points
        self._formula = column_points.formula
        self._floor = _PREDICTION_FLOOR if keeps_tiny_values else _FITTING_FLOOR
        metric = tiles.DOT if column_points.prefers_norms else self._formula.metric
        term_ns = _TERM_NS.get(metric, costs.DISTANCE_TERM_NS)
        self._n_terms = X.size / max(1, X.shape[0])
        if column_points.is_sparse:
            term_ns *= costs.sparse_slowdown(X.shape[1])
        self.entry_ns = costs.TILE_ENTRY_NS + term_ns * self._n_terms

    @cached_property
    def _double(self) -> _Sweeper:
        return _Sweeper(self._rows, self._columns, self._floor)

    @cached_property
    def _double_transposed(self) -> _Sweeper:
        return _Sweeper(self._columns, self._rows, self._floor)

    @cached_property
    def _float32_points(self) -> PointSet:
        return self._columns.in_float32(self._columns)

    @cached_property
    def _float32_rows(self) -> PointSet:
        return self._float32_points if self.is_symmetric else self._rows.in_float32(self._columns)

    @cached_property
    def _single(self) -> _Sweeper:
        return _Sweeper(self._float32_rows, self._float32_points, _FLOAT32_FLOOR)

    @cached_property
    def _single_transposed(self) -> _Sweeper:
        return _Sweeper(self._float32_points, self._float32_rows, _FLOAT32_FLOOR)

    @cached_property
    def float32_error(self) -> float:
        metric, profile, _, _, order = self._formula
        scale = self._formula.steepness
        points = self._float32_points
        norm = points.largest_norm
        if not 1e-20 < norm < 1e20 or not 1e-20 < scale < 1e20:
            return math.inf
        if metric == tiles.DOT:
            return 1e-7 * (1 + order) if self._is_within_float32 else math.inf
        if metric == tiles.TANIMOTO:
            smallest = self._columns.norms.min(initial=1, where=self._columns.norms > 0)
            return 4e-7 if smallest > 1e-20 else math.inf
        if metric != tiles.SQUARED_DISTANCE:
            return 1e-7 * (1 + scale * math.sqrt(norm * self._n_terms))
        # A square root magnifies what cancels.
        if points.is_sparse and (profile, order) == (tiles.MATERN, 0.5):
            return math.inf
        cancels = points.is_sparse or points.prefers_norms
        return 1e-7 * (1 + (scale * norm if cancels else math.sqrt(scale * norm)))

    def _compute_diagonal(self) -> Floats:
        if self._formula.has_unit_diagonal:
            return np.ones(self.shape[0])
        return super()._compute_diagonal()

    def source(self, dtype: DTypeLike) -> Source:
        """Return a square operator's tiles, for compiled code on the calling thread."""
        return (self._single if dtype == np.float32 else self._double).source()

    def _plan(self, dtype: DTypeLike, n_across: int, n_down: int) -> list[slice]:
        """Cut the panels into tasks."""
        is_single = dtype == np.float32
        work = n_across * n_down * self.entry_ns / (self.float32_speedup if is_single else 1)
        if work < _MIN_TASK_NS:
            return [slice(0, n_across)]
        n_threads = self.resources.n_threads
        n_tasks = max(1, min(n_threads, int(work / _MIN_TASK_NS)))
        if work > 30 * _MIN_TASK_NS * n_threads:  # Spare tasks even out the threads' shares.
            n_tasks = n_threads * max(4, math.ceil(work / _MAX_TASK_NS / n_threads))
        step = MAX_LANES * math.ceil(n_across / n_tasks / MAX_LANES)
        return list(spans(n_across, step))

    def _write(
        self, task: int, out: Floats, rows: Indices, columns: Indices, weight: float = 1.0
    ) -> None:
        # A sweep stores the transpose of what it multiplies.
        if self.is_symmetric:
            sweeper = self._single if out.dtype == np.float32 else self._double
        elif out.dtype == np.float32:
            sweeper = self._single_transposed
        else:
            sweeper = self._double_transposed
        self.resources.map(
            lambda part: sweeper.run(task, columns, rows, part, out, weight=weight),
            self._plan(out.dtype, len(columns), len(rows)),
        )

    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        self._write(tiles.STORE, out, rows, columns)

    def fill_scaled(self, out: Floats, rows: Indices, columns: Indices, weight: float) -> None:
        self._write(tiles.STORE, out, rows, columns, weight)

    def add_to(self, out: Floats, rows: Indices, columns: Indices, weight: float) -> None:
        self._write(tiles.ADD, out, rows, columns, weight)

    def multiply_into(self, out: Floats, rows: Indices, columns: Indices) -> None:
        self._write(tiles.SCALE, out, rows, columns)

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        sweeper = self._single if dtype == np.float32 else self._double
        parts = self._plan(dtype, len(rows), len(columns))
        n_targets = len(weights)
        padded = np.zeros((n_targets, len(columns) + MAX_LANES), dtype)
        padded[:, : len(columns)] = weights
        sums = np.zeros((n_targets, len(rows)))
        if self.is_symmetric and rows is columns and n_targets * costs.MIRROR_NS < self.entry_ns:
            self._multiply_symmetric(sweeper, rows, padded, sums)
        elif len(rows) < MAX_LANES and len(columns) * self._n_terms > _MAX_SERIAL_TERMS:
            return self._multiply_few(sweeper, rows, columns, padded)
        else:
            self.resources.map(
                lambda part: sweeper.run(tiles.MULTIPLY, rows, columns, part, padded, sums), parts
            )
        return sums

    def _multiply_few(
        self, sweeper: _Sweeper, rows: Indices, columns: Indices, weights: Floats
    ) -> Floats:
        """Return the product in parallel over the columns, since the rows make only one task."""

        def multiply(part: slice) -> Floats:
            share, own = np.zeros((len(weights), len(rows))), np.ascontiguousarray(weights[:, part])
            sweeper.run(tiles.MULTIPLY, rows, columns[part], slice(0, len(rows)), own, share)
            return share

        return np.sum(
            self.resources.map(multiply, spans(len(columns), -(-len(columns) // 4))), axis=0
        )

    def _multiply_symmetric(
        self, sweeper: _Sweeper, rows: Indices, weights: Floats, sums: Floats
    ) -> None:
        """Sum strips of the upper triangle, in the same order on any number of threads."""
        n_rows = len(rows)
        work = n_rows**2 * self.entry_ns / 2
        n_strips = int(max(min(16, work / (4 * _MIN_TASK_NS)), work / _MAX_TASK_NS))
        n_strips = max(1, n_strips - n_strips % 2)
        panels = math.ceil(n_rows / MAX_LANES)
        edges = {round(panels * math.sqrt(k / n_strips)) * MAX_LANES for k in range(n_strips + 1)}
        strips = [slice(start, min(stop, n_rows)) for start, stop in pairwise(sorted(edges))]

        def multiply(strip: slice) -> Floats:
            share = np.zeros((len(sums), strip.stop))
            sweeper.run(tiles.MULTIPLY_SYMMETRIC, rows, rows, strip, weights, share)
            return share

        room = self.resources.grant(8 * self.resources.n_threads * sums.nbytes, 0.05)
        for wave in spans(len(strips), max(self.resources.n_threads, room // max(1, sums.nbytes))):
            for share in self.resources.map(multiply, strips[wave]):
                sums[:, : share.shape[1]] += share


class LinearGram(CompiledGram):
    """K = X Z', whose product with a vector is two thin ones."""

    float32_speedup = 1.0

    @property
    def product_ns(self) -> float:
        return 4 * READ_NS * self._n_terms / self.shape[0]

    def _compute_diagonal(self) -> Floats:
        return self._rows.norms

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        X, Z = self._rows.rows, self._columns.rows
        if 3 * len(columns) < self.shape[1]:
            normal = weights @ Z[columns]
        else:
            normal = scatter(weights, columns, self.shape[1]) @ Z
        if 3 * len(rows) < self.shape[0]:
            return (X[rows] @ normal.T).T
        return np.ascontiguousarray((X @ normal.T)[rows].T)
