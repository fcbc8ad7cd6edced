"""The hinge or nu problems of many pairs of classes, with no Python between them.

Kernel values are computed as a pair needs them; or, if they are worth keeping, once, and put
together into each pair's whole matrix. A pair that is large, slow, or near the limits of rounding
is left for ``BlockSMO``, which can say why.
"""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mercer.kernels.grams.compiled_gram import CompiledGram
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.source import Source
from mercer.kernels.grams.stored_gram import fill_by_symmetry
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined, ir_inlined
from mercer.runtime.monitor import Monitor
from mercer.solvers.box.compiled_smo import (
    MAX_ROUNDS,
    MAX_SET,
    is_finished,
    minimise,
    new_buffer,
    take,
)
from mercer.solvers.box.feasibility import balance, scale_to, snap
from mercer.solvers.box.smo import checking_dtype
from mercer.solvers.box.smo_folds import hold_out
from mercer.solvers.folds import stratified_order
from mercer.solvers.report import Report

# A pair whose support vectors' rows of K could cost more than this is worth all the threads.
MAX_PAIR_NS = 50e6
# The most rows of a pair whose whole matrix is formed.
_MAX_MATRIX_ROWS = 1500
# One class's kernel with the next few is computed in one call, of about this many entries.
_STRIP_ENTRIES = 2**18
# A task has pairs whose rows of K, one of each, cost this much. Each counts as at least a few rows.
_TASK_ROW_NS = 5000
_MIN_PAIR_ROWS = 40
_BYTES_PER_ROW = 200
_IS_SOLVED, _INTERCEPT, _GAP, _OBJECTIVE, _ROUNDS = range(5)

_Problems = tuple[Indices, Indices, Floats, Floats, float, float]
"""The classes' edges; each row's point, weight and entry on K's diagonal; nu and the tolerance."""
_Solutions = tuple[Floats, Floats, Floats]
"""Coefficients, held-out scores, and a column of results for each pair."""


@dataclass(frozen=True)
class SmallPairs:
    """The solutions of the pairs of classes.

    Pairs run (0, 1), (0, 2), ..., (1, 2), ..., and within each the first class is +1.
    ``coef`` and ``scores`` have LIBSVM's layout: a row for each other class, by the points.
    """

    coef: Floats
    scores: Floats
    """The out-of-fold scores, if there were ranks."""
    is_solved: Floats
    intercepts: Floats
    gaps: Floats
    objectives: Floats
    rounds: Floats

    @property
    def reports(self) -> list[Report]:
        """One report for all the pairs that are solved, if any are."""
        done = self.is_solved
        if not done.any():
            return []
        gap, objective = float(self.gaps[done].max()), float(self.objectives[done].sum())
        return [Report(True, gap, objective, "smo", int(self.rounds[done].max()), 0.0)]


def solve_small_pairs(
    gram: Gram,
    points: Indices,
    sizes: Indices,
    weights: Floats,
    nu: float,
    tol: float,
    monitor: Monitor,
    coef: Floats,
    ranks: Floats | None,
    keeps_entries: bool,
) -> SmallPairs:
    """Solve from the guess in ``coef``. ``points`` go class by class, and nu is 0 for C-SVC."""
    results = np.zeros((5, math.comb(len(sizes), 2)))
    scores = np.zeros((0, 0)) if ranks is None else np.zeros_like(coef)
    problem_monitor = monitor.for_problem(tol)
    problem_monitor.n_iter = MAX_ROUNDS  # A smaller max_iter leaves the pairs to block SMO.
    if len(sizes) > 2 and not problem_monitor.limit_reached:
        problems = (np.append(0, sizes.cumsum()), points, weights, gram.diagonal[points], nu, tol)
        order = (
            None if ranks is None else stratified_order(np.arange(len(sizes)).repeat(sizes), ranks)
        )
        solver = _PairSolver(gram, problems, (coef, scores, results), order, problem_monitor)
        if isinstance(gram, CompiledGram) and not keeps_entries:
            solver.solve_from_tiles(gram)
        else:
            solver.solve_from_matrices()
    return SmallPairs(
        coef,
        scores,
        is_solved=results[_IS_SOLVED] > 0,
        intercepts=results[_INTERCEPT],
        gaps=results[_GAP],
        objectives=results[_OBJECTIVE],
        rounds=results[_ROUNDS],
    )


