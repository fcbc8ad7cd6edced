"""The 0/1 loss, by the perceptron's rule."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mercer.formulations.formulation import Fit, Formulation, Settings
from mercer.formulations.training import TrainingSet
from mercer.kernels.grams.operators import canonical
from mercer.model.linear_model import LinearModel
from mercer.model.link import Link
from mercer.solvers.primal.perceptron import solve_perceptron
from mercer.solvers.report import Solution


@dataclass(frozen=True)
class PerceptronRule(Formulation):
    """Correct each mistake in turn, for each class against the rest. Linear only."""

    max_updates: int
    keeps_best: bool
    shuffles: bool

    def fit_linear(self, training: TrainingSet, settings: Settings) -> Fit:
        X = canonical(training.X) if sparse.issparse(training.X) else training.X
        signs = training.classes.signs(training.y)
        order = training.weights.nonzero()[0]
        if self.shuffles:
            order = settings.random().permutation(order)
        starts = np.zeros((len(signs), X.shape[1] + 1))
        guess = settings.primal_guess(len(signs), X.shape[1])
        if guess is not None:
            starts[:, :-1] = guess.coef
            starts[:, -1] = guess.intercept if settings.has_intercept else 0

        def solve_one(index: int) -> Solution:
            return solve_perceptron(
                X,
                signs[index],
                training.weights,
                order,
                coef=starts[index],
                has_intercept=settings.has_intercept,
                keeps_best=self.keeps_best,
                max_updates=self.max_updates,
                monitor=training.monitor,
            )

        solution = Solution.stacked(training.resources.map(solve_one, range(len(signs))))
        link = Link("one_vs_rest", training.classes.is_present)
        return Fit(LinearModel(solution.coef, solution.intercept), solution.report, link)
