"""The perceptron: the 0/1 loss, on the data's own columns."""

from typing import Any

import numpy as np
from scipy import sparse

from mercer.estimators.classifier import Classifier
from mercer.estimators.linear import LinearEstimator
from mercer.formulations.training import Training
from mercer.kernels.operators import canonical
from mercer.model.link import Link
from mercer.solvers.primal.perceptron import solve_perceptron
from mercer.solvers.report import Solution


class Perceptron(Classifier, LinearEstimator):
    """The perceptron learning algorithm: add each misclassified row, times its label, to w.

    Many classes are fitted one against the rest. This is the textbook algorithm, with parameters
    of its own; scikit-learn's class of this name is a stochastic gradient method.

    Parameters
    ----------
    max_updates : int, default=100000
        The most corrections for each class. On classes that no plane separates, the fit ends here.
    pocket : bool, default=False
        Return the weights with the least training error so far. Each update then costs a pass.
    shuffle : bool, default=False
        Visit the rows in one random order, drawn by ``random_state``, and not as given.
    class_weight
        As in ``SVC``. A row's weight scales its correction, and its share of the error.
    fit_intercept, max_time, cache_size, n_jobs, verbose, warm_start
        As in ``LinearSVR``.

    Attributes
    ----------
    n_updates_ : int
        The corrections made; the most of many classes.
    report_ : Report
        Its ``gap`` is the training error.
    classes_, coef_, intercept_
    """

    needs_all_rows = True
    max_updates: int
    pocket: bool
    shuffle: bool

    def __init__(
        self,
        *,
        max_updates: int = 100_000,
        pocket: bool = False,
        shuffle: bool = False,
        fit_intercept: bool = True,
        class_weight: Any = None,
        random_state: Any = None,
        max_time: float | None = None,
        cache_size: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _solve_linear(self, training: Training) -> Solution:
        self.link_ = Link("one_vs_rest", self._is_present)
        X, signs, order = (
            canonical(training.X) if sparse.issparse(training.X) else training.X,
            self._signs(training.y),
            training.weights.nonzero()[0],
        )
        if self.shuffle:
            order = self._random().permutation(order)
        guess, starts = self._guess(len(signs)), np.zeros((len(signs), X.shape[1] + 1))
        if guess is not None:
            starts[:, :-1], starts[:, -1] = guess.coef, guess.intercept * self.fit_intercept
        rule = self.fit_intercept, self.pocket, self.max_updates, training.monitor

        def solve_one(index: int) -> Solution:
            return solve_perceptron(X, signs[index], training.weights, order, starts[index], *rule)

        return Solution.stacked(training.resources.map(solve_one, range(len(signs))))

    @property
    def n_updates_(self) -> int:
        """The corrections made."""
        return self.report_.n_iter
