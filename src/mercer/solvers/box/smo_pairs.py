"""The hinge or nu problems of many small pairs of classes, with no Python between them.

Each pair's whole matrix is put together at the precision of a check. A pair that is large,
slow, or near the limits of rounding is left for ``BlockSMO``, which can say why.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mercer.kernels.gram import Gram
from mercer.runtime.arrays import Floats, Indices, aligned_array
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.monitor import Monitor
from mercer.runtime.simd import lane_count
from mercer.solvers.box.feasibility import balance, scale_to, snap
from mercer.solvers.box.smo import checking_dtype, padded
from mercer.solvers.box.smo_folds import rows_to_hold_out, score_folds
from mercer.solvers.box.smo_whole import LARGEST_BLOCK, is_finished, minimise
from mercer.solvers.folds import dealing_order
from mercer.solvers.report import Report

# A pair that needs more rounds than this is slow enough for the interior point to be considered.
_MOST_ROUNDS = 6
# One class's kernel with the next few is computed in one call, of about this many entries.
_STRIP_ENTRIES = 2**18
_IS_SOLVED, _INTERCEPT, _GAP, _OBJECTIVE, _ROUNDS = range(5)


@dataclass(frozen=True)
class SmallPairs:
    """Pairs run (0, 1), (0, 2), ..., (1, 2), ..., and within each the first class is +1.

    ``coef`` and ``scores`` have LIBSVM's layout: a row for each other class, by the points.
    """

    coef: Floats
    scores: Floats
    """Out of fold, if there were ranks."""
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
    sizes: Indices,
    costs: Floats,
    nu: float,
    tol: float,
    monitor: Monitor,
    coef: Floats,
    ranks: Floats | None,
) -> SmallPairs:
    """Solve from the guess in ``coef``. Points are grouped by class, and ``nu`` is 0 for C-SVC."""
    n_classes, resources, everything = len(sizes), gram.resources, gram.everything
    edges = np.append(0, sizes.cumsum())
    results = np.zeros((5, math.comb(n_classes, 2)))
    scores, order = np.zeros((0, 0)), everything[:0]
    if ranks is not None:
        scores = np.zeros_like(coef)
        order = dealing_order(np.arange(n_classes).repeat(sizes), ranks)
    is_small = (sizes > 0) & (sizes < LARGEST_BLOCK)
    offsets = np.append(0, np.where(is_small, sizes**2, 0).cumsum())
    width = padded(min(LARGEST_BLOCK, 2 * int(sizes.max())))
    working = offsets[-1] + resources.n_threads * (width**2 + 4 * _STRIP_ENTRIES)
    watch = monitor.for_problem(tol)
    watch.n_iter = _MOST_ROUNDS  # A smaller max_iter leaves the pairs to block SMO.
    runs = [everything[start:stop] for start, stop in pairwise(edges.tolist())]

    def fill_own(own: int) -> None:
        out = own_blocks[offsets[own] : offsets[own + 1]].reshape(sizes[own], -1)
        gram.fill(out, runs[own], runs[own])

    def solve_against_later(first: int) -> None:
        buffer = aligned_array(width * (width + 5), dtype)
        second = first + 1
        while second < n_classes and not watch.limit_reached:
            last = second
            while last < n_classes and 0 < sizes[last] <= LARGEST_BLOCK - sizes[first]:
                last += 1
                if sizes[first] * (edges[last] - edges[second]) > _STRIP_ENTRIES:
                    break
            if last > second:
                strip = np.empty((sizes[first], edges[last] - edges[second]), dtype)
                gram.fill(strip, runs[first], everything[edges[second] : edges[last]])
                _solve_run(
                    own_blocks,
                    offsets,
                    strip,
                    buffer,
                    edges,
                    first=first,
                    start=second,
                    stop=last,
                    costs=costs,
                    nu=nu,
                    tol=tol,
                    order=order,
                    coef=coef,
                    scores=scores,
                    results=results,
                )
            second = max(last, second + 1)

    if n_classes > 2 and resources.fits(8 * working, 0.6) and not watch.limit_reached:
        dtype = np.float64 if nu else checking_dtype(gram, costs, tol, monitor)
        own_blocks = np.empty(offsets[-1], dtype)
        run = resources.map if gram.is_thread_safe else map
        list(run(fill_own, is_small.nonzero()[0].tolist()))
        list(run(solve_against_later, is_small[:-1].nonzero()[0].tolist()))
    return SmallPairs(
        coef,
        scores,
        is_solved=results[_IS_SOLVED] > 0,
        intercepts=results[_INTERCEPT],
        gaps=results[_GAP],
        objectives=results[_OBJECTIVE],
        rounds=results[_ROUNDS],
    )


@inlined
def _assemble(first: Floats, cross: Floats, at: int, second: Floats, block: Floats) -> None:
    """Write [[first, C], [C', second]] padded with zeros, where C starts at column ``at``."""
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
    for row in range(len(block)):
        for k in range(len(block), block.shape[1]):
            block[row, k] = 0.0


@inlined
def _solve_pair(
    block: Floats,
    state: Floats,
    signs: Floats,
    n_first: int,
    nu: float,
    tol: float,
    scratch: Floats,
    result: Floats,
) -> Floats:
    """Solve from the guess in ``state``, fill in ``result`` if that succeeds, and give y - K beta.

    A solved nu problem is returned as the hinge problem whose margins are at -1 and +1.
    """
    size = len(state)
    targets = np.zeros(size) if nu else signs
    if nu:
        total = 0.0
        for k in range(size):
            total += state[k, 2] - state[k, 1]
        scale_to(state[:n_first], nu * total / 2)
        scale_to(state[n_first:], -nu * total / 2)
    else:
        balance(state)
    snap(state)
    residual = targets.copy()
    gap, intercept, margin, rounds = minimise(
        block,
        state,
        residual,
        changes=state[:, 0].copy(),
        boundary=n_first if nu else size,
        tol=tol,
        max_rounds=np.int64(_MOST_ROUNDS),
        scratch=scratch,
    )
    objective = 0.0
    for k in range(size):
        objective -= state[k, 0] * (residual[k] + targets[k]) / 2
    result[_OBJECTIVE] = objective
    if not (abs(objective) < np.inf and is_finished(block, state, gap, margin, tol, nu > 0)):
        return residual
    for k in range(size):
        for column in range(3):
            state[k, column] /= margin
        residual[k] = signs[k] - (targets[k] - residual[k]) / margin
    result[_IS_SOLVED] = 1.0
    result[_INTERCEPT] = intercept / margin
    result[_GAP] = gap
    result[_ROUNDS] = rounds
    return residual


@compiled
def _solve_run(
    own_blocks: Floats,
    offsets: Indices,
    strip: Floats,
    buffer: Floats,
    edges: Indices,
    first: int,
    start: int,
    stop: int,
    costs: Floats,
    nu: float,
    tol: float,
    order: Indices,
    coef: Floats,
    scores: Floats,
    results: Floats,
) -> None:
    """Solve class ``first`` against each of ``start:stop``, whose kernel with it is ``strip``."""
    n_classes, n_first, lanes = len(edges) - 1, len(strip), lane_count(buffer)
    own = own_blocks[offsets[first] : offsets[first + 1]].reshape(n_first, n_first)
    for second in range(start, stop):
        n_second = edges[second + 1] - edges[second]
        size = n_first + n_second
        width = -(-size // lanes) * lanes
        scratch = buffer[: 5 * width]
        block = buffer[5 * width : (5 + size) * width].reshape(size, width)
        other = own_blocks[offsets[second] : offsets[second + 1]].reshape(n_second, n_second)
        _assemble(own, strip, edges[second] - edges[start], other, block)

        # Each member's row and column in ``coef``.
        rows, points = np.empty(size, np.int64), np.empty(size, np.int64)
        state, signs = np.empty((size, 3)), np.empty(size)
        for k in range(size):
            is_first = k < n_first
            rows[k] = second - 1 if is_first else first
            points[k] = k + (edges[first] if is_first else edges[second] - n_first)
            signs[k] = 1.0 if is_first else -1.0
            state[k, 0] = coef[rows[k], points[k]]
            state[k, 1] = 0.0 if is_first else -costs[points[k]]
            state[k, 2] = costs[points[k]] if is_first else 0.0

        result = results[:, first * (2 * n_classes - first - 3) // 2 + second - 1]
        residual = _solve_pair(block, state, signs, n_first, nu, tol, scratch, result)
        # Block SMO goes on from an unfinished hinge problem.
        if result[_IS_SOLVED] or (not nu and abs(result[_OBJECTIVE]) < np.inf):
            for k in range(size):
                coef[rows[k], points[k]] = state[k, 0]
        if result[_IS_SOLVED] and len(order):
            fitted, own_order = np.empty(size), np.empty(size, np.int64)
            for k in range(size):
                fitted[k] = signs[k] - residual[k] + result[_INTERCEPT]
                own_order[k] = order[points[k]] - points[k] + k
            held_out = rows_to_hold_out(state, own_order)
            score_folds(block, state, signs, residual, held_out, scratch, fitted)
            for k in range(size):
                scores[rows[k], points[k]] = fitted[k]
