"""What the kernel estimators with a coefficient for every row share."""

from dataclasses import replace
from typing import Any

from mercer.estimators.kernel_machine import KernelMachine
from mercer.estimators.parameters import alpha_per_target
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.training import Training
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Rows
from mercer.solvers.report import Report, Solution
from mercer.solvers.ridge.solve import solve_ridge


class DenseKernelMachine(KernelMachine):
    """A kernel estimator that keeps all training rows, or all centres."""

    @property
    def X_fit_(self) -> Rows:
        """A copy of those rows. Empty with a precomputed kernel."""
        return self._fitted.vectors


class LeastSquaresMachine(DenseKernelMachine):
    """Solves (K + alpha / weights) beta + b = y for each target."""

    alpha: Any

    def _solve_targets(
        self, training: Training, setup: KernelSetup, targets: Floats
    ) -> tuple[KernelModel, Report]:
        alphas, weights = alpha_per_target(self.alpha, len(targets)), training.weights[setup.kept]
        fitter = (
            setup.linear_fitter(training, self.tol, self.fit_intercept) if alphas.all() else None
        )
        if fitter is not None:
            fit = fitter.squares(targets, alphas, None)
            beta = fit.beta / alphas[:, None]
            centred = targets[:, setup.kept] - fit.intercept[:, None]
            report = replace(fit.report, objective=-float((beta * centred).sum()) / 2)
            return setup.model(Solution(beta, fit.intercept, report), False, fit.coef), report
        limits = self.tol, training.monitor, self._guess(setup, len(targets))
        with training.resources.borrowed():
            solution = solve_ridge(
                setup.gram, targets[:, setup.kept], weights, alphas, self.fit_intercept, *limits
            )
        return setup.model(solution, is_sparse=False), solution.report
