"""Logistic regression, binary and multinomial, linear and with a kernel."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from mercer.estimators.classifier import Classifier
from mercer.estimators.linear import LinearEstimator
from mercer.estimators.lssvc import DenseKernelClassifier
from mercer.estimators.parameters import NONE, POSITIVE, RULES, either, one_of, only
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import Training
from mercer.model.kernel_model import KernelModel
from mercer.model.link import Link
from mercer.runtime.arrays import Floats
from mercer.solvers.losses import LogisticLoss, Loss, SoftmaxLoss
from mercer.solvers.primal.kernel_newton import solve_kernel_newton
from mercer.solvers.report import NOTHING_TO_SOLVE, Report, Solution

# The score of a class that has no weight: its exponential is exactly 0.
_IMPOSSIBLE = -1000.0
# With a linear kernel, the dual coefficients rebuild the scores only where the gradient vanishes.
_LINEAR_TOL = 1e-12


class _LogisticClassifier(Classifier):
    probability = True

    def _solve_logistic(
        self,
        training: Training,
        width: int,
        guess: Solution | None,
        solve: Callable[[Loss, Floats, Solution | None], Solution],
    ) -> Solution:
        """Fit the classes that have weight. ``solve`` takes the loss, its targets and a guess."""
        self.link_ = Link("softmax", self._is_present)
        present, is_binary = self._is_present.nonzero()[0], len(self.classes_) == 2
        if is_binary and len(present) == 2:
            return solve(LogisticLoss(), self._signs(training.y), guess)
        coef, intercept = (
            np.zeros((len(self.classes_), width)),
            np.where(self._is_present, 0, _IMPOSSIBLE),
        )
        report = NOTHING_TO_SOLVE
        if len(present) > 1:
            targets = (training.y == present[:, None]).astype(float)
            solution = solve(SoftmaxLoss(), targets, guess and guess.row(present))
            coef[present], intercept[present], report = (
                solution.coef,
                solution.intercept,
                solution.report,
            )
        if is_binary:
            return Solution(coef[1:], np.diff(intercept), report)
        return Solution(coef, intercept, report)


class LogisticRegression(_LogisticClassifier, LinearEstimator):
    """Logistic regression: minimise |w|^2 / 2 + C sum -log p(y | x). Many classes are multinomial.

    Parameters
    ----------
    penalty : "l2" or None, default="l2"
        None, like ``C=inf``, fits without a penalty. L1 penalties are not supported.
    C : float, default=1.0
        The inverse of the penalty's strength.
    l1_ratio : 0 or None, default=0.0
    tol, fit_intercept, intercept_scaling, warm_start, max_iter, max_time, cache_size, n_jobs
        As in ``LinearSVR``, like ``verbose``.
    class_weight
        As in ``SVC``.
    dual, solver, random_state
        Accepted for scikit-learn's sake. Mercer chooses the method.

    Attributes
    ----------
    report_, classes_, coef_, intercept_, n_iter_
    """

    _rules: ClassVar = {
        **RULES,
        "C": either(POSITIVE, only(math.inf)),
        "penalty": (
            "'l2' or None (L1 and elastic-net penalties are not supported)",
            either(one_of("l2", "deprecated"), NONE)[1],
        ),
    }
    C: float
    penalty: str | None

    def __init__(
        self,
        penalty: str | None = "l2",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int | None = None,
        verbose: bool | int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        cache_size: float | None = None,
        max_time: float | None = None,
    ) -> None:
        self._store(locals())

    def _solve_linear(self, training: Training) -> Solution:
        fitter, is_penalised = (
            self._fitter(training),
            self.penalty is not None and math.inf > self.C,
        )
        costs = training.weights * (self.C if is_penalised else 1)
        return self._solve_logistic(
            training,
            training.X.shape[1],
            self._guess(self._n_scores),
            lambda loss, targets, guess: fitter.solve(
                loss, targets, costs, guess, strength=float(is_penalised)
            ),
        )

    @property
    def intercept_(self) -> Floats:
        """The constant of each score."""
        return self._fitted.intercept

    @property
    def n_iter_(self) -> Any:
        """The solver's rounds, in an array of one."""
        return np.array([super().n_iter_], np.int32)


class KernelLogisticRegression(_LogisticClassifier, DenseKernelClassifier):
    """Logistic regression with a kernel. Many classes are multinomial.

    Parameters
    ----------
    C : float, default=1.0
        The inverse of the penalty's strength, as in ``LogisticRegression``.
    tol : float, default=1e-5
        The fit ends when the coefficients are this close, relative to their size, to the loss's
        derivative, which is what they equal at the optimum.
    kernel, gamma, degree, coef0, kernel_params, fit_intercept, n_centers, random_state
        As in ``LSSVR``, like ``cache_size``, ``max_iter``, ``max_time``, ``n_jobs``, ``verbose``
        and ``warm_start``. The kernel must be positive semi-definite.
    class_weight
        As in ``SVC``.

    Attributes
    ----------
    report_, classes_, class_weight_, X_fit_, dual_coef_, intercept_
        As in ``LSSVC``.
    """

    C: float

    def __init__(
        self,
        C: float = 1.0,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        gamma: float | str | None = "scale",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        n_centers: int | None = None,
        random_state: Any = None,
        tol: float = 1e-5,
        cache_size: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _solve_exact(self, training: Training) -> tuple[KernelModel, Report]:
        setup, costs = self._set_up(training), self.C * training.weights
        kept, fitter = setup.kept, setup.linear_fitter(training, _LINEAR_TOL, self.fit_intercept)
        normals = []

        def solve(loss: Loss, targets: Floats, guess: Solution | None) -> Solution:
            if fitter is not None:
                fit = fitter.solve(loss, targets, costs)
                normals.append(fit.coef)
                return Solution(fit.beta, fit.intercept, fit.report.judged_at(self.tol))
            limits = self.tol, training.monitor, guess
            return solve_kernel_newton(
                setup.gram, targets[:, kept], costs[kept], loss, self.fit_intercept, *limits
            )

        coef = self._guess(setup, self._n_scores)
        guess = None if coef is None else Solution(coef, self.model_.intercept, self.report_)
        solution = self._solve_logistic(training, len(kept), guess, solve)
        normal = normals[0] if normals and self._is_present.all() else None
        return setup.model(solution, is_sparse=False, normal=normal), solution.report

    def _solve_on_centres(self, fitter: PrimalFitter, guess: Solution | None) -> Solution:
        costs = self.C * fitter.training.weights
        return self._solve_logistic(
            fitter.training,
            fitter.design.width,
            guess,
            lambda loss, targets, guess: fitter.solve(loss, targets, costs, guess),
        )
