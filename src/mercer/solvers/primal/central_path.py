"""A primal-dual interior point for the tube and the hinge, over the features of row blocks.

At a large C, Newton's steps on a rounded kink are short: wherever no row lies in the kink, the
Hessian has only the penalty. Here every row has some curvature, so Mehrotra's predictor and
corrector take a dozen steps or a few, whatever C and the number of features.

A row has four numbers for each of its kinks, all positive. Beta takes a ``share`` of the kink's
range of gradients and leaves the ``rest``, and the target is ``above`` and ``below`` the score:

    above - below = the error,    share * below = rest * above = the barrier, which falls to 0.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.runtime.monitor import Monitor
from mercer.solvers.conjugate_gradients import Operator
from mercer.solvers.piecewise_losses import PiecewiseLoss
from mercer.solvers.primal.hessian import scores_of, sums_of
from mercer.solvers.primal.newton import Newton
from mercer.solvers.primal.row_blocks import Block

PATH_BYTES_PER_ROW = 128

_MAX_STEPS = 80
# Rougher solves overshoot where rows are few, which cuts the steps short.
_PREDICTOR_FORCING = 0.1
_CORRECTOR_FORCING = 0.02
_SHARE_TO_BOUNDARY = 0.97
# Blocks can only add up their results, so each says which of these step lengths it forbids.
_LENGTHS = np.geomspace(1e-4, 1.05, 1000)


class _PathTarget(NamedTuple):
    """The point of the path that a step heads for."""

    barrier: float
    correction: float
    """The share of the last direction's second-order term to make up for."""


class _PathStep(NamedTuple):
    direction: Floats
    length: float
    complementarity_change: float


def follow_central_path(newton: Newton, loss: PiecewiseLoss, tol: float, monitor: Monitor) -> bool:
    """Move ``newton`` along the path of a loss without a quadratic part. True if within tol."""
    rows = newton.rows
    start = partial(_enter_path, loss, newton.scale.unit)
    complementarity, total_range = rows.sum(start, is_light=True)
    for _ in range(_MAX_STEPS):
        if monitor.limit_reached:
            break
        newton.hessian.forget()
        inverse, max_steps = newton.hessian.prepare()
        solve = partial(_step_towards, newton, loss, inverse, max_steps, monitor)
        predictor = solve(_PathTarget(0.0, 0.0), _PREDICTOR_FORCING)
        centring = (1 + predictor.complementarity_change / complementarity) ** 3
        barrier = centring * complementarity / (2 * total_range)
        step = solve(_PathTarget(barrier, predictor.length), _CORRECTOR_FORCING)
        newton.coef = newton.coef + step.length * step.direction
        complementarity, _ = rows.sum(partial(_move_on, loss, step.length), is_light=True)
        newton.measure()
        monitor.advance(newton.gap)
        is_spent = complementarity < 0.01 * tol * newton.winsorised_objective
        if newton.gap <= tol or is_spent or step.length < _LENGTHS[0]:
            break
    rows.sum(partial(_leave_path, newton.hessian.unwhitened(newton.coef)))
    newton.measure()
    return newton.gap <= tol


def _step_towards(
    newton: Newton,
    loss: PiecewiseLoss,
    inverse: Operator,
    max_steps: float,
    monitor: Monitor,
    goal: _PathTarget,
    forcing: float,
) -> _PathStep:
    """Find Newton's direction to a point of the path, and how far the bounds let it go."""
    gradient = newton.gradient_given(
        newton.rows.sum(partial(_negative_gradient, loss, goal), is_pure=True)
    )
    direction = newton.direction(gradient, inverse, forcing, max_steps, monitor)
    totals = newton.rows.sum(partial(_set_step, loss, goal, newton.hessian.unwhitened(direction)))
    slope, curvature = totals[:2]
    allowed = _LENGTHS[totals[2:] == 0]
    length = min(1.0, _SHARE_TO_BOUNDARY * allowed.max(initial=0.0))
    return _PathStep(direction, length, length * (slope + length * curvature))


def _kinks(loss: PiecewiseLoss, block: Block) -> tuple[Floats, Floats, Floats]:
    """Return beta's lower bounds, then for each kink the range of beta and the score there."""
    lower, upper = loss.bounds(block.targets[0], block.weights)
    if not loss.epsilon:
        return lower, (upper - lower)[None], block.targets
    edges = np.array([[loss.epsilon], [-loss.epsilon]])
    return lower, np.array([-lower, upper]), block.targets + edges


def _enter_path(loss: PiecewiseLoss, barrier: float, block: Block) -> Floats:
    """Put each row on the path, given its score."""
    errors = _kinks(loss, block)[2] - block.scores
    larger = barrier + (np.hypot(errors, 2 * barrier) + np.abs(errors)) / 2
    smaller = barrier / (1 - barrier / larger)
    below = np.where(errors > 0, smaller, larger)
    above = np.where(errors > 0, larger, smaller)
    block.path_point = np.array([barrier / below, barrier / above, below, above])
    block.path_step = np.zeros_like(block.path_point)
    return _move_on(loss, 0.0, block)


def _move_on(loss: PiecewiseLoss, length: float, block: Block) -> Floats:
    """Take the step, and return the complementarity and the total of the ranges."""
    lower, ranges, _ = _kinks(loss, block)
    block.scores = block.scores + length * block.change
    block.path_point = block.path_point + length * block.path_step
    share, rest, below, above = block.path_point
    block.beta = (lower + (ranges * share).sum(axis=0))[None]
    block.curvature = (ranges / (below / share + above / rest)).sum(axis=0)[None]
    return np.array([np.vdot(ranges, share * below + rest * above), ranges.sum()])


def _leave_path(coef: Floats, block: Block) -> float:
    """Free the path's arrays, and clear the steps' rounding from the scores."""
    block.scores = block.path_point = block.path_step = scores_of(block.features.times, coef)
    return 0.0


def _rows_step(goal: _PathTarget, score_change: Floats | float, block: Block) -> Floats:
    """Return the step in the rows' own numbers that goes with this change in their scores."""
    share, rest, below, above = block.path_point
    share_step, rest_step, below_step, above_step = block.path_step
    to_below = (goal.barrier - goal.correction * share_step * below_step) / share - below
    to_above = (goal.barrier - goal.correction * rest_step * above_step) / rest - above
    move = (to_below - to_above - score_change) / (below / share + above / rest)
    return np.array([move, -move, to_below - below / share * move, to_above + above / rest * move])


def _negative_gradient(loss: PiecewiseLoss, goal: _PathTarget, block: Block) -> Floats:
    """Return the rows combined by the beta that a step would reach if the scores stayed."""
    _, ranges, _ = _kinks(loss, block)
    beta = block.beta + (ranges * _rows_step(goal, 0.0, block)[0]).sum(axis=0)
    return sums_of(block.features.transposed_times, beta)


def _set_step(loss: PiecewiseLoss, goal: _PathTarget, direction: Floats, block: Block) -> Floats:
    """Return the complementarity's two coefficients along the step, then the forbidden lengths."""
    _, ranges, _ = _kinks(loss, block)
    block.change = scores_of(block.features.times, direction)
    point = block.path_point
    step = block.path_step = _rows_step(goal, block.change, block)
    slope = np.sum(ranges * (point[:2] * step[2:] + step[:2] * point[2:]))
    curvature = np.sum(ranges * step[:2] * step[2:])
    return np.append([slope, curvature], _LENGTHS * np.max(-step / point) >= 1)
