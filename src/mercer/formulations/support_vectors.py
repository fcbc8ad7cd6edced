"""Any piecewise loss, such as the tube or the hinge: by SMO if exact, else in the primal."""

from dataclasses import dataclass, replace

import numpy as np

from mercer.formulations.formulation import Fit, Settings, TargetFormulation
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import TrainingSet
from mercer.kernels.grams.gram import ShiftedGram
from mercer.runtime.arrays import Floats, Indices, scatter
from mercer.runtime.moments import moments
from mercer.solvers.box.outlier_targets import solve_with_outlier_targets
from mercer.solvers.box.problem import BoxProblem
from mercer.solvers.box.smo import BlockSMO, Outcome
from mercer.solvers.piecewise_losses import PiecewiseLoss
from mercer.solvers.report import Solution

_LINEAR_START_TOL = 1e-7
_SMALLEST_LINEAR_START = 700


def linear_start(
    training: TrainingSet,
    setup: KernelSetup,
    rows: Indices,
    targets: Floats,
    loss: PiecewiseLoss,
    C: float,
) -> Floats | None:
    """With a linear kernel, return a beta on these rows of the setup that SMO need only polish."""
    if len(rows) < _SMALLEST_LINEAR_START:
        return None
    subtask = replace(training, monitor=training.monitor.for_subtask())
    fitter = setup.linear_fitter(subtask, _LINEAR_START_TOL)
    if fitter is None:
        return None
    places = setup.kept[rows]
    costs = C * training.weights[places]
    targets, costs = scatter(np.array([targets, costs]), places, len(training.weights))
    ranks = np.argsort(np.argsort(rows))
    return fitter.solve(loss, targets[None], costs).beta[0, ranks]


@dataclass(frozen=True)
class SupportVectors(TargetFormulation):
    """Minimise |w|^2 / 2 + C sum weights * loss, for each target."""

    loss: PiecewiseLoss
    C: float

    products_per_fit = 3

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        training = fitter.training

        def solve_one(index: int) -> Solution:
            target = training.y[index]
            if self.loss.epsilon:
                extent = moments(target, training.weights)
                self._advise_on_tube(training, extent.high - extent.low)
            start = None if guess is None else guess.row(index)
            return fitter.solve(self.loss, target[None], self.C * training.weights, start)

        return fitter.each(solve_one, len(training.y))

    def fit_exact(self, training: TrainingSet, setup: KernelSetup, settings: Settings) -> Fit:
        weights = training.weights[setup.kept]
        costs = self.C * weights
        solver = self._solver(training, setup, costs)
        guesses = settings.dual_guess(len(training.y), setup)
        solutions = []
        for index, target in enumerate(training.y[:, setup.kept]):
            scale = self.loss.scale_of(target[None], weights)
            self._advise_on_tube(training, scale.full_range)
            guess = None if guesses is None else guesses[index]
            guess = self._start(training, setup, target, guess) if scale.spread else None
            # The intercept absorbs a shift, and without it the residuals keep more digits.
            problem = self._dual(target - scale.median, costs)
            tol = settings.tol * min(1, scale.spread or 1)
            point, report = self._solve(solver, problem, scale.spread, tol, guess)
            beta = point.checked_beta.reshape(-1, len(target)).sum(axis=0, keepdims=True)
            solutions.append(Solution(beta, np.array([point.intercept + scale.median]), report))
        solution = Solution.stacked(solutions)
        return Fit(setup.model(solution, is_sparse=True), solution.report)

    def _solver(self, training: TrainingSet, setup: KernelSetup, costs: Floats) -> BlockSMO:
        if self.loss.quadratic:
            return BlockSMO(ShiftedGram(setup.gram, self.loss.quadratic / costs), training.monitor)
        return BlockSMO(setup.gram, training.monitor)

    def _dual(self, target: Floats, costs: Floats) -> BoxProblem:
        return self.loss.dual(target, costs)

    def _solve(
        self, solver: BlockSMO, problem: BoxProblem, spread: float, tol: float, guess: Floats | None
    ) -> Outcome:
        return solve_with_outlier_targets(solver, problem, spread, tol, guess)

    def _start(
        self, training: TrainingSet, setup: KernelSetup, target: Floats, guess: Floats | None
    ) -> Floats | None:
        if guess is not None:
            return guess
        return linear_start(training, setup, setup.gram.everything, target, self.loss, self.C)

    def _advise_on_tube(self, training: TrainingSet, target_range: float) -> None:
        """Say so if the tube is too wide for the target to matter."""
        epsilon = self.loss.epsilon
        if 0 < target_range <= 2 * epsilon:
            training.advice.append(
                f"The tube holds all the data, so the model is a constant: epsilon is {epsilon:g}, "
                f"and y is within {target_range / 2:.3g} of its middle. Lower epsilon, or scale "
                "the target."
            )


@dataclass(frozen=True)
class NuTube(SupportVectors):
    """The absolute loss outside a tube that leaves out a share ``nu`` of the rows. Exact only.

    Each row has a variable for each side of the tube, and each side has a fixed sum.
    """

    nu: float

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        raise ValueError("nu has only an exact kernel model.")

    def _solver(self, training: TrainingSet, setup: KernelSetup, costs: Floats) -> BlockSMO:
        return BlockSMO(setup.gram, training.monitor, is_doubled=True)

    def _dual(self, target: Floats, costs: Floats) -> BoxProblem:
        zeros = np.zeros_like(costs)
        total = self.nu * costs.sum() / 2
        return BoxProblem(
            targets=np.tile(target, 2),
            lower=np.concatenate([zeros, -costs]),
            upper=np.concatenate([costs, zeros]),
            sums=(total, -total),
        )

    def _solve(
        self, solver: BlockSMO, problem: BoxProblem, spread: float, tol: float, guess: Floats | None
    ) -> Outcome:
        """Fall back on a constant if that is better: fixed sums force a start that is worse."""
        point, report = super()._solve(solver, problem, spread, tol, guess)
        if report.converged or point.objective <= 0:
            return point, report
        # Each row's two variables cancel.
        point = solver.start(point.problem, tol, self.nu / 2 * (problem.upper + problem.lower))
        return point, replace(report, gap=point.gap, objective=point.objective)

    def _start(
        self, training: TrainingSet, setup: KernelSetup, target: Floats, guess: Floats | None
    ) -> Floats | None:
        return None if guess is None else np.tile(guess, 2)
