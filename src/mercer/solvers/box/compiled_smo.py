"""Block SMO with no Python between its rounds, for fits that are made of many small problems.

It takes the steps of ``BlockSMO`` and stops by the same rules, on one thread. It gives up early on
a problem that needs that class's other remedies.
"""

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels.grams.source import Source, fill, product
from mercer.runtime.arrays import Floats, Indices, aligned_array
from mercer.runtime.jit import compiled, inlined, ir_inlined
from mercer.runtime.late_calls import late
from mercer.runtime.simd import MAX_LANES, lane_count
from mercer.solvers.box import stopping
from mercer.solvers.box.smo_steps import (
    keep_moved,
    multiplier,
    scan_gradients,
    select_working_set,
    solve_block,
)

# The working set grows within these sizes, to this many times its free variables. It is smaller
# than BlockSMO's, and a round goes further, since rounds cost no Python here.
_MIN_SET = 128
MAX_SET = 512
_SET_PER_FREE = 2.5
# A round ends when the gap within its set is this share of the whole gap,
_ROUND_REDUCTION = 0.05
# or this one, if the set has every active row.
_WHOLE_ROUND_REDUCTION = 1e-4
# Rounds stop a little under the tolerance, so that rounding does not call for another check.
_OVERSHOOT = 0.85
# A row stays active while it is within this many gaps of being in a violating pair.
_SHRINKING_MARGIN = 0.05
# A problem that needs more rounds, or the steps of more rounds on all its rows, or more checks,
# is slow enough for the interior point to be considered.
MAX_ROUNDS = 100
_MAX_WHOLE_ROUNDS = 6
_MAX_CHECKS = 8

_select_working_set = late(select_working_set)
_solve_block = late(solve_block)
_scan_gradients = late(scan_gradients)
_max_round_steps = inlined(stopping.max_round_steps)
_nu_tol = inlined(stopping.nu_tol)
_rounding_of = inlined(stopping.rounding_of)
_min_margin = inlined(stopping.min_margin)


def new_buffer(dtype: DTypeLike) -> Floats:
    """Return one thread's space for working sets, in the precision of the rounds."""
    return aligned_array(MAX_SET * (MAX_SET + 5), dtype)


@inlined
def take(values: Indices, places: Indices) -> Indices:
    """As ``values[places]``, which is slower to compile and to run."""
    taken = np.empty(len(places), values.dtype)
    for k in range(len(places)):
        taken[k] = values[np.uint64(places[k])]
    return taken


@inlined
def _subtract_moves(
    source: Source, points: Indices, state: Floats, earlier: Floats, residual: Floats
) -> None:
    """Turn the residual of the coefficients ``earlier`` into that of ``state``, on all rows."""
    columns, changes, n_moved = np.empty(len(state), np.int64), np.empty(len(state)), 0
    for k in range(len(state)):
        if state[k, 0] != earlier[k]:
            columns[n_moved] = points[k]
            changes[n_moved] = state[k, 0] - earlier[k]
            n_moved += 1
    if n_moved:
        _subtract(residual, product(source, changes[:n_moved], points, columns[:n_moved]))


@inlined
def _subtract(residual: Floats, update: Floats) -> None:
    for k in range(len(residual)):
        residual[k] -= update[k]


@inlined
def _carry_at_most(max_count: int, members: Indices, changes: Floats, is_carried: Indices) -> None:
    """Keep the marks of the free variables that moved far: they are likeliest to move again."""
    total = 0.0
    for change in changes:
        total += abs(change)
    for k in range(len(members)):
        if max_count == 0 or abs(changes[k]) * len(changes) < total / 2:
            is_carried[members[k]] = 0
        max_count -= is_carried[members[k]]


