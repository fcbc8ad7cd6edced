"""Fits the ensemble: learn each member's kernel on a fold, and stack them on the held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from mercer.ensemble.base_learner import BaseLearner
from mercer.ensemble.leaves import MIN_LEAF_SIZE, leaves_ns
from mercer.ensemble.lookup import with_lookup
from mercer.ensemble.members import MANY_ROWS, MemberConfig, default_members
from mercer.ensemble.target_encoding import with_target_encodings
from mercer.formulations.formulation import Fit, Formulation, HeldOutScores, Settings
from mercer.formulations.training import Fold, TrainingSet
from mercer.kernel_learning.descent import seconds_for_each, threads_for
from mercer.kernel_learning.segments import Segments
from mercer.kernel_learning.training_set import distinct_rows
from mercer.model.ensemble import Ensemble, Member
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.threads import parallel_map
from mercer.solvers.folds import stratified_folds
from mercer.solvers.report import Report

Result = TypeVar("Result")
Bag = list[BaseLearner]
"""One member's learners, one for each fold. Their models are averaged."""

_LEAF_SIZE, _LEAF_SIZE_FOR_MANY_ROWS = 3200, 2200
_SOLVING_SHARE = 0.5
"""Of the time that is left under a limit."""
_SECONDS_PER_LEARNER = 0.15
_PROMISING_RATIO, _PROMISING_RATIO_IN_SERIES = 1.1, 0.7
"""In a series, an optional member carries a trend forward: a risk, unless it clearly wins."""


class _Stages:
    """Takes all learners through each stage of one fit, within its time and memory."""

    def __init__(self, training: TrainingSet, folds: list[Fold]) -> None:
        self._training = training
        self._folds = folds
        self._resources = training.resources
        self._monitor = training.monitor
        self.held_out_rows = np.concatenate([fold.held_out for fold in folds])
        self.held_out = training.subset(self.held_out_rows)
        self.stopped_early = False

    def _counted(self, work: Callable[[BaseLearner], Result]) -> Callable[[BaseLearner], Result]:
        def counted(learner: BaseLearner) -> Result:
            result = work(learner)
            self._monitor.advance(0.0)
            return result

        return counted

    def _solve(self, work: Callable[[BaseLearner], Result], bags: list[Bag]) -> list[list[Result]]:
        """Return the results by member, and within a member by fold."""
        learners, work = [learner for bag in bags for learner in bag], self._counted(work)
        # Those that would leave threads idle come last, and each then has all the threads. So do
        # members of many leaves, which also bounds the memory.
        n_together = len(learners) - len(learners) % self._resources.n_threads
        if self._training.n_rows > MANY_ROWS:
            n_together = 0
        together = self._resources.map(work, learners[:n_together])
        results = iter([*together, *map(work, learners[n_together:])])
        return [[next(results) for _ in bag] for bag in bags]

    def learn(self, configs: list[MemberConfig], seed: int) -> list[Bag]:
        """Return the members that there is time for, with their kernels learnt."""
        training, folds = self._training, self._folds
        affordable = self._monitor.seconds_left * self._resources.n_threads / _SECONDS_PER_LEARNER
        if affordable < len(configs) * len(folds):
            configs = configs[: max(1, int(affordable / len(folds)))]
            self.stopped_early = True
        bags: list[Bag] = []
        for config in configs:
            segments = Segments.fit(training.X, training.column_types, config.kernel)
            seeded = enumerate(folds, start=seed + len(bags) * len(folds))
            bags.append([BaseLearner(config, training, segments, fold, k) for k, fold in seeded])
        learners = [learner for bag in bags for learner in bag]
        n_threads = threads_for(len(folds[0].train), training.X.shape[1], self._resources.n_threads)
        seconds = seconds_for_each(len(learners), n_threads, self._monitor)
        parallel_map(self._counted(lambda each: each.learn(seconds)), learners, n_threads)
        self.stopped_early |= any(each.learner.stopped_early for each in learners)
        return bags

    def affordable_leaf_size(self, size: int, n_members: int) -> int:
        """Return ``size``, halved until the leaves fit in the memory and the time."""
        (n_rows, width), n_threads = self._training.X.shape, self._resources.n_threads
        while size > MIN_LEAF_SIZE and not self._resources.fits(8 * size**2 * n_threads):
            size //= 2
        n_solves = n_members * len(self._folds)
        n_solves *= 1 if self._training.structure.blocks is None else 2
        spare_ns = 1e9 * _SOLVING_SHARE * self._monitor.seconds_left * n_threads / n_solves
        while size > MIN_LEAF_SIZE and leaves_ns(n_rows, size, width) > spare_ns:
            size = min(size, n_rows) // 2
            self.stopped_early = True
        return size

    def validate(self, bags: list[Bag], leaf_size: int) -> list[Floats]:
        """Return each member's scores, of shape (n_scores, n_held_out)."""
        return list(map(np.hstack, self._solve(lambda each: each.validate(leaf_size), bags)))

    def promising(self, bags: list[Bag]) -> list[Bag]:
        """Return the members, less optional ones that are well behind the first in small leaves."""
        optional = [bag for bag in bags if bag[0].config.is_optional]
        if not optional or len(self._folds) > 1:
            return bags
        rivals = [bags[0], *optional]
        rough_scores = self.validate(rivals, 4 * MIN_LEAF_SIZE)
        first, *errors = (
            learner.config.likelihood.errors(learner.inverse_link, scores, self.held_out)
            for (learner,), scores in zip(rivals, rough_scores, strict=True)
        )
        is_series = self._training.structure.is_series
        limits = first * (_PROMISING_RATIO_IN_SERIES if is_series else _PROMISING_RATIO)
        behind = [bag for bag, error in zip(optional, errors, strict=True) if all(error > limits)]
        return [bag for bag in bags if bag not in behind]

    def finish(self, bags: list[Bag], leaf_size: int) -> list[list[tuple[Member, Report]]]:
        """Return each learner's model of all rows."""
        seconds = seconds_for_each(len(bags), n_threads=1, monitor=self._monitor)
        return self._solve(lambda each: each.finish(leaf_size, seconds), bags)


