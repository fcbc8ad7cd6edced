"""Solves a linear or Nystrom model: chooses the method, and returns plain coefficients."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from mercer.kernels.design import Design, LinearDesign
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.cluster import is_distributed
from mercer.runtime.moments import moments, weighted_means
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.solvers.losses import Loss, MarginLoss
from mercer.solvers.primal.cluster_blocks import ClusterBlocks
from mercer.solvers.primal.coordinate_descent import CoordinateDescent
from mercer.solvers.primal.linear_dual import LinearDual
from mercer.solvers.primal.newton import Newton
from mercer.solvers.primal.row_blocks import RowBlocks
from mercer.solvers.report import Report, Solution

_FEW_PASSES, _SOME_PASSES, _MANY_PASSES = 25, 60, 1000
_WIDEST_SPARSE, _WIDEST_DENSE = 600, 200
_TINY_WORK = 3e5
_MOST_DUAL_ROWS, _NEWTON_TRIAL_STEPS = 20_000, 200


@dataclass(frozen=True)
class PrimalProblem:
    """Minimise strength/2 |w|^2 + sum weights * loss, over the rows of a design."""

    design: Design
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
    """The dual point, with a column for each row that has weight. Empty on a cluster."""


def _offsets(problem: PrimalProblem) -> Floats:
    """Centre a regression's targets, so that a shift of y changes only the intercept."""
    loss, targets = problem.loss, problem.targets
    is_tube = isinstance(loss, MarginLoss) and not loss.is_hinge
    if problem.intercept_penalty != 0 or not (is_tube or loss.is_quadratic):
        return np.zeros(len(targets))
    if not isinstance(loss, MarginLoss):
        return weighted_means(targets, problem.weights)
    _, mean, _, low, high = moments(targets[0], problem.weights)
    # If the tube holds all the data, the middle is the optimum.
    return np.array([(low + high) / 2 if high - low <= 2 * loss.epsilon else mean])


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
        is_local = not is_distributed(targets)
        rows = (RowBlocks if is_local else ClusterBlocks)(
            design, targets, problem.weights, resources
        )
        newton, method = Newton(rows, loss, problem.strength, problem.intercept_penalty), "newton"
        is_hinge = isinstance(loss, MarginLoss) and loss.is_hinge
        if is_hinge and problem.intercept_penalty == 0:
            # With one class, its label is the optimum.
            newton.coef[0, -1] = np.trunc(weighted_means(targets, problem.weights)[0])
        newton.move_to(newton.coef)
        if guess is not None:
            objective = newton.objective
            newton.move_to(_whitened(design, guess.coef, guess.intercept - offsets))
            if newton.objective > objective:
                newton.move_to(0 * newton.coef)
            elif isinstance(loss, MarginLoss) and loss.has_kinks:
                loss.width /= 25  # A wide rounding of the kink would lead away from a good guess.
                newton.move_to(newton.coef)
        is_open = is_local and newton.gap > tol
        if is_open and isinstance(loss, MarginLoss) and isinstance(design, LinearDesign):
            method = _try_dual_methods(problem, design, loss, newton, tol, monitor)
        reason = newton.minimise(tol, monitor)

    coef = newton.hessian.unwhitened(newton.coef)
    coef, intercept = np.ascontiguousarray(coef[:, :-1]), coef[:, -1] + offsets
    if design.centre is not None:
        intercept -= coef @ design.centre
    report = Report(
        not reason, newton.gap, newton.objective, method, monitor.n_iter, monitor.seconds, reason
    )
    return PrimalSolution(
        coef, intercept, report, rows.gathered("beta") if is_local else coef[:, :0]
    )


def _whitened(design: Design, coef: Floats, intercept: Floats) -> Floats:
    if design.centre is not None:
        intercept = intercept + coef @ design.centre
    if design.whitening is not None:
        coef = solve_triangular(design.whitening, coef.T).T
    return np.column_stack([coef, intercept])


def _try_dual_methods(
    problem: PrimalProblem,
    design: LinearDesign,
    loss: MarginLoss,
    newton: Newton,
    tol: float,
    monitor: Monitor,
) -> str:
    """Leave ``newton`` at the optimum if another method finds it sooner, and name the method."""
    blocks = newton.rows
    n_rows, width, is_small = blocks.shape[1], design.width, blocks.shape[1] <= _MOST_DUAL_ROWS
    is_wide = width > (_WIDEST_SPARSE if design.is_sparse else max(_WIDEST_DENSE, n_rows / 20))

    def terms() -> tuple[Rows, Floats, Floats, MarginLoss, float | None]:
        X, targets = design.load(blocks.gathered("rows")), blocks.gathered("targets")[0]
        return X, targets, blocks.gathered("weights"), loss, problem.intercept_penalty

    # On narrow sparse rows, rare columns put many small kinks in Newton's way; a few passes help.
    passes = _FEW_PASSES * (design.is_sparse and loss.has_kinks)
    if is_wide:
        passes = _SOME_PASSES if is_small and n_rows < 2 * width else _MANY_PASSES
    # On a few sparse rows, many passes cost less than Newton's method spends in Python.
    affordable = int(_TINY_WORK / (n_rows * (design.entries_per_row + 10)))
    if passes := max(passes, affordable * (design.is_sparse and affordable > _SOME_PASSES)):
        descent = CoordinateDescent(*terms(), passes)
        if _descend(descent, newton, loss, tol, monitor):
            return "coordinate_descent"
    if not is_small:
        return "newton"
    if not is_wide:
        newton.minimise(tol, monitor, _NEWTON_TRIAL_STEPS)
        if newton.gap <= tol or monitor.limit_reached:
            return "newton"
    beta = descent.beta if is_wide else blocks.gathered("beta")[0]
    dual = LinearDual(*terms(), beta, newton.rows.resources, monitor)
    return "smo" if _descend(dual, newton, loss, tol, monitor) else "newton"


def _descend(
    method: CoordinateDescent | LinearDual,
    newton: Newton,
    loss: MarginLoss,
    tol: float,
    monitor: Monitor,
) -> bool:
    """Leave ``newton`` at the point that a dual method reaches. True if that is optimal."""
    violation = loss.unit * min(0.3, math.sqrt(tol))
    if monitor.limit_reached:
        return False
    while not method.is_stuck and not monitor.limit_reached:
        method.descend(violation, monitor)
        newton.move_to(method.coef[None], method.beta[None])
        if newton.duality_gap <= tol:
            newton.gap = max(0.0, newton.duality_gap)
            return True
        shortfall = tol / newton.duality_gap
        shortfall = math.sqrt(shortfall) if loss.is_squared else shortfall
        violation *= min(0.5, max(0.01, shortfall / 2))
    if loss.has_kinks:
        loss.width = 0.1 * loss.unit
        for block in newton.rows.blocks:
            block.centre = block.beta
    newton.move_to(newton.coef)
    return False
