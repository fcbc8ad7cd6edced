"""Solves a linear or Nystrom model: chooses the method, and returns plain coefficients."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from mercer.kernels.design import Design, LinearDesign
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.solvers.coordinate_descent import CoordinateDescent
from mercer.solvers.losses import Loss, MarginLoss
from mercer.solvers.newton import Newton
from mercer.solvers.report import Report, Solution
from mercer.solvers.row_blocks import RowBlocks

_MOST_PASSES, _PASSES_IF_NARROW = 300, 25
_WIDEST_FOR_NEWTON = 600


@dataclass(frozen=True)
class PrimalProblem:
    """Minimise strength/2 |w|^2 + sum weights * loss, over these rows of a design."""

    design: Design
    rows: Indices
    targets: Floats
    weights: Floats
    loss: Loss
    strength: float = 1.0
    intercept_penalty: float | None = 0.0
    """0 leaves the intercept free, and None holds it at 0."""


@dataclass(frozen=True)
class PrimalSolution(Solution):
    """Coefficients of the features, or of the centres' kernels."""

    beta: Floats
    """The dual point, with a column for each of the problem's rows."""


def _offsets(problem: PrimalProblem) -> Floats:
    """Centre a regression's targets, so that a shift of y changes only the intercept."""
    loss, targets = problem.loss, problem.targets
    is_tube = isinstance(loss, MarginLoss) and not loss.is_hinge
    if problem.intercept_penalty != 0 or not (is_tube or loss.is_quadratic):
        return np.zeros(len(targets))
    if isinstance(loss, MarginLoss) and np.ptp(targets) <= 2 * loss.epsilon:
        return (targets.min(axis=1) + targets.max(axis=1)) / 2  # This constant is the optimum.
    origin = targets[:, 0]
    return origin + (targets - origin[:, None]) @ problem.weights / problem.weights.sum()


def _descent_passes(problem: PrimalProblem) -> int:
    """Return how many passes coordinate descent gets before Newton's method takes over."""
    design = problem.design
    if design.width > (_WIDEST_FOR_NEWTON if design.is_sparse else max(200, len(problem.rows) / 2)):
        return _MOST_PASSES
    # Rare columns put many small kinks in Newton's way, and a few passes settle most of them.
    return _PASSES_IF_NARROW if design.is_sparse and problem.loss.has_kinks else 0


def solve_primal(
    problem: PrimalProblem,
    tol: float,
    monitor: Monitor,
    resources: Resources,
    guess: Solution | None = None,
) -> PrimalSolution:
    """Return a solution whose gap is within ``tol``, or whose report says why not."""
    design, loss, monitor = problem.design, problem.loss, monitor.for_problem(tol)
    offsets = _offsets(problem)
    targets = problem.targets - offsets[:, None] if offsets.any() else problem.targets
    with resources.borrowed():
        rows = RowBlocks(design, problem.rows, targets, problem.weights, resources)
        newton, method = Newton(rows, loss, problem.strength, problem.intercept_penalty), "newton"
        is_hinge = isinstance(loss, MarginLoss) and loss.is_hinge
        if is_hinge and problem.intercept_penalty == 0 and not np.ptp(targets):
            newton.coef[0, -1] = targets[0, 0]  # With one class, this constant is the optimum.
        newton.move_to(newton.coef)
        if guess is not None:
            objective = newton.objective
            newton.move_to(_whitened(design, guess.coef, guess.intercept - offsets))
            if newton.objective > objective:
                newton.move_to(0 * newton.coef)
        passes = _descent_passes(problem) if newton.gap > tol else 0
        if passes and isinstance(loss, MarginLoss) and isinstance(design, LinearDesign):
            X = design.load(problem.rows)
            descent = CoordinateDescent(
                X, targets[0], problem.weights, loss, problem.intercept_penalty
            )
            if _descend(descent, newton, loss, tol, passes, monitor):
                method = "coordinate_descent"
        reason = newton.minimise(tol, monitor)

    coef = newton.hessian.unwhitened(newton.coef)
    coef, intercept = np.ascontiguousarray(coef[:, :-1]), coef[:, -1] + offsets
    if design.centre is not None:
        intercept -= coef @ design.centre
    report = Report(
        not reason, newton.gap, newton.objective, method, monitor.n_iter, monitor.seconds, reason
    )
    return PrimalSolution(coef, intercept, report, np.hstack([block.beta for block in rows.blocks]))


def _whitened(design: Design, coef: Floats, intercept: Floats) -> Floats:
    if design.centre is not None:
        intercept = intercept + coef @ design.centre
    if design.whitening is not None:
        coef = solve_triangular(design.whitening, coef.T).T
    return np.column_stack([coef, intercept])


def _descend(
    descent: CoordinateDescent,
    newton: Newton,
    loss: MarginLoss,
    tol: float,
    most_passes: int,
    monitor: Monitor,
) -> bool:
    """Leave ``newton`` at the point that coordinate descent reaches. True if that is optimal."""
    violation = loss.unit * min(0.3, math.sqrt(tol))
    while descent.n_passes < most_passes and not monitor.limit_reached:
        descent.descend(violation, most_passes, monitor)
        newton.move_to(descent.coef[None], descent.beta[None])
        if newton.duality_gap <= tol:
            newton.gap = max(0.0, newton.duality_gap)
            return True
        shortfall = tol / newton.duality_gap
        violation *= min(
            0.5, max(0.01, 0.5 * (math.sqrt(shortfall) if loss.is_squared else shortfall))
        )
        descent.n_passes += 1
    if loss.has_kinks:
        loss.width = 0.1 * loss.unit
        for block in newton.rows.blocks:
            block.centre = block.beta.copy()
    newton.move_to(descent.coef[None])
    return False
