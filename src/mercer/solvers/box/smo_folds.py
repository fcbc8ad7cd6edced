"""Out-of-fold scores of a hinge model, from fits that start at the full solution."""

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled
from mercer.solvers.box.problem import Iterate
from mercer.solvers.box.smo import STEPS_PER_MEMBER, BlockSMO, padded
from mercer.solvers.box.smo_steps import balance, level, snap, solve_block, subtract_product, survey

N_FOLDS = 5
LARGEST_BLOCK = 1024
# The folds only rank scores for a fit of two numbers, so they stop at this gap.
_FOLD_TOL = 0.2


def held_out_scores(solver: BlockSMO, solved: Iterate, ranks: Floats) -> Floats:
    """Return each row's score from a fit without its fold. The positive class's rows come first."""
    scores, signs = solved.scores, solved.problem.targets
    folds = np.empty(len(scores), np.int64)
    if not deal_folds(solved.state, np.lexsort((ranks, -signs)), folds):
        return scores
    size = min(len(scores), padded(2 * int(np.count_nonzero(solved.beta)) + 64))
    if size <= min(solver.largest_set, LARGEST_BLOCK):
        # Only the support vectors and their neighbours take part.
        distances = np.where(solved.beta == 0, np.abs(scores - signs), -1)
        rows = np.sort(np.argpartition(distances, size - 1)[:size])
        (block, scratch), nearest = solver.form_block(rows, solver.first_dtype), scores[rows]
        start = solved.state[rows], signs[rows], solved.residual[rows]
        score_folds(block, *start, folds[rows], scratch, nearest)
        scores[rows] = nearest
        return scores
    for fold in (np.flatnonzero(folds == index) for index in range(N_FOLDS)):
        point, _ = solver.solve_from(solved.without(fold, solver.first_dtype), _FOLD_TOL)
        scores[fold] = point.scores[fold]
    return scores


@compiled
def deal_folds(state: Floats, order: Indices, folds: Indices) -> bool:
    """Deal out the support vectors in ``order``: without any other row, no score would change.

    The others get fold -1. Returns False if a class has one row, which cannot be held out.
    """
    n_dealt = n_positive = 0
    for row in order:
        folds[row] = n_dealt % N_FOLDS if state[row, 0] else -1
        n_dealt, n_positive = n_dealt + (state[row, 0] != 0), n_positive + (state[row, 2] > 0)
    return 1 < n_positive < len(order) - 1


@compiled
def score_folds(
    block: Floats,
    solved: Floats,
    signs: Floats,
    residual: Floats,
    folds: Indices,
    scratch: Floats,
    scores: Floats,
) -> None:
    """Overwrite the scores of each fold's rows, on a problem whose whole matrix is ``block``."""
    size = len(signs)
    members, changes = np.arange(size), np.empty(size)
    slopes, extremes = np.empty((2, size)), np.empty((2, 2))
    for fold in range(N_FOLDS):
        state, left = solved.copy(), residual.copy()
        for row in range(size):
            if folds[row] == fold:
                state[row, 0] = state[row, 1] = state[row, 2] = 0.0
        balance(state)
        snap(state)
        for row in range(size):
            changes[row] = state[row, 0] - solved[row, 0]
        subtract_product(block, changes, left)
        survey(members, left, state, 0.0, size, np.inf, slopes, extremes)
        limits = 1.0, _FOLD_TOL, STEPS_PER_MEMBER * size
        solve_block(block, members, left, state, 0.0, size, extremes, *limits, scratch, changes)
        subtract_product(block, changes, left)
        survey(members, left, state, 0.0, size, np.inf, slopes, extremes)
        intercept = level(slopes, extremes, size, 0)
        for row in range(size):
            if folds[row] == fold:
                scores[row] = signs[row] - left[row] + intercept
