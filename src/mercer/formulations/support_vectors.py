"""Any piecewise loss, such as the tube or the hinge: by SMO if exact, else in the primal."""

from dataclasses import dataclass, replace

import numpy as np

from mercer.formulations.formulation import Fit, Settings, TargetFormulation
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.target_advice import penalty_advice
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
_MIN_LINEAR_START_ROWS = 700


def linear_start(
    training: TrainingSet,
    setup: KernelSetup,
    rows: Indices,
    targets: Floats,
    loss: PiecewiseLoss,
    C: float,
) -> Floats | None:
    """Return a warm start for SMO from a linear kernel's primal, of shape (len(rows),)."""
    if len(rows) < _MIN_LINEAR_START_ROWS:
        return None
    subtask = replace(training, monitor=training.monitor.for_subtask())
    fitter = setup.linear_fitter(subtask, _LINEAR_START_TOL)
    if fitter is None:
        return None
    places = setup.kept[rows]
    loss_weights = C * training.weights[places]
    targets, loss_weights = scatter(
        np.array([targets, loss_weights]), places, len(training.weights)
    )
    ranks = np.argsort(np.argsort(rows))
    return fitter.solve(loss, targets[None], loss_weights).beta[0, ranks]


@dataclass(frozen=True)
class SupportVectors(TargetFormulation):
    """Minimise |w|^2 / 2 + C sum weights * loss, for each target."""

    loss: PiecewiseLoss
    C: float

    products_per_fit = 3

    def fit(self, training: TrainingSet, settings: Settings) -> Fit:
        fit = super().fit(training, settings)
        training.advice += [] if training.advice else penalty_advice(training, fit.model, self.C)
        return fit

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        training = fitter.training

        def solve_one(index: int, start: Solution | None) -> Solution:
            target = training.y[index]
            if self.loss.epsilon:
                extent = moments(target, training.weights)
                self._advise_on_tube(training, extent.high - extent.low)
            return fitter.solve(self.loss, target[None], self.C * training.weights, start)

        return fitter.solve_each(solve_one, len(training.y), guess)

    def fit_exact(self, training: TrainingSet, setup: KernelSetup, settings: Settings) -> Fit:
        weights = training.weights[setup.kept]
        loss_weights = self.C * weights
        solver = self._solver(training, setup, loss_weights)
        guesses = settings.dual_guess(len(training.y), setup)
        solutions = []
        for index, target in enumerate(training.y[:, setup.kept]):
            scale = self.loss.scale_of(target[None], weights)
            self._advise_on_tube(training, scale.full_range)
            guess = None if guesses is None else guesses[index]
            guess = self._start(training, setup, target, guess) if scale.spread else None
            # The intercept absorbs a shift, and without it the residuals keep more digits.
            problem = self._dual(target - scale.median, loss_weights)
            tol = settings.tol * min(1, scale.spread or 1)
            point, report = self._solve(solver, problem, scale.spread, tol, guess)
            beta = point.checked_beta.reshape(-1, len(target)).sum(axis=0, keepdims=True)
            solutions.append(Solution(beta, np.array([point.intercept + scale.median]), report))
        solution = Solution.stacked(solutions)
        return Fit(setup.model(solution, is_sparse=True), solution.report)

    def _solver(self, training: TrainingSet, setup: KernelSetup, loss_weights: Floats) -> BlockSMO:
        if self.loss.quadratic:
            return BlockSMO(
                ShiftedGram(setup.gram, self.loss.quadratic / loss_weights), training.monitor
            )
        return BlockSMO(setup.gram, training.monitor)

    def _dual(self, target: Floats, loss_weights: Floats) -> BoxProblem:
        return self.loss.dual(target, loss_weights)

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
        """Warn if the tube is too wide for the target to matter."""
        epsilon = self.loss.epsilon
        if 0 < target_range <= 2 * epsilon:
            training.advice.append(
                f"The tube holds all the data, so the model is a constant: epsilon is {epsilon:g}, "
                f"and y is within {target_range / 2:.3g} of its middle. Lower epsilon, or scale "
                "the target."
            )


@dataclass(frozen=True)
class NuTube(SupportVectors):
    """The absolute loss outside a tube that leaves out a fraction ``nu`` of the rows. Exact only.

    Each row has a variable for each side of the tube, and each side has a fixed sum.
    """

    nu: float

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        raise ValueError("nu has only an exact kernel model.")

    def _solver(self, training: TrainingSet, setup: KernelSetup, loss_weights: Floats) -> BlockSMO:
        return BlockSMO(setup.gram, training.monitor, is_doubled=True)

    def _dual(self, target: Floats, loss_weights: Floats) -> BoxProblem:
        zeros = np.zeros_like(loss_weights)
        total = self.nu * loss_weights.sum() / 2
        return BoxProblem(
            targets=np.tile(target, 2),
            lower=np.concatenate([zeros, -loss_weights]),
            upper=np.concatenate([loss_weights, zeros]),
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
