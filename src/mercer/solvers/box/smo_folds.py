"""Out-of-fold scores of a hinge model, from fits that start at the full solution.

Only support vectors are dealt into folds: without any other row, no score would change.
"""

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined
from mercer.solvers.box.feasibility import balance, snap
from mercer.solvers.box.problem import Iterate
from mercer.solvers.box.smo import BlockSMO, padded
from mercer.solvers.box.smo_whole import LARGEST_BLOCK, minimise
from mercer.solvers.folds import N_FOLDS, dealing_order, dealt_to

# The folds only rank scores for a fit of two numbers, so they stop at this gap.
_FOLD_TOL = 0.2

_dealt_to = inlined(dealt_to)


def held_out_scores(solver: BlockSMO, solved: Iterate, ranks: Floats) -> Floats:
    """Return each row's score from a fit without its fold. The positive class's rows come first."""
    scores, signs = solved.scores, solved.problem.targets
    order = rows_to_hold_out(solved.state, dealing_order(-signs, ranks))
    if not len(order):
        return scores
    size = min(len(scores), padded(2 * len(order) + 64))
    if size > min(solver.largest_set, LARGEST_BLOCK):
        for fold in range(N_FOLDS):
            rows = dealt_to(fold, order, N_FOLDS)
            point, _ = solver.solve_from(solved.without(rows, solver.first_dtype), _FOLD_TOL)
            scores[rows] = point.scores[rows]
        return scores
    # Only the support vectors and their neighbours take part.
    distances = np.where(solved.beta == 0, np.abs(scores - signs), -1)
    rows = np.sort(np.argpartition(distances, size - 1)[:size])
    block, scratch = solver.form_block(rows, solver.first_dtype)
    near_scores = scores[rows]
    score_folds(
        block,
        solved=solved.state[rows],
        signs=signs[rows],
        residual=solved.residual[rows],
        order=rows.searchsorted(order),
        scratch=scratch,
        scores=near_scores,
    )
    scores[rows] = near_scores
    return scores


@compiled
def rows_to_hold_out(state: Floats, order: Indices) -> Indices:
    """Return the support vectors in this order; none if a class has only one row."""
    kept = np.empty(len(order), np.int64)
    n_kept = n_positive = 0
    for row in order:
        if state[row, 2] > 0:
            n_positive += 1
        if state[row, 0] != 0:
            kept[n_kept] = row
            n_kept += 1
    can_hold_out = 1 < n_positive < len(order) - 1
    return kept[: n_kept if can_hold_out else 0]


@compiled
def score_folds(
    block: Floats,
    solved: Floats,
    signs: Floats,
    residual: Floats,
    order: Indices,
    scratch: Floats,
    scores: Floats,
) -> None:
    """Overwrite the scores of the rows in ``order``, where the whole matrix is ``block``."""
    size = len(signs)
    changes = np.empty(size)
    for fold in range(min(N_FOLDS, len(order))):
        held_out = _dealt_to(fold, order, N_FOLDS)
        state, fold_residual = solved.copy(), residual.copy()
        for row in held_out:
            state[row, 0] = state[row, 1] = state[row, 2] = 0.0
        balance(state)
        snap(state)
        for row in range(size):
            changes[row] = state[row, 0] - solved[row, 0]
        intercept = minimise(
            block,
            state,
            fold_residual,
            changes,
            boundary=size,
            tol=_FOLD_TOL,
            max_rounds=np.int64(1),
            scratch=scratch,
        )[1]
        for row in held_out:
            scores[row] = signs[row] - fold_residual[row] + intercept
