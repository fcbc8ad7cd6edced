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
from mercer.solvers.box.smo import STEPS_PER_MEMBER, checking_dtype, padded
from mercer.solvers.box.smo_folds import (
    LARGEST_BLOCK,
    deal_folds,
    score_folds,
)
from mercer.solvers.box.smo_steps import balance, level, snap, solve_block, subtract_product, survey
from mercer.solvers.report import Report

_MOST_ROUNDS, _FEWEST_STEPS = 6, 4096
_STRIP_ENTRIES = 2**18
# A nu problem whose margin is under this share of the mean cost needs more care.
_NARROW_MARGIN = 1e-5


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
    edges, results = np.append(0, sizes.cumsum()), np.zeros((5, math.comb(n_classes, 2)))
    scores, order = np.zeros((0, 0)), everything[:0]
    if ranks is not None:
        scores, order = np.zeros_like(coef), np.lexsort((ranks, np.arange(n_classes).repeat(sizes)))
    is_small = (sizes > 0) & (sizes < LARGEST_BLOCK)
    offsets = np.append(0, (sizes**2 * is_small).cumsum())
    width = padded(min(LARGEST_BLOCK, 2 * int(sizes.max())))
    working = offsets[-1] + resources.n_threads * (width**2 + 4 * _STRIP_ENTRIES)
    watch = monitor.for_problem(tol)
    watch.n_iter = _MOST_ROUNDS
    runs = [everything[start:stop] for start, stop in pairwise(edges.tolist())]

    def fill_own(own: int) -> None:
        out = own_blocks[offsets[own] : offsets[own + 1]].reshape(sizes[own], -1)
        gram.fill(out, runs[own], runs[own])

    def solve_against_later(first: int) -> None:
        buffer, second = aligned_array(width * (width + 5), dtype), first + 1
        while second < n_classes and not watch.limit_reached:
            last = second
            while last < n_classes and 0 < sizes[last] <= LARGEST_BLOCK - sizes[first]:
                last += 1
                if sizes[first] * (edges[last] - edges[second]) > _STRIP_ENTRIES:
                    break
            if last > second:
                strip = np.empty((sizes[first], edges[last] - edges[second]), dtype)
                gram.fill(strip, runs[first], everything[edges[second] : edges[last]])
                matrices, span = (own_blocks, offsets, strip, buffer), (first, second, last)
                _solve_run(*matrices, edges, *span, costs, nu, tol, order, coef, scores, results)
            second = max(last, second + 1)

    if n_classes > 2 and resources.fits(8 * working, 0.6) and not watch.limit_reached:
        dtype = np.float64 if nu else checking_dtype(gram, costs, tol, monitor)
        own_blocks, run = (
            np.empty(offsets[-1], dtype),
            resources.map if gram.is_thread_safe else map,
        )
        list(run(fill_own, is_small.nonzero()[0].tolist()))
        list(run(solve_against_later, is_small[:-1].nonzero()[0].tolist()))
    return SmallPairs(coef, scores, results[0] > 0, *results[1:])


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
def _fill_to(state: Floats, total: float) -> None:
    """Give one class's coefficients this sum: by scaling a guess, and then by filling bounds."""
    present = 0.0
    for row in range(len(state)):
        present += state[row, 0]
    factor, missing = total / present if present else 0.0, total
    for row in range(len(state)):
        state[row, 0] = min(max(state[row, 0] * factor, state[row, 1]), state[row, 2])
        missing -= state[row, 0]
    for row in range(len(state)):
        moved = min(max(state[row, 0] + missing, state[row, 1]), state[row, 2])
        state[row, 0], missing = moved, missing - (moved - state[row, 0])
        if abs(missing) < 1e-14 * abs(total):
            break


@inlined
def _make_feasible(state: Floats, n_first: int, total: float) -> None:
    """Give each class the sum ``total``, or if that is 0 just make the two sums cancel."""
    if total:
        _fill_to(state[:n_first], total)
        _fill_to(state[n_first:], -total)
    else:
        for k in range(len(state)):
            state[k, 0] = min(max(state[k, 0], state[k, 1]), state[k, 2])
        balance(state)
    snap(state)


