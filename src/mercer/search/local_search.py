"""The search without a grid: a coarse grid on few rows, then a local search on more and more."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from mercer.runtime.arrays import Indices
from mercer.search.ranges import Axis
from mercer.search.schedule import Schedule
from mercer.search.trials import Parameters, Trial

Exponents = tuple[int, ...]
Measure = Callable[[Trial], float]


class StageBudget(NamedTuple):
    """The limits of one stage of the search."""

    n_rows: int
    n_held_out: int
    max_moves: int
    steps: tuple[int, ...]
    """The step sizes in turn, as powers of 2."""


Budget = tuple[StageBudget, ...]

THOROUGH = (
    StageBudget(1500, 3000, 12, (2, 1)),
    StageBudget(5000, 3000, 4, (1,)),
    StageBudget(20_000, 1500, 2, (1,)),
)
COARSE = (StageBudget(1500, 250, 6, (2,)),)
NEARBY = (StageBudget(5000, 1000, 4, (2,)),)
"""For a learnt kernel, which comes with nearly the best penalty."""

_MAX_ROWS = THOROUGH[-1].n_rows
# A move must gain this share of the range from the coarse grid's median score to its best.
_MIN_GAIN = 2e-3


class _Stage:
    """A search on one set of rows. A point is an exponent for each axis, and is scored once."""

    def __init__(
        self, schedule: Schedule, axes: list[Axis], fixed: Parameters, measure: Measure
    ) -> None:
        self._schedule = schedule
        self._axes = axes
        self._fixed = fixed
        self._measure = measure
        self._scores: dict[Exponents, float] = {}

    def parameters(self, point: Exponents) -> Parameters:
        pairs = zip(self._axes, point, strict=True)
        return {self._schedule.prefix + axis.range.name: axis.value(k) for axis, k in pairs}

    def best_of(self, points: list[Exponents], is_forced: bool = False) -> Exponents:
        if new := [point for point in dict.fromkeys(points) if point not in self._scores]:
            candidates = [self.parameters(point) | self._fixed for point in new]
            trials = self._schedule.run(candidates, is_forced=is_forced)
            self._scores |= zip(new, map(self._measure, trials), strict=True)
        return max(points, key=self._scores.__getitem__)

    def _shifts(self) -> list[Exponents]:
        """Return the moves along each axis, and along the valley of small gamma and large C."""
        ranges = [axis.range for axis in self._axes]
        free = [(-2, -1, 0, 1, 2) if each.is_path else (0,) for each in ranges]
        shifts = list(product(*free))
        for index, each in enumerate(ranges):
            if not each.is_path:
                shifts += product(*free[:index], (-1, 1), *free[index + 1 :])
        if [each.name for each in ranges[:2]] == ["gamma", "C"]:
            shifts += [(sign, -sign, *[0] * (len(ranges) - 2)) for sign in (-1, 1)]
        return shifts

    def _neighbours(self, point: Exponents, step: int) -> list[Exponents]:
        points = [
            tuple(k + step * move for k, move in zip(point, shift, strict=True))
            for shift in self._shifts()
        ]
        return [each for each in points if all(map(Axis.allows, self._axes, each))]

    def local_search(
        self, point: Exponents, step: int, max_moves: int, min_gain: float
    ) -> Exponents:
        """Move to the best neighbour while that pays, even past the coarse grid's edge."""
        for _ in range(max_moves):
            best = self.best_of([point, *self._neighbours(point, step)])
            if not self._scores[best] > self._scores[point] + min_gain:
                break
            point = best
        return point

    def coarse_search(self) -> tuple[Exponents, float]:
        """Return the best point of the coarse grid, and the smallest gain that is worth a move."""
        firsts = [axis.range.first for axis in self._axes]
        middle = tuple(first[len(first) // 2] for first in firsts)
        self.best_of([middle], is_forced=True)
        point = self.best_of([middle, *product(*firsts)])
        scores = [score for score in self._scores.values() if score > -np.inf] or [0.0]
        return point, _MIN_GAIN * (max(scores) - float(np.median(scores)))


def search(
    whole: Schedule,
    axes: list[Axis],
    order: Indices,
    fixed: Parameters,
    measure: Measure,
    budget: Budget,
) -> tuple[Parameters, list[Trial]]:
    """Return the best parameters, and all trials. Stages take the first rows of ``order``."""
    done: list[Trial] = []
    for size, n_held_out, max_moves, steps in budget:
        is_last = 1.4 * size >= len(order) or whole.cache.folds is None
        schedule = (whole if is_last else whole.subset(order[:size])).holding_out(n_held_out)
        stage = _Stage(schedule, axes, fixed, measure)
        if not done:
            point, min_gain = stage.coarse_search()
        for step in steps:
            point = stage.local_search(point, step, max_moves, min_gain)
        done += schedule.done
        if is_last:
            break
    return stage.parameters(point), done


def enough_centres(
    whole: Schedule, winner: Parameters, order: Indices, largest: Parameters
) -> Parameters:
    """Return twice as many centres as match the exact model on a sample, or else the largest.

    Each halving makes a fit about four times quicker.
    """
    ((name, limit),) = largest.items()
    sample = whole.subset(order[:_MAX_ROWS]).holding_out(1)
    exact = sample.run([winner], is_forced=True)[0]
    for count in (limit // 8, limit // 4) if exact.score > -np.inf else ():
        (trial,) = sample.run([winner | {name: count}], is_forced=True)
        if trial.ranking_score >= exact.ranking_score - _MIN_GAIN * abs(exact.score):
            return {name: 2 * count}
    return largest
