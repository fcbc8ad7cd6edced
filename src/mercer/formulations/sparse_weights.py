"""Linear models that set some weights to exactly 0: by an L1 penalty, or by a bound."""

from dataclasses import dataclass

import numpy as np

from mercer.formulations.formulation import Settings, TargetFormulation
from mercer.formulations.least_squares import LeastSquares, WideRows
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import TrainingSet
from mercer.solvers.losses import SquaredLoss
from mercer.solvers.piecewise_losses import SQUARED_HINGE
from mercer.solvers.primal.penalty import ElasticNet
from mercer.solvers.primal.positive_start import positive_start
from mercer.solvers.report import NOTHING_TO_SOLVE, Solution

# The start cannot be interrupted, so it is kept to a fraction of a second.
_MAX_START_WORK = 1e9


@dataclass(frozen=True)
class SparseSquaredHinge(TargetFormulation):
    """Minimise l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2 + C sum weights * squared hinge."""

    C: float
    l1_ratio: float

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        signs = fitter.training.y
        costs = self.C * fitter.training.weights
        net = ElasticNet.of_ratio(self.l1_ratio)

        def solve_one(index: int) -> Solution:
            start = None if guess is None else guess.row(index)
            return fitter.solve_with(net, SQUARED_HINGE, signs[index][None], costs, start)

        return fitter.each(solve_one, len(signs))


@dataclass(frozen=True)
class PositiveLeastSquares(LeastSquares):
    """Least squares in which no weight is under 0. The intercept is free. Linear only."""

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        targets = fitter.training.y
        weights = fitter.training.weights
        alphas = self._alphas(fitter.training)

        def solve_one(index: int) -> Solution:
            net = ElasticNet(0.0, float(alphas[index]), is_positive=True)
            start = None if guess is None else guess.row(index)
            if start is None and net.l2:
                start = _wide_start(fitter.training, index, net.l2, settings.has_intercept)
            return fitter.solve_with(net, SquaredLoss(), targets[index][None], weights, start)

        return fitter.each(solve_one, len(targets))


def _wide_start(
    training: TrainingSet, index: int, alpha: float, has_intercept: bool
) -> Solution | None:
    """Return a guess for one target, if the rows are few beside the columns."""
    if not WideRows.suit(training):
        return None
    kept = training.weights.nonzero()[0]
    n_entries = len(kept) * training.X.shape[1]
    if len(kept) * n_entries > _MAX_START_WORK or not training.resources.fits(32 * n_entries):
        return None
    coef, intercept = positive_start(
        training.X[kept], training.y[index, kept], training.weights[kept], alpha, has_intercept
    )
    return Solution(coef[None], np.array([intercept]), NOTHING_TO_SOLVE)
