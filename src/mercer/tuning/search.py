"""The search without a grid: a coarse look on few rows, then a climb on more and more."""

from itertools import product
from typing import Any

import numpy as np

from mercer.runtime.arrays import Indices
from mercer.tuning.ranges import Axis
from mercer.tuning.trials import Parameters, Trial, Trials

Point = tuple[int, ...]

# Rows at each stage. A stage scores at least this many rows, in as few folds as that takes.
_STAGE_ROWS = (1500, 5000, 20_000)
_SCORED_ROWS = 3000
_MOST_MOVES = (12, 4, 2)
# A move must win this share of the gap between the first grid's best and median scores.
_LEAST_GAIN = 2e-3
_MOST_ROUNDS = 400


def ranking_effort(model: Any) -> Parameters:
    """Loosen a fit as far as still ranks it fairly, and cap its rounds."""
    if not hasattr(model, "tol"):
        return {}
    if not hasattr(type(model), "support_") or getattr(model, "n_centers", None):
        return {"tol": max(model.tol, 1e-3)}
    tol = min(0.05, getattr(model, "epsilon", 0.1) / 2)
    return {"tol": max(model.tol, tol), "max_iter": _MOST_ROUNDS}


class _Stage:
    """Points are exponents along the axes. Each is scored once."""

    def __init__(self, trials: Trials, axes: list[Axis], fixed: Parameters) -> None:
        self._trials, self._axes, self._fixed = trials, axes, fixed
        self.results: dict[Point, Trial] = {}

    def parameters(self, point: Point) -> Parameters:
        pairs = zip(self._axes, point, strict=True)
        return {self._trials.prefix + axis.name: axis.value(exponent) for axis, exponent in pairs}

    def best_of(self, points: list[Point], is_forced: bool = False) -> Point:
        new = [point for point in dict.fromkeys(points) if point not in self.results]
        candidates = [self.parameters(point) | self._fixed for point in new]
        if new:
            self.results |= zip(
                new, self._trials.run(candidates, ranking_effort, is_forced), strict=True
            )
        return max(points, key=lambda point: self.results[point].score)

    def _neighbours(self, point: Point, step: int) -> list[Point]:
        """A step along each axis, and along the valley where a wider kernel needs a larger C."""
        moves: list[list[tuple[int, ...]]] = [
            [(-2, -1, 0, 1, 2) if axis.is_path else (0,) for axis in self._axes]
        ]
        for index, axis in enumerate(self._axes):
            if not axis.is_path:
                moves.append(
                    [(-1, 1) if other == index else moves[0][other] for other in range(len(point))]
                )
        shifts = [shift for move in moves for shift in product(*move)]
        if [axis.name for axis in self._axes[:2]] == ["gamma", "C"]:
            shifts += [(sign, -sign, *[0] * (len(point) - 2)) for sign in (-1, 1)]
        points = [
            tuple(p + step * s for p, s in zip(point, shift, strict=True)) for shift in shifts
        ]
        return [
            each
            for each in points
            if all(
                axis.lowest <= k <= axis.highest for axis, k in zip(self._axes, each, strict=True)
            )
        ]

    def climb(self, point: Point, step: int, most_moves: int, least_gain: float) -> Point:
        """Move to the best neighbour while that pays, past the edge of the first grid too."""
        for _ in range(most_moves):
            best = self.best_of([point, *self._neighbours(point, step)])
            if not self.results[best].score > self.results[point].score + least_gain:
                break
            point = best
        return point


def search(
    whole: Trials, axes: list[Axis], order: Indices, fixed: Parameters
) -> tuple[Parameters, list[Trial]]:
    """Return the best parameters, and all trials. Stages take the first rows of ``order``."""
    done: list[Trial] = []
    point, least_gain, n_rows = None, 0.0, len(order)
    for size, most_moves in zip(_STAGE_ROWS, _MOST_MOVES, strict=True):
        is_last = 1.4 * size >= n_rows or whole.folds is None
        trials = whole.on(None if is_last else np.sort(order[:size]))
        if trials.folds:
            scored = np.cumsum([len(test) for _, test in trials.folds[::-1]])
            trials = trials.on(
                None,
                int(
                    scored.searchsorted(
                        _SCORED_ROWS if size < _STAGE_ROWS[-1] else _SCORED_ROWS / 2
                    )
                )
                + 1,
            )
        stage = _Stage(trials, axes, fixed)
        if point is None:
            middle = tuple(axis.first[len(axis.first) // 2] for axis in axes)
            stage.best_of([middle], is_forced=True)
            point = stage.best_of([middle, *product(*(axis.first for axis in axes))])
            scores = [trial.score for trial in stage.results.values() if trial.score > -np.inf]
            least_gain = _LEAST_GAIN * (max(scores) - float(np.median(scores))) if scores else 0.0
            point = stage.climb(point, 2, most_moves, least_gain)
        point = stage.climb(point, 1, most_moves, least_gain)
        done += trials.done
        if is_last:
            break
    assert point is not None
    return stage.parameters(point), done


def enough_centres(
    whole: Trials, winner: Parameters, order: Indices, most: Parameters
) -> Parameters:
    """Return twice as many centres as match the exact model on a sample, or else the most.

    Each halving makes a fit about four times quicker.
    """
    ((name, limit),) = most.items()
    sample = whole.on(np.sort(order[: _STAGE_ROWS[-1]]), 1)
    exact = sample.run([winner], ranking_effort, is_forced=True)[0].score
    for count in (limit // 8, limit // 4) if exact > -np.inf else ():
        score = sample.run([winner | {name: count}], ranking_effort, is_forced=True)[0].score
        if score >= exact - _LEAST_GAIN * abs(exact):
            return {name: 2 * count}
    return most
