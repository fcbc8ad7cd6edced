"""Tries a linear model's dual methods first. ``Newton`` measures the points that they reach."""

import math

import numpy as np

from mercer.kernels.designs.design import LinearDesign
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.monitor import Monitor
from mercer.solvers.primal import costs
from mercer.solvers.primal.class_descent import ClassDescent
from mercer.solvers.primal.coordinate_descent import CoordinateDescent
from mercer.solvers.primal.linear_dual import LinearDual
from mercer.solvers.primal.newton import Newton
from mercer.solvers.primal.row_blocks import RowBlocks

# A round of coordinate descent aims to divide the gap by this, before all rows are looked at again.
_ROUND_REDUCTION = 1000
# The logistic loss's certificate needs a small gradient, at which Newton's method is better. So it
# takes over after rounds with these tolerances.
_LOGISTIC_TOLS = (1e-2, 1e-4)


def try_dual_methods(
    newton: Newton, intercept_penalty: float | None, tol: float, monitor: Monitor
) -> str:
    """Leave ``newton`` at the optimum if another method finds it sooner, and name the method."""
    blocks = newton.rows
    design = blocks.design
    loss = newton.loss.pieces
    assert loss is not None
    n_rows = blocks.shape[1]
    is_wide = costs.is_wide(n_rows, design.width, design.is_sparse)
    passes = costs.descent_passes(n_rows, design.width, design.is_sparse, loss.has_kinks)
    if passes:
        unit = newton.scale.unit
        descent = CoordinateDescent(*_gathered(blocks), loss, intercept_penalty, passes, unit)
        if _descend_by_gap(descent, newton, tol, monitor):
            return "coordinate_descent"
    if n_rows > costs.MAX_DUAL_ROWS:
        return "newton"
    if not is_wide:
        newton.minimise(tol, monitor, costs.NEWTON_TRIAL_STEPS)
        if newton.gap <= tol or monitor.limit_reached:
            return "newton"
    beta = descent.beta if is_wide else blocks.gathered("beta")[0]
    dual = LinearDual(*_gathered(blocks), loss, intercept_penalty, beta, blocks.resources, monitor)
    return "smo" if descend_by_violation(dual, newton, tol, monitor) else "newton"


def start_logistic(newton: Newton, intercept_penalty: float | None, monitor: Monitor) -> None:
    """Move ``newton`` most of the way by coordinate descent, if that suits the rows."""
    blocks = newton.rows
    design = blocks.design
    passes = costs.logistic_descent_passes(
        blocks.shape[1], design.width, design.entries_per_row, design.is_sparse
    )
    if not passes:
        return
    descent = CoordinateDescent(*_gathered(blocks), newton.loss, intercept_penalty, passes)
    start = newton.coef
    objective = newton.objective
    for round_tol in _LOGISTIC_TOLS:
        descent.descend(round_tol, newton.objective, blocks.gathered("scores")[0], monitor)
        newton.move_to(descent.coef[None])
    if newton.objective > objective:
        newton.move_to(start)


def _gathered(blocks: RowBlocks) -> tuple[Rows, Floats, Floats]:
    """Return all the rows of a linear design, their one target, and their weights."""
    assert isinstance(blocks.design, LinearDesign)
    X = blocks.design.load(blocks.gathered("rows"))
    return X, blocks.gathered("targets")[0], blocks.gathered("weights")


def _descend_by_gap(
    descent: CoordinateDescent, newton: Newton, tol: float, monitor: Monitor
) -> bool:
    """Leave ``newton`` at the point that the descent reaches. True if that is optimal."""
    if monitor.limit_reached:
        return False
    round_tol = max(tol / 2, 1 / _ROUND_REDUCTION)
    while not descent.is_stuck and not monitor.limit_reached:
        scores = newton.rows.gathered("scores")[0]
        descent.descend(round_tol, newton.winsorised_objective, scores, monitor)
        if _is_optimal(descent.coef, descent.dual_point, newton, tol):
            return True
        gap = min(newton.duality_gap, 1.0)
        round_tol = min(gap / 2, max(0.7 * tol, gap / _ROUND_REDUCTION))
    newton.smooth_about_beta()
    return False


def descend_by_violation(
    method: ClassDescent | LinearDual, newton: Newton, tol: float, monitor: Monitor
) -> bool:
    """Leave ``newton`` at the point that the method reaches. True if that is optimal."""
    if monitor.limit_reached:
        return False
    violation = newton.scale.unit * min(0.3, math.sqrt(tol))
    while not method.is_stuck and not monitor.limit_reached:
        method.descend(violation, monitor)
        if _is_optimal(method.coef, method.beta, newton, tol):
            return True
        shortfall = tol / newton.duality_gap
        if not newton.loss.has_kinks:  # The gap then falls with the violation's square.
            shortfall = math.sqrt(shortfall)
        violation *= min(0.5, max(0.01, shortfall / 2))
    newton.smooth_about_beta()
    return False


def _is_optimal(coef: Floats, beta: Floats, newton: Newton, tol: float) -> bool:
    """Move ``newton`` to a method's point, and measure the gap against its dual point."""
    newton.move_to(np.atleast_2d(coef), np.atleast_2d(beta))
    if newton.duality_gap > tol:
        return False
    newton.gap = max(0.0, newton.duality_gap)
    return True
