"""What the linear estimators share."""

from abc import abstractmethod
from typing import Any

from mercer.estimators.base import Estimator
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import Training
from mercer.model.linear_model import LinearModel
from mercer.solvers.report import Report, Solution


class LinearEstimator(Estimator):
    """An estimator whose model is a weight for each column."""

    fit_intercept: bool
    intercept_scaling: float | None = None

    @abstractmethod
    def _solve_linear(self, training: Training) -> Solution: ...

    def _solve(self, training: Training) -> tuple[LinearModel, Report]:
        solution = self._solve_linear(training)
        return LinearModel(solution.coef, solution.intercept), solution.report

    def _fitter(self, training: Training) -> PrimalFitter:
        return PrimalFitter.linear(training, self.tol, self.fit_intercept, self.intercept_scaling)

    def _guess(self, n_scores: int) -> Solution | None:
        """Return the last fit if it is wanted and has the right shape."""
        if not self.warm_start or not hasattr(self, "model_"):
            return None
        guess = Solution(self.model_.coef, self.model_.intercept, self.report_)
        return guess if guess.coef.shape == (n_scores, self.n_features_in_) else None

    @property
    def coef_(self) -> Any:
        """The weight of each column, in a row for each score."""
        return self._fitted.coef

    @property
    def intercept_(self) -> Any:
        """The constant of each score; 0.0 without an intercept, as in scikit-learn."""
        intercept = self._fitted.intercept
        return intercept if self.fit_intercept else 0.0
