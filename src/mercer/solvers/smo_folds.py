"""Out-of-fold scores of a hinge model, from fits that start at the full solution."""

import math

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.solvers import smo_steps
from mercer.solvers.box_problem import Iterate, set_sum
from mercer.solvers.smo import STEPS_PER_MEMBER, BlockSMO, padded

# The folds only rank scores for a fit of two numbers, so they stop at this gap.
_FOLD_TOL = 0.2
_LARGEST_BLOCK = 1024


def held_out_scores(solver: BlockSMO, solved: Iterate, folds: list[Indices]) -> Floats:
    """Return the solution's scores, but with each fold of support vectors scored without it."""
    scores = solved.scores
    size = min(len(scores), padded(2 * int(np.count_nonzero(solved.beta)) + 64))
    if size <= min(solver.largest_set, _LARGEST_BLOCK):
        distances = np.where(solved.beta == 0, np.abs(scores - solved.problem.targets), -1)
        nearest = np.sort(np.argpartition(distances, size - 1)[:size])
        _score_in_one_block(solver, solved, nearest, folds, scores)
        return scores
    for fold in folds:
        point, _ = solver.solve_from(solved.without(fold, solver.first_dtype), _FOLD_TOL)
        scores[fold] = point.scores[fold]
    return scores


def _score_in_one_block(
    solver: BlockSMO, solved: Iterate, rows: Indices, folds: list[Indices], scores: Floats
) -> None:
    """Let only these rows, the support vectors and their neighbours, take part in the folds."""
    size, (block, scratch) = len(rows), solver.form_block(rows, solver.first_dtype)
    whole, residual, members = solved.state[rows], solved.residual[rows], np.arange(size)
    extremes, slopes, changes = np.empty((2, 2)), np.empty((2, size)), np.empty(size)

    def residual_at(state: Floats) -> Floats:
        return residual - block[:, :size] @ (state[:, 0] - whole[:, 0]).astype(block.dtype)

    for fold in folds:
        state, held_out = whole.copy(), rows.searchsorted(fold)
        state[held_out] = 0
        set_sum(state, 0.0, residual)
        point = members, residual_at(state), state, 0.0, size, solved.extremes
        smo_steps.solve_block(
            block, *point, 1.0, _FOLD_TOL, STEPS_PER_MEMBER * size, scratch, changes
        )
        remainder = residual_at(state)
        smo_steps.survey(members, remainder, state, 0.0, size, math.inf, slopes, extremes)
        ends = extremes[0][np.isfinite(extremes[0])]
        intercept = ends.sum() / max(1, len(ends))
        scores[fold] = solved.problem.targets[fold] - remainder[held_out] + intercept