@inlined
def _minimise(
    block: Floats, state: Floats, residual: Floats, boundary: int, tol: float, scratch: Floats
) -> tuple[float, float, float, int]:
    """Take ``residual`` from the targets to the end. Return gap, intercept, margin and rounds."""
    size, rounds, margin = len(state), 0, 1.0
    members, slopes, extremes = np.arange(size), np.empty((2, size)), np.empty((2, 2))
    changes = state[:, 0].copy()
    while True:
        subtract_product(block, changes, residual)
        gap = survey(members, residual, state, 0.0, boundary, np.inf, slopes, extremes)[2]
        intercept = level(slopes, extremes, boundary, 0)
        if boundary < size:
            margin = (level(slopes, extremes, boundary, 1) - intercept) / 2
            intercept += margin
        aim = _aim(tol, margin)
        if not gap > aim or rounds == _MOST_ROUNDS:
            return max(gap, 0.0), intercept, margin, rounds
        limits = gap, max(aim, gap * 1e-6) / 1.2, max(_FEWEST_STEPS, STEPS_PER_MEMBER * size)
        solve_block(
            block, members, residual, state, 0.0, boundary, extremes, *limits, scratch, changes
        )
        rounds += 1


@inlined
def _aim(tol: float, margin: float) -> float:
    """A nu problem's scores will be divided by its margin, so a narrow one needs a smaller gap."""
    return tol * min(1.0, 10 * margin)


@inlined
def _objective_and_rounding(
    block: Floats, state: Floats, targets: Floats, residual: Floats
) -> tuple[float, float]:
    objective = squares = largest = 0.0
    for k in range(len(state)):
        objective -= state[k, 0] * (residual[k] + targets[k]) / 2
        squares += abs(block[k, k]) * state[k, 0] ** 2
        largest = max(largest, abs(block[k, k]))
    return objective, 1e-14 * (math.sqrt(largest * squares) + 1)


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
        scratch, block = (
            buffer[: 5 * width],
            buffer[5 * width : (5 + size) * width].reshape(size, width),
        )
        other = own_blocks[offsets[second] : offsets[second + 1]].reshape(n_second, n_second)
        _assemble(own, strip, edges[second] - edges[start], other, block)

        # Each member's row and column in ``coef``.
        rows, points = np.empty(size, np.int64), np.empty(size, np.int64)
        state, signs, targets, total = np.empty((size, 3)), np.empty(size), np.zeros(size), 0.0
        for k in range(size):
            is_first = k < n_first
            rows[k] = second - 1 if is_first else first
            points[k] = k + (edges[first] if is_first else edges[second] - n_first)
            signs[k], cost = 2.0 * is_first - 1, costs[points[k]]
            state[k, 1], state[k, 2] = min(signs[k] * cost, 0.0), max(signs[k] * cost, 0.0)
            state[k, 0], targets[k], total = (
                coef[rows[k], points[k]],
                signs[k] * (not nu),
                total + cost,
            )
        _make_feasible(state, n_first, nu * total / 2)
        residual, boundary = targets.copy(), n_first if nu else size
        gap, intercept, margin, rounds = _minimise(block, state, residual, boundary, tol, scratch)
        objective, rounding = _objective_and_rounding(block, state, targets, residual)
        is_solved = max(gap, rounding) <= _aim(tol, margin)
        is_usable = not nu or (is_solved and margin > max(gap, _NARROW_MARGIN * total / size))
        if not (is_usable and abs(objective) < np.inf):
            continue

        fitted, folds, dealt = np.empty(size), np.empty(size, np.int64), np.empty(size, np.int64)
        for k in range(size):
            for column in range(3):
                state[k, column] /= margin
            coef[rows[k], points[k]] = state[k, 0]
            fitted[k] = (targets[k] - residual[k] + intercept) / margin
            residual[k] = signs[k] - fitted[k] + intercept / margin
        pair = first * (2 * n_classes - first - 3) // 2 + second - 1
        for field, value in enumerate(
            (1.0 * is_solved, intercept / margin, gap, objective, 1.0 * rounds)
        ):
            results[field, pair] = value
        if is_solved and len(order):
            for k in range(size):
                dealt[k] = order[points[k]] - points[k] + k
            if deal_folds(state, dealt, folds):
                score_folds(block, state, signs, residual, folds, scratch, fitted)
            for k in range(size):
                scores[rows[k], points[k]] = fitted[k]
