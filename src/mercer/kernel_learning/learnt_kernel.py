"""``kernel="learned"``: one kernel, for an estimator to solve its own problem with."""

from dataclasses import dataclass, replace

import numpy as np

from mercer.formulations.training import TrainingSet
from mercer.kernel_learning.configs import general_config
from mercer.kernel_learning.descent import Learner, seconds_for_each
from mercer.kernel_learning.duplicates import find_duplicates
from mercer.kernel_learning.learnable import LearnableKernel
from mercer.kernel_learning.segments import Pieces
from mercer.kernel_learning.training_set import Layout, Lesson, centre_and_spread, indicators
from mercer.kernels import Kernel
from mercer.runtime.arrays import dense
from mercer.runtime.monitor import Monitor
from mercer.runtime.partitions import sample_rows, take
from mercer.solvers.target_scale import centred_ordinary_values

_MAX_COLUMNS = 5000
_MAX_ROWS, _MAX_CELLS = 50_000, 10**7


@dataclass(frozen=True)
class LearntKernel:
    """A kernel of standardised targets, and what it takes to suit it to a loss."""

    learnt: LearnableKernel
    centre: float
    spread: float
    mean_weight: float
    was_hurried: bool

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


def most_rows_for(width: int) -> int:
    """Return how many rows of this width to learn from, or refuse the width."""
    if width > _MAX_COLUMNS:
        raise ValueError(
            f"kernel='learned' takes up to {_MAX_COLUMNS:,} columns, and X has {width:,}. "
            "On so many, try kernel='linear', 'cosine' or 'rbf'."
        )
    return min(_MAX_ROWS, _MAX_CELLS // width)


def learn_kernel(
    lesson: Lesson, layout: Layout, seed: int, monitor: Monitor, seconds: float
) -> LearntKernel:
    """Learn from targets in any units, or classes' indicators. Copies are merged already."""
    targets = lesson.targets
    if not lesson.has_classes:
        medians, ordinary = centred_ordinary_values(targets.T)
        targets = ordinary.T + medians.ravel()
    centre, spread = centre_and_spread(replace(lesson, targets=targets))
    mean_weight = float(lesson.weights.mean())
    lesson = replace(
        lesson, targets=(targets - centre) / spread, weights=lesson.weights / mean_weight
    )
    config = general_config(lesson)
    learner = Learner(config, Pieces.of(lesson.X, layout, config), seed)
    learner.learn(lesson, monitor.for_subtask(), seconds)
    if lesson.has_classes:  # An estimator's targets are -1 and +1.
        centre, spread = 2 * centre - 1, 2 * spread
    return LearntKernel(
        learner.kernel, np.abs(centre).max(), spread.mean(), mean_weight, learner.was_hurried
    )


def learn_from_training(training: TrainingSet, random: np.random.RandomState) -> LearntKernel:
    """Learn from a bounded sample of an estimator's rows, which may be sparse or Dask's."""
    width = training.X.shape[1]
    if training.y is None:
        raise ValueError("kernel='learned' needs targets to learn from. Choose another kernel.")
    rows = sample_rows(training.weights, most_rows_for(width), random)
    X = np.ascontiguousarray(dense(take(training.X, rows)), np.float64)
    if training.classes:
        targets = indicators(take(training.y, rows), len(training.classes))
    else:
        targets = take(training.y.T, rows)
    lesson = Lesson(X, targets, take(training.weights, rows), has_classes=bool(training.classes))
    lesson = lesson.merged(find_duplicates(X, targets))
    monitor, seed = training.monitor, random.randint(2**31)
    seconds = seconds_for_each(count=1, n_threads=1, monitor=monitor)
    return learn_kernel(lesson, Layout.of_numbers(width), seed, monitor, seconds)