class _PairSolver:
    """Shares out the pairs among the threads."""

    def __init__(
        self,
        gram: Gram,
        problems: _Problems,
        solutions: _Solutions,
        order: Indices | None,
        monitor: Monitor,
    ) -> None:
        self._gram = gram
        self._problems = problems
        self._solutions = solutions
        self._order = order
        self._monitor = monitor
        self._edges, self._points, weights, _, nu, tol = problems
        self._sizes = np.diff(self._edges)
        self._round_dtype = np.float32 if gram.suits_float32_steps else np.float64
        self._check_dtype = np.float64 if nu else checking_dtype(gram, weights, tol, monitor)
        self._local = threading.local()

    def _has_room(self, shared_bytes: float, thread_bytes: float) -> bool:
        resources = self._gram.resources
        thread_bytes += 8 * MAX_SET**2
        return resources.fits(shared_bytes + resources.n_threads * thread_bytes, 0.6)

    def _buffer(self) -> Floats:
        if not hasattr(self._local, "buffer"):
            self._local.buffer = new_buffer(self._round_dtype)
        return self._local.buffer

    def solve_from_tiles(self, gram: CompiledGram) -> None:
        first, second = np.triu_indices(len(self._sizes), 1)
        n_rows = self._sizes[first] + self._sizes[second]
        n_smaller = np.minimum(self._sizes[first], self._sizes[second])
        work_ns = n_smaller * n_rows * gram.entry_ns
        pairs = np.flatnonzero((work_ns > 0) & (work_ns <= MAX_PAIR_NS))
        if not len(pairs) or not self._has_room(0, _BYTES_PER_ROW * n_rows.max()):
            return
        # The longest come first, so that the threads end together.
        pairs = pairs[np.argsort(-work_ns[pairs], kind="stable")]
        row_ns = np.maximum(n_rows[pairs], _MIN_PAIR_ROWS) * gram.entry_ns
        task_of_pair = row_ns.cumsum() // _TASK_ROW_NS

        def solve(task: Indices) -> None:
            if not self._monitor.limit_reached:
                _solve_from_tiles(
                    gram.source(self._round_dtype),
                    gram.source(self._check_dtype),
                    first[task],
                    second[task],
                    self._problems,
                    self._solutions,
                    self._order,
                    self._buffer(),
                )

        gram.resources.map(solve, np.split(pairs, np.diff(task_of_pair).nonzero()[0] + 1))

    def _runs_after(self, first: int) -> Iterator[range]:
        """Yield runs of later classes, each of which makes a small pair with this one."""
        sizes, edges = self._sizes, self._edges
        start = first + 1
        while start < len(sizes):
            stop = start
            while stop < len(sizes) and 0 < sizes[stop] <= _MAX_MATRIX_ROWS - sizes[first]:
                stop += 1
                if sizes[first] * (edges[stop] - edges[start]) > _STRIP_ENTRIES:
                    break
            if stop > start:
                yield range(start, stop)
            start = max(stop, start + 1)

    def solve_from_matrices(self) -> None:
        gram, sizes, edges, dtype = self._gram, self._sizes, self._edges, self._check_dtype
        is_small = (sizes > 0) & (sizes <= _MAX_MATRIX_ROWS - sizes[sizes > 0].min())
        offsets = np.append(0, np.where(is_small, sizes**2, 0).cumsum())
        largest = min(_MAX_MATRIX_ROWS, 2 * int(sizes.max()))
        if not self._has_room(8 * offsets[-1], 8 * (largest**2 + 4 * _STRIP_ENTRIES)):
            return
        own_blocks = np.empty(offsets[-1], dtype)
        members = [self._points[start:stop] for start, stop in pairwise(edges.tolist())]

        def fill_own(own: int) -> None:
            out = own_blocks[offsets[own] : offsets[own + 1]].reshape(sizes[own], -1)
            fill_by_symmetry(gram, out, members[own])

        def solve(task: tuple[int, range]) -> None:
            first, seconds = task
            if self._monitor.limit_reached:
                return
            if not hasattr(self._local, "space"):
                self._local.space = np.empty(largest**2, dtype)
            others = self._points[edges[seconds.start] : edges[seconds.stop]]
            strip = np.empty((sizes[first], len(others)), dtype)
            gram.fill(strip, members[first], others)
            _solve_from_matrices(
                own_blocks,
                offsets,
                strip,
                self._local.space,
                first,
                np.array(seconds),
                self._problems,
                self._solutions,
                self._order,
                self._buffer(),
            )

        small = is_small.nonzero()[0].tolist()
        run = gram.resources.map if gram.is_thread_safe else map
        list(run(fill_own, small))
        tasks = [(first, seconds) for first in small for seconds in self._runs_after(first)]
        list(run(solve, tasks))


@compiled
def _solve_from_tiles(
    rough: Source,
    exact: Source,
    firsts: Indices,
    seconds: Indices,
    problems: _Problems,
    solutions: _Solutions,
    order: Indices | None,
    buffer: Floats,
) -> None:
    edges, points = problems[:2]
    for k in range(len(firsts)):
        first, second = firsts[k], seconds[k]
        own = take(points, rows_of_pair(first, second, edges))
        _solve_pair(rough, exact, own, first, second, problems, solutions, order, buffer)


