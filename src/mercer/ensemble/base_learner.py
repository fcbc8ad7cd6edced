"""Fits one member on one fold: learn a kernel on some rows, solve on all, and score the others."""

from dataclasses import replace

import numpy as np

from mercer.ensemble.leaves import LeafSolver, split_rows
from mercer.ensemble.members import MemberConfig
from mercer.ensemble.target_transform import TargetTransform
from mercer.formulations.training import Fold, TrainingSet
from mercer.kernel_learning.descent import Learner
from mercer.kernel_learning.segments import Segments
from mercer.model.ensemble import Leaf, Member, additive_scores, rows_by_leaf
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.report import Report

_FURTHER_EFFORT = 0.5


class BaseLearner:
    """Call ``learn``, ``validate`` and ``finish`` in turn. ``inverse_link`` reads its scores."""

    def __init__(
        self, config: MemberConfig, training: TrainingSet, segments: Segments, fold: Fold, seed: int
    ) -> None:
        self.config = config
        self._fold = fold
        likelihood = config.likelihood
        self.inverse_link = likelihood.inverse_link(training, config.log_strength)
        transform, self._training = TargetTransform.fit_transform(
            training,
            self.inverse_link.strengths[:, 0],
            fold.train if config.has_additive_model else None,
            likelihood.objective,
        )
        self._transform = likelihood.score_transform(transform)
        self.learner = Learner(config.kernel, likelihood.objective, segments, seed)
        self._random = np.random.default_rng(seed)
        self._solved: tuple[Member, Report] | None = None
        """The model of all rows, if the validation has made it."""

    def learn(self, seconds: float) -> None:
        """Learn the kernel from the fold's training rows."""
        self.learner.learn(self._training.subset(self._fold.train), seconds)

    def _solve(
        self, rows: Indices, left_out: Indices, leaf_size: int
    ) -> tuple[Member, Report, Floats]:
        """Fit some rows. Also score those at the positions ``left_out``, each without itself."""
        training, kernel, transform = self._training, self.learner.kernel, self._transform
        if len(rows) < training.n_rows:
            training = training.subset(rows)
        targets, noise = self.config.likelihood.pseudo_data(kernel, training, self._random)
        solver = LeafSolver(kernel.kernel(), replace(training, y=targets.T, weights=1 / noise))
        tree, leaf_rows = split_rows(kernel.space(), training.X, leaf_size)
        places_by_leaf = dict(rows_by_leaf(tree.leaves_of(training.X[left_out])))
        scores = np.empty((len(training.y), len(left_out)))

        def solve(index: int) -> tuple[Leaf, Report]:
            places = places_by_leaf.get(index, left_out[:0])
            leaf, report, scores[:, places] = solver.solve(leaf_rows[index], left_out[places])
            intercept = leaf.intercept * transform.spread + transform.centre
            return Leaf(rows[leaf.rows], leaf.coef * transform.spread[:, None], intercept), report

        leaves, reports = zip(*training.resources.map(solve, range(tree.n_leaves)), strict=True)
        scores = scores * transform.spread[:, None] + transform.centre[:, None]
        scores += additive_scores(transform.additive, training.X[left_out], len(scores))
        member = Member(solver.kernel, tree, leaves, self.inverse_link, transform.additive)
        return member, Report.combined(reports), scores

    def validate(self, leaf_size: int) -> Floats:
        """Return scores of shape (n_scores, n_held_out), from fits that have not seen the rows."""
        (train, held_out), X = self._fold, self._training.X
        if self._training.structure.blocks is None:
            member, report, scores = self._solve(np.arange(len(X)), held_out, leaf_size)
            self._solved = member, report
            return scores
        member, _, _ = self._solve(train, train[:0], leaf_size)
        queries = X[held_out]
        if not self.config.kernel.extrapolation_range:  # Its maps are flat past the known rows.
            within = queries.clip(X[train].min(axis=0), X[train].max(axis=0))
            queries = np.where(self._training.column_types.n_levels == 0, within, queries)
        return member.scores(X, queries, self._training.resources)

    def finish(self, leaf_size: int, seconds: float) -> tuple[Member, Report]:
        """Return the model of all rows, and its certificate."""
        if self._solved is not None:
            return self._solved
        if self._training.structure.is_series:  # The latest rows say most about the next.
            self.learner.learn(self._training, seconds, _FURTHER_EFFORT)
        everything = np.arange(self._training.n_rows)
        return self._solve(everything, everything[:0], leaf_size)[:2]
