"""Cuts many rows into overlapping cells, and solves kernel ridge exactly in each."""

import math
from dataclasses import dataclass

import numpy as np

from mercer.kernels import Kernel
from mercer.kernels.column_maps import ColumnMaps
from mercer.model.ensemble import Leaf, SplitTree
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.solvers.report import Report
from mercer.solvers.ridge.factorisation import RidgeFactor
from mercer.solvers.ridge.solve import solve_factorised
from mercer.solvers.ridge.system import RidgeMatrix

TOL = 1e-4
_LARGEST_OVERLAP = 1.24
"""The two halves of a cut hold at most this many times its rows."""
_MAX_COPIES = 1.7
"""All cells hold at most this many times the rows, so that time stays in proportion to them."""
_SAMPLED_ROWS, _POWER_STEPS = 1000, 12
_NOISE_INFLATIONS = (1.0, 1e2, 1e4, 1e6)
"""An exact target drives the learnt noise so low that rounding can swamp a noisy one beside it."""


def _depth_and_overlap(n_rows: int, most_rows: int, has_overlap: bool) -> tuple[int, float]:
    depth, overlap = 0, 1.0
    while n_rows * (overlap / 2) ** depth > most_rows:
        depth += 1
        overlap = min(_LARGEST_OVERLAP, _MAX_COPIES ** (1 / depth)) if has_overlap else 1.0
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
    space: ColumnMaps, X: Floats, most_rows: int, has_overlap: bool = True
) -> tuple[SplitTree, list[Indices]]:
    """Halve the rows along their principal direction, again and again. Return each cell's rows."""
    depth, overlap = _depth_and_overlap(len(X), most_rows, has_overlap)
    directions, thresholds = np.zeros((2**depth - 1, len(space.columns))), np.zeros(2**depth - 1)
    cells = [np.arange(len(X))]
    if not depth:
        return SplitTree(space, directions, thresholds), cells
    mapped, random = space(X), np.random.default_rng(0)
    for node in range(len(thresholds)):
        rows = cells.pop(0)
        sample = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
        directions[node] = _principal_direction(mapped[sample], random)
        parts = spans(len(rows), 2**20 // mapped.shape[1])
        positions = np.concatenate([mapped[rows[part]] @ directions[node] for part in parts])
        order = np.argsort(positions, kind="stable")
        thresholds[node] = _threshold(positions[order])
        kept = math.ceil(len(rows) * overlap / 2)
        cells += [np.sort(rows[order[:kept]]), np.sort(rows[order[-kept:]])]
    return SplitTree(space, directions, thresholds), cells


def _threshold(ascending: Floats) -> float:
    """Pass between two rows, so that rounding does not decide the side of a row that recurs."""
    middle = ascending[(len(ascending) - 1) // 2]
    slack = 1e-9 * (ascending[-1] - ascending[0])
    later = ascending[ascending > middle + slack]
    return float((middle + later[0]) / 2 if len(later) else middle + 1)


@dataclass(frozen=True)
class Problem:
    """Kernel ridge with an intercept. ``targets`` and ``precisions`` have a row for each of X's."""

    kernel: Kernel
    X: Floats
    targets: Floats
    precisions: Floats
    """1 / the noise."""

    def _factor(
        self, rows: Indices, inflation: float, resources: Resources, monitor: Monitor
    ) -> RidgeFactor:
        gram = self.kernel.gram(self.X[rows], resources.for_one_task())
        precisions = self.precisions[rows]
        noise = 1 / precisions.mean()
        matrix = RidgeMatrix(gram, precisions * noise, inflation * noise, has_intercept=True)
        return RidgeFactor.of(matrix, may_be_float32=True, stopped=lambda: monitor.is_cancelled)

    def solve(
        self, rows: Indices, n_last: int, resources: Resources, monitor: Monitor
    ) -> tuple[Leaf, Report, Floats]:
        """Fit these rows. Also return the scores of the last few, each when it is left out."""
        targets = np.ascontiguousarray(self.targets[rows].T)
        for inflation in _NOISE_INFLATIONS:
            factor = self._factor(rows, inflation, resources, monitor)
            solution = solve_factorised(factor, targets, TOL, monitor.without_time_limit())
            if solution.report.converged:
                break
        scores = targets[:, len(rows) - n_last :]
        if n_last:
            scores = scores - factor.leave_one_out_errors(solution.coef, n_last)
        return Leaf(rows, solution.coef, solution.intercept), solution.report, scores
