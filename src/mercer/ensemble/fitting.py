"""Fits a blend: several kinds of kernel, each learnt on a fold, weighed by held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from mercer.ensemble.base_learner import Candidate
from mercer.ensemble.stacking import class_weights, regression_weights
from mercer.ensemble.target_encoding import with_level_means
from mercer.ensemble.target_transform import bent
from mercer.kernel_learning.configs import MANY_ROWS, KernelConfig, configs_for
from mercer.kernel_learning.descent import seconds_for_each, threads_for
from mercer.kernel_learning.segments import Pieces
from mercer.kernel_learning.training_set import Fold, Layout, Lesson
from mercer.model.ensemble import Ensemble, Member
from mercer.runtime import costs
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.runtime.threads import parallel_map
from mercer.solvers.report import Report

Result = TypeVar("Result")

_CELL_ROWS, _CELL_ROWS_OF_MANY, _MIN_CELL_ROWS = 3200, 2200, 250
_SOLVING_SHARE = 0.5
"""Of the time that is left under a limit."""
_SECONDS_PER_MEMBER = 0.15
_MIN_WEIGHT = 0.05
_PROMISING_RATIO, _PROMISING_RATIO_IN_SERIES = 1.1, 0.7
"""In a series, an optional member carries a trend forward: a risk, unless it clearly wins."""


def n_folds_for(n_rows: int) -> int:
    """Return how many fifths to hold out in turn. Few rows need several, and can afford them."""
    return 5 if n_rows <= 200 else 3 if n_rows <= 1500 else 1


@dataclass(frozen=True)
class BlendFit:
    """A blend, and how it did on rows that did not shape it."""

    model: Ensemble
    report: Report
    held_out: Indices
    scores: Floats
    """With a column for each of those rows."""
    was_hurried: bool


class _Blender:
    def __init__(
        self, lesson: Lesson, folds: Sequence[Fold], resources: Resources, monitor: Monitor
    ) -> None:
        self._lesson = lesson
        self._folds = folds
        self._resources = resources
        self._monitor = monitor
        self.held_out = np.concatenate([fold.held_out for fold in folds])
        self._judging = lesson.of(self.held_out)
        self._n_independent = self._judging.n_independent
        self.was_hurried = False

    def _each(
        self, work: Callable[[Candidate], Result], kinds: list[list[Candidate]]
    ) -> list[list[Result]]:
        """Return the results by kind, and within a kind by fold."""
        candidates = [candidate for kind in kinds for candidate in kind]

        def counted(candidate: Candidate) -> Result:
            result = work(candidate)
            self._monitor.advance(0.0)
            return result

        # Those that would leave threads idle come last, and each then has all the threads. So do
        # members of many cells, which also bounds the memory.
        n_together = len(candidates) - len(candidates) % self._resources.n_threads
        if len(self._lesson) > MANY_ROWS:
            n_together = 0
        together = self._resources.map(counted, candidates[:n_together])
        results = iter([*together, *map(counted, candidates[n_together:])])
        return [[next(results) for _ in kind] for kind in kinds]

    def learn(
        self, configs: list[KernelConfig], layout: Layout, seed: int
    ) -> list[list[Candidate]]:
        affordable = self._monitor.seconds_left * self._resources.n_threads / _SECONDS_PER_MEMBER
        if affordable < len(configs) * len(self._folds):
            configs = configs[: max(1, int(affordable / len(self._folds)))]
            self.was_hurried = True
        kinds: list[list[Candidate]] = []
        for config in configs:
            pieces = Pieces.of(self._lesson.X, layout, config)
            first = seed + len(kinds) * len(self._folds)
            kinds.append(
                [
                    Candidate(config, self._lesson, layout, pieces, fold, first + index)
                    for index, fold in enumerate(self._folds)
                ]
            )
        candidates = [candidate for kind in kinds for candidate in kind]
        n_rows, width = len(self._folds[0].train), self._lesson.X.shape[1]
        n_threads = threads_for(n_rows, width, self._resources.n_threads)
        seconds = seconds_for_each(len(candidates), n_threads, self._monitor)

        def learn(candidate: Candidate) -> None:
            candidate.learn(self._monitor, seconds)
            self._monitor.advance(0.0)

        parallel_map(learn, candidates, n_threads)
        self.was_hurried |= any(candidate.learner.was_hurried for candidate in candidates)
        return kinds

    def cell_rows(self, n_solves: int) -> int:
        """Return the largest cells that fit in the memory and the time."""
        n_rows = len(self._lesson)
        most = _CELL_ROWS if n_rows <= MANY_ROWS else _CELL_ROWS_OF_MANY
        n_threads = self._resources.n_threads
        while most > _MIN_CELL_ROWS and not self._resources.fits(8 * most**2 * n_threads):
            most //= 2
        spare_ns = 1e9 * _SOLVING_SHARE * self._monitor.seconds_left * n_threads / n_solves
        width = self._lesson.X.shape[1]
        while most > _MIN_CELL_ROWS and costs.cells_ns(n_rows, most, width) > spare_ns:
            most = min(most, n_rows) // 2
            self.was_hurried = True
        return most

    def judge(self, kinds: list[list[Candidate]], most_rows: int) -> list[Floats]:
        """Return each kind's scores for all the held-out rows."""
        parts = self._each(
            lambda each: each.judge(most_rows, self._resources, self._monitor), kinds
        )
        return [np.hstack(of_kind) for of_kind in parts]

    def promising(self, kinds: list[list[Candidate]]) -> list[list[Candidate]]:
        """Leave out optional kinds that are well behind the first one in small cells."""
        optional = [kind for kind in kinds if kind[0].config.is_optional]
        if not optional or len(self._folds) > 1:
            return kinds
        rivals = [kinds[0], *optional]
        errors = []
        for kind, scores in zip(rivals, self.judge(rivals, 4 * _MIN_CELL_ROWS), strict=True):
            if not self._lesson.has_classes:
                (scores,) = kind[0].reading.features(scores)
            squares = (scores - self._judging.targets.T) ** 2 @ self._judging.weights
            errors.append(
                np.sqrt(squares.sum(keepdims=True) if self._lesson.has_classes else squares)
            )
        ratio = _PROMISING_RATIO_IN_SERIES if self._lesson.is_series else _PROMISING_RATIO
        behind = [
            kind
            for kind, error in zip(optional, errors[1:], strict=True)
            if (error > ratio * errors[0]).all()
        ]
        return [kind for kind in kinds if kind not in behind]

    def unbiased(self, kind: list[Candidate], scores: Floats) -> Floats:
        """Return the shift of bent scores that makes their predictions means, and not medians."""
        bends, judging = kind[0].reading.bends[:, 0], self._judging
        errors = bent(judging.targets, bends) - scores.T
        errors -= np.average(errors, axis=0, weights=judging.weights)
        # Duan's smearing estimate, with more weight where the predictions are large.
        sizes = judging.weights[:, None] * np.exp(bends * scores.T)
        factors = (sizes * np.exp(bends * errors)).sum(axis=0) / sizes.sum(axis=0)
        trust = self._n_independent / (self._n_independent + 20)
        return np.nan_to_num(trust * np.log(factors) / np.where(bends == 0, 1, bends))

    def weigh(self, features: list[list[Floats]]) -> tuple[Floats, Floats]:
        """Return the weight of each feature in each score, and the intercepts."""
        stacked = np.array([feature for of_kind in features for feature in of_kind])
        targets, weights = self._judging.targets.T, self._judging.weights
        weights = weights * self._n_independent / weights.sum()
        if self._lesson.has_classes:
            usual = [[0.8, 0.8] if len(of_kind) == 2 else [1.6] for of_kind in features]
            usual_weights = np.concatenate(usual) / len(features)
            coef, intercept = class_weights(stacked, targets, weights, usual_weights)
            return np.tile(coef, (len(targets), 1)), intercept
        pairs = zip(stacked.transpose(1, 0, 2), targets, strict=True)
        coef = np.array([regression_weights(each, target, weights) for each, target in pairs])
        return coef, np.zeros(len(targets))

    def finish(
        self, kinds: list[list[Candidate]], most_rows: int
    ) -> list[list[tuple[Member, Report]]]:
        seconds = seconds_for_each(len(kinds), n_threads=1, monitor=self._monitor)
        return self._each(
            lambda each: each.finish(most_rows, self._resources, self._monitor, seconds), kinds
        )


