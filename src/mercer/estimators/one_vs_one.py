"""What SVC and NuSVC share: a problem for each pair of classes, and their joint model."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mercer.estimators.base import Training
from mercer.estimators.classifier import Classifier, stratified_folds
from mercer.estimators.kernel_setup import KernelSetup, kernel_model
from mercer.estimators.support_vectors import SupportVectorMachine
from mercer.kernels.gram import SubsetGram
from mercer.model.kernel_model import KernelModel
from mercer.model.link import Link
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.box_problem import Iterate
from mercer.solvers.report import NOTHING_TO_SOLVE, Report
from mercer.solvers.sigmoid import fit_sigmoid
from mercer.solvers.smo import BlockSMO, Outcome
from mercer.solvers.smo_folds import held_out_scores

# A pair this large keeps all threads busy by itself. Smaller ones are solved side by side.
_LARGE_PAIR_ROWS = 6000


@dataclass(frozen=True)
class _PairFit:
    intercept: float
    sigmoid: tuple[float, float]
    report: Report


def _out_of_fold_scores(solver: BlockSMO, point: Iterate, ranks: Floats) -> Floats:
    signs = point.problem.targets
    if abs(signs.sum()) >= len(signs) - 2:  # A class of one row cannot be held out.
        return point.scores
    # Leaving out a row that is not a support vector would not change its score.
    vectors = point.beta.nonzero()[0]
    folds = [vectors[fold] for fold in stratified_folds(signs[vectors], ranks[vectors])]
    return held_out_scores(solver, point, folds)


class OneVsOneClassifier(Classifier, SupportVectorMachine):
    """Within a pair the first class is +1, as in LIBSVM. Two classes are then turned round."""

    decision_function_shape: str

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
        setup, resources = self._set_up(training, len(self.classes_) > 2), training.resources
        codes, weights = training.y[setup.kept], training.weights[setup.kept]
        n_classes = len(self.classes_)
        flip = -1.0 if n_classes == 2 else 1.0
        members = [np.flatnonzero(codes == own) for own in range(n_classes)]
        gram, guesses = setup.gram, self._guess(setup, n_classes - 1)
        ranks = self._fold_ranks(len(codes)) if self.probability else None
        coef = np.zeros((n_classes - 1, len(codes)))

        def is_large(pair: tuple[int, int]) -> bool:
            n_rows = len(members[pair[0]]) + len(members[pair[1]])
            return n_classes == 2 or n_rows > _LARGE_PAIR_ROWS or not gram.is_thread_safe

        def solve(pair: tuple[int, int]) -> _PairFit:
            first, second = pair
            rows = np.concatenate([members[first], members[second]])
            is_first = codes[rows] == first
            if is_first.all() or not is_first.any():
                winner = float(np.sign(len(members[first]) - len(members[second])))
                return _PairFit(winner, (0.0, 0.0), NOTHING_TO_SOLVE)
            places = np.where(is_first, second - 1, first), rows
            solver = BlockSMO(SubsetGram(gram, rows, resources.for_one_task()), training.monitor)
            signs = 2.0 * is_first - 1
            guess = (
                self._pair_start(training, setup, rows, signs)
                if guesses is None
                else flip * guesses[places]
            )
            point, report = self._solve_pair(solver, signs, weights[rows], guess)
            coef[places], sigmoid = flip * point.checked_beta, (0.0, 0.0)
            if ranks is not None:
                scores = _out_of_fold_scores(solver, point, ranks[rows])
                sigmoid = fit_sigmoid(flip * scores, flip * signs > 0, weights[rows], n_classes)
            return _PairFit(point.intercept, sigmoid, report)

        pairs = list(combinations(range(n_classes), 2))
        small = [pair for pair in pairs if not is_large(pair)]
        solved = dict(zip(small, resources.map(solve, small), strict=True))
        fits = [solved.get(pair) or solve(pair) for pair in pairs]

        sigmoids = np.array([fit.sigmoid for fit in fits]) if self.probability else None
        self.link_ = Link("one_vs_one", self._is_present, sigmoids)
        self._pair_rounds = np.array([max(1, fit.report.n_iter) for fit in fits], np.int32)
        vectors = [rows[coef[:, rows].any(axis=0)] for rows in members]
        support, intercept = (
            np.concatenate(vectors),
            flip * np.array([fit.intercept for fit in fits]),
        )
        sizes = tuple(map(len, vectors))
        self._support_sizes = np.array(sizes, np.int32)
        model = kernel_model(
            setup.kernel, setup.X, setup.kept[support], coef.take(support, axis=1), intercept, sizes
        )
        return model, Report.combined([fit.report for fit in fits])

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
