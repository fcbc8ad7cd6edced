"""Solves a kernel member on all rows: a shuffle takes each to its leaf, which has few centres.

A leaf minimises its rows' loss plus penalty * coef K coef' / 2, where K is the kernel between its
centres. It reads its rows in chunks, and each chunk's normal posterior is the next one's prior.
That is exact for squared error, and otherwise Laplace's approximation.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize

from mercer.ensemble.cluster.rows import Block, RowScaling
from mercer.ensemble.leaves import TOL
from mercer.formulations.training import Partitions
from mercer.kernel_learning.duplicates import row_hashes
from mercer.kernels import Kernel
from mercer.kernels.grams.basis import Basis
from mercer.model.ensemble import (
    AdditiveMember,
    Ensemble,
    InverseLink,
    Leaf,
    Member,
    SplitTree,
    rows_by_leaf,
)
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.runtime.passes import computed, shuffled
from mercer.runtime.resources import Resources
from mercer.solvers.report import Report

_CHUNK_ENTRIES = 2**24
_MAX_STEPS = 200
_JITTER = 1e-13
"""Of the Hessian's trace, so that rounding leaves it positive definite."""
_MAX_EXTRA_COPIES, _ROWS_PER_CENTRE = 0.7, 3
"""Leaves overlap as they do on one machine, and less once they have more rows than this."""
_ROWS_PER_TASK = 100_000
_MAX_LEAF_SHARE = 16
"""Tied rows cannot be split. A leaf with this many times the usual rows takes a sample of them."""

SolvedLeaf = tuple[Floats, Floats, Report]
"""The centres, their coefficients of shape (n_scores, n_centres), and the certificate."""


def _features(basis: Basis, X: Floats, n_centres: int) -> Floats:
    """Return the kernel plus 1 for the intercept, of shape (n_rows, n_centres)."""
    gram, matrix = basis.gram(X, Resources(1)), np.empty((len(X), n_centres))
    gram.fill(matrix, gram.everything, np.arange(n_centres))
    matrix += 1
    return matrix


@dataclass(frozen=True)
class CentresSolver:
    """Fits what the ``offset`` leaves. Its rows have the encodings of the ``encoder``."""

    scaling: RowScaling
    encoder: Ensemble
    offset: AdditiveMember
    kernel: Kernel
    penalty: float
    tree: SplitTree
    inverse_link: InverseLink
    n_centres: int

    def _hessian(self, features: Floats, scores: Floats, y: Floats, weights: Floats) -> Floats:
        """Return the loss's Hessian, with the mean curvature of the scores, which then share it."""
        curvatures = self.scaling.likelihood.derivatives(scores, y)[1].mean(axis=0)
        scaled = features * np.sqrt(weights * curvatures)[:, None]
        return scaled.T @ scaled

    def _step(
        self, features: Floats, scores: Floats, y: Floats, weights: Floats, prior: Floats, H: Floats
    ) -> tuple[Floats, Report]:
        """Return the best change of the coefficients, by L-BFGS in coordinates that whiten H."""
        likelihood, L = self.scaling.likelihood, cholesky(H, lower=True, check_finite=False)

        def unwhitened(point: Floats) -> Floats:
            return solve_triangular(L, point.reshape(len(y), -1).T, 1, True, check_finite=False).T

        def objective(point: Floats) -> tuple[float, Floats]:
            step = unwhitened(point)
            moved, pull = scores + step @ features.T, step @ prior
            gradient = pull - (weights * likelihood.derivatives(moved, y)[0]) @ features
            loss = weights @ likelihood.loss(moved, y) + np.vdot(pull, step) / 2
            return loss, solve_triangular(L, gradient.T, lower=True, check_finite=False).T.ravel()

        first, gradient = objective(np.zeros(len(y) * len(H)))
        first += 1e-12 * weights.sum()
        largest = np.abs(unwhitened(gradient) @ features.T).max()
        start = -gradient * likelihood.max_step / max(largest, likelihood.max_step)
        options = {"gtol": math.sqrt(TOL * first / len(start)), "ftol": 0, "maxiter": _MAX_STEPS}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        gap = float(found.jac @ found.jac / 2 / first)
        report = Report(True, gap, float(found.fun), "lbfgs", found.nit, 0.0)
        return unwhitened(found.x), report.with_reason("a leaf did not converge" * (gap > TOL))

    def solve(self, X: Floats, y: Floats, weights: Floats) -> SolvedLeaf:
        """Return the model of one leaf's rows. y is as ``RowScaling.scaled`` returns it."""
        # The order of the hashes is as good as random, and does not depend on the shuffle's.
        order = row_hashes(np.column_stack([X, y, weights])).argsort()
        candidates = X[order[: 20 * self.n_centres]]
        firsts = np.sort(np.unique(row_hashes(candidates), return_index=True)[1])
        centres = candidates[firsts[: self.n_centres]]
        basis, size = self.kernel.basis(centres), len(centres)
        prior = self.penalty * _features(basis, centres, size)
        coef = np.zeros((len(self.inverse_link.strengths), size))
        reports: list[Report] = []
        chunks = np.array_split(order, math.ceil(len(X) * size / _CHUNK_ENTRIES))
        for rows in chunks:
            features, targets = _features(basis, X[rows], size), self.scaling.targets(y[rows])
            scores = self.offset.feature_at(X[rows]) + coef @ features.T
            H = prior + self._hessian(features, scores, targets, weights[rows])
            jitter = _JITTER * H.trace() * np.eye(size)
            H, prior = H + jitter, prior + jitter
            step, report = self._step(features, scores, targets, weights[rows], prior, H)
            coef, reports = coef + step, [*reports, report]
            if rows is not chunks[-1] and self.scaling.likelihood.max_step < 1e9:
                scores += step @ features.T
                H = prior + self._hessian(features, scores, targets, weights[rows])
            prior = H
        return centres, coef, Report.combined(reports)

    def member(self, solved: dict[int, SolvedLeaf]) -> tuple[Member, Floats, Report]:
        """Return the member, its vectors and its certificate. A leaf without rows scores 0."""
        nothing = np.zeros(len(self.inverse_link.strengths))
        leaves = [Leaf(np.zeros(1, np.int64), nothing[:, None], nothing)] * self.tree.n_leaves
        count = 0
        for index, (centres, coef, _) in sorted(solved.items()):
            leaves[index] = Leaf(count + np.arange(len(centres)), coef, coef.sum(axis=1))
            count += len(centres)
        vectors = np.vstack([solved[index][0] for index in sorted(solved)])
        report = Report.combined([each[2] for each in solved.values()])
        return Member(self.kernel, self.tree, tuple(leaves), self.inverse_link), vectors, report

    def scores(self, leaf: SolvedLeaf, X: Floats) -> Floats:
        """Return one leaf's scores with the offset's, of shape (n_scores, n_rows)."""
        centres, coef, _ = leaf
        return (
            self.offset.feature_at(X)
            + coef @ _features(self.kernel.basis(centres), X, len(centres)).T
        )


