"""The perceptron: the 0/1 loss, on the data's own columns."""

from typing import Any

from mercer.estimators.common.linear_weights import LinearClassifier
from mercer.estimators.common.search_space import SearchSpace
from mercer.formulations.formulation import Formulation
from mercer.formulations.perceptron import PerceptronRule


class Perceptron(LinearClassifier):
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

    max_updates: int
    pocket: bool
    shuffle: bool
    _instead_of_dask = "LinearSVC, or SVC with n_centers"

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

    def _formulation(self) -> Formulation:
        return PerceptronRule(self.max_updates, keeps_best=self.pocket, shuffles=self.shuffle)

    def _search_space(self) -> SearchSpace:
        return SearchSpace(may_warm_start=False)

    @property
    def n_updates_(self) -> int:
        """The corrections made."""
        return self.report_.n_iter
