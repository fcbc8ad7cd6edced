"""The hinge loss on each pair of classes: the choice between the exact pairs and shared centres."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mercer.formulations.formulation import Fit, Formulation, Settings, primal_fit
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.multiclass.calibration import fit_sigmoids, link_of
from mercer.formulations.multiclass.class_pairs import ClassPair, class_pairs
from mercer.formulations.multiclass.one_vs_one import fit_pairs
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import TrainingSet
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.partitions import take
from mercer.solvers.piecewise_losses import HINGE
from mercer.solvers.report import NOTHING_TO_SOLVE, Solution


@dataclass(frozen=True)
class PairedHinge(Formulation):
    """C-SVC, or if ``nu`` is not 0 nu-SVC, which is exact only."""

    C: float = 1.0
    nu: float = 0.0
    has_probabilities: bool = False

    products_per_fit = 3

    def n_scores(self, training: TrainingSet) -> int:
        return math.comb(len(training.classes), 2)

    def fit_exact(self, training: TrainingSet, setup: KernelSetup, settings: Settings) -> Fit:
        ranks = None
        if self.has_probabilities:
            ranks = settings.random().random_sample(len(setup.kept))
        labels = training.classes.labels
        guesses = settings.dual_guess(len(labels) - 1, setup)
        pairs = fit_pairs(training, setup, labels, self.C, self.nu, settings.tol, ranks, guesses)
        return Fit(
            model=pairs.model,
            report=pairs.report,
            link=link_of(training, "one_vs_one", pairs.sigmoids),
            pair_rounds=pairs.rounds,
            support_sizes=np.array(pairs.model.class_sizes, np.int32),
        )

    def fit_primal(self, fitter: PrimalFitter, settings: Settings, guess: Solution | None) -> Fit:
        """Fit coefficients of shape (n_pairs, n_centres): all pairs share the centres."""
        if self.nu or settings.kernel is None:
            raise ValueError("Pairs of classes have no linear model, and with nu no centres.")
        training = fitter.training
        pairs = class_pairs(len(training.classes))
        sigmoids = np.zeros((len(pairs), 2))

        def solve_one(index: int, start: Solution | None) -> Solution:
            solution, sigmoids[index] = self._solve_pair(fitter, settings, pairs[index], start)
            return solution

        solution = fitter.solve_each(solve_one, len(pairs), guess)
        link = link_of(training, "one_vs_one", sigmoids if self.has_probabilities else None)
        centre_codes = take(training.y, fitter.design.centres)
        sizes = np.bincount(centre_codes, minlength=len(training.classes))
        return replace(
            primal_fit(fitter, settings, solution, link),
            pair_rounds=np.full(len(pairs), max(1, solution.report.n_iter), np.int32),
            support_sizes=sizes.astype(np.int32),
        )

    def _solve_pair(
        self, fitter: PrimalFitter, settings: Settings, pair: ClassPair, guess: Solution | None
    ) -> tuple[Solution, Floats]:
        """Return the pair's solution, and its sigmoid."""
        training = fitter.training
        no_sigmoid = np.zeros(2)
        constant = pair.uncontested_score(training.classes.is_present)
        if constant is not None:
            coef = np.zeros((1, fitter.design.width))
            return Solution(coef, np.array([constant]), NOTHING_TO_SOLVE), no_sigmoid
        own = replace(training, weights=training.weights * pair.contains(training.y))
        signs = pair.signs(training.y)[None]
        solution = fitter.solve(HINGE, signs, self.C * own.weights, guess)
        if not self.has_probabilities:
            return solution, no_sigmoid

        def score_fold(weights: Floats, held_out: Indices) -> Floats:
            fold = fitter.for_fold(weights).solve(HINGE, signs, self.C * weights, solution)
            return fitter.scores(fold, held_out)

        sigmoids = fit_sigmoids(
            own, settings, lambda codes: pair.signs(codes)[None], score_fold, len(training.classes)
        )
        return solution, sigmoids[0]
