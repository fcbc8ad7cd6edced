"""Novelty detection: the hinge loss against the origin, with a kernel."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from mercer.estimators.common import attributes
from mercer.estimators.common.inputs import validated, weights_for
from mercer.estimators.common.search_space import SearchSpace
from mercer.estimators.common.support_vector_machine import SupportVectorMachine
from mercer.formulations.formulation import Formulation
from mercer.formulations.one_class import OneClass
from mercer.formulations.training import TrainingSet
from mercer.runtime.arrays import Floats, Indices


class OneClassSVM(OutlierMixin, SupportVectorMachine):
    """Finds a region that holds all but a share ``nu`` of the training rows.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of the rows lies outside, and at least this share are support vectors.
    kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter
        As in ``SVC``, like ``kernel_params``, ``max_time``, ``n_jobs`` and ``warm_start``.

    Attributes
    ----------
    report_, kernel_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_, offset_
        As in ``SVR`` and scikit-learn.
    """

    def __init__(
        self,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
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
        return OneClass(self.nu)

    def _search_space(self) -> SearchSpace:
        return SearchSpace.for_support_vectors((), self.tol)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the region to the rows of X. ``y`` is ignored."""
        return self._fit_and_warn(X, None, sample_weight)

    def check_training_data(self, X: Any, y: None, sample_weight: Any = None) -> TrainingSet:
        X = validated(self, X)
        return TrainingSet(X, None, weights_for(X, sample_weight))

    @attributes.read_only_property
    def offset_(self) -> Floats:
        """``score_samples`` minus ``decision_function``."""
        return -self.intercept_

    def decision_function(self, X: Any) -> Floats:
        """Return a score that is positive inside the region."""
        return self._predict(X)[:, 0]

    def score_samples(self, X: Any) -> Floats:
        """Return the score without its intercept."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Indices:
        """Return 1 inside the region, and -1 outside."""
        return np.where(self.decision_function(X) > 0, 1, -1)
