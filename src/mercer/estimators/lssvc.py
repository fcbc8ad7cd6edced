"""LS-SVM classification: the squared loss on labels of -1 and +1, with a kernel."""

from collections.abc import Callable
from typing import Any, ClassVar

from mercer.estimators.common import attributes
from mercer.estimators.common.classifier import Classifier
from mercer.estimators.common.parameters import NON_NEGATIVE, RULES
from mercer.estimators.common.search_space import SearchSpace
from mercer.formulations.formulation import Formulation
from mercer.formulations.least_squares import LeastSquares
from mercer.formulations.multiclass.one_vs_rest import OneVsRest


class LSSVC(Classifier):
    """Least-squares support vector classification: ``LSSVR`` on each class against the rest.

    Parameters
    ----------
    alpha, kernel, gamma, degree, coef0, kernel_params, fit_intercept, n_centers, tol
        As in ``LSSVR``, like ``cache_size``, ``max_iter``, ``max_time``, ``n_jobs``, ``verbose``
        and ``warm_start``.
    probability, class_weight, random_state
        As in ``SVC``.

    Attributes
    ----------
    report_, kernel_, classes_, class_weight_, X_fit_
        As in ``SVC`` and ``LSSVR``.
    dual_coef_ : array of shape (n_scores, n_rows)
    intercept_ : array of shape (n_scores,)
        There is one score for two classes, and otherwise one for each.
    """

    _rules: ClassVar = {**RULES, "alpha": NON_NEGATIVE}

    kernel_ = attributes.kernel
    gamma_ = attributes.gamma
    X_fit_ = attributes.vectors
    dual_coef_ = attributes.coef
    intercept_ = attributes.intercept

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        gamma: float | str | None = "scale",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_centers: int | None = None,
        fit_intercept: bool = True,
        probability: bool = False,
        class_weight: Any = None,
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

    def _formulation(self) -> Formulation:
        return OneVsRest(LeastSquares(self.alpha), self._has_probabilities)

    def _search_space(self) -> SearchSpace:
        is_plain = not (self.class_weight or self._has_probabilities)
        return SearchSpace.for_least_squares(self.alpha, self.tol, is_plain)
