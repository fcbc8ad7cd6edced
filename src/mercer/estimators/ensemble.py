"""The estimators inside ``MercerRegressor`` and ``MercerClassifier``, for arrays of numbers."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, ClassVar

from mercer.ensemble.fitting import Stacking
from mercer.ensemble.likelihoods import Bernoulli, Gaussian, Likelihood, Multinomial, Tweedie
from mercer.ensemble.members import MemberConfig
from mercer.estimators.common.base import Estimator
from mercer.estimators.common.classifier import Classifier
from mercer.estimators.common.parameters import RULES, Rule, one_of
from mercer.estimators.common.regressor import Regressor
from mercer.estimators.common.search_space import SearchSpace
from mercer.formulations.training import TrainingSet

Members = Callable[[Likelihood], list[MemberConfig]]

_POWERS = {"squared_error": 0.0, "poisson": 1.0, "gamma": 2.0}
LOSS: Rule = one_of(*_POWERS, "tweedie")
POWER: Rule = "a number in [1, 2]", lambda value: isinstance(value, Real) and 1 <= float(value) <= 2


def power_of(loss: str, power: float) -> float:
    """Return the power of the mean that a loss takes the variance to be in proportion to."""
    return _POWERS.get(loss, float(power))


class _EnsembleEstimator(Estimator):
    _instead_of_dask = "MercerRegressor or MercerClassifier"

    monotonic_cst: Mapping[int, int] | None
    members: Members | None
    leaf_size: int | None
    n_folds: int | None
    min_weight: float
    exposure: int | None = None
    cache_size = None
    verbose = False
    warm_start = False

    @abstractmethod
    def _likelihood(self, training: TrainingSet) -> Likelihood:
        """Return the likelihood of the targets."""

    def _formulation(self) -> Stacking:
        monotone = {
            k: direction for k, direction in (self.monotonic_cst or {}).items() if direction
        }
        if self.exposure in monotone:
            raise ValueError("monotonic_cst cannot name the exposure, whose effect is fixed.")
        return Stacking(
            self._likelihood,
            self.exposure,
            monotone,
            self.members,
            self.leaf_size,
            self.n_folds,
            self.min_weight,
        )

    def _search_space(self) -> SearchSpace:
        return SearchSpace()


class EnsembleRegressor(Regressor, _EnsembleEstimator):
    """A stacked ensemble of additive models and of kernel ridge models with learnt kernels.

    Parameters
    ----------
    members : callable, optional
        Returns the kernel members for a likelihood. By default, ``default_members``.
    exposure : int, optional
        The position of the column that the prediction is in proportion to.
    monotonic_cst : dict, optional
        A direction, 1 or -1, for the positions of some columns.
    leaf_size : int, optional
        The most rows that are solved together.
    n_folds : int, optional
        How many folds each member learns a kernel on. By default, more for fewer rows.
    min_weight : float, default=0.05
        A member with a smaller share of the stacking weights is dropped.
    loss, power, max_time, n_jobs, random_state
        As in ``MercerRegressor``.
    """

    _rules: ClassVar[dict[str, Rule]] = RULES | {"loss": LOSS, "power": POWER}

    loss: str
    power: float

    def __init__(
        self,
        members: Members | None = None,
        *,
        loss: str = "squared_error",
        power: float = 1.5,
        exposure: int | None = None,
        monotonic_cst: Mapping[int, int] | None = None,
        leaf_size: int | None = None,
        n_folds: int | None = None,
        min_weight: float = 0.05,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def _likelihood(self, training: TrainingSet) -> Likelihood:
        power = power_of(self.loss, self.power)
        return Tweedie(power) if power else Gaussian()

    def check_training_data(self, X: Any, y: Any, sample_weight: Any = None) -> TrainingSet:
        training = super().check_training_data(X, y, sample_weight)
        lowest, power = training.y.min(), power_of(self.loss, self.power)
        if power and (lowest < 0 or (lowest == 0 and power == 2)):
            limit = "above 0" if power == 2 else "of 0 or more"
            raise ValueError(f"loss={self.loss!r} needs targets {limit}, but y has {lowest:g}.")
        return training


class EnsembleClassifier(Classifier, _EnsembleEstimator):
    """``EnsembleRegressor`` for classes. Its scores are logits."""

    probability = True

    def __init__(
        self,
        members: Members | None = None,
        *,
        monotonic_cst: Mapping[int, int] | None = None,
        leaf_size: int | None = None,
        n_folds: int | None = None,
        min_weight: float = 0.05,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def _likelihood(self, training: TrainingSet) -> Likelihood:
        if len(training.classes) == 2:
            return Bernoulli()
        if any((self.monotonic_cst or {}).values()):
            raise ValueError(f"monotonic_cst needs two classes, and y has {len(training.classes)}.")
        return Multinomial()