def _in_overlapping_leaves(tree: SplitTree, X: Floats, copies: float) -> tuple[Indices, Indices]:
    """Return rows and their leaves. One near a cut takes both sides, for about ``copies`` each."""
    mapped, depth = tree.space(X), tree.n_leaves.bit_length() - 1
    rows, nodes = np.arange(len(X)), np.zeros(len(X), np.int64)
    for _ in range(depth):
        past = np.einsum("ij,ij->i", mapped[rows], tree.directions[nodes]) - tree.thresholds[nodes]
        # This share of a normal distribution's mean distance holds that share of its rows.
        share = (copies ** (1 / depth) - 1) * np.pi / 2
        margins = share * np.bincount(nodes, np.abs(past))[nodes] / np.bincount(nodes)[nodes]
        is_left, is_right = past <= margins, past > -margins
        rows = np.append(rows[is_left], rows[is_right])
        nodes = np.append(2 * nodes[is_left] + 1, 2 * nodes[is_right] + 2)
    return rows, nodes - len(tree.thresholds)


@dataclass(frozen=True)
class _Shuffle:
    """The steps before and after the shuffle. Its frames have a task, a leaf, a weight, X and y."""

    solver: CentresSolver
    withholds: bool
    copies: float
    chances: Floats
    """That each leaf keeps a row."""
    n_tasks: int

    def routed(self, block: Block) -> Any:
        X, y, weights, is_withheld = block
        y, weights = self.solver.scaling.scaled(X, y, weights)
        used = np.flatnonzero(weights * ~is_withheld if self.withholds else weights)
        parts = [np.empty((0, 2 + X.shape[1] + y.shape[1]))]
        for part in spans(len(used), 2**21 / len(self.solver.tree.space.columns)):
            extended = self.solver.encoder.extended(X[used[part]])
            rows, leaves = _in_overlapping_leaves(self.solver.tree, extended, self.copies)
            rows, chances = used[part][rows], self.chances[leaves]
            cells = np.column_stack([leaves, weights[rows] / chances, X[rows], y[rows]])
            parts.append(cells[np.random.default_rng(len(X)).random(len(rows)) < chances])
        frame = pd.DataFrame(np.vstack(parts), copy=False).rename(columns=str)
        return frame.assign(task=frame["0"].astype(np.int64) % self.n_tasks)

    def solved(self, frame: Any) -> dict[int, SolvedLeaf]:
        cells, encoder = frame.to_numpy(), self.solver.encoder
        found = {}
        for leaf, rows in rows_by_leaf(cells[:, 0].astype(np.int64)):
            weights, X, y = np.hsplit(cells[rows, 1:], [1, 1 + encoder.width])
            found[leaf] = self.solver.solve(encoder.extended(X), y, weights[:, 0])
        return found


def solve_on_cluster(
    solver: CentresSolver, partitions: Partitions, sample: Floats, withholds: bool, seconds: float
) -> tuple[Member, Floats, Report]:
    """Return ``solver.member`` of all rows. The ``sample`` tells how many each leaf will get."""
    n_leaves, blocks = solver.tree.n_leaves, partitions.blocks
    counts = np.bincount(solver.tree.leaves_of(sample), minlength=n_leaves)
    chances = np.minimum(_MAX_LEAF_SHARE * counts.mean() / counts.clip(1), 1)
    scarcity = _ROWS_PER_CENTRE * solver.n_centres * n_leaves / partitions.n_rows
    n_tasks = min(n_leaves, max(len(blocks), partitions.n_rows // _ROWS_PER_TASK))
    work = _Shuffle(solver, withholds, 1 + _MAX_EXTRA_COPIES * min(scarcity, 1), chances, n_tasks)
    n_targets = 1 if solver.scaling.classes else len(solver.scaling.scales)
    X, y = np.empty((0, solver.encoder.width)), np.empty((0, n_targets))
    like = work.routed((X, y, np.empty(0), np.empty(0, bool)))
    with shuffled(work.routed, blocks, like, n_tasks) as frames:
        parts = computed(work.solved, frames, seconds=seconds)
    return solver.member({leaf: each for part in parts for leaf, each in part.items()})
