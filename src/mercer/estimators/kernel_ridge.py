"""Kernel ridge and LS-SVM regression: the squared loss, with a kernel."""

from collections.abc import Callable
from typing import Any

from mercer.estimators.common import attributes
from mercer.estimators.common.regressor import Regressor
from mercer.estimators.common.search_space import SearchSpace
from mercer.formulations.formulation import Formulation
from mercer.formulations.least_squares import LeastSquares


class _LeastSquaresRegressor(Regressor):
    """What KernelRidge and LSSVR share."""

    kernel_ = attributes.kernel
    gamma_ = attributes.gamma
    X_fit_ = attributes.vectors
    dual_coef_ = attributes.shaped_dual_coef

    def _formulation(self) -> Formulation:
        return LeastSquares(self.alpha)

    def _search_space(self) -> SearchSpace:
        return SearchSpace.for_least_squares(self.alpha, self.tol)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the predictions, and with ``return_std`` their standard deviations.

        Those are a Gaussian process's, with ``amplitude_`` times the kernel, and noise of variance
        ``amplitude_ * alpha``, which they leave out. With ``kernel="precomputed"``, X is the kernel
        between the new rows and the training rows.
        """
        mean = super().predict(X)
        return (mean, self._deviations(X)) if return_std else mean

    @property
    def amplitude_(self) -> Any:
        """The factor of kernel and noise under which each target is likeliest."""
        posterior = self._fitted.posterior
        if posterior is None:
            raise AttributeError("Only an exact model has amplitude_.")
        return self._shaped(posterior.amplitudes[None])[0]


class KernelRidge(_LeastSquaresRegressor):
    """Kernel ridge regression: minimise alpha |w|^2 + sum (f(x) - y)^2, with no intercept.

    Parameters
    ----------
    alpha : float, or one for each target, default=1
        The strength of the penalty.
    kernel : str, kernel object or callable, default="linear"
        A name or an object, as in ``SVR``, or a function of two *rows* that returns a number.
    gamma : float, "scale" or "auto", optional
        By default 1 / n_features, or 1 for the chi-squared kernel.
    degree : float, default=3
        Of the polynomial kernel.
    coef0 : float, default=1
        The constant in the polynomial and sigmoid kernels.
    tol : float, default=1e-7
        The relative residual of the linear system at which the fit ends.
    kernel_params, n_centers, random_state, cache_size, max_iter, max_time, n_jobs, verbose
        As in ``SVR``, like ``warm_start``.

    Attributes
    ----------
    report_ : Report
        The certificate: ``converged``, ``gap``, ``objective``, ``solver``, ``n_iter``, ``seconds``.
    kernel_
        As in ``SVR``.
    dual_coef_, X_fit_
        As in scikit-learn.
    """

    fit_intercept = False
    _function_takes_two_rows = True

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: str | Callable[..., Any] = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_centers: int | None = None,
        random_state: Any = None,
        tol: float = 1e-7,
        cache_size: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())


class LSSVR(_LeastSquaresRegressor):
    """Least-squares support vector regression: kernel ridge with an unpenalised intercept.

    Parameters
    ----------
    alpha : float, or one for each target, default=1.0
        The strength of the penalty. It is 1 / gamma in the LS-SVM literature.
    fit_intercept : bool, default=True
        Without an intercept the model is plain kernel ridge.
    kernel, gamma, kernel_params, cache_size, max_iter, max_time, n_jobs, verbose, warm_start
        As in ``SVR``, like ``n_centers`` and ``random_state``.
    degree, coef0, tol
        As in ``KernelRidge``.

    Attributes
    ----------
    report_, kernel_, dual_coef_, X_fit_
        As in ``KernelRidge``.
    intercept_ : float, or one for each target
    """

    intercept_ = attributes.shaped_intercept

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        gamma: float | str | None = "scale",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_centers: int | None = None,
        random_state: Any = None,
        fit_intercept: bool = True,
        tol: float = 1e-7,
        cache_size: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())
