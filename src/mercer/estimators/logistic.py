"""Logistic regression, binary and multinomial, linear and with a kernel."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from mercer.estimators.common import attributes
from mercer.estimators.common.classifier import Classifier
from mercer.estimators.common.linear_weights import LinearClassifier
from mercer.estimators.common.parameters import (
    NON_NEGATIVE,
    POSITIVE_OR_INFINITE,
    RULES,
    either,
    l1_share_of,
    one_of,
)
from mercer.estimators.common.search_space import ALPHA, COST, DENSE_COST, SearchSpace
from mercer.formulations.formulation import Formulation, Settings
from mercer.formulations.logistic import Logistic
from mercer.formulations.training import TrainingSet
from mercer.model.link import Link
from mercer.runtime.arrays import Floats


class LogisticRegression(LinearClassifier):
    """Logistic regression: minimise penalty + C sum -log p(y | x). Many classes are multinomial.

    Parameters
    ----------
    penalty : "auto", "l2", "l1", "elasticnet" or None, default="auto"
        "auto" and "elasticnet" follow ``l1_ratio``. None, like ``C=inf``, fits without a penalty.
    C : float, default=1.0
        The inverse of the penalty's strength.
    alpha : float, default=1.0
        The penalty's strength, 1 / C. Set one of the two.
    l1_ratio : float in [0, 1], default=0.0
        The penalty is l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.
    multi_class : "auto", "multinomial" or "ovr", default="auto"
        "ovr" fits each of three classes or more against the rest. So does "auto" with
        ``solver="liblinear"``.
    tol, fit_intercept, intercept_scaling, warm_start, max_iter, max_time, cache_size, n_jobs
        As in ``LinearSVR``, like ``verbose``.
    class_weight
        As in ``SVC``.
    dual, solver, random_state
        Accepted for scikit-learn's sake. Mercer chooses the method. As there, a named solver other
        than "liblinear" ignores ``intercept_scaling``.

    Attributes
    ----------
    report_, classes_, coef_, intercept_, n_iter_, solver_
    """

    solver: str
    probability = True
    _retiring = ("C", "dual", "intercept_scaling", "multi_class", "penalty")
    _rules: ClassVar = {
        **RULES,
        "alpha": NON_NEGATIVE,
        "C": POSITIVE_OR_INFINITE,
        "multi_class": one_of("auto", "multinomial", "ovr"),
        "penalty": either(RULES["penalty"], one_of("auto", None)),
        "tol": NON_NEGATIVE,
    }

    solver_ = attributes.solver

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int | None = None,
        multi_class: str = "auto",
        verbose: bool | int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        cache_size: float | None = None,
        max_time: float | None = None,
    ) -> None:
        self._store(locals())

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.alpha != 1 and self._parameter("C") != 1:
            raise ValueError("Set either 'alpha' or 'C' of LogisticRegression: C is 1 / alpha.")

    @property
    def l1_share(self) -> float:
        """How much of the penalty the parameters make L1."""
        return l1_share_of(type(self).__name__, self._parameter("penalty"), self.l1_ratio)

    @property
    def _local_choice(self) -> str:
        problem = self._formulation()
        return "an L1 penalty" if problem.l1_ratio and math.inf > problem.C else ""

    def _formulation(self) -> Logistic:
        is_penalised = self._parameter("penalty") is not None and self.alpha > 0
        C = self._parameter("C") / self.alpha if is_penalised else math.inf
        scheme = self._parameter("multi_class")
        is_one_vs_rest = scheme == "ovr" or (scheme == "auto" and self.solver == "liblinear")
        return Logistic(C, is_one_vs_rest, self.l1_share)

    def _plain_link(self, n_classes: int) -> Link:
        return self._formulation().link(np.ones(n_classes, bool))

    def _shaped_intercept(self, intercept: Floats) -> Floats:
        return intercept

    def _settings(self, training: TrainingSet) -> Settings:
        settings = super()._settings(training)
        if self.solver in ("auto", "liblinear"):
            return settings
        return replace(settings, intercept_scaling=None)  # As in scikit-learn's other solvers.

    def _search_space(self) -> SearchSpace:
        strength = replace(COST, aliases=("alpha",))
        if self.alpha != 1:
            strength = replace(ALPHA, is_path=False, aliases=("C",))
        return SearchSpace.for_relative_gap((strength,), self.tol)

    @property
    def n_iter_(self) -> Any:
        """The solver's rounds, in an array of one."""
        return np.array([super().n_iter_], np.int32)


class KernelLogisticRegression(Classifier):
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
    report_, kernel_, classes_, class_weight_, X_fit_, dual_coef_, intercept_
        As in ``LSSVC``.
    """

    probability = True

    kernel_ = attributes.kernel
    gamma_ = attributes.gamma
    X_fit_ = attributes.vectors
    dual_coef_ = attributes.coef
    intercept_ = attributes.intercept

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

    def _formulation(self) -> Formulation:
        return Logistic(self.C)

    def _search_space(self) -> SearchSpace:
        return SearchSpace.for_relative_gap((DENSE_COST,), self.tol)
