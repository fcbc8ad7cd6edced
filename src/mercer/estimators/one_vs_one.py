"""What SVC and NuSVC share: a problem for each pair of classes, and their joint model."""

from abc import abstractmethod
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mercer.estimators.base import Training
from mercer.estimators.classifier import Classifier
from mercer.estimators.kernel_setup import KernelSetup, kernel_model
from mercer.estimators.support_vectors import SupportVectorMachine
from mercer.kernels.gram import SubsetGram
from mercer.model.kernel_model import KernelModel
from mercer.model.link import Link
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.report import NOTHING_TO_SOLVE, Report
from mercer.solvers.sigmoid import fit_sigmoid
from mercer.solvers.smo import BlockSMO, Outcome
from mercer.solvers.smo_folds import held_out_scores
from mercer.solvers.smo_pairs import solve_small_pairs

# A pair this large keeps all threads busy by itself. Smaller ones are solved side by side.
_LARGE_PAIR_ROWS = 6000


class OneVsOneClassifier(Classifier, SupportVectorMachine):
    """Within a pair the first class is +1, as in LIBSVM. Two classes are then turned round."""

    decision_function_shape: str

    @property
    @abstractmethod
    def _strengths(self) -> tuple[float, float]:
        """C, and nu or 0."""

    @abstractmethod
    def _solve_pair(
        self, solver: BlockSMO, signs: Floats, weights: Floats, guess: Floats | None
    ) -> Outcome:
        """Return a solution of the hinge loss's dual, whose margins are at -1 and +1."""

    def _pair_start(
        self, training: Training, setup: KernelSetup, rows: Indices, signs: Floats
    ) -> Floats | None:
        return None

    def _solve_exact(self, training: Training) -> tuple[KernelModel, Report]:
        n_classes, resources = len(self.classes_), training.resources
        setup, flip = self._set_up(training, n_classes > 2), -1.0 if n_classes == 2 else 1.0
        # From here on, the rows are grouped by class.
        order = np.argsort(training.y[setup.kept], kind="stable")
        codes, weights = training.y[setup.kept[order]], training.weights[setup.kept[order]]
        sizes, gram = np.bincount(codes, minlength=n_classes), SubsetGram(setup.gram, order)
        members = np.split(gram.everything, sizes.cumsum()[:-1])
        guesses = self._guess(setup, n_classes - 1)
        coef = (
            np.zeros((n_classes - 1, len(order))) if guesses is None else flip * guesses[:, order]
        )
        ranks = self._fold_ranks(len(order))[order] if self.probability else None
        C, nu = map(float, self._strengths)
        fits = solve_small_pairs(
            gram, sizes, C * weights, nu, float(self.tol), training.monitor, coef.copy(), ranks
        )
        pairs, coef = list(combinations(range(n_classes), 2)), fits.coef

        def places_of(index: int) -> tuple[tuple[Indices, Indices], Floats]:
            first, second = pairs[index]
            rows = np.concatenate([members[first], members[second]])
            is_first = codes[rows] == first
            return (np.where(is_first, second - 1, first), rows), 2.0 * is_first - 1

        def solve(index: int) -> Report:
            (places, signs), (first, second) = places_of(index), pairs[index]
            if not (sizes[first] and sizes[second]):
                coef[places], fits.intercepts[index] = 0, np.sign(sizes[first] - sizes[second])
                return NOTHING_TO_SOLVE
            rows, guess = places[1], None
            subset = SubsetGram(setup.gram, order[rows], resources.for_one_task())
            solver = BlockSMO(subset, training.monitor)
            if guesses is None:
                guess = self._pair_start(training, setup, order[rows], signs)
            if guess is None and coef[places].any():
                guess = coef[places]
            point, report = self._solve_pair(solver, signs, weights[rows], guess)
            coef[places], fits.intercepts[index] = point.checked_beta, point.intercept
            fits.rounds[index], fits.objectives[index] = report.n_iter, report.objective
            if ranks is not None:
                fits.scores[places] = held_out_scores(solver, point, ranks[rows])
            return report

        def sigmoid(index: int) -> tuple[float, float]:
            places, signs = places_of(index)
            if not sizes[list(pairs[index])].all():
                return 0.0, 0.0
            scores = flip * fits.scores[places]
            return fit_sigmoid(scores, flip * signs > 0, weights[places[1]], n_classes)

        left = np.flatnonzero(~fits.is_solved).tolist()
        is_shared = n_classes > 2 and gram.is_thread_safe
        small = [k for k in left if is_shared and sizes[list(pairs[k])].sum() <= _LARGE_PAIR_ROWS]
        solved = dict(zip(small, resources.map(solve, small), strict=True))
        reports = [solved.get(index) or solve(index) for index in left]

        sigmoids = np.array(list(map(sigmoid, range(len(pairs))))) if self.probability else None
        self.link_ = Link("one_vs_one", self._is_present, sigmoids)
        self._pair_rounds = np.maximum(fits.rounds, 1).astype(np.int32)
        self._pair_objectives = fits.objectives
        vectors = np.flatnonzero(coef.any(axis=0))
        self._support_sizes = np.bincount(codes[vectors], minlength=n_classes).astype(np.int32)
        model = kernel_model(
            setup.kernel,
            setup.X,
            setup.kept[order[vectors]],
            flip * coef.take(vectors, axis=1),
            flip * fits.intercepts,
            tuple(self._support_sizes.tolist()),
        )
        return model, Report.combined(reports + fits.reports, len(pairs))

    def decision_function(self, X: Any) -> Floats:
        """Return a score for each class, or for each pair if ``decision_function_shape="ovo"``.

        Two classes have one score, positive for ``classes_[1]``. A class's score is its number of
        votes, plus less than a third for the sum of its margins.
        """
        if self.decision_function_shape == "ovo" or len(self._fitted.intercept) == 1:
            return super().decision_function(X)
        return self._predict(X, self.link_.class_scores)

    @property
    def n_support_(self) -> Floats:
        """How many support vectors each class has."""
        check_is_fitted(self, "model_")
        return self._support_sizes

    @property
    def n_iter_(self) -> Any:
        """The solver's rounds on each pair."""
        return self._pair_rounds

    @property
    def probA_(self) -> Floats:
        """Each pair's A in LIBSVM's P(first class) = 1 / (1 + exp(A score + B))."""
        return np.zeros(0) if self.link_.sigmoids is None else -self.link_.sigmoids[:, 0]

    @property
    def probB_(self) -> Floats:
        """Each pair's B."""
        if self.link_.sigmoids is None:
            return np.zeros(0)
        return self.link_.sigmoids[:, 1] * (1 if len(self.classes_) == 2 else -1)
