"""Crammer and Singer's multiclass support vector machine."""

from dataclasses import dataclass, replace

import numpy as np

from mercer.formulations.formulation import Settings, TargetFormulation
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.solvers.piecewise_losses import HINGE
from mercer.solvers.primal.class_hinge import CLASS_HINGE
from mercer.solvers.primal.solve import solve_class_hinge
from mercer.solvers.report import NOTHING_TO_SOLVE, Solution


@dataclass(frozen=True)
class CrammerSinger(TargetFormulation):
    """Minimise sum |w_k|^2 / 2 + C sum weights * max(0, 1 + best wrong score - true score).

    It reads the signs that ``OneVsRest`` gives it, but fits all classes together. Linear only.
    """

    C: float

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        training = fitter.training
        loss_weights = self.C * training.weights
        if len(training.y) == 1:
            # The two classes' weights are opposite, so their difference is the hinge's at 2 C.
            binary = fitter.solve(HINGE, training.y, 2 * loss_weights, guess)
            report = replace(binary.report, objective=binary.report.objective / 2)
            return Solution(binary.coef, binary.intercept, report)
        targets = np.maximum(training.y, 0)
        present = np.flatnonzero(targets @ loss_weights)
        coef = np.zeros((len(targets), fitter.design.width))
        intercept = np.zeros(len(targets))
        report = NOTHING_TO_SOLVE
        if len(present) > 1:
            solution = solve_class_hinge(
                fitter.problem(CLASS_HINGE, targets[present], loss_weights),
                fitter.tol,
                training.monitor,
                training.resources.for_one_task(),
                None if guess is None else guess.row(present),
            )
            coef[present] = solution.coef
            intercept[present] = solution.intercept
            report = solution.report
        # A class without weight scores under the mean of the others, so it is never the top one.
        intercept[np.setdiff1d(range(len(targets)), present)] = intercept[present].mean() - 1
        return Solution(coef, intercept, report)
