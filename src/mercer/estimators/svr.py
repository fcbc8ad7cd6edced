"""Support vector regression: the tube loss, with a kernel."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

from mercer.estimators.common.parameters import POSITIVE_OR_INFINITE
from mercer.estimators.common.regressor import Regressor
from mercer.estimators.common.search_space import COST, EPSILON, REGRESSION_NU, SearchSpace
from mercer.estimators.common.support_vector_machine import SupportVectorMachine
from mercer.formulations.formulation import Formulation
from mercer.formulations.hard_margin import HardTube
from mercer.formulations.support_vectors import NuTube, SupportVectors
from mercer.solvers.piecewise_losses import tube


class _TubeRegressor(SupportVectorMachine, Regressor):
    """What SVR and NuSVR share."""

    _keeps_column_target = False


class SVR(_TubeRegressor):
    """Support vector regression: minimise |w|^2 / 2 + C sum max(0, |f(x) - y| - epsilon).

    Parameters
    ----------
    kernel : str, kernel object or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "matern", "chi2", "additive_chi2",
        "cosine", "tanimoto" or "precomputed"; a kernel of ``mercer.kernels`` or of
        ``sklearn.gaussian_process.kernels``; or a function of two matrices that returns their
        kernel matrix. "learned" learns a kernel from X and y, in any units, and sizes it so that
        a ``C`` or ``alpha`` of 1 is about the best. It ignores ``gamma``.
    degree : int, default=3
        Of the polynomial kernel.
    gamma : float, "scale" or "auto", default="scale"
        "scale" is 1 / (n_features * variance of X), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        The fit ends when its gap is within ``tol * min(1, sd(y))``, of the winsorised y.
    C : float, default=1.0
        The cost of each unit of error outside the tube. ``inf`` keeps every row inside, and is an
        error if no model can.
    epsilon : float, default=0.1
        The tube's half-width, in units of y.
    shrinking : bool, default=True
        Accepted for scikit-learn's sake. The solver always shrinks, and checks all rows after.
    cache_size : float, optional
        The bound on working memory in MB. By default, half of what is free.
    verbose : bool, default=False
        Draw a progress bar on standard error.
    max_iter : int, default=-1
        The most rounds for each target; -1 is no limit.
    kernel_params : dict, optional
        ``nu`` and ``length_scale`` for the Matern kernel, or keywords for a callable.
    n_centers : int, optional
        Fit a Nystrom model on at most this many training rows, in time proportional to all rows.
        ``tol`` then bounds the relative duality gap. By default the model is exact.
    random_state : int or RandomState, optional
        Draws the centres, and a learnt kernel's batches. By default, the same in every fit.
    max_time : float, optional
        Seconds after which the fit stops, and warns. Learning a kernel gets at most half.
    n_jobs : int, optional
        Threads. By default, all cores.
    warm_start : bool, default=False
        Start from the last fit's coefficients, if it had as many rows and targets.

    Attributes
    ----------
    report_ : Report
        The certificate: ``converged``, ``gap``, ``objective``, ``solver``, ``n_iter``, ``seconds``.
    kernel_ : Kernel
        The kernel that was used, with numbers for all its parameters. Other fits can take it.
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in scikit-learn. With many targets the support is the union, and ``dual_coef_`` has a
        row for each target.
    """

    _rules: ClassVar = _TubeRegressor._rules | {"C": POSITIVE_OR_INFINITE}

    def __init__(
        self,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        kernel_params: dict[str, Any] | None = None,
        n_centers: int | None = None,
        random_state: Any = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> Formulation:
        if math.isinf(self.C):
            return HardTube(self.epsilon)
        return SupportVectors(tube(self.epsilon), self.C)

    def _search_space(self) -> SearchSpace:
        return SearchSpace.for_support_vectors(
            (COST, EPSILON), self.tol, self.n_centers, self.epsilon
        )


class NuSVR(_TubeRegressor):
    """Support vector regression that chooses its tube so that a share ``nu`` of rows is outside.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of the rows lies outside the tube, and at least this share are support
        vectors.
    C, kernel, degree, gamma, coef0, shrinking, tol, cache_size, verbose, max_iter
        As in ``SVR``, like ``kernel_params``, ``max_time``, ``n_jobs`` and ``warm_start``.

    Attributes
    ----------
    report_, kernel_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in ``SVR``.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        kernel_params: dict[str, Any] | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> Formulation:
        return NuTube(tube(0.0), self.C, self.nu)

    def _search_space(self) -> SearchSpace:
        return SearchSpace.for_support_vectors((COST, REGRESSION_NU), self.tol, epsilon=0.0)
