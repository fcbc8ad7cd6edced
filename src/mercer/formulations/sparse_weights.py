"""Linear models that set some weights to exactly 0: by an L1 penalty, or by a bound."""

from dataclasses import dataclass

from mercer.formulations.formulation import Settings, TargetFormulation
from mercer.formulations.least_squares import LeastSquares
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.solvers.losses import SquaredLoss
from mercer.solvers.piecewise_losses import SQUARED_HINGE
from mercer.solvers.primal.penalty import ElasticNet
from mercer.solvers.report import Solution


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
            return fitter.solve_with(net, SquaredLoss(), targets[index][None], weights, start)

        return fitter.each(solve_one, len(targets))
