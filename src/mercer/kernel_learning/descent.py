"""Learns a kernel's parameters by Adam, on random batches of rows and on neighbourhoods."""

import math
import time
from dataclasses import replace

import numpy as np

from mercer.formulations.training import TrainingSet
from mercer.kernel_learning.configs import KernelConfig
from mercer.kernel_learning.learnable import LearnableKernel
from mercer.kernel_learning.objectives import SquaredErrors
from mercer.kernel_learning.segments import Segments
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.monitor import Monitor

_MOMENTUM, _DECAY = 0.8, 0.97
_FIRST_LOCAL_SHARE = 0.25
"""Neighbours mean little until the columns' scales are roughly known."""
_WHOLE_VECTORS = 64
"""Batches are multiples of this, so that no row of a matrix ends within a vector."""
_STEPS_PER_MAPPING = 12
_MAX_POOL_ENTRIES = 3_000_000
_MIN_PARALLEL_WORK = 2e7
"""Smaller steps spend their time in Python, where threads get in each other's way."""
_TIME_SHARE = 0.5


def threads_for(n_rows: int, width: int, n_threads: int) -> int:
    """Return how many kernels to learn in parallel, from so many rows each."""
    return n_threads if n_rows**2 * (n_rows + 8 * width) > _MIN_PARALLEL_WORK else 1


def seconds_for_each(count: int, n_threads: int, monitor: Monitor) -> float:
    """Return each kernel's share of half the time that is left, if each takes one thread."""
    return max(1e-3, _TIME_SHARE * monitor.seconds_left / math.ceil(count / n_threads))


class _BatchSampler:
    """Draws random rows, and later a neighbourhood every other step, to show the fine scale."""

    def __init__(self, X: Floats, config: KernelConfig, random: np.random.Generator) -> None:
        self._X = X
        self._config = config
        self._random = random
        self._mapped_at = -_STEPS_PER_MAPPING

    def draw(self, kernel: LearnableKernel, step: int, progress: float) -> tuple[Indices, bool]:
        """Return a batch, and whether it is a neighbourhood. Late steps need less noise."""
        first, last = self._config.batch_rows
        size = _WHOLE_VECTORS * round(first * (last / first) ** progress**2 / _WHOLE_VECTORS)
        if size >= len(self._X):
            return np.arange(len(self._X)), False
        if not self._config.has_local_batches or progress < _FIRST_LOCAL_SHARE or step % 2:
            return self._random.choice(len(self._X), size, replace=False), False
        if step >= self._mapped_at + _STEPS_PER_MAPPING:
            self._map_rows(kernel)
            self._mapped_at = step
        centre = self._mapped[self._random.integers(len(self._pool))]
        distances = self._half_norms - self._mapped @ centre
        return self._pool[np.argpartition(distances, size)[:size]], True

    def _map_rows(self, kernel: LearnableKernel) -> None:
        space = kernel.space()
        limit = max(_MAX_POOL_ENTRIES // len(space.columns), 4 * self._config.batch_rows[1])
        self._pool = np.arange(len(self._X))
        if len(self._X) > limit:
            self._pool = np.sort(self._random.choice(len(self._X), limit, replace=False))
        self._mapped = space(self._X[self._pool])
        self._half_norms = np.einsum("ij,ij->i", self._mapped, self._mapped) / 2


class Learner:
    """Runs Adam on the parameters of one ``kernel``."""

    def __init__(
        self, config: KernelConfig, objective: type[SquaredErrors], segments: Segments, seed: int
    ) -> None:
        self.config = config
        self._objective = objective
        self.kernel = LearnableKernel(config, segments)
        self._random = np.random.default_rng(seed)
        self.stopped_early = False

    def learn(self, training: TrainingSet, seconds: float = math.inf, effort: float = 1.0) -> None:
        """Improve the present parameters, in at most so many seconds.

        ``effort`` multiplies the number of steps. Under 1 it shortens them. Over 1 it enlarges the
        batches, and the steps have half their length, as befits a kernel that is learnt already.
        """
        kernel = self.kernel
        objective = self._objective(training, self.config)
        first, last = self.config.batch_rows
        batch_rows = (
            (first, last) if effort <= 1 else (round(1.5 * first), round(last * effort**0.5))
        )
        batches = _BatchSampler(
            training.X, replace(self.config, batch_rows=batch_rows), self._random
        )
        rates = kernel.rates * (effort if effort <= 1 else 0.5)
        family_sizes = np.bincount(kernel.families)
        mean, square = np.zeros(len(kernel.parameters)), np.zeros(len(family_sizes))
        n_steps = math.ceil(effort * self.config.n_steps)
        started = time.perf_counter()
        for step in range(n_steps):
            progress = max(step / n_steps, (time.perf_counter() - started) / seconds)
            if progress >= 1 or training.monitor.limit_reached:
                self.stopped_early = True
                break
            batch, is_local = batches.draw(kernel, step, progress)
            gradient = kernel.gradient(training.X, objective, batch, is_local)
            if gradient is None:
                kernel.parameters[0] += 1  # More noise makes the matrix invertible.
                continue
            gradient += kernel.parameters / kernel.priors**2
            mean += (1 - _MOMENTUM) * (gradient - mean)
            squares = np.bincount(kernel.families, gradient**2) / family_sizes
            square += (1 - _DECAY) * (squares - square)
            sizes = np.sqrt(square / (1 - _DECAY ** (step + 1))) + 1e-9
            direction = mean / (1 - _MOMENTUM ** (step + 1)) / sizes[kernel.families]
            kernel.parameters -= min(1, 2 * (1 - progress)) * rates * direction
        kernel.release()
