"""Solves a linear or Nystrom model: chooses the method, and returns plain coefficients."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from mercer.kernels.designs.design import Design, LinearDesign, NystromDesign
from mercer.runtime.arrays import Floats
from mercer.runtime.cluster import is_distributed
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.solvers.losses import Loss
from mercer.solvers.primal import costs
from mercer.solvers.primal.central_path import PATH_BYTES_PER_ROW, follow_central_path
from mercer.solvers.primal.class_descent import ClassDescent
from mercer.solvers.primal.cluster_blocks import ClusterBlocks
from mercer.solvers.primal.dual_methods import (
    descend_by_violation,
    start_logistic,
    try_dual_methods,
)
from mercer.solvers.primal.hessian import Hessian
from mercer.solvers.primal.joint_hessian import JointHessian
from mercer.solvers.primal.newton import Newton
from mercer.solvers.primal.penalty import ElasticNet
from mercer.solvers.primal.proximal_newton import ProximalNewton
from mercer.solvers.primal.row_blocks import RowBlocks
from mercer.solvers.report import Report, Solution, StopReason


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
    """A solution whose ``coef`` is of the features, or of the centres' kernels."""

    beta: Floats
    """The dual point, with a column for each row that has weight. Empty on a cluster."""


def solve_primal(
    problem: PrimalProblem,
    tol: float,
    monitor: Monitor,
    resources: Resources,
    guess: Solution | None = None,
) -> PrimalSolution:
    """Return a solution whose gap is within ``tol``, or whose report says why not."""
    design = problem.design
    monitor = monitor.for_problem(tol)
    scale = problem.loss.scale_of(problem.targets, problem.weights)
    has_free_intercept = problem.intercept_penalty == 0
    targets = problem.targets
    offsets = np.zeros(len(targets))
    if has_free_intercept and scale.is_offset:  # Then a shift of y changes only the intercept.
        offsets = scale.constants
        targets = targets - offsets[:, None]
        scale = scale.centred()
    is_local = not is_distributed(targets)
    with resources.borrowed():
        blocks_type = RowBlocks if is_local else ClusterBlocks
        rows = blocks_type(design, targets, problem.weights, resources)
        newton = Newton(rows, problem.loss, problem.strength, problem.intercept_penalty, scale)
        if has_free_intercept:
            newton.coef[:, -1] = scale.constants
        newton.move_to(newton.coef)
        if guess is not None:
            _try_guess(newton, _whitened(design, guess.coef, guess.intercept - offsets))
        method = "newton"
        if is_local and isinstance(design, LinearDesign) and newton.gap > tol:
            if problem.loss.pieces:
                method = try_dual_methods(newton, problem.intercept_penalty, tol, monitor)
            elif problem.loss.is_logistic and problem.strength == 1 and guess is None:
                start_logistic(newton, problem.intercept_penalty, monitor)
        if problem.loss.has_kinks and scale.full_unit > 10 * scale.unit:
            _widen_if_slow(newton, tol, monitor)
        elif guess is None and newton.gap > tol and isinstance(design, NystromDesign):
            method = _try_interior_point(newton, design, tol, monitor)
        reason = newton.minimise(tol, monitor)

    coef, intercept = _uncentred(design, newton.hessian.unwhitened(newton.coef))
    beta = rows.gathered("beta") if is_local else np.zeros((len(coef), 0))
    return PrimalSolution(coef, intercept + offsets, _report(newton, method, reason, monitor), beta)


def solve_proximal(
    problem: PrimalProblem,
    net: ElasticNet,
    tol: float,
    monitor: Monitor,
    resources: Resources,
    guess: Solution | None = None,
) -> Solution:
    """As ``solve_primal`` on local columns, with this penalty in place of the squared length."""
    design = problem.design
    monitor = monitor.for_problem(tol)
    has_free_intercept = problem.intercept_penalty == 0
    offsets = np.zeros(len(problem.targets))
    if has_free_intercept and problem.loss.is_quadratic:
        offsets = problem.loss.best_constants(problem.targets, problem.weights)
    with resources.borrowed():
        rows = RowBlocks(design, problem.targets - offsets[:, None], problem.weights, resources)
        newton = ProximalNewton(rows, problem.loss, net, problem.intercept_penalty)
        if guess is not None:
            newton.start_from(_whitened(design, guess.coef, guess.intercept - offsets))
        reason = newton.minimise(tol, monitor)
    coef, intercept = _uncentred(design, newton.coef)
    if has_free_intercept and problem.loss.is_coupled:  # Only their differences matter.
        intercept -= intercept.mean()
    return Solution(coef, intercept + offsets, _report(newton, "proximal_newton", reason, monitor))


