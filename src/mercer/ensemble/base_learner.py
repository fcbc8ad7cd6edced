"""Fits one kernel member on one fold: learn a kernel on its training rows, and solve on all."""

from dataclasses import replace

import numpy as np

from mercer.ensemble.leaves import LeafSolver, split_rows
from mercer.ensemble.members import MemberConfig
from mercer.ensemble.responses import WorkingSet
from mercer.formulations.training import Fold
from mercer.kernel_learning.descent import Learner
from mercer.kernel_learning.segments import Segments
from mercer.model.ensemble import Leaf, Member, rows_by_leaf
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.report import Report


class BaseLearner:
    """Call ``learn`` and ``validate`` in turn, and then ``finish``."""

    def __init__(
        self, config: MemberConfig, working: WorkingSet, segments: Segments, fold: Fold, seed: int
    ) -> None:
        self._response = config.response
        self.working = working
        self._to_learn_from = working.to_learn_from or working.training
        self.fold = fold
        self.learner = Learner(config.kernel, config.response.objective, segments, seed)
        self._solved: tuple[Member, Report] | None = None
        """The model of all rows, if the validation has made it."""

    def learn(self, seconds: float, effort: float = 1.0) -> None:
        """Improve the kernel on the fold's training rows."""
        self.learner.learn(self._to_learn_from.subset(self.fold.train), seconds, effort)

    def _solve(
        self, rows: Indices, left_out: Indices, leaf_size: int
    ) -> tuple[Member, Report, Floats]:
        """Fit some rows. Also score those at the positions ``left_out``, each without itself."""
        working, kernel = self.working, self.learner.kernel
        training, centre, spread = working.training, working.centre, working.spread
        if len(rows) < training.n_rows:
            training = training.subset(rows)
        targets, noise = self._response.pseudo_data(kernel, training)
        solver = LeafSolver(kernel.kernel(), replace(training, y=targets.T, weights=1 / noise))
        tree, leaf_rows = split_rows(kernel.space(), training.X, leaf_size)
        places_by_leaf = dict(rows_by_leaf(tree.leaves_of(training.X[left_out])))
        scores = np.empty((len(training.y), len(left_out)))

        def solve(index: int) -> tuple[Leaf, Report]:
            places = places_by_leaf.get(index, left_out[:0])
            leaf, report, scores[:, places] = solver.solve(leaf_rows[index], left_out[places])
            coef, intercept = leaf.coef * spread[:, None], leaf.intercept * spread + centre
            return Leaf(rows[leaf.rows], coef, intercept), report

        leaves, reports = zip(*training.resources.map(solve, range(tree.n_leaves)), strict=True)
        member = Member(solver.kernel, tree, leaves, working.inverse_link)
        return member, Report.combined(reports), scores * spread[:, None] + centre[:, None]

    def validate(self, rows: Indices, leaf_size: int) -> Floats:
        """Return these rows' scores, of shape (n_scores, n_rows), from solves without them.

        If rows may not be left out one at a time, they must be among the fold's held-out ones.
        """
        training, train = self.working.training, self.fold.train
        X = training.X
        if training.structure.leaves_one_out:
            member, report, scores = self._solve(np.arange(len(X)), rows, leaf_size)
            self._solved = member, report
            return scores
        member, _, _ = self._solve(train, train[:0], leaf_size)
        queries = X[rows]
        if not self.learner.kernel.config.extrapolation_range:  # Flat past the known rows.
            within = queries.clip(X[train].min(axis=0), X[train].max(axis=0))
            queries = np.where(training.column_types.n_levels == 0, within, queries)
        return member.scores(X, queries, training.resources)

    def finish(self, leaf_size: int, seconds: float) -> tuple[Member, Report]:
        """Return the model of all rows, and its certificate."""
        if self._solved is not None:
            return self._solved
        training = self.working.training
        if training.structure.is_series:  # The latest rows say most about the next.
            self.learner.learn(self._to_learn_from, seconds, effort=0.5)
        everything = np.arange(training.n_rows)
        return self._solve(everything, everything[:0], leaf_size)[:2]
