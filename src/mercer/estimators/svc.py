"""Support vector classification: the hinge loss, with a kernel."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from mercer.estimators.common import attributes
from mercer.estimators.common.classifier import Classifier
from mercer.estimators.common.parameters import POSITIVE_OR_INFINITE, RULES, either, one_of
from mercer.estimators.common.search_space import CLASSIFICATION_NU, COST, SearchSpace
from mercer.estimators.common.support_vector_machine import SupportVectorMachine
from mercer.formulations.formulation import Formulation
from mercer.formulations.hard_margin import PairedHardMargin
from mercer.formulations.multiclass.paired_hinge import PairedHinge
from mercer.model.link import Link
from mercer.model.pairs import members_of_pairs
from mercer.runtime.arrays import Floats


def _without_class_weights(link: Link, weights: Floats) -> Link:
    """Take the ratio of each pair's weights out of its odds."""
    favoured, other = members_of_pairs(len(weights))
    if len(weights) == 2:
        favoured, other = other, favoured
    assert link.sigmoids is not None
    sigmoids = link.sigmoids.copy()
    sigmoids[:, 1] -= np.log(weights[favoured] / weights[other])
    return replace(link, sigmoids=sigmoids)


class _PairedClassifier(SupportVectorMachine, Classifier):
    """What SVC and NuSVC share: a score for each pair of classes."""

    decision_function_shape: str
    _retiring = ("probability",)

    def decision_function(self, X: Any) -> Floats:
        """Return a score for each class, or for each pair if ``decision_function_shape="ovo"``.

        Two classes have one score, positive for ``classes_[1]``. A class's score is its number of
        votes, plus less than a third for the sum of its margins.
        """
        if self.decision_function_shape == "ovo" or len(self.classes_) == 2:
            return super().decision_function(X)
        return self._predict(X, self.link_.class_scores)

    @attributes.read_only_property
    def n_iter_(self) -> Any:
        """The solver's rounds on each pair."""
        return self._fitted.pair_rounds

    @attributes.read_only_property
    def probA_(self) -> Floats:
        """Each pair's A in LIBSVM's P(first class) = 1 / (1 + exp(A score + B))."""
        sigmoids = self.link_.sigmoids
        return np.zeros(0) if sigmoids is None else -sigmoids[:, 0]

    @attributes.read_only_property
    def probB_(self) -> Floats:
        """Each pair's B."""
        sigmoids = self.link_.sigmoids
        if sigmoids is None:
            return np.zeros(0)
        return sigmoids[:, 1].copy() if len(self.classes_) == 2 else -sigmoids[:, 1]


class SVC(_PairedClassifier):
    """Support vector classification: minimise |w|^2 / 2 + C sum max(0, 1 - y f(x)).

    More than two classes are fitted one against one.

    Parameters
    ----------
    C : float, default=1.0
        The cost of each unit by which a row is inside the margin. ``inf`` is the hard margin, and
        an error if the classes cannot be separated.
    probability : bool, default=False
        Also fit a sigmoid to out-of-fold scores, for ``predict_proba``. ``predict`` then gives
        the most probable class.
    tol : float, default=1e-3
        The gap at which the fit ends.
    class_weight : dict, "balanced" or "calibrated", optional
        Multiplies each class's sample weights. "balanced" gives all classes the same total.
        So does "calibrated", but its probabilities are for the classes' true shares.
    decision_function_shape : "ovr" or "ovo", default="ovr"
        Whether ``decision_function`` has a column for each class or for each pair.
    break_ties : bool, default=True
        Settle tied votes by the margins. If False, the earliest class wins, as in LIBSVM.
    random_state : int or RandomState, optional
        Draws the folds of ``probability``, and the centres. By default, the same in every fit.
    kernel, degree, gamma, coef0, shrinking, cache_size, verbose, max_iter
        As in ``SVR``, like ``kernel_params``, ``n_centers``, ``max_time``, ``n_jobs`` and
        ``warm_start``.

    Attributes
    ----------
    report_ : Report
        The certificate, with the worst gap of all pairs.
    kernel_
        As in ``SVR``.
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in scikit-learn, signs included.
    """

    _rules: ClassVar = _PairedClassifier._rules | {
        "C": POSITIVE_OR_INFINITE,
        "class_weight": either(RULES["class_weight"], one_of("calibrated")),
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        kernel_params: dict[str, Any] | None = None,
        n_centers: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> Formulation:
        if math.isinf(self.C):
            return PairedHardMargin(self._has_probabilities)
        return PairedHinge(C=self.C, has_probabilities=self._has_probabilities)

    def _search_space(self) -> SearchSpace:
        space = SearchSpace.for_support_vectors((COST,), self.tol, self.n_centers)
        if self.class_weight is not None:
            return space
        # Where a class is nowhere the likelier one, the hinge's optimum is a constant score.
        return replace(space, for_rare_classes={"class_weight": "calibrated", "probability": True})

    def fit_quietly(
        self, X: Any, y: Any, sample_weight: Any = None, is_trial: bool = False
    ) -> list[Warning]:
        found = super().fit_quietly(X, y, sample_weight, is_trial)
        if self.class_weight == "calibrated" and self.link_.sigmoids is not None:
            link = _without_class_weights(self.link_, self.class_weight_)
            self.fitted_ = replace(self.fitted_, link=link)
        return found


class NuSVC(_PairedClassifier):
    """Support vector classification that chooses C so that a share ``nu`` is inside the margin.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        In each pair of classes, at most this share of the rows is inside the margin, and at least
        this share are support vectors. It can be at most twice the smaller class's share.
    others
        As in ``SVC``, like the attributes.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        kernel_params: dict[str, Any] | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> Formulation:
        return PairedHinge(nu=self.nu, has_probabilities=self._has_probabilities)

    def _search_space(self) -> SearchSpace:
        return SearchSpace.for_support_vectors((CLASSIFICATION_NU,), self.tol)
