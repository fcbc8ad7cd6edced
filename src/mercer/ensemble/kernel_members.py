"""Takes the ensemble's kernel members through learning and solving, within time and memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from mercer.ensemble.base_learner import BaseLearner
from mercer.ensemble.leaves import MIN_LEAF_SIZE, leaves_ns
from mercer.ensemble.likelihoods import Likelihood
from mercer.ensemble.members import MemberConfig
from mercer.formulations.training import Fold, TrainingSet
from mercer.kernel_learning.descent import seconds_for_each, threads_for
from mercer.kernel_learning.segments import Segments
from mercer.model.ensemble import Member
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.threads import parallel_map
from mercer.solvers.report import Report

Result = TypeVar("Result")

MANY_ROWS = 30_000
_MAX_UNSCREENED_COLUMNS, _MIN_SCREENED_COLUMNS = 250, 16
_SOLVING_SHARE = 0.5
"""Of the time that is left under a limit."""
_SECONDS_PER_LEARNER = 0.15


@dataclass(eq=False)
class Bag:
    """One kernel member: a learner for each fold, whose models are averaged."""

    config: MemberConfig
    learners: list[BaseLearner]
    offsets: Floats
    """The scores that it adds to, of shape (n_scores, n_rows)."""
    features: list[Floats] = field(default_factory=list)
    """Out of fold and with any offset, each of shape (n_scores, n_stacked_rows)."""
    bias: Floats = field(default_factory=lambda: np.zeros(1))


class KernelMembers:
    """Fits ``bags`` on some folds, and scores ``rows``, which are ascending, for the stacking."""

    def __init__(
        self, training: TrainingSet, likelihood: Likelihood, folds: list[Fold], rows: Indices
    ) -> None:
        self._training, self._likelihood = training, likelihood
        self._resources, self._monitor = training.resources, training.monitor
        self._folds, self._rows = folds, rows
        # A row is scored by the first fold that holds it out, or else by the very first.
        self._owners = np.zeros(len(rows), np.int64)
        for index, fold in reversed(list(enumerate(folds))):
            self._owners[np.isin(rows, fold.held_out)] = index
        self.bags: list[Bag] = []
        self.stopped_early = False

    @property
    def _learners(self) -> list[BaseLearner]:
        return [learner for bag in self.bags for learner in bag.learners]

    def _counted(self, work: Callable[[BaseLearner], Result]) -> Callable[[BaseLearner], Result]:
        def counted(learner: BaseLearner) -> Result:
            result = work(learner)
            self._monitor.advance(0.0)
            return result

        return counted

    def _solve(self, work: Callable[[BaseLearner], Result]) -> list[list[Result]]:
        """Return the results by member, and within a member by fold."""
        learners, work = self._learners, self._counted(work)
        # Those that would leave threads idle come last, and each then has all the threads. So do
        # members of many leaves, which also bounds the memory.
        n_together = len(learners) - len(learners) % self._resources.n_threads
        if self._training.n_rows > MANY_ROWS:
            n_together = 0
        together = self._resources.map(work, learners[:n_together])
        results = iter([*together, *map(work, learners[n_together:])])
        return [[next(results) for _ in bag.learners] for bag in self.bags]

    def _seconds_to_solve(self, leaf_size: int) -> float:
        """Return the time that one member's validation and final solve take."""
        training = self._training
        n_solves = len(self._folds) * (1 if training.structure.leaves_one_out else 2)
        solve_ns = leaves_ns(training.n_rows, leaf_size, training.X.shape[1], len(training.y))
        return n_solves * solve_ns / 1e9 / self._resources.n_threads

    def affordable(self, configs: list[MemberConfig], at_least: int) -> list[MemberConfig]:
        """Return the first members, as many as there is time for."""
        seconds = _SECONDS_PER_LEARNER * len(self._folds) / self._resources.n_threads
        seconds += self._seconds_to_solve(MIN_LEAF_SIZE) / _SOLVING_SHARE
        if self._monitor.seconds_left >= seconds * len(configs):
            return configs
        self.stopped_early = True
        return configs[: max(int(self._monitor.seconds_left / seconds), at_least)]

    def _segments(self, config: MemberConfig, column_gains: list[Floats]) -> list[Segments]:
        """Return each fold's maps. Those of a wide table leave out the fold's weakest columns."""
        X, types, kernel = self._training.X, self._training.column_types, config.kernel
        limit = max(config.wide_share * len(X), _MIN_SCREENED_COLUMNS)
        if not column_gains or X.shape[1] <= max(len(X), limit, _MAX_UNSCREENED_COLUMNS):
            return [Segments.fit(X, types, kernel)] * len(self._folds)
        orders = [np.argsort(-gains, kind="stable") for gains in column_gains[: len(self._folds)]]
        return [
            Segments.fit(X, types, replace(kernel, ignored=(*kernel.ignored, *order[int(limit) :])))
            for order in orders
        ]

    def start(
        self, configs: list[MemberConfig], scores: Floats, column_gains: list[Floats], seed: int
    ) -> None:
        """Make the members' ``bags``, from the additive member's scores and each fold's gains."""
        for config in configs:
            offsets = scores if config.fits_residuals else self._training.offsets
            training = replace(self._training, offsets=offsets)
            working = config.response.working_set(training, self._likelihood, scores)
            first = seed + len(self.bags) * len(self._folds)
            parts = zip(self._segments(config, column_gains), self._folds, strict=True)
            learners = [
                BaseLearner(config, working, segments, fold, own_seed)
                for own_seed, (segments, fold) in enumerate(parts, start=first)
            ]
            self.bags.append(Bag(config, learners, offsets))

    def learn(self, effort: float = 1.0) -> None:
        """Improve every kernel."""
        learners, width = self._learners, self._training.X.shape[1]
        n_threads = threads_for(len(self._folds[0].train), width, self._resources.n_threads)
        seconds = seconds_for_each(len(learners), n_threads, self._monitor)
        parallel_map(self._counted(lambda each: each.learn(seconds, effort)), learners, n_threads)
        self.stopped_early |= any(each.learner.stopped_early for each in learners)

    def affordable_leaf_size(self, size: int) -> int:
        """Return ``size``, halved until the leaves fit in the memory and the time."""
        n_threads = self._resources.n_threads
        while size > MIN_LEAF_SIZE and not self._resources.fits(8 * size**2 * n_threads):
            size //= 2
        seconds = _SOLVING_SHARE * self._monitor.seconds_left / len(self.bags)
        while size > MIN_LEAF_SIZE and self._seconds_to_solve(size) > seconds:
            size = min(size, self._training.n_rows) // 2
            self.stopped_early = True
        return size

    def validate(self, leaf_size: int) -> None:
        """Solve every member, and set its ``features``."""

        def validate(learner: BaseLearner) -> tuple[Floats, Floats]:
            index = next(k for k, fold in enumerate(self._folds) if fold is learner.fold)
            is_own = self._owners == index
            return is_own, learner.validate(self._rows[is_own], leaf_size)

        for bag, parts in zip(self.bags, self._solve(validate), strict=True):
            stacked = replace(self._training, offsets=bag.offsets).subset(self._rows)
            scores, response = np.empty(stacked.y.shape), bag.config.response
            for is_own, part in parts:
                scores[:, is_own] = part
            link = bag.learners[0].working.inverse_link
            bag.bias = response.bias(link, scores, stacked)
            bag.features = link.features(scores + bag.bias[:, None])
            if response.adds_to_offset:
                bag.features[0] += stacked.offsets

    def finish(self, leaf_size: int) -> tuple[list[list[Member]], list[Report]]:
        """Return each bag's models of all rows, and their certificates."""
        seconds = seconds_for_each(len(self.bags) or 1, n_threads=1, monitor=self._monitor)
        finished = self._solve(lambda each: each.finish(leaf_size, seconds))
        members = [
            [_shifted(member, bag.bias) for member, _ in results]
            for bag, results in zip(self.bags, finished, strict=True)
        ]
        return members, [report for results in finished for _, report in results]


def _shifted(member: Member, shifts: Floats) -> Member:
    leaves = (replace(leaf, intercept=leaf.intercept + shifts) for leaf in member.leaves)
    return replace(member, leaves=tuple(leaves))
