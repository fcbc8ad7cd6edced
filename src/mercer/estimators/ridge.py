"""Ridge regression and classification: the squared loss, on the data's own columns."""

from typing import Any, ClassVar

from mercer.estimators import attributes
from mercer.estimators.classifier import Classifier
from mercer.estimators.parameters import NON_NEGATIVE, RULES
from mercer.estimators.regressor import Regressor
from mercer.estimators.search_space import SearchSpace
from mercer.formulations.formulation import Formulation
from mercer.formulations.least_squares import LeastSquares
from mercer.formulations.one_vs_rest import OneVsRest
from mercer.runtime.arrays import Floats


class Ridge(Regressor):
    """Ridge regression: minimise alpha |w|^2 + sum (f(x) - y)^2.

    Parameters
    ----------
    alpha : float, or one for each target, default=1.0
        The strength of the penalty.
    tol : float, default=1e-4
        The relative gradient, and duality gap, at which an iterative solve ends. Up to about a
        thousand columns, or rows, the solve is direct.
    positive : False
        Constraints on the weights are not supported.
    copy_X, solver, random_state
        Accepted for scikit-learn's sake. X is never modified, and Mercer chooses the method.
    fit_intercept, max_iter, max_time, cache_size, n_jobs, verbose, warm_start
        As in ``LinearSVR``.

    Attributes
    ----------
    report_, coef_, intercept_, n_iter_, solver_
    """

    alpha: Any
    tol: float
    fit_intercept: bool
    _keeps_column_target = False

    coef_ = attributes.shaped_coef
    intercept_ = attributes.ridge_intercept
    solver_ = attributes.solver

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

    def _formulation(self) -> Formulation:
        return LeastSquares(self.alpha)

    def _search_space(self) -> SearchSpace:
        return SearchSpace.of_least_squares(self.alpha, self.tol)


class RidgeClassifier(Classifier):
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

    alpha: float
    tol: float
    _rules: ClassVar = {**RULES, "alpha": NON_NEGATIVE}

    intercept_ = attributes.optional_intercept
    solver_ = attributes.solver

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
        return OneVsRest(LeastSquares(self.alpha))

    def _search_space(self) -> SearchSpace:
        return SearchSpace.of_least_squares(self.alpha, self.tol, is_plain=not self.class_weight)

    @property
    def coef_(self) -> Floats:
        """The weight of each column; with more than two classes, in a row for each."""
        return self.model_.coef[0] if len(self.classes_) == 2 else self.model_.coef