@ir_inlined
def _descend(
    source: Source,
    points: Indices,
    state: Floats,
    residual: Floats,
    epsilon: float,
    boundary: int,
    gap_tol: float,
    max_rounds: int,
    max_steps: int,
    buffer: Floats,
) -> tuple[int, int]:
    """Run rounds until the rows still active are within ``gap_tol``, and count rounds and steps.

    ``residual`` is used up.
    """
    n_rows, lanes = len(state), lane_count(buffer)
    active, is_carried = np.arange(n_rows), np.zeros(n_rows, np.int64)
    gradients, extremes = np.empty((2, n_rows)), np.empty((2, 2))
    size = _MIN_SET
    rounds = steps = 0
    while rounds < max_rounds and steps < max_steps:
        cut, n_active, gap = _scan_gradients(
            active, residual, state, epsilon, boundary, _SHRINKING_MARGIN, gradients, extremes
        )
        active, residual = active[:n_active], residual[:n_active]
        if not gap > gap_tol:
            break
        places = np.empty(size, np.int64)
        size = _select_working_set(active, cut, gradients, extremes, places, is_carried)
        places = places[:size]
        members, changes = take(active, places), np.empty(size)
        width = -(-size // lanes) * lanes
        columns = np.full(width, points[members[0]])
        for k in range(size):
            columns[k] = points[members[k]]
        block = buffer[5 * width : (5 + size) * width].reshape(size, width)
        fill(source, block, columns[:size], columns)
        reduction = _WHOLE_ROUND_REDUCTION if size == n_active else _ROUND_REDUCTION
        steps += _solve_block(
            block,
            members,
            take(residual, places),
            state,
            epsilon,
            boundary,
            extremes,
            gap,
            max(_OVERSHOOT * gap_tol, gap * reduction),
            _max_round_steps(size),
            buffer[: 5 * width],
            changes,
        )
        n_moved, n_free = keep_moved(members, changes, state, is_carried)
        if not n_moved:
            break
        rounds += 1
        members, changes = members[:n_moved], changes[:n_moved]
        _subtract(residual, product(source, changes, take(points, active), take(points, members)))
        wanted = int(_SET_PER_FREE * n_free)
        size = min(max(_MIN_SET, -(-wanted // MAX_LANES) * MAX_LANES), MAX_SET)
        if n_free > size // 2:
            _carry_at_most(size // 2, members, changes, is_carried)
    return rounds, steps


@compiled
def _minimise(
    rough: Source,
    exact: Source,
    points: Indices,
    state: Floats,
    checked: Floats,
    residual: Floats,
    epsilon: float,
    boundary: int,
    tol: float,
    buffer: Floats,
) -> tuple[float, float, float, int]:
    """Solve in place, and return the gap, the intercept, the margin and the number of rounds.

    Rounds read ``rough`` and checks ``exact``, each at the variables' ``points``. ``residual`` is
    y - K ``checked``, and both end at the solution. The margin is 1 unless there are two groups.
    """
    size = len(state)
    everything, gradients, extremes = np.arange(size), np.empty((2, size)), np.empty((2, 2))
    rounds_left, steps_left = MAX_ROUNDS, _MAX_WHOLE_ROUNDS * _max_round_steps(size)
    gap = intercept = 0.0
    margin = 1.0
    gap_tol = tol
    for _ in range(_MAX_CHECKS):
        estimate = residual.copy()
        _subtract_moves(rough, points, state, checked, estimate)
        rounds, steps = _descend(
            rough,
            points,
            state,
            estimate,
            epsilon,
            boundary,
            _OVERSHOOT * gap_tol,
            rounds_left,
            steps_left,
            buffer,
        )
        rounds_left -= rounds
        steps_left -= steps
        _subtract_moves(exact, points, state, checked, residual)
        for k in range(size):
            checked[k] = state[k, 0]
        gap = _scan_gradients(
            everything, residual, state, epsilon, boundary, np.inf, gradients, extremes
        )[2]
        intercept = multiplier(gradients, extremes, boundary, 0)
        if boundary < size:
            margin = (multiplier(gradients, extremes, boundary, 1) - intercept) / 2
            intercept += margin
        if not gap > _nu_tol(tol, margin) or rounds_left <= 0 or steps_left <= 0:
            break
        # The margin moves as the gap falls, so it is looked at again on the way.
        gap_tol = min(tol, max(_nu_tol(tol, margin), gap / 100))
    return max(gap, 0.0), intercept, margin, MAX_ROUNDS - rounds_left


minimise = late(_minimise)


@inlined
def is_finished(
    diagonal: Floats, state: Floats, gap: float, margin: float, tol: float, is_nu: bool
) -> bool:
    """Say whether ``BlockSMO`` would end a hinge or nu problem here too, and with no complaint."""
    largest_entry = weighted_squares = trace = total_weight = 0.0
    for k in range(len(state)):
        entry = abs(diagonal[k])
        largest_entry = max(largest_entry, entry)
        weighted_squares += entry * state[k, 0] ** 2
        trace += entry
        total_weight += state[k, 2] - state[k, 1]
    rounding = _rounding_of(largest_entry, weighted_squares, 0.0 if is_nu else 1.0)
    threshold = _min_margin(total_weight / len(state), trace / len(state), rounding)
    if is_nu and not margin > max(gap, threshold):
        return False
    gap_tol = _nu_tol(tol, margin)
    return gap <= gap_tol and rounding <= gap_tol
