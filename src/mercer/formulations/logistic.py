"""The logistic loss for two classes, and the softmax loss for more."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mercer.formulations.formulation import Fit, Formulation, Settings, primal_fit
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import TrainingSet
from mercer.model.link import Link
from mercer.runtime.arrays import Floats
from mercer.solvers.losses import LogisticLoss, Loss, SoftmaxLoss
from mercer.solvers.primal.kernel_newton import solve_kernel_newton
from mercer.solvers.primal.penalty import ElasticNet
from mercer.solvers.report import NOTHING_TO_SOLVE, Solution

# The score of a class that has no weight: its exponential is exactly 0.
_IMPOSSIBLE = -1000.0
# With a linear kernel, the dual coefficients rebuild the scores only where the gradient vanishes.
_LINEAR_TOL = 1e-12

Solve = Callable[[Loss, Floats, Solution | None], Solution]
"""Takes the loss, its targets and a guess."""


@dataclass(frozen=True)
class Logistic(Formulation):
    """Minimise |w|^2 / 2 + C sum weights * -log p(y | x). In the primal, C may be infinite."""

    C: float
    is_one_vs_rest: bool = False
    """Whether more than two classes are each fitted against the rest, and not all together."""
    l1_ratio: float = 0.0
    """In a linear model, this share of the penalty may be |w|_1."""

    def fit_primal(self, fitter: PrimalFitter, settings: Settings, guess: Solution | None) -> Fit:
        training = fitter.training
        is_penalised = math.isfinite(self.C)
        loss_weights = self.C * training.weights if is_penalised else training.weights
        net = ElasticNet.from_ratio(self.l1_ratio) if is_penalised else ElasticNet(0.0, 0.0)

        def solve(loss: Loss, targets: Floats, guess: Solution | None) -> Solution:
            return fitter.solve_with(net, loss, targets, loss_weights, guess)

        solution = self._solve_present(training, fitter.design.width, solve, guess)
        return primal_fit(fitter, settings, solution, self.link(training.classes.is_present))

    def fit_exact(self, training: TrainingSet, setup: KernelSetup, settings: Settings) -> Fit:
        kept = setup.kept
        loss_weights = self.C * training.weights
        fitter = setup.linear_fitter(training, _LINEAR_TOL, settings.has_intercept)
        normals = []

        def solve(loss: Loss, targets: Floats, guess: Solution | None) -> Solution:
            if fitter is not None:
                primal = fitter.solve(loss, targets, loss_weights)
                normals.append(primal.coef)
                report = primal.report.at_tolerance(settings.tol)
                return Solution(primal.beta, primal.intercept, report)
            return solve_kernel_newton(
                setup.gram,
                targets[:, kept],
                loss_weights[kept],
                loss,
                settings.has_intercept,
                settings.tol,
                training.monitor,
                guess,
            )

        guess = None
        coef = settings.dual_guess(self.n_scores(training), setup)
        if coef is not None and settings.earlier is not None:
            guess = Solution(coef, settings.earlier.intercept, NOTHING_TO_SOLVE)
        solution = self._solve_present(training, len(kept), solve, guess)
        has_normal = bool(normals) and training.classes.is_present.all()
        normal = np.concatenate(normals) if has_normal else None
        model = setup.model(solution, is_sparse=False, normal=normal)
        return Fit(model, solution.report, self.link(training.classes.is_present))

    def link(self, is_present: Floats) -> Link:
        """Return the link from scores to probabilities."""
        n_classes = len(is_present)
        if self.is_one_vs_rest and n_classes > 2:  # The scores are log odds as they are.
            return Link("one_vs_rest", is_present, np.tile([1.0, 0.0], (n_classes, 1)))
        return Link("softmax", is_present)

    def _solve_present(
        self, training: TrainingSet, width: int, solve: Solve, guess: Solution | None
    ) -> Solution:
        """Fit the classes that have weight, and rule out the others."""
        classes = training.classes
        present = classes.is_present.nonzero()[0]
        if len(classes) == len(present) == 2:
            return solve(LogisticLoss(), classes.signs(training.y), guess)
        coef = np.zeros((len(classes), width))
        intercept = np.where(classes.is_present, 0, _IMPOSSIBLE)
        if len(classes) == 2:
            return Solution(coef[1:], np.diff(intercept), NOTHING_TO_SOLVE)
        if len(present) == 1:
            return Solution(coef, intercept, NOTHING_TO_SOLVE)
        if self.is_one_vs_rest:
            signs = classes.signs(training.y)
            solutions = []
            for k in present.tolist():
                start = None if guess is None else guess.row(k)
                solutions.append(solve(LogisticLoss(), signs[k][None], start))
            solution = Solution.stacked(solutions)
        else:
            targets = (training.y == present[:, None]).astype(float)
            solution = solve(SoftmaxLoss(), targets, None if guess is None else guess.row(present))
        coef[present] = solution.coef
        intercept[present] = solution.intercept
        return Solution(coef, intercept, solution.report)
