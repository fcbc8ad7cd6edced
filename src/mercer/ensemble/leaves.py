"""Partitions many rows into overlapping leaves, and solves kernel ridge exactly in each."""

import math
from dataclasses import dataclass

import numpy as np

from mercer.formulations.training import TrainingSet
from mercer.kernels import Kernel
from mercer.kernels.column_maps import ColumnMaps
from mercer.model.ensemble import Leaf, SplitTree
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.runtime.costs import FLOP_NS
from mercer.solvers.report import Report
from mercer.solvers.ridge.factorisation import RidgeFactor
from mercer.solvers.ridge.solve import solve_factorised
from mercer.solvers.ridge.system import RidgeMatrix

TOL = 1e-4
MIN_LEAF_SIZE = 250
_MAX_OVERLAP = 1.24
"""The two halves of a cut hold at most this many times its rows."""
_MAX_COPIES = 1.7
"""All leaves hold at most this many times the rows, so that time stays in proportion to them."""
_SAMPLED_ROWS, _POWER_STEPS = 1000, 12
_NOISE_INFLATIONS = (1.0, 1e2, 1e4, 1e6)
"""An exact target drives the learnt noise so low that rounding can swamp a noisy one beside it."""


def leaves_ns(n_rows: int, leaf_size: int, width: int, n_scores: int) -> float:
    """Return the nanoseconds that a learnt kernel's ridge problem takes in leaves of this size.

    Beside the factorisation, each entry of three terms is computed about four times.
    Each score costs about four products with the matrix.
    """
    copies = 1.0 if n_rows <= leaf_size else 1.5
    size = min(n_rows, leaf_size)
    of_matrix = size * (size * FLOP_NS / 4 + 5 + 0.1 * width)
    return copies * n_rows * (of_matrix + n_scores * (size * FLOP_NS * 8 + 20))


def _depth_and_overlap(n_rows: int, leaf_size: int, has_overlap: bool) -> tuple[int, float]:
    depth, overlap = 0, 1.0
    while n_rows * (overlap / 2) ** depth > leaf_size:
        depth += 1
        overlap = min(_MAX_OVERLAP, _MAX_COPIES ** (1 / depth)) if has_overlap else 1.0
    return depth, overlap


def _principal_direction(mapped: Floats, random: np.random.Generator) -> Floats:
    centred = mapped - mapped.mean(axis=0)
    direction: Floats = random.standard_normal((mapped.shape[1],))
    for _ in range(_POWER_STEPS):
        image = centred @ direction @ centred
        if not (length := np.linalg.norm(image)) > 1e-150:
            break
        direction = image / length
    # A slight tilt keeps rows that agree in the main columns from tying.
    return direction + 1e-3 * random.standard_normal(len(direction))


def split_rows(
    space: ColumnMaps, X: Floats, leaf_size: int, has_overlap: bool = True
) -> tuple[SplitTree, list[Indices]]:
    """Return a tree that halves the rows along principal directions, and each leaf's rows."""
    depth, overlap = _depth_and_overlap(len(X), leaf_size, has_overlap)
    directions, thresholds = np.zeros((2**depth - 1, len(space.columns))), np.zeros(2**depth - 1)
    leaves = [np.arange(len(X))]
    if not depth:
        return SplitTree(space, directions, thresholds), leaves
    mapped, random = space(X), np.random.default_rng(0)
    for node in range(len(thresholds)):
        rows = leaves.pop(0)
        sample = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
        directions[node] = _principal_direction(mapped[sample], random)
        parts = spans(len(rows), 2**20 // mapped.shape[1])
        positions = np.concatenate([mapped[rows[part]] @ directions[node] for part in parts])
        order = np.argsort(positions, kind="stable")
        thresholds[node] = _threshold(positions[order])
        kept = math.ceil(len(rows) * overlap / 2)
        leaves += [np.sort(rows[order[:kept]]), np.sort(rows[order[-kept:]])]
    return SplitTree(space, directions, thresholds), leaves


def _threshold(ascending: Floats) -> float:
    """Return a median that lies between two rows, so that rounding decides no row's side."""
    middle = ascending[(len(ascending) - 1) // 2]
    slack = 1e-9 * (ascending[-1] - ascending[0])
    later = ascending[ascending > middle + slack]
    return float((middle + later[0]) / 2 if len(later) else middle + 1)


@dataclass(frozen=True)
class LeafSolver:
    """Kernel ridge with an intercept, on rows of a training set whose weights are 1 / noise."""

    kernel: Kernel
    training: TrainingSet

    def _factor(self, rows: Indices, inflation: float) -> RidgeFactor:
        training = self.training
        gram = self.kernel.gram(training.X[rows], training.resources.for_one_task())
        precisions = training.weights[rows]
        noise = 1 / precisions.mean()
        matrix = RidgeMatrix(gram, precisions * noise, inflation * noise, has_intercept=True)
        monitor = training.monitor
        return RidgeFactor.from_matrix(
            matrix, may_be_float32=True, stopped=lambda: monitor.is_cancelled
        )

    def solve(self, rows: Indices, queries: Indices) -> tuple[Leaf, Report, Floats]:
        """Return the model of these rows, and its certificate.

        Also return the scores of the rows ``queries``, each from a fit without it, of shape
        (n_scores, n_queries).
        """
        training = self.training
        # Where many rows tie, a leaf need not hold all the rows that the tree sends to it.
        is_held = np.isin(queries, rows)
        last = queries[is_held]  # The leave-one-out errors of the last rows cost least.
        rows = np.append(np.setdiff1d(rows, last, assume_unique=True), last)
        targets = np.ascontiguousarray(training.y[:, rows])
        for inflation in _NOISE_INFLATIONS:
            factor = self._factor(rows, inflation)
            solution = solve_factorised(factor, targets, TOL, training.monitor.without_time_limit())
            if solution.report.converged:
                break
        scores = np.empty((len(targets), len(queries)))
        if len(last):
            errors = factor.leave_one_out_errors(solution.coef, len(last))
            scores[:, is_held] = training.y[:, last] - errors
        if not is_held.all():
            others = training.X[queries[~is_held]]
            gram = self.kernel.basis(training.X[rows]).gram(others, training.resources)
            sums = gram.matvec(solution.coef, gram.everything, np.arange(len(rows)))
            scores[:, ~is_held] = sums + solution.intercept[:, None]
        return Leaf(rows, solution.coef, solution.intercept), solution.report, scores
