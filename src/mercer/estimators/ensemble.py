"""The estimators inside ``MercerRegressor`` and ``MercerClassifier``, for arrays of numbers."""

from collections.abc import Callable
from typing import Any

from mercer.ensemble.fitting import Stacking
from mercer.ensemble.members import MemberConfig
from mercer.estimators.common.base import Estimator
from mercer.estimators.common.classifier import Classifier
from mercer.estimators.common.regressor import Regressor
from mercer.estimators.common.search_space import SearchSpace
from mercer.formulations.training import TrainingSet


class _EnsembleEstimator(Estimator):
    _instead_of_dask = "MercerRegressor or MercerClassifier"

    cache_size = None
    verbose = False
    warm_start = False

    def __init__(
        self,
        members: Callable[[TrainingSet], list[MemberConfig]] | None = None,
        *,
        leaf_size: int | None = None,
        n_folds: int | None = None,
        min_weight: float = 0.05,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.members = members
        self.leaf_size = leaf_size
        self.n_folds = n_folds
        self.min_weight = min_weight
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _formulation(self) -> Stacking:
        return Stacking(self.members, self.leaf_size, self.n_folds, self.min_weight)

    def _search_space(self) -> SearchSpace:
        return SearchSpace()


class EnsembleRegressor(Regressor, _EnsembleEstimator):
    """A stacked ensemble of kernel ridge models with learnt kernels, for centred targets.

    Parameters
    ----------
    members : callable, optional
        Returns the members for a training set. By default, ``default_members``.
    leaf_size : int, optional
        The most rows that are solved together.
    n_folds : int, optional
        How many fifths of the rows are held out in turn. By default, more for fewer rows.
    min_weight : float, default=0.05
        A member with a smaller share of the stacking weights is dropped.
    max_time, n_jobs, random_state
        As in ``MercerRegressor``.
    """


class EnsembleClassifier(Classifier, _EnsembleEstimator):
    """``EnsembleRegressor`` for classes. Its scores are logits."""

    probability = True