def _shifted(member: Member, shifts: Floats) -> Member:
    leaves = (replace(leaf, intercept=leaf.intercept + shifts) for leaf in member.leaves)
    return replace(member, leaves=tuple(leaves))


def _by_member(coef: Floats, features: list[list[Floats]]) -> list[Floats]:
    return np.split(coef, np.cumsum([len(each) for each in features])[:-1], axis=1)


def _random_folds(training: TrainingSet, random: np.random.RandomState) -> list[Fold]:
    if training.n_rows < 2:
        raise ValueError("An ensemble needs two distinct rows that have weight. Got 1 sample.")
    strata = training.y.argmax(axis=0) if training.classes else np.zeros(training.n_rows)
    parts = stratified_folds(strata, random.random_sample(training.n_rows))
    return [Fold(np.setdiff1d(np.arange(training.n_rows), part), np.sort(part)) for part in parts]


def _for_all_duplicates(rows: Indices, scores: Floats, positions: Indices) -> HeldOutScores:
    """Return the scores of some distinct rows as those of every row that they stand for."""
    places = np.full(len(positions) + 1, -1)
    places[rows] = np.arange(len(rows))
    originals = np.flatnonzero(places[positions] >= 0)
    return HeldOutScores(originals, scores.T[places[positions[originals]]])


@dataclass(frozen=True)
class Stacking(Formulation):
    """A stacked ensemble of kernel ridge models. The fields are ``EnsembleRegressor``'s."""

    members: Callable[[TrainingSet], list[MemberConfig]] | None
    leaf_size: int | None
    n_folds: int | None
    min_weight: float

    def fit(self, training: TrainingSet, settings: Settings) -> Fit:
        """Fit centred targets, or classes. The scores of classes are logits."""
        distinct, positions = distinct_rows(training)
        folds = [
            Fold(np.unique(positions[train]), np.unique(positions[held_out]))
            for train, held_out in training.structure.folds
        ]
        folds = folds or _random_folds(distinct, settings.random())
        # Few rows need several folds, and can afford them.
        n_rows = distinct.n_rows
        n_folds = self.n_folds or (5 if n_rows <= 200 else 3 if n_rows <= 1500 else 1)
        seed = settings.random().randint(2**31)

        extended = replace(distinct, weights=distinct.weights / distinct.weights.mean())
        earlier = folds[0].train if training.structure.is_series else None
        extended, encodings = with_target_encodings(extended, np.random.default_rng(seed), earlier)
        configs = (self.members or default_members)(extended)
        likelihood = configs[0].likelihood
        stages = _Stages(extended, folds[:n_folds])
        bags = stages.promising(stages.learn(configs, seed))
        leaf_size = _LEAF_SIZE if n_rows <= MANY_ROWS else _LEAF_SIZE_FOR_MANY_ROWS
        leaf_size = stages.affordable_leaf_size(self.leaf_size or leaf_size, len(bags))

        shifts, features = [], []
        for (learner, *_), scores in zip(bags, stages.validate(bags, leaf_size), strict=True):
            shifts.append(likelihood.bias(learner.inverse_link, scores, stages.held_out))
            features.append(learner.inverse_link.features(scores + shifts[-1][:, None]))
        coef, _ = likelihood.stack(features, stages.held_out)
        totals = np.array([each.sum(axis=1).max() for each in _by_member(coef, features)])
        kept = np.flatnonzero(totals >= self.min_weight * totals.sum())
        features = [features[index] for index in kept]
        coef, intercept = likelihood.stack(features, stages.held_out)
        scores = np.einsum("tf,ftr->tr", coef, np.concatenate(features)) + intercept[:, None]

        members, reports, columns = [], [], []
        finished = stages.finish([bags[index] for index in kept], leaf_size)
        for index, bag, weights in zip(kept, finished, _by_member(coef, features), strict=True):
            for member, report in bag:
                members.append(_shifted(member, shifts[index]))
                reports.append(report)
                columns.append(weights / len(bag))
        model = Ensemble(np.hstack(columns), intercept, tuple(members), extended.X, encodings)
        return Fit(
            with_lookup(model, distinct, likelihood, int((positions >= 0).sum())),
            Report.combined(reports),
            likelihood.link(training),
            held_out=_for_all_duplicates(stages.held_out_rows, scores, positions),
            stopped_early=stages.stopped_early,
        )