@compiled
def _solve_from_matrices(
    own_blocks: Floats,
    offsets: Indices,
    strip: Floats,
    space: Floats,
    first: int,
    seconds: Indices,
    problems: _Problems,
    solutions: _Solutions,
    order: Indices | None,
    buffer: Floats,
) -> None:
    """Solve one class against a run of others, whose kernel with it is ``strip``."""
    edges, n_first = problems[0], len(strip)
    own = own_blocks[offsets[first] : offsets[first + 1]].reshape(n_first, n_first)
    for second in seconds:
        n_second = edges[second + 1] - edges[second]
        size = n_first + n_second
        matrix = space[: size * size].reshape(size, size)
        other = own_blocks[offsets[second] : offsets[second + 1]].reshape(n_second, n_second)
        _assemble(own, strip, edges[second] - edges[seconds[0]], other, matrix)
        source = (matrix, None)
        _solve_pair(
            source, source, np.arange(size), first, second, problems, solutions, order, buffer
        )


@inlined
def _assemble(first: Floats, cross: Floats, at: int, second: Floats, block: Floats) -> None:
    """Write [[first, C], [C', second]], where C starts at column ``at``."""
    n_first, n_second = len(first), len(second)
    for row in range(n_first):
        out, own, other = block[row], first[row], cross[row, at:]
        for k in range(n_first):
            out[k] = own[k]
        out = out[n_first:]
        for k in range(n_second):
            out[k] = other[k]
    for row in range(n_second):
        out, own, column = block[n_first + row], second[row], np.uint64(at + row)
        for k in range(n_first):
            out[k] = cross[k, column]
        out = out[n_first:]
        for k in range(n_second):
            out[k] = own[k]


@inlined
def pair_index(first: int, second: int, n_classes: int) -> int:
    """Return a pair's place in the order (0, 1), (0, 2), ..., (1, 2), ..."""
    return first * (2 * n_classes - first - 3) // 2 + second - 1


@inlined
def rows_of_pair(first: int, second: int, edges: Indices) -> Indices:
    """Return the rows of two classes, given where each class's rows start."""
    n_first = edges[first + 1] - edges[first]
    rows = np.empty(n_first + edges[second + 1] - edges[second], np.int64)
    for k in range(len(rows)):
        rows[k] = k + (edges[first] if k < n_first else edges[second] - n_first)
    return rows


@inlined
def _make_feasible(state: Floats, n_first: int, nu: float) -> None:
    if nu:
        total = 0.0
        for k in range(len(state)):
            total += state[k, 2] - state[k, 1]
        scale_to(state[:n_first], nu * total / 2)
        scale_to(state[n_first:], -nu * total / 2)
    else:
        balance(state)
    snap(state)


@ir_inlined
def _solve_pair(
    rough: Source,
    exact: Source,
    points: Indices,
    first: int,
    second: int,
    problems: _Problems,
    solutions: _Solutions,
    order: Indices | None,
    buffer: Floats,
) -> None:
    """Solve from the guess among the ``solutions``, and leave the pair's own there."""
    edges, _, weights, diagonal, nu, tol = problems
    coef, scores, results = solutions
    rows, n_first = rows_of_pair(first, second, edges), edges[first + 1] - edges[first]
    size = len(rows)
    against = np.empty(size, np.int64)  # Each member's row in LIBSVM's layout.
    state, signs = np.zeros((size, 3)), np.empty(size)
    has_guess = False
    for k in range(size):
        is_first = k < n_first
        against[k] = second - 1 if is_first else first
        signs[k] = 1.0 if is_first else -1.0
        state[k, 0] = coef[against[k], rows[k]]
        state[k, 2 if is_first else 1] = signs[k] * weights[rows[k]]
        has_guess |= state[k, 0] != 0
    if nu or has_guess:
        _make_feasible(state, n_first, nu)

    targets = np.zeros(size) if nu else signs
    beta, residual, boundary = np.zeros(size), targets.copy(), n_first if nu else size
    gap, intercept, margin, rounds = minimise(
        rough, exact, points, state, beta, residual, 0.0, boundary, tol, buffer
    )
    objective = 0.0
    for k in range(size):
        objective -= beta[k] * (residual[k] + targets[k]) / 2
    if not abs(objective) < np.inf:
        return
    if not is_finished(take(diagonal, rows), state, gap, margin, tol, nu > 0):
        # Block SMO goes on from here.
        for k in range(size):
            coef[against[k], rows[k]] = beta[k]
        return

    # A nu problem becomes the hinge problem whose margins are at -1 and +1.
    for k in range(size if nu else 0):
        for column in range(3):
            state[k, column] /= margin
        residual[k] = signs[k] + residual[k] / margin
    for k in range(size):
        coef[against[k], rows[k]] = state[k, 0]
    result = results[:, pair_index(first, second, len(edges) - 1)]
    result[_IS_SOLVED] = 1.0
    result[_INTERCEPT] = intercept / margin
    result[_GAP] = gap
    result[_OBJECTIVE] = objective
    result[_ROUNDS] = rounds
    if order is not None:
        fitted, own_order = np.empty(size), np.empty(size, np.int64)
        for k in range(size):
            fitted[k] = signs[k] - residual[k] + result[_INTERCEPT]
            own_order[k] = order[rows[k]] - rows[k] + k
        hold_out(rough, points, state, signs, residual, own_order, buffer, fitted)
        for k in range(size):
            scores[against[k], rows[k]] = fitted[k]
