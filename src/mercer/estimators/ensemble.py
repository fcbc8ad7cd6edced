"""The estimators inside ``MercerRegressor`` and ``MercerClassifier``, which fit them."""

from typing import NoReturn

from mercer.estimators.common.base import Estimator
from mercer.estimators.common.classifier import Classifier
from mercer.estimators.common.regressor import Regressor
from mercer.estimators.common.search_space import SearchSpace


class _BlendEstimator(Estimator):
    """Predicts with a ``Ensemble`` from encoded rows."""

    max_time = None
    cache_size = None
    verbose = False
    warm_start = False

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    def _formulation(self) -> NoReturn:
        raise TypeError("A blend needs folds. Fit it by MercerRegressor or MercerClassifier.")

    def _search_space(self) -> SearchSpace:
        return SearchSpace()


class EnsembleRegressor(Regressor, _BlendEstimator):
    """A blend of learnt kernels' ridge models."""


class EnsembleClassifier(Classifier, _BlendEstimator):
    """A blend of learnt kernels' ridge models, whose scores are logits."""

    probability = True
