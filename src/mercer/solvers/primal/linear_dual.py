"""A linear model's piecewise loss as a ``BoxProblem``, for few rows and many columns.

There the rows that touch the margin are fewer than the columns, which makes Newton's steps short
and coordinate descent slow, while the kernel matrix is small.
"""

import numpy as np
from scipy import sparse

from mercer.kernels import Linear
from mercer.kernels.grams.gram import ShiftedGram
from mercer.kernels.grams.operators import canonical
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.solvers.box.problem import BoxProblem, Iterate
from mercer.solvers.box.smo import BlockSMO
from mercer.solvers.piecewise_losses import PiecewiseLoss


class LinearDual:
    """SMO on the linear kernel, with ``coef`` and ``beta`` as in ``CoordinateDescent``."""

    def __init__(
        self,
        X: Rows,
        targets: Floats,
        weights: Floats,
        loss: PiecewiseLoss,
        intercept_penalty: float | None,
        beta: Floats,
        resources: Resources,
        monitor: Monitor,
    ) -> None:
        self._X = X
        self.beta = beta
        self._point: Iterate | None = None
        problem = loss.dual(targets, weights)
        shifts = loss.quadratic / weights
        if intercept_penalty != 0:
            # Two rows of zeros take up the sum of beta, with the intercept's penalty.
            total = np.maximum(problem.upper, -problem.lower).sum()
            edge = problem.epsilon
            problem = BoxProblem(
                np.append(targets, [edge, -edge]),
                np.append(problem.lower, [0, -total]),
                np.append(problem.upper, [total, 0]),
                edge,
            )
            shifts = np.append(shifts, [1 / intercept_penalty if intercept_penalty else 0] * 2)
            stack = sparse.vstack if sparse.issparse(X) else np.vstack
            zero_rows = 0 * X[[0, 0]]  # Dense or sparse, as X is.
            X = stack([X, zero_rows])
            beta = np.append(beta, [-beta.sum()] * 2)
        gram = ShiftedGram(Linear().gram(canonical(X), resources), shifts)
        self._solver = BlockSMO(gram, monitor.for_subtask())
        self._problem = problem
        self._guess = beta
        self.is_stuck = False

    def descend(self, violation: float, monitor: Monitor) -> None:
        """Solve until no pair of variables' gradients differ by more than ``violation``."""
        point = self._point
        if point is None:
            point, report = self._solver.solve(self._problem, violation, self._guess)
        else:
            point, report = self._solver.resume(point, min(violation, point.gap / 2))
        self._point = point
        self.is_stuck = not report.converged or not point.gap
        self.beta = point.checked_beta[: self._X.shape[0]]
        self.coef = np.append(self.beta @ self._X, point.intercept)
        monitor.advance(point.gap)
