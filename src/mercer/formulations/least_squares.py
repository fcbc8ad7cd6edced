"""The squared loss: ridge, kernel ridge and LS-SVM, by whichever system is the smaller."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mercer.formulations.formulation import Fit, Settings, TargetFormulation
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import TrainingSet
from mercer.kernels import Linear
from mercer.kernels.grams.gram import Gram
from mercer.model.kernel_model import KernelModel
from mercer.model.posterior import ExactPosterior
from mercer.runtime.arrays import Floats, as_run
from mercer.solvers.losses import SquaredLoss
from mercer.solvers.primal.solve import PrimalSolution
from mercer.solvers.report import NOTHING_TO_SOLVE, Solution
from mercer.solvers.ridge.positive_start import positive_start
from mercer.solvers.ridge.solve import solve_ridge

# The weights are sums over the dual's solution, which must be the more accurate.
_MAX_DUAL_TOL = 1e-7


@dataclass(frozen=True)
class LeastSquares(TargetFormulation):
    """Minimise alpha |w|^2 + sum weights * (score - y)^2, for each target."""

    alpha: Any
    """A number, or one for each target."""

    starts_folds_warm = False

    def _alphas(self, training: TrainingSet) -> Floats:
        n_given, n_targets = np.size(self.alpha), len(training.y)
        if n_given not in (1, n_targets):
            raise ValueError(f"alpha has {n_given} values, but there are {n_targets} targets.")
        return np.full(n_targets, self.alpha, float)

    def fit_exact(self, training: TrainingSet, setup: KernelSetup, settings: Settings) -> Fit:
        guess = settings.dual_guess(len(training.y), setup)
        return self.fit_exact_from(training, setup, settings, guess)

    def fit_exact_from(
        self, training: TrainingSet, setup: KernelSetup, settings: Settings, guess: Floats | None
    ) -> Fit:
        """Solve (K + alpha / weights) beta + b = y, from a guess at beta."""
        alphas = self._alphas(training)
        targets = training.y[:, setup.kept]
        fitter = None
        if alphas.all():
            fitter = setup.linear_fitter(training, settings.tol, settings.has_intercept)
        if fitter is not None:
            primal = _solve_groups(fitter, alphas, None)
            beta = primal.beta / alphas[:, None]
            dual_objective = -float((beta * (targets - primal.intercept[:, None])).sum()) / 2
            report = replace(primal.report, objective=dual_objective)
            solution = Solution(beta, primal.intercept, report)
            model = setup.model(solution, is_sparse=False, normal=primal.coef)
            return Fit(model, report, posterior=_posterior(training, model, alphas, settings))
        with training.resources.borrowed():
            solution = solve_ridge(
                setup.gram,
                targets,
                training.weights[setup.kept],
                alphas,
                settings.has_intercept,
                settings.tol,
                training.monitor,
                guess,
            )
        model = setup.model(solution, is_sparse=False)
        return Fit(model, solution.report, posterior=_posterior(training, model, alphas, settings))

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        training = fitter.training
        alphas = self._alphas(training)
        if settings.kernel is None and is_wide(training):
            rows = WideRows(training, settings.has_intercept)
            solution = rows.solve(Linear().gram(rows.X, training.resources), alphas, fitter.tol)
            if solution is not None:
                return solution
        return _solve_groups(fitter, alphas, guess)


def _posterior(
    training: TrainingSet, model: KernelModel, alphas: Floats, settings: Settings
) -> ExactPosterior | None:
    """Return a regression's posterior, at the likeliest common scale of kernel and noise."""
    if training.classes:
        return None
    weights = training.weights
    degrees_of_freedom = max(1, int(np.count_nonzero(weights)) - settings.has_intercept)
    squares = (model.coef * (training.y - model.intercept[:, None])).sum(axis=1)
    if alphas.min() == alphas.max():
        alphas = alphas[:1]
    if weights.min() == weights.max():
        weights = weights[:1]
    noise = np.where(weights > 0, alphas[:, None] / weights, np.inf)
    amplitudes = np.maximum(squares, 0) / degrees_of_freedom
    return ExactPosterior(amplitudes, noise, bool(settings.has_intercept))


def is_wide(training: TrainingSet) -> bool:
    """Say whether the rows are dense, and fewer than the columns."""
    X = training.X
    return isinstance(X, np.ndarray) and bool(np.count_nonzero(training.weights) < X.shape[1])


class WideRows:
    """The dual of a linear model on wide rows, which has an equation for each row with weight."""

    def __init__(self, training: TrainingSet, has_intercept: bool) -> None:
        self._training = training
        self._has_intercept = has_intercept
        self._kept = training.weights.nonzero()[0]
        X = np.asarray(training.X[as_run(self._kept)], np.float64)
        self._weights = training.weights[self._kept]
        self._shares = has_intercept * self._weights / self._weights.sum()
        """Each row's share of a mean; 0 without an intercept."""
        self._centre = self._shares @ X
        self.X = np.subtract(X, self._centre, order="C")

    def solve(
        self, gram: Gram, alphas: Floats, tol: float, guess: Floats | None = None
    ) -> Solution | None:
        """Fit the columns' weights, given the operator of X X'. None if that is singular."""
        training, X = self._training, self.X
        targets, weights = training.y[:, self._kept], self._weights
        dual_tol = min(tol, _MAX_DUAL_TOL)
        dual = solve_ridge(
            gram, targets, weights, alphas, self._has_intercept, dual_tol, training.monitor, guess
        )
        if dual.report.gap > tol and not training.monitor.limit_reached:
            return None
        coef = dual.coef @ X
        errors = coef @ X.T + dual.intercept[:, None] - targets
        objective = float((alphas @ (coef**2).sum(axis=1) + (errors**2 @ weights).sum()) / 2)
        report = replace(dual.report.at_tolerance(tol), objective=objective)
        return Solution(coef, dual.intercept - coef @ self._centre, report)

    def positive_guess(self, index: int, alpha: float) -> Solution:
        """Return a start for one target's fit with no coefficient under 0."""
        target = self._training.y[index, self._kept]
        mean = self._shares @ target
        coef = positive_start(self.X, target - mean, self._weights, alpha)[None]
        return Solution(coef, mean - coef @ self._centre, NOTHING_TO_SOLVE)


def _solve_groups(fitter: PrimalFitter, alphas: Floats, guess: Solution | None) -> PrimalSolution:
    """Fit the targets in the primal. Those with the same alpha share a Hessian."""
    targets = fitter.training.y
    weights = fitter.training.weights
    if (alphas == alphas[0]).all():
        return fitter.solve(SquaredLoss(), targets, weights, guess, float(alphas[0]))
    groups = [np.flatnonzero(alphas == alpha) for alpha in np.unique(alphas)]
    fits = []
    for group in groups:
        start = None if guess is None else guess.row(group)
        strength = float(alphas[group[0]])
        fits.append(fitter.solve(SquaredLoss(), targets[group], weights, start, strength))
    order = np.argsort(np.concatenate(groups))
    joined = Solution.stacked(fits).row(order)
    beta = np.concatenate([fit.beta for fit in fits])[order]
    return PrimalSolution(joined.coef, joined.intercept, joined.report, beta)
