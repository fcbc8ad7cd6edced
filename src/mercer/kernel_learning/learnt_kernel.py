"""``kernel="learned"``: one kernel, for an estimator to solve its own problem with."""

from dataclasses import dataclass, replace

import numpy as np

from mercer.formulations.training import TrainingSet
from mercer.kernel_learning.configs import GENERAL, GENERAL_FOR_CLASSES
from mercer.kernel_learning.descent import Learner, seconds_for_each
from mercer.kernel_learning.learnable import LearnableKernel
from mercer.kernel_learning.objectives import PseudoHuberErrors, SquaredErrors
from mercer.kernel_learning.segments import Segments
from mercer.kernel_learning.training_set import distinct_rows
from mercer.kernels import Kernel
from mercer.runtime.partitions import sample_rows, take
from mercer.solvers.target_scale import centred_winsorised

_MAX_COLUMNS = 5000
_MAX_ROWS, _MAX_ENTRIES = 50_000, 10**7


@dataclass(frozen=True)
class LearntKernel:
    """A kernel of standardised targets, with the scales that adapt it to an estimator's loss."""

    learnt: LearnableKernel
    centre: float
    spread: float
    mean_weight: float
    stopped_early: bool

    @property
    def noise_deviation(self) -> float:
        """In the targets' units."""
        return float(self.spread * np.sqrt(self.learnt.noise))

    def kernel(self, is_loss_linear: bool, has_intercept: bool) -> Kernel:
        """Return the kernel at the size that makes a ``C`` or ``alpha`` of 1 about the best.

        Squared errors are weighed by 1 / the noise's variance, and absolute ones by 1 / its
        deviation.
        """
        noise = self.learnt.noise
        factor = (self.spread / np.sqrt(noise) if is_loss_linear else 1 / noise) / self.mean_weight
        kernel = self.learnt.kernel(float(factor))
        if has_intercept:
            return kernel
        return kernel + float(factor * (1 + (self.centre / self.spread) ** 2))


def max_rows_for(width: int) -> int:
    """Return how many rows of this width to learn from, or refuse the width."""
    if width > _MAX_COLUMNS:
        raise ValueError(
            f"kernel='learned' takes up to {_MAX_COLUMNS:,} columns, and X has {width:,}. "
            "On so many, try kernel='linear', 'cosine' or 'rbf'."
        )
    return min(_MAX_ROWS, _MAX_ENTRIES // width)


def learn_kernel(training: TrainingSet, seed: int, seconds: float) -> LearntKernel:
    """Return a kernel learnt from local rows, in at most so many seconds."""
    training, _ = distinct_rows(training)
    config, objective = GENERAL_FOR_CLASSES, SquaredErrors
    if not training.classes:
        config, objective = GENERAL, PseudoHuberErrors
        medians, ordinary = centred_winsorised(training.y)
        training = replace(training, y=ordinary + medians.reshape(-1, 1))
    centre, spread = objective.standardisation(training)
    mean_weight = float(training.weights.mean())
    training = replace(
        training.with_targets((training.targets - centre) / spread),
        weights=training.weights / mean_weight,
        monitor=training.monitor.for_subtask(),
    )
    config = config.adapted_to(training)
    segments = Segments.fit(training.X, training.column_types, config)
    learner = Learner(config, objective, segments, seed)
    learner.learn(training, seconds)
    if training.classes:  # An estimator's targets are -1 and +1.
        centre, spread = 2 * centre - 1, 2 * spread
    return LearntKernel(
        learner.kernel, np.abs(centre).max(), spread.mean(), mean_weight, learner.stopped_early
    )


def learn_from_sample(training: TrainingSet, random: np.random.RandomState) -> LearntKernel:
    """Return a kernel learnt from a bounded sample of rows, which may be sparse or Dask's."""
    if training.y is None:
        raise ValueError("kernel='learned' needs targets to learn from. Choose another kernel.")
    rows = sample_rows(training.weights, max_rows_for(training.X.shape[1]), random)
    X, targets, weights = (
        take(each, rows) for each in (training.X, training.y.T, training.weights)
    )
    sample = replace(training, X=X, y=targets.T, weights=weights)
    seconds = seconds_for_each(count=1, n_threads=1, monitor=training.monitor)
    return learn_kernel(sample, random.randint(2**31), seconds)
