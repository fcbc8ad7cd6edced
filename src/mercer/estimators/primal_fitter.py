"""Poses each loss on a design: the part that linear models and ``n_centers`` models share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mercer.estimators.base import Training
from mercer.estimators.regressor import tube_advice, weighted_spread
from mercer.kernels.design import Design
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.losses import Loss, MarginLoss, SquaredLoss
from mercer.solvers.primal import PrimalProblem, PrimalSolution, solve_primal
from mercer.solvers.report import Solution

# The folds only rank scores for a fit of two numbers, so they stop at this gap.
_FOLD_TOL = 1e-2


@dataclass(frozen=True)
class PrimalFitter:
    """Targets and weights have a column for every training row, and ``rows`` picks among them."""

    design: Design
    training: Training
    tol: float
    intercept_penalty: float | None = 0.0

    def solve(
        self,
        loss: Loss,
        targets: Floats,
        weights: Floats,
        guess: Solution | None = None,
        rows: Indices | None = None,
        strength: float = 1.0,
    ) -> PrimalSolution:
        """Minimise strength/2 |w|^2 + sum weights * loss, on the rows that have weight."""
        rows = weights.nonzero()[0] if rows is None else rows
        if len(rows) < len(weights):
            targets, weights = targets[:, rows], weights[rows]
        problem = PrimalProblem(
            self.design, rows, targets, weights, loss, strength, self.intercept_penalty
        )
        resources = self.training.resources.for_one_task()
        return solve_primal(problem, self.tol, self.training.monitor, resources, guess)

    def for_folds(self) -> "PrimalFitter":
        """Return a fitter that is accurate enough for out-of-fold scores."""
        return replace(self, tol=max(self.tol, _FOLD_TOL))

    def scores(self, solution: Solution, rows: Indices) -> Floats:
        """Return a solution's scores on some training rows."""
        design, rows_sorted = self.design, np.sort(rows)
        sums = [
            design.features(rows_sorted[part]).times(solution.coef)
            for part in design.parts(len(rows))
        ]
        shift = 0 if design.centre is None else solution.coef @ design.centre
        return (
            np.hstack(sums)[:, rows_sorted.searchsorted(rows)]
            + (solution.intercept + shift)[:, None]
        )

    def each(self, solve_one: Callable[[int], Solution], count: int) -> Solution:
        """Solve independent problems, side by side where they may be, and stack them."""
        run = self.training.resources.map if self.design.is_thread_safe else map
        return Solution.stacked(list(run(solve_one, range(count))))

    def tubes(self, C: float, epsilon: float, is_squared: bool, guess: Solution | None) -> Solution:
        """Fit each target with the tube loss, or its square."""
        targets, weights = self.training.y, self.training.weights

        def solve_one(index: int) -> Solution:
            target, kept = targets[index], weights > 0
            self.training.advice.extend(tube_advice(target[kept], epsilon))
            unit = weighted_spread(target[kept], weights[kept]) or abs(target[kept][0]) or 1.0
            loss = MarginLoss(False, is_squared, float(epsilon), unit)
            return self.solve(loss, target[None], C * weights, guess and guess.row(index))

        return self.each(solve_one, len(targets))

    def hinges(
        self,
        signs: Floats,
        C: float,
        is_squared: bool,
        guess: Solution | None,
        rows: Indices | None = None,
    ) -> Solution:
        """Fit each row of signs with the hinge loss, or its square."""

        def solve_one(index: int) -> Solution:
            loss, costs = MarginLoss(True, is_squared), C * self.training.weights
            return self.solve(loss, signs[index][None], costs, guess and guess.row(index), rows)

        return self.each(solve_one, len(signs))

    def squares(
        self, targets: Floats, alphas: Floats, guess: Solution | None, rows: Indices | None = None
    ) -> PrimalSolution:
        """Fit each target with the squared loss. Those with the same alpha share a Hessian."""
        groups = [np.flatnonzero(alphas == alpha) for alpha in np.unique(alphas)]
        fits: Sequence[PrimalSolution] = [
            self.solve(
                SquaredLoss(),
                targets if len(groups) == 1 else targets[group],
                self.training.weights,
                guess and guess.row(group),
                rows,
                float(alphas[group[0]]),
            )
            for group in groups
        ]
        if len(fits) == 1:
            return fits[0]
        order = np.argsort(np.concatenate(groups))
        joined, beta = Solution.stacked(fits).row(order), np.concatenate([fit.beta for fit in fits])
        return PrimalSolution(joined.coef, joined.intercept, joined.report, beta[order])
