"""Ridge regression and classification: the squared loss, on the data's own columns."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from mercer.estimators.classifier import Classifier
from mercer.estimators.linear import LinearEstimator
from mercer.estimators.parameters import NON_NEGATIVE, RULES, alpha_per_target
from mercer.estimators.regressor import Regressor
from mercer.formulations.training import Training
from mercer.kernels import Linear
from mercer.kernels.operators import canonical
from mercer.model.link import Link
from mercer.runtime.arrays import Floats
from mercer.solvers.report import Solution
from mercer.solvers.ridge.solve import solve_ridge


class _RidgeEstimator(LinearEstimator):
    alpha: Any

    def _solve_targets(self, training: Training, targets: Floats) -> Solution:
        alphas, X = alpha_per_target(self.alpha, len(targets)), training.X
        if not isinstance(X, np.ndarray) or np.count_nonzero(training.weights) >= X.shape[1]:
            return self._fitter(training).squares(targets, alphas, self._guess(len(targets)))
        # With more columns than rows, the kernel's system is the smaller one.
        kept = training.weights.nonzero()[0]
        X = canonical(X[kept])
        centre = X.mean(axis=0) * self.fit_intercept
        X -= centre
        gram = Linear().gram(X, training.resources)
        weights, limits = training.weights[kept], (min(self.tol, 1e-7), training.monitor)
        dual = solve_ridge(gram, targets[:, kept], weights, alphas, self.fit_intercept, *limits)
        if dual.report.gap > self.tol and not training.monitor.limit_reached:
            return self._fitter(training).squares(targets, alphas, None)  # K is singular.
        coef = dual.coef @ X
        intercept = dual.intercept - coef @ centre
        errors = coef @ X.T + dual.intercept[:, None] - targets[:, kept]
        objective = float((alphas @ (coef**2).sum(axis=1) + (errors**2 @ weights).sum()) / 2)
        return Solution(
            coef, intercept, replace(dual.report.judged_at(self.tol), objective=objective)
        )

    @property
    def solver_(self) -> str:
        """The method that was used."""
        return self.report_.solver


class Ridge(Regressor, _RidgeEstimator):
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

    _keeps_column_target = False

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

    def _solve_linear(self, training: Training) -> Solution:
        return self._solve_targets(training, training.y)

    @property
    def coef_(self) -> Floats:
        """The weight of each column; with many targets, in a row for each."""
        return self._shaped(self._fitted.coef.T).T

    @property
    def intercept_(self) -> Any:
        """The constant; an array if y had columns."""
        intercept = super().intercept_
        return intercept[0] if self.fit_intercept and self._has_flat_target else intercept


class RidgeClassifier(Classifier, _RidgeEstimator):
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

    _rules: ClassVar = {**RULES, "alpha": NON_NEGATIVE}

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

    def _solve_linear(self, training: Training) -> Solution:
        self.link_ = Link("one_vs_rest", self._is_present)
        return self._solve_targets(training, self._signs(training.y))

    @property
    def coef_(self) -> Floats:
        """The weight of each column; with more than two classes, in a row for each."""
        return np.squeeze(self._fitted.coef, 0) if len(self.classes_) == 2 else self._fitted.coef
