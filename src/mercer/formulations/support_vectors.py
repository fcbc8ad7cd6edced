"""Regression with a tube, and novelty detection, as problems for SMO."""

from dataclasses import replace

import numpy as np

from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.training import Training
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Indices, scatter
from mercer.runtime.moments import moments
from mercer.solvers.box.problem import BoxProblem
from mercer.solvers.box.smo import BlockSMO
from mercer.solvers.piecewise_losses import PiecewiseLoss, tube
from mercer.solvers.report import Report, Solution

_LINEAR_START_TOL, _SMALLEST_LINEAR_START = 1e-7, 700


def linear_start(
    training: Training,
    setup: KernelSetup,
    rows: Indices,
    targets: Floats,
    loss: PiecewiseLoss,
    C: float,
) -> Floats | None:
    """With a linear kernel, return a beta on these rows of the setup that SMO need only polish."""
    fitter = len(rows) >= _SMALLEST_LINEAR_START and setup.linear_fitter(
        training, _LINEAR_START_TOL
    )
    if not fitter:
        return None
    fitter = replace(fitter, training=replace(training, monitor=training.monitor.for_subtask()))
    places, n_rows = setup.kept[rows], len(training.weights)
    spread = scatter(np.array([targets, C * training.weights[places]]), places, n_rows)
    return fitter.solve(loss, spread[:1], spread[1]).beta[0, np.argsort(np.argsort(rows))]


def _nu_tube(target: Floats, bounds: Floats, nu: float) -> BoxProblem:
    """Each row has a variable for each side of the tube, and each side has a fixed sum."""
    none, total = np.zeros_like(bounds), nu * bounds.sum() / 2
    lower, upper = np.concatenate([none, -bounds]), np.concatenate([bounds, none])
    return BoxProblem(np.tile(target, 2), lower, upper, sums=(total, -total))


def fit_tubes(
    training: Training,
    setup: KernelSetup,
    C: float,
    epsilon: float,
    nu: float,
    tol: float,
    guesses: Floats | None = None,
) -> tuple[KernelModel, Report]:
    """Fit each target. A ``nu`` that is not 0 chooses the tube, in place of ``epsilon``."""
    weights, solutions = training.weights[setup.kept], []
    solver = BlockSMO(setup.gram, training.monitor, is_doubled=bool(nu))
    for index, target in enumerate(training.y[:, setup.kept]):
        summary, guess = moments(target, weights), None if guesses is None else guesses[index]
        training.advise_on_tube(summary, epsilon)
        # The intercept absorbs a shift, and without it the residuals keep more digits.
        middle = np.partition(target, len(target) // 2)[len(target) // 2]
        problem = BoxProblem(target - middle, -C * weights, C * weights, float(epsilon))
        if nu:
            problem = _nu_tube(problem.targets, problem.upper, nu)
            guess = None if guess is None else np.tile(guess, 2)
        elif guess is None and summary.spread:
            loss = tube(epsilon)
            guess = linear_start(training, setup, setup.gram.everything, target, loss, C)
        point, report = solver.solve(problem, tol * min(1, summary.spread), guess)
        beta = point.checked_beta.reshape(-1, len(target)).sum(axis=0, keepdims=True)
        solutions.append(Solution(beta, np.array([point.intercept + middle]), report))
    solution = Solution.stacked(solutions)
    return setup.model(solution, is_sparse=True), solution.report


def fit_one_class(
    training: Training, setup: KernelSetup, nu: float, tol: float, guesses: Floats | None = None
) -> tuple[KernelModel, Report]:
    """Fit a region that holds all but a share ``nu`` of the rows."""
    weights, guess = training.weights[setup.kept], None if guesses is None else guesses[0]
    problem = BoxProblem(0 * weights, 0 * weights, weights, sums=(nu * weights.sum(),))
    # Scores shrink with the weights, and the gap must shrink with them.
    tol *= min(1.0, weights.mean())
    point, report = BlockSMO(setup.gram, training.monitor).solve(problem, tol, guess)
    # The gap leaves the intercept this much play. Spend it on keeping the boundary's rows in.
    intercept = max(point.intercept, point.extremes[0, 0] + 100 * point.rounding)
    solution = Solution(point.checked_beta[None], np.array([intercept]), report)
    return setup.model(solution, is_sparse=True), report
