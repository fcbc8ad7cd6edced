"""Ridge regression and classification: the squared loss, on the data's own columns."""

from typing import Any, ClassVar

from mercer.estimators.common import attributes
from mercer.estimators.common.linear_weights import LinearClassifier, LinearWeights, RidgeWeights
from mercer.estimators.common.parameters import NON_NEGATIVE, RULES
from mercer.estimators.common.search_space import SearchSpace
from mercer.formulations.formulation import Formulation
from mercer.formulations.least_squares import LeastSquares
from mercer.formulations.multiclass.one_vs_rest import OneVsRest
from mercer.formulations.sparse_weights import PositiveLeastSquares
from mercer.runtime.arrays import Floats


class _RidgeBase(LinearWeights):
    """What Ridge and RidgeClassifier share."""

    positive: bool
    _rules: ClassVar = {**RULES, "tol": NON_NEGATIVE}

    solver_ = attributes.solver

    @property
    def _local_choice(self) -> str:
        return "positive=True" if self.positive else ""

    def _formulation(self) -> Any:
        return PositiveLeastSquares(self.alpha) if self.positive else LeastSquares(self.alpha)


class Ridge(_RidgeBase, RidgeWeights):
    """Ridge regression: minimise alpha |w|^2 + sum (f(x) - y)^2.

    Parameters
    ----------
    alpha : float, or one for each target, default=1.0
        The strength of the penalty.
    tol : float, default=1e-4
        The relative gradient, and duality gap, at which an iterative solve ends. Up to about a
        thousand columns, or rows, the solve is direct.
    positive : bool, default=False
        Whether every weight must be 0 or more. The intercept stays free.
    copy_X, solver, random_state
        Accepted for scikit-learn's sake. X is never modified, and Mercer chooses the method.
    fit_intercept, max_iter, max_time, cache_size, n_jobs, verbose, warm_start
        As in ``LinearSVR``.

    Attributes
    ----------
    report_, coef_, intercept_, n_iter_, solver_
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        max_time: float | None = None,
        cache_size: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _search_space(self) -> SearchSpace:
        return SearchSpace.for_least_squares(self.alpha, self.tol, is_plain=not self.positive)


class RidgeClassifier(_RidgeBase, LinearClassifier):
    """``Ridge`` on labels of -1 and +1, with each class against the rest.

    Parameters
    ----------
    class_weight
        As in ``SVC``.
    others
        As in ``Ridge``.

    Attributes
    ----------
    report_, classes_, coef_, intercept_, n_iter_, solver_
    """

    _rules: ClassVar = _RidgeBase._rules | {"alpha": NON_NEGATIVE}

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        max_time: float | None = None,
        cache_size: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> Formulation:
        return OneVsRest(super()._formulation())

    def _search_space(self) -> SearchSpace:
        is_plain = not (self.class_weight or self.positive)
        return SearchSpace.for_least_squares(self.alpha, self.tol, is_plain)

    def _shaped_coef(self, coef: Floats) -> Floats:
        return coef[0] if len(self.classes_) == 2 else coef
