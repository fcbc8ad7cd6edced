"""Support vector regression: the tube loss, with a kernel."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from mercer.estimators.base import Training
from mercer.estimators.parameters import COUNT, RULES
from mercer.estimators.regressor import Regressor, weighted_spread
from mercer.estimators.support_vectors import SupportVectorMachine
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats
from mercer.solvers.box_problem import BoxProblem
from mercer.solvers.report import Report, Solution
from mercer.solvers.smo import BlockSMO


class SVR(Regressor, SupportVectorMachine):
    """Support vector regression: minimise |w|^2 / 2 + C sum max(0, |f(x) - y| - epsilon).

    Parameters
    ----------
    kernel : str or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "matern", "chi2", "additive_chi2",
        "cosine", "precomputed", or a function of two matrices that returns their kernel matrix.
    degree : int, default=3
        Of the polynomial kernel.
    gamma : float, "scale" or "auto", default="scale"
        "scale" is 1 / (n_features * variance of X), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        The fit ends when its gap is within ``tol * min(1, sd(y))``.
    C : float, default=1.0
        The cost of each unit of error outside the tube.
    epsilon : float, default=0.1
        The tube's half-width, in units of y.
    shrinking : bool, default=True
        Accepted for scikit-learn's sake. The solver always shrinks, and checks all rows after.
    cache_size : float, optional
        The bound on working memory in MB. By default, half of what is free.
    verbose : bool, default=False
        Draw a progress bar on standard error.
    max_iter : int, default=-1
        The most rounds for each target; -1 is no limit.
    kernel_params : dict, optional
        ``nu`` and ``length_scale`` for the Matern kernel, or keywords for a callable.
    max_time : float, optional
        Seconds after which the fit stops, and warns.
    n_jobs : int, optional
        Threads. By default, all cores.
    warm_start : bool, default=False
        Start from the last fit's coefficients, if it had as many rows and targets.

    Attributes
    ----------
    report_ : Report
        The certificate: ``converged``, ``gap``, ``objective``, ``solver``, ``n_iter``, ``seconds``.
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in scikit-learn. With many targets the support is the union, and ``dual_coef_`` has a
        row for each target.
    """

    _rules: ClassVar = {**RULES, "degree": COUNT}
    C: float
    epsilon: float

    def __init__(
        self,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        kernel_params: dict[str, Any] | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _shaped(self, columns: Floats) -> Floats:
        return columns[:, 0] if columns.shape[1] == 1 else columns

    def _solve(self, training: Training) -> tuple[KernelModel, Report]:
        setup = self._set_up(training)
        weights, solver = training.weights[setup.kept], BlockSMO(setup.gram, training.monitor)
        guess, bounds, solutions = self._guess(setup, len(training.y)), self.C * weights, []
        for index, target in enumerate(training.y[:, setup.kept]):
            reach = np.ptp(target) / 2
            if 0 < reach <= self.epsilon:
                training.advice.append(
                    f"The tube holds all the data, so the model is a constant: epsilon is "
                    f"{self.epsilon:g}, and y is within {reach:.3g} of its middle. Lower epsilon, "
                    "or scale the target."
                )
            # The intercept absorbs a shift, and without it the residuals keep more digits.
            middle = np.partition(target, len(target) // 2)[len(target) // 2]
            problem = BoxProblem(target - middle, -bounds, bounds, float(self.epsilon))
            tol = self.tol * min(1, weighted_spread(target, weights))
            solution = solver.solve(problem, tol, None if guess is None else guess[index])
            solutions.append(Solution(solution.coef, solution.intercept + middle, solution.report))
        solution = Solution.stacked(solutions)
        return setup.model(solution, is_sparse=True), solution.report