def _shifted(member: Member, shifts: Floats) -> Member:
    cells = (replace(cell, intercept=cell.intercept + shifts) for cell in member.cells)
    return replace(member, cells=tuple(cells))


def _by_kind(coef: Floats, features: list[list[Floats]]) -> list[Floats]:
    return np.split(coef, np.cumsum([len(of_kind) for of_kind in features])[:-1], axis=1)


def fit_blend(
    lesson: Lesson,
    layout: Layout,
    folds: Sequence[Fold],
    seed: int,
    resources: Resources,
    monitor: Monitor,
) -> BlendFit:
    """Fit centred targets, or classes' indicators. The scores of classes are then logits."""
    lesson = replace(lesson, weights=lesson.weights / lesson.weights.mean())
    random = np.random.default_rng(seed)
    earlier = folds[0].train if lesson.is_series else None
    lesson, layout, level_means = with_level_means(lesson, layout, random, earlier)
    blender = _Blender(lesson, folds, resources, monitor)
    kinds = blender.learn(configs_for(lesson), layout, seed)
    kinds = blender.promising(kinds)
    n_solves = len(kinds) * len(folds) * (1 if lesson.blocks is None else 2)
    most_rows = blender.cell_rows(n_solves)
    scores = blender.judge(kinds, most_rows)
    shifts = [np.zeros(len(each)) for each in scores]
    if not lesson.has_classes:
        shifts = list(map(blender.unbiased, kinds, scores))
    features = [
        kind[0].reading.features(each + shift[:, None])
        for kind, each, shift in zip(kinds, scores, shifts, strict=True)
    ]

    coef, _ = blender.weigh(features)
    totals = np.array([each.sum(axis=1).max() for each in _by_kind(coef, features)])
    kept = np.flatnonzero(totals >= _MIN_WEIGHT * totals.sum())
    features = [features[index] for index in kept]
    coef, intercept = blender.weigh(features)
    stacked = np.array([feature for of_kind in features for feature in of_kind])
    blended = np.einsum("tf,ftr->tr", coef, stacked) + intercept[:, None]

    members, reports, columns = [], [], []
    finished = blender.finish([kinds[index] for index in kept], most_rows)
    for index, of_kind, weights in zip(kept, finished, _by_kind(coef, features), strict=True):
        for member, report in of_kind:
            members.append(_shifted(member, shifts[index]))
            reports.append(report)
            columns.append(weights / len(of_kind))
    model = Ensemble(np.hstack(columns), intercept, tuple(members), lesson.X, level_means)
    return BlendFit(model, Report.combined(reports), blender.held_out, blended, blender.was_hurried)
