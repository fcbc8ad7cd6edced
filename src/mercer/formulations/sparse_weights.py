"""Linear models that set some weights to exactly 0: by an L1 penalty, or by a bound."""

from dataclasses import dataclass

import numpy as np

from mercer.formulations.formulation import Settings, TargetFormulation
from mercer.formulations.least_squares import LeastSquares, WideRows, is_wide
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import TrainingSet
from mercer.solvers.losses import SquaredLoss
from mercer.solvers.piecewise_losses import SQUARED_HINGE
from mercer.solvers.primal.penalty import ElasticNet
from mercer.solvers.report import Solution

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
        loss_weights = self.C * fitter.training.weights
        net = ElasticNet.from_ratio(self.l1_ratio)

        def solve_one(index: int, start: Solution | None) -> Solution:
            return fitter.solve_with(net, SQUARED_HINGE, signs[index][None], loss_weights, start)

        return fitter.solve_each(solve_one, len(signs), guess)


@dataclass(frozen=True)
class PositiveLeastSquares(LeastSquares):
    """Least squares in which no weight is under 0. The intercept is free. Linear only."""

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        targets = fitter.training.y
        weights = fitter.training.weights
        alphas = self._alphas(fitter.training)
        wide_rows = None
        if guess is None and _suits_dual_start(fitter.training):
            wide_rows = WideRows(fitter.training, settings.has_intercept)

        def solve_one(index: int, start: Solution | None) -> Solution:
            net = ElasticNet(0.0, float(alphas[index]), is_positive=True)
            if wide_rows is not None and net.l2:
                start = wide_rows.positive_guess(index, net.l2)
            return fitter.solve_with(net, SquaredLoss(), targets[index][None], weights, start)

        return fitter.solve_each(solve_one, len(targets), guess)


def _suits_dual_start(training: TrainingSet) -> bool:
    """Say whether the rows are fewer than the columns, and few enough for ``positive_start``."""
    n_rows = np.count_nonzero(training.weights)
    n_entries = n_rows * training.X.shape[1]
    is_quick = is_wide(training) and n_rows * n_entries <= _MAX_START_WORK
    return bool(is_quick) and training.resources.fits(32 * n_entries)
