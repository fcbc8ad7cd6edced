"""Linear support vector machines: the tube and hinge losses, and their squares."""

import math
from typing import Any

from mercer.estimators.common.linear_weights import LinearClassifier, LinearRegressor
from mercer.estimators.common.parameters import POSITIVE_OR_INFINITE, RULES, l1_share_of, one_of
from mercer.estimators.common.search_space import COST, EPSILON, SQUARED_COST, SearchSpace
from mercer.formulations.formulation import Formulation, TargetFormulation
from mercer.formulations.hard_margin import HardMargin
from mercer.formulations.multiclass.crammer_singer import CrammerSinger
from mercer.formulations.multiclass.one_vs_rest import OneVsRest
from mercer.formulations.sparse_weights import SparseSquaredHinge
from mercer.formulations.support_vectors import SupportVectors
from mercer.solvers.piecewise_losses import HINGE, SQUARED_HINGE, squared_tube, tube


class LinearSVR(LinearRegressor):
    """Linear support vector regression: minimise |w|^2 / 2 + C sum max(0, |f(x) - y| - epsilon).

    Parameters
    ----------
    epsilon : float, default=0.0
        The tube's half-width, in units of y.
    tol : float, default=1e-4
        The duality gap, relative to the objective, at which the fit ends. With a smooth loss the
        gradient must also have fallen by this factor.
    C : float, default=1.0
        The cost of each unit of loss.
    loss : "epsilon_insensitive" or "squared_epsilon_insensitive"
    fit_intercept : bool, default=True
    intercept_scaling : float, optional
        By default the intercept is not penalised. A number makes it the weight of a column with
        that value, as in LIBLINEAR.
    dual, random_state
        Accepted for scikit-learn's sake. Mercer chooses the method, and it is deterministic.
    max_iter, max_time, cache_size, n_jobs, verbose, warm_start
        As in ``SVR``.

    Attributes
    ----------
    report_, coef_, intercept_, n_iter_
    """

    _rules = RULES | {"loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive")}

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: bool | str = "auto",
        verbose: bool | int = 0,
        random_state: Any = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        cache_size: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> Formulation:
        loss = tube if self.loss == "epsilon_insensitive" else squared_tube
        return SupportVectors(loss(self.epsilon), self.C)

    def _search_space(self) -> SearchSpace:
        cost = COST if self.loss == "epsilon_insensitive" else SQUARED_COST
        return SearchSpace.for_relative_gap((cost, EPSILON), self.tol)


class LinearSVC(LinearClassifier):
    """Linear support vector classification: minimise penalty + C sum loss.

    Parameters
    ----------
    penalty : "l2", "l1" or "elasticnet", default="l2"
        An L1 part needs the squared hinge.
    l1_ratio : float in [0, 1], optional
        Unless ``penalty="l1"``, the penalty is then l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.
    loss : "squared_hinge" or "hinge", default="squared_hinge"
    C : float, default=1.0
        ``inf`` is the hard margin, and an error if no plane separates a class from the rest.
    multi_class : "ovr" or "crammer_singer", default="ovr"
        Each class against the rest, or all together. As in scikit-learn, Crammer and Singer's
        method has its own hinge and an L2 penalty, whatever ``loss`` and ``penalty`` are.
    probability, class_weight, random_state
        As in ``SVC``.
    others
        As in ``LinearSVR``.

    Attributes
    ----------
    report_, classes_, coef_, intercept_, n_iter_
    """

    multi_class: str
    penalty: str
    _rules = RULES | {"C": POSITIVE_OR_INFINITE, "loss": one_of("hinge", "squared_hinge")}

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: Any = None,
        verbose: bool | int = 0,
        random_state: Any = None,
        max_iter: int | None = None,
        l1_ratio: float | None = None,
        probability: bool = False,
        max_time: float | None = None,
        cache_size: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    @property
    def l1_share(self) -> float:
        """How much of the penalty the parameters make L1."""
        penalty = "auto" if self.penalty == "l2" else self.penalty  # The default yields to a ratio.
        return l1_share_of(type(self).__name__, penalty, self.l1_ratio)

    @property
    def _local_choice(self) -> str:
        if self.multi_class == "crammer_singer":
            return "multi_class='crammer_singer'"
        if math.isinf(self.C):
            return "C=inf"
        return "an L1 penalty" if self.l1_share else ""

    def _formulation(self) -> Formulation:
        return OneVsRest(self._on_signs(), self._has_probabilities)

    def _on_signs(self) -> TargetFormulation:
        if math.isinf(self.C):
            if self.multi_class != "ovr" or self.l1_share:
                raise ValueError(
                    "C=inf, the hard margin, needs penalty='l2' and multi_class='ovr'."
                )
            return HardMargin()
        if self.multi_class == "crammer_singer":
            return CrammerSinger(self.C)
        if not self.l1_share:
            return SupportVectors(HINGE if self.loss == "hinge" else SQUARED_HINGE, self.C)
        if self.loss == "hinge":
            raise ValueError("An L1 penalty needs loss='squared_hinge', as in scikit-learn.")
        return SparseSquaredHinge(self.C, self.l1_share)

    def _search_space(self) -> SearchSpace:
        cost = COST if self.loss == "hinge" else SQUARED_COST
        return SearchSpace.for_relative_gap((cost,), self.tol)