def solve_class_hinge(
    problem: PrimalProblem,
    tol: float,
    monitor: Monitor,
    resources: Resources,
    guess: Solution | None = None,
) -> Solution:
    """As ``solve_primal`` on local columns, for Crammer and Singer's loss."""
    design = problem.design
    assert isinstance(design, LinearDesign)
    monitor = monitor.for_problem(tol)
    n_variables = len(problem.targets) * (design.width + 1)
    with resources.borrowed():
        rows = RowBlocks(design, problem.targets, problem.weights, resources)
        joint_bytes = 8 * n_variables**2 * (4 + 2 * resources.n_threads)
        is_direct = n_variables <= costs.MAX_JOINT_VARIABLES and resources.fits(joint_bytes)
        hessian_type = JointHessian if is_direct else Hessian
        newton = Newton(
            rows, problem.loss, 1.0, problem.intercept_penalty, hessian_type=hessian_type
        )
        newton.move_to(newton.coef)
        if guess is not None:
            _try_guess(newton, _whitened(design, guess.coef, guess.intercept))
        method = "newton"
        passes = costs.class_descent_passes(
            rows.shape, design.entries_per_row, n_variables if is_direct else None
        )
        if newton.gap > tol:
            descent = ClassDescent(
                design.load(rows.gathered("rows")),
                rows.gathered("targets"),
                rows.gathered("weights"),
                problem.intercept_penalty,
                passes,
            )
            if descend_by_violation(descent, newton, tol, monitor):
                method = "coordinate_descent"
        reason = newton.minimise(tol, monitor)
    coef, intercept = _uncentred(design, newton.coef)
    return Solution(coef, intercept, _report(newton, method, reason, monitor))


def _uncentred(design: Design, variables: Floats) -> tuple[Floats, Floats]:
    """Return the weights, and the intercepts that go with the data's own origin."""
    coef = np.ascontiguousarray(variables[:, :-1])
    shifts = 0.0 if design.centre is None else coef @ design.centre
    return coef, variables[:, -1] - shifts


def _report(
    newton: Newton | ProximalNewton, method: str, reason: StopReason, monitor: Monitor
) -> Report:
    return Report.from_monitor(monitor, method, newton.gap, newton.objective, reason)


def _try_guess(newton: Newton, coef: Floats) -> None:
    """Move to the guess, unless it is worse than a constant."""
    objective = newton.objective
    newton.move_to(coef)
    if newton.objective > objective:
        newton.move_to(np.zeros_like(newton.coef))
    elif newton.loss.has_kinks:
        newton.width = newton.scale.unit / 25  # A wide smoothing would lead away from the guess.
        newton.move_to(newton.coef)


def _try_interior_point(newton: Newton, design: NystromDesign, tol: float, monitor: Monitor) -> str:
    """Leave ``newton`` at the optimum if the interior point finds it sooner. Name the method."""
    loss = newton.loss.pieces
    if loss is None or loss.quadratic:
        return "newton"
    rows = newton.rows
    beta_range = newton.total_weight / rows.shape[1] * (loss.upper - loss.lower)
    stiffness = beta_range * design.mean_square / newton.scale.unit
    if not costs.interior_point_suits_centres(design.width, stiffness, loss.is_margin):
        return "newton"
    if not rows.has_room(PATH_BYTES_PER_ROW):
        return "newton"
    if follow_central_path(newton, loss, tol, monitor):
        return "interior_point"
    newton.smooth_about_beta()
    return "newton"


def _widen_if_slow(newton: Newton, tol: float, monitor: Monitor) -> None:
    """Widen the smoothing to the outliers' scale, if the model turns out to follow them."""
    newton.minimise(tol, monitor, costs.NEWTON_TRIAL_STEPS)
    if newton.gap > tol and not monitor.limit_reached:
        newton.width = newton.scale.full_unit
        newton.move_to(newton.coef)


def _whitened(design: Design, coef: Floats, intercept: Floats) -> Floats:
    """Return a model as the solvers' variables: the inverse of ``_uncentred`` and the whitening."""
    if design.centre is not None:
        intercept = intercept + coef @ design.centre
    if design.whitening is not None:
        coef = solve_triangular(design.whitening, coef.T).T
    return np.column_stack([coef, intercept])
