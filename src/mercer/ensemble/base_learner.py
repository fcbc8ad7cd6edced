"""Fits one member of a blend: learn a kernel on some rows, solve on all, and score the others."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mercer.ensemble.additive import fit_trends
from mercer.ensemble.leaves import Problem, split_rows
from mercer.ensemble.target_transform import bent, reading_for
from mercer.kernel_learning.configs import KernelConfig
from mercer.kernel_learning.descent import Learner
from mercer.kernel_learning.objectives import Probit
from mercer.kernel_learning.segments import Pieces
from mercer.kernel_learning.training_set import Fold, Layout, Lesson, centre_and_spread
from mercer.model.ensemble import Leaf, Member, rows_by_cell, trend_scores
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.lapack import invert_in_place
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.solvers.report import Report

_ROUGH_ROWS = 640
_OUTLIER_SQUARE = 4.0
"""An error counts as noise of its own past this many times the mean square."""
_SITE_SWEEPS = 2
_FURTHER_EFFORT = 0.5


class Candidate:
    """A member on its way. Its scores are in the units that its ``reading`` takes."""

    def __init__(
        self,
        config: KernelConfig,
        lesson: Lesson,
        layout: Layout,
        pieces: Pieces,
        fold: Fold,
        seed: int,
    ) -> None:
        self.config = config
        self.fold = fold
        self._is_number = layout.n_levels == 0
        self.reading = reading_for(config, lesson)
        lesson = replace(lesson, targets=bent(lesson.targets, self.reading.bends[:, 0]))
        self._trends = fit_trends(lesson.of(fold.train), layout) if config.has_trends else ()
        lesson = replace(lesson, targets=lesson.targets - self._trend_scores(lesson.X).T)
        self._centre, self._spread = centre_and_spread(lesson)
        self._lesson = replace(lesson, targets=(lesson.targets - self._centre) / self._spread)
        if config.is_probit:
            self._centre, self._spread = np.zeros(1), np.ones(1)
        self.learner = Learner(config, pieces, seed)
        self._random = np.random.default_rng(seed)
        self._solved: tuple[Member, Report] | None = None
        """The model of all rows, if judging has made it."""

    def _trend_scores(self, X: Floats) -> Floats:
        return trend_scores(self._trends, X, len(self.reading.bends))

    def learn(self, monitor: Monitor, seconds: float) -> None:
        """Learn the kernel from the teaching rows."""
        self.learner.learn(self._lesson.of(self.fold.train), monitor, seconds)

    def _inverses(
        self, lesson: Lesson, batches: list[Indices], noise: Floats, monitor: Monitor
    ) -> Iterator[tuple[Indices, Floats]]:
        kernel, dtype = self.learner.kernel.kernel() + 1.0, self.learner.kernel.dtype
        for batch in batches:
            gram = kernel.gram(lesson.X[batch], Resources(1))
            matrix = np.empty((len(batch), len(batch)), dtype)
            gram.fill(matrix, gram.everything, gram.everything)
            matrix.flat[:: len(batch) + 1] += noise[batch]
            if monitor.limit_reached:
                return
            if invert_in_place(matrix):
                yield batch, matrix

    def _rough_errors(self, lesson: Lesson, monitor: Monitor) -> Floats:
        """Return each row's error when it is left out of a small cell."""
        _, cells = split_rows(self.learner.kernel.space(), lesson.X, _ROUGH_ROWS, has_overlap=False)
        errors = np.zeros(lesson.targets.shape)
        noise = self.learner.kernel.noise / lesson.weights
        for rows, P in self._inverses(lesson, cells, noise, monitor):
            errors[rows] = P @ lesson.targets[rows].astype(P.dtype) / P.diagonal()[:, None]
        return errors

    def _problem(self, lesson: Lesson, monitor: Monitor) -> Problem:
        kernel = self.learner.kernel
        targets, noise = lesson.targets, kernel.noise / lesson.weights
        if self.config.is_probit:
            probit = Probit(lesson, 0.0)
            for _ in range(_SITE_SWEEPS):
                order = self._random.permutation(len(lesson))
                batches = np.array_split(order, math.ceil(len(lesson) / _ROUGH_ROWS))
                for batch, P in self._inverses(
                    lesson, batches, 1 / probit.site_precisions, monitor
                ):
                    probit.update_sites(P, batch)
            targets, noise = probit.site_means[:, None], 1 / probit.site_precisions
        elif self.config.is_robust:
            errors = self._rough_errors(lesson, monitor)
            squares = (errors**2).mean(axis=1)
            excess = np.maximum(squares - _OUTLIER_SQUARE * squares.mean(), 0) / 2
            noise += excess / lesson.weights
            # Outliers on one side still count toward the mean, so all rows share what they lose.
            lost = excess / (excess + squares.mean() + 1e-300) * lesson.weights
            targets = targets + lost @ errors / lesson.weights.sum()
        return Problem(kernel.kernel(), lesson.X, targets, 1 / noise)

    def _solve(
        self,
        rows: Indices,
        left_out: Indices,
        most_rows: int,
        resources: Resources,
        monitor: Monitor,
    ) -> tuple[Member, Report, Floats]:
        """Fit some rows. Also score those at the positions ``left_out``, each without itself."""
        lesson = self._lesson if len(rows) == len(self._lesson) else self._lesson.of(rows)
        problem = self._problem(lesson, monitor)
        tree, members = split_rows(self.learner.kernel.space(), lesson.X, most_rows)
        asking = dict(rows_by_cell(tree.cells_of(lesson.X[left_out])))
        scores = np.empty((lesson.targets.shape[1], len(left_out)))

        def solve(index: int) -> tuple[Leaf, Report]:
            places = asking.get(index, left_out[:0])
            # Where many rows tie, a cell need not hold all that ask it.
            is_held = np.isin(left_out[places], members[index])
            last = left_out[places[is_held]]
            order = np.append(np.setdiff1d(members[index], last, assume_unique=True), last)
            cell, report, scores[:, places[is_held]] = problem.solve(
                order, len(last), resources, monitor
            )
            if not is_held.all():
                gram = problem.kernel.basis(lesson.X[order]).gram(
                    lesson.X[left_out[places[~is_held]]], resources
                )
                sums = gram.matvec(cell.coef, gram.everything, np.arange(len(order)))
                scores[:, places[~is_held]] = sums + cell.intercept[:, None]
            intercept = cell.intercept * self._spread + self._centre
            return Leaf(rows[order], cell.coef * self._spread[:, None], intercept), report

        cells, reports = zip(*resources.map(solve, range(tree.n_cells)), strict=True)
        scores = scores * self._spread[:, None] + self._centre[:, None]
        scores += self._trend_scores(lesson.X[left_out])
        member = Member(problem.kernel, tree, cells, self.reading, self._trends)
        return member, Report.combined(reports), scores

    def judge(self, most_rows: int, resources: Resources, monitor: Monitor) -> Floats:
        """Return scores for the held-out rows, from fits that have not seen them."""
        fold, X = self.fold, self._lesson.X
        if self._lesson.blocks is None:
            everything = np.arange(len(X))
            member, report, scores = self._solve(
                everything, fold.held_out, most_rows, resources, monitor
            )
            self._solved = member, report
            return scores
        member, _, _ = self._solve(fold.train, fold.train[:0], most_rows, resources, monitor)
        asking = X[fold.held_out]
        if not self.config.reach:  # Its maps are flat past the rows that it knows.
            known = X[fold.train]
            within = asking.clip(known.min(axis=0), known.max(axis=0))
            asking = np.where(self._is_number, within, asking)
        return member.scores(X, asking, resources)

    def finish(
        self, most_rows: int, resources: Resources, monitor: Monitor, seconds: float
    ) -> tuple[Member, Report]:
        """Return the model of all rows, after ``judge``."""
        if self._solved is not None:
            return self._solved
        if self._lesson.is_series:  # The latest rows say most about the next.
            self.learner.learn(self._lesson, monitor, seconds, _FURTHER_EFFORT)
        everything = np.arange(len(self._lesson))
        return self._solve(everything, everything[:0], most_rows, resources, monitor)[:2]
