"""What SVC and NuSVC share."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mercer.estimators.classifier import Classifier
from mercer.estimators.support_vectors import SupportVectorMachine
from mercer.formulations.one_vs_one import fit_pairs
from mercer.formulations.training import Training
from mercer.model.kernel_model import KernelModel
from mercer.model.link import Link
from mercer.runtime.arrays import Floats
from mercer.solvers.report import Report


class OneVsOneClassifier(Classifier, SupportVectorMachine):
    """A classifier with a score for each pair of classes."""

    decision_function_shape: str

    @property
    @abstractmethod
    def _strengths(self) -> tuple[float, float]:
        """C, and nu or 0."""

    def _solve_exact(self, training: Training) -> tuple[KernelModel, Report]:
        setup = self._set_up(training)
        ranks = self._fold_ranks(len(setup.kept)) if self.probability else None
        guesses = self._guess(setup, len(self.classes_) - 1)
        fit = fit_pairs(training, setup, self.classes_, *self._strengths, self.tol, ranks, guesses)
        self.link_, self._pair_rounds = (
            Link("one_vs_one", self._is_present, fit.sigmoids),
            fit.rounds,
        )
        self._support_sizes = np.array(fit.model.class_sizes, np.int32)
        return fit.model, fit.report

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
