"""Solves a loss on a design: the part that linear models and ``n_centers`` models share."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mercer.formulations.training import TrainingSet
from mercer.kernels.designs.design import Design, LinearDesign
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.partitions import take
from mercer.solvers.losses import Loss
from mercer.solvers.primal.penalty import ElasticNet
from mercer.solvers.primal.solve import PrimalProblem, PrimalSolution, solve_primal, solve_proximal
from mercer.solvers.report import Solution

# The folds only rank scores for a fit of two numbers, so they stop at this gap.
FOLD_TOL = 1e-2
_MAX_SERIAL_ENTRIES = 100_000

SolveOne = Callable[[int, Solution | None], Solution]
"""Takes a problem's index, and its row of the guess."""


@dataclass(frozen=True)
class PrimalFitter:
    """Fits losses to one design. Targets (n_scores, n_rows) and weights may be Dask arrays."""

    design: Design
    training: TrainingSet
    tol: float
    intercept_penalty: float | None = 0.0

    @classmethod
    def linear(
        cls, training: TrainingSet, tol: float, has_intercept: bool, scaling: float | None = None
    ) -> "PrimalFitter":
        """Return a fitter on the data's own columns. A ``scaling`` penalises the intercept."""
        penalty = None
        if has_intercept:
            penalty = 0.0 if scaling is None else scaling**-2.0
        design = LinearDesign(training.X, may_centre=penalty == 0, resources=training.resources)
        return cls(design, training, tol, penalty)

    def problem(
        self, loss: Loss, targets: Floats, weights: Floats, strength: float = 1.0
    ) -> PrimalProblem:
        """Return the problem of this loss on the design."""
        return PrimalProblem(self.design, targets, weights, loss, strength, self.intercept_penalty)

    def solve(
        self,
        loss: Loss,
        targets: Floats,
        weights: Floats,
        guess: Solution | None = None,
        strength: float = 1.0,
    ) -> PrimalSolution:
        """Minimise strength/2 |w|^2 + sum weights * loss."""
        problem = self.problem(loss, targets, weights, strength)
        resources = self.training.resources.for_one_task()
        return solve_primal(problem, self.tol, self.training.monitor, resources, guess)

    def solve_with(
        self, net: ElasticNet, loss: Loss, targets: Floats, weights: Floats, guess: Solution | None
    ) -> Solution:
        """Minimise this penalty + sum weights * loss. L1 or a bound needs a linear model."""
        if not (net.l1 or net.is_positive):
            return self.solve(loss, targets, weights, guess, net.l2)
        problem = self.problem(loss, targets, weights)
        resources = self.training.resources.for_one_task()
        return solve_proximal(problem, net, self.tol, self.training.monitor, resources, guess)

    def for_fold(self, weights: Floats) -> "PrimalFitter":
        """Return a fitter with other weights, that is accurate enough for out-of-fold scores."""
        training = replace(self.training, weights=weights)
        return replace(self, training=training, tol=max(self.tol, FOLD_TOL))

    def scores(self, solution: Solution, rows: Indices) -> Floats:
        """Return a solution's scores on some training rows, of shape (n_scores, len(rows))."""
        design = self.design.on(take(self.design.X, rows))
        parts = (np.arange(len(rows))[part] for part in design.parts(len(rows)))
        sums = np.hstack([design.features(part).times(solution.coef) for part in parts])
        shift = 0 if design.centre is None else solution.coef @ design.centre
        return sums + (solution.intercept + shift)[:, None]

    def solve_each(self, solve_one: SolveOne, count: int, guess: Solution | None) -> Solution:
        """Return the stacked solutions of independent problems, in parallel if that is quicker."""
        # Small problems spend their time in Python, where threads only get in each other's way.
        entries = len(self.training.weights) * self.design.entries_per_row
        is_shared = self.design.is_thread_safe and entries > _MAX_SERIAL_ENTRIES
        run = self.training.resources.map if is_shared else map
        solutions = run(
            lambda k: solve_one(k, None if guess is None else guess.row(k)), range(count)
        )
        return Solution.stacked(list(solutions))
