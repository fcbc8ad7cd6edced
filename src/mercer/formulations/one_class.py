"""Novelty detection: the hinge loss against the origin."""

from dataclasses import dataclass

import numpy as np

from mercer.formulations.formulation import Fit, Formulation, Settings
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.training import TrainingSet
from mercer.solvers.box.problem import BoxProblem
from mercer.solvers.box.smo import BlockSMO
from mercer.solvers.report import Solution


@dataclass(frozen=True)
class OneClass(Formulation):
    """Fit a region that holds all but a fraction ``nu`` of the rows. Exact only."""

    nu: float

    products_per_fit = 3

    def n_scores(self, training: TrainingSet) -> int:
        return 1

    def fit_exact(self, training: TrainingSet, setup: KernelSetup, settings: Settings) -> Fit:
        weights = training.weights[setup.kept]
        problem = BoxProblem(
            targets=np.zeros_like(weights),
            lower=np.zeros_like(weights),
            upper=weights,
            sums=(self.nu * weights.sum(),),
        )
        guesses = settings.dual_guess(1, setup)
        guess = None if guesses is None else guesses[0]
        # Scores shrink with the weights, and the gap must shrink with them.
        tol = settings.tol * min(1.0, weights.mean())
        point, report = BlockSMO(setup.gram, training.monitor).solve(problem, tol, guess)
        # The gap leaves the intercept this much slack. Use it to keep the boundary's rows inside.
        intercept = max(point.intercept, point.extremes[0, 0] + 100 * point.rounding)
        solution = Solution(point.checked_beta[None], np.array([intercept]), report)
        return Fit(setup.model(solution, is_sparse=True), report)
