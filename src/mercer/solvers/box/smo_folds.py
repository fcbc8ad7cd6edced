"""Out-of-fold scores of a hinge model, from fits that start at the full solution.

Only support vectors are held out: without any other row, no score would change.
"""

import numpy as np

from mercer.kernels.grams.source import Source
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.late_calls import late
from mercer.solvers.box.compiled_smo import minimise, new_buffer, take
from mercer.solvers.box.feasibility import balance, snap
from mercer.solvers.box.problem import Iterate
from mercer.solvers.box.smo import BlockSMO
from mercer.solvers.folds import N_FOLDS, fold_rows, stratified_order

# The folds only rank scores for a fit of two numbers, so they stop at this gap.
_FOLD_TOL = 0.2
# Folds with more rows than this are worth all the threads, and so Python's rounds.
_MAX_BLOCK_ROWS = 1024
_SPARE_ROWS = 96

_fold_rows = inlined(fold_rows)


def held_out_scores(solver: BlockSMO, solved: Iterate, ranks: Floats) -> Floats:
    """Return each row's score from a fit without its fold. The positive class's rows come first."""
    scores, signs = solved.scores, solved.problem.targets
    order = _rows_to_hold_out(solved.state, stratified_order(-signs, ranks))
    if not len(order):
        return scores
    rows = _near_rows(solved.state, signs, scores)
    if len(rows) > min(solver.max_set, _MAX_BLOCK_ROWS):
        for fold in range(N_FOLDS):
            rows = fold_rows(fold, order, N_FOLDS)
            point, _ = solver.solve_from(solved.without(rows, solver.first_dtype), _FOLD_TOL)
            scores[rows] = point.scores[rows]
        return scores
    block, _ = solver.form_block(rows, solver.first_dtype)
    places = np.zeros(len(scores), np.int64)
    places[rows] = np.arange(len(rows))
    buffer = new_buffer(solver.first_dtype)
    _score_folds(
        (block, None), places, rows, solved.state, signs, solved.residual, order, buffer, scores
    )
    return scores


@compiled
def _hold_out(
    source: Source,
    points: Indices,
    solved: Floats,
    signs: Floats,
    residual: Floats,
    order: Indices,
    buffer: Floats,
    scores: Floats,
) -> None:
    """Turn the solution's ``scores`` into held-out ones, given all the rows in stratified order."""
    order = _rows_to_hold_out(solved, order)
    rows = _near_rows(solved, signs, scores)
    _score_folds(source, points, rows, solved, signs, residual, order, buffer, scores)


hold_out = late(_hold_out)


@compiled
def _rows_to_hold_out(state: Floats, order: Indices) -> Indices:
    """Return the support vectors in this order; none if a class has fewer rows than folds."""
    kept = np.empty(len(order), np.int64)
    n_kept = n_positive = 0
    for row in order:
        if state[row, 2] > 0:
            n_positive += 1
        if state[row, 0] != 0:
            kept[n_kept] = row
            n_kept += 1
    can_hold_out = N_FOLDS <= n_positive <= len(order) - N_FOLDS
    return kept[: n_kept if can_hold_out else 0]


@compiled
def _near_rows(state: Floats, signs: Floats, scores: Floats) -> Indices:
    """Return the support vectors, and up to about as many other rows that are nearest a margin."""
    distances = np.empty(len(state))
    wanted = _SPARE_ROWS
    near, far = -1.0, 0.0
    for row in range(len(state)):
        distances[row] = -1.0 if state[row, 0] else abs(scores[row] - signs[row])
        wanted += 2 if state[row, 0] else 0
        far = max(far, 2 * distances[row])
    # Bisection compiles far sooner than a partition.
    for _ in range(40):
        middle, count = (near + far) / 2, 0
        for distance in distances:
            count += 1 if distance <= middle else 0
        if count > wanted:
            far = middle
        else:
            near = middle
    rows, count = np.empty(len(state), np.int64), 0
    for row in range(len(state)):
        if distances[row] <= near or len(state) <= wanted:
            rows[count] = row
            count += 1
    return rows[:count]


@compiled
def _score_folds(
    source: Source,
    points: Indices,
    rows: Indices,
    solved: Floats,
    signs: Floats,
    residual: Floats,
    order: Indices,
    buffer: Floats,
    scores: Floats,
) -> None:
    """Overwrite the scores of the rows in ``order``, from fits in which only ``rows`` take part."""
    size, points = len(rows), take(points, rows)
    state, checked = np.empty((size, 3)), np.empty(size)
    for fold in range(min(N_FOLDS, len(order))):
        is_held_out = np.zeros(len(signs), np.bool_)
        for row in _fold_rows(fold, order, N_FOLDS):
            is_held_out[row] = True
        for k, row in enumerate(rows):
            checked[k] = solved[row, 0]
            for column in range(3):
                state[k, column] = 0.0 if is_held_out[row] else solved[row, column]
        balance(state)
        snap(state)
        left = take(residual, rows)
        intercept = minimise(
            source, source, points, state, checked, left, 0.0, size, _FOLD_TOL, buffer
        )[1]
        for k, row in enumerate(rows):
            if is_held_out[row]:
                scores[row] = signs[row] - left[k] + intercept
