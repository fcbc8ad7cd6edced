"""Dual coordinate descent with shrinking, for piecewise losses on sparse or wide rows.

An unpenalised intercept makes the dual's variables sum to zero, which single steps cannot keep.
So the intercept acts as a penalised constant column within an epoch, and is recentred after it.
"""

import math

import numpy as np
from scipy import sparse

from mercer.kernels.points import squared_norms
from mercer.kernels.row_loops import add_row, dot
from mercer.runtime.arrays import Floats, Indices, Rows, csr_arrays
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.monitor import Monitor
from mercer.runtime.simd import prefetch
from mercer.solvers.piecewise_losses import PiecewiseLoss

_ENTRIES_PER_CALL = 2e7
# The constant column's square, as a share of the median squared row.
_CONSTANT_SHARE = 0.03


def constant_square(norms: Floats, intercept_penalty: float | None) -> float:
    """Return the square of the constant column that stands for the intercept."""
    if intercept_penalty is None:
        return 0.0
    if intercept_penalty:
        return 1 / intercept_penalty
    return _CONSTANT_SHARE * float(np.median(norms)) or 1.0


@inlined
def shuffle(order: Indices, count: int, seed: Floats) -> None:
    """Shuffle the first entries, by a linear congruential generator whose state is the seed."""
    for k in range(count - 1, 0, -1):
        seed[0] = seed[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((seed[0] >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
        order[k], order[other] = order[other], order[k]


class CoordinateDescent:
    """Keeps ``coef`` (weights, then intercept) equal to the combination of rows by ``beta``."""

    def __init__(
        self,
        X: Rows,
        targets: Floats,
        weights: Floats,
        loss: PiecewiseLoss,
        intercept_penalty: float | None,
        most_passes: int,
    ) -> None:
        X = X if sparse.issparse(X) else sparse.csr_array(X)
        self._rows = csr_arrays(X)
        self._loss = loss
        self._n_entries = X.nnz + 10 * X.shape[0]
        norms = squared_norms(X)
        self._recentres = intercept_penalty == 0
        self._constant = constant_square(norms, intercept_penalty)
        # All that a step needs of a row shares a cache line.
        self._state = np.column_stack([0 * targets, targets, weights, norms])
        self.beta = self._state[:, 0]
        self.coef = np.zeros(X.shape[1] + 1)
        self._order = np.arange(len(targets))
        self._seed = np.ones(1, np.uint64)
        self._passes_left = float(most_passes)
        self._margin = math.inf

    @property
    def is_stuck(self) -> bool:
        """Whether its passes over the rows are spent."""
        return self._passes_left <= 0

    def descend(self, violation: float, monitor: Monitor) -> None:
        """Run epochs until no variable's slope is over ``violation``, shrinking as they settle."""
        values, columns, starts = self._rows
        n_active = len(self._order)
        worst = self._margin
        self._margin = 5 * violation
        self._passes_left -= 1
        per_call = min(max(20, 3e5 / self._n_entries), _ENTRIES_PER_CALL / self._n_entries)
        while worst > violation and not self.is_stuck and not monitor.limit_reached:
            budget = max(1, int(len(self._order) * min(per_call, self._passes_left)))
            n_active, worst, visits = _epochs(
                values,
                columns,
                starts,
                self._state,
                self.coef,
                self._order,
                self._seed,
                *self._loss.numbers,
                self._constant,
                self._recentres,
                n_active,
                worst,
                violation,
                budget,
            )
            self._passes_left -= visits / len(self._order)
            monitor.advance(worst)


@compiled
def _epochs(
    values: Floats,
    columns: Indices,
    starts: Indices,
    state: Floats,
    coef: Floats,
    order: Indices,
    seed: Floats,
    least_slope: float,
    greatest_slope: float,
    epsilon: float,
    quadratic: float,
    is_margin: bool,
    constant: float,
    recentres: bool,
    n_active: int,
    worst: float,
    aim: float,
    budget: int,
) -> tuple[int, float, int]:
    visits, total = 0, 0.0
    for row in range(len(state)):
        total += state[row, 0]
    while worst > aim and visits < budget:
        shuffle(order, n_active, seed)
        margin = worst
        worst = 0.0
        kept = 0
        intercept = coef[-1]
        for k in range(n_active):
            # Rows come in random order, so ask for their memory well ahead.
            later, soon = order[min(k + 8, n_active - 1)], order[min(k + 3, n_active - 1)]
            prefetch(starts, later)
            prefetch(state, 4 * later)
            for at in range(starts[soon], min(starts[soon + 1], starts[soon] + 96), 8):
                prefetch(values, at)
                prefetch(columns, at)

            row = order[k]
            first, last = starts[row], starts[row + 1]
            beta, target, weight = state[row, 0], state[row, 1], state[row, 2]
            shift = quadratic / weight if quadratic > 0 else 0.0
            error = target - intercept - shift * beta - dot(values, columns, first, last, coef)
            is_mirrored = is_margin and target < 0
            lower = weight * (-greatest_slope if is_mirrored else least_slope)
            upper = weight * (-least_slope if is_mirrored else greatest_slope)
            up = (error - epsilon if beta >= 0 else error + epsilon) if beta < upper else -np.inf
            down = (error + epsilon if beta <= 0 else error - epsilon) if beta > lower else np.inf
            violation = max(up, -down)
            if violation >= -0.3 * margin:
                order[k], order[kept] = order[kept], row
                kept += 1
            if violation <= 0:
                continue
            worst = max(worst, violation)
            curvature = max(state[row, 3] + constant + shift, 1e-150)
            moved = beta + error / curvature
            moved = math.copysign(max(abs(moved) - epsilon / curvature, 0.0), moved)
            state[row, 0] = min(max(moved, lower), upper)
            change = state[row, 0] - beta
            add_row(values, columns, first, last, change, coef)
            intercept += constant * change
            total += change
        visits += n_active + 1
        n_active = kept
        if recentres:
            intercept += constant * total
            worst = max(worst, abs(constant * total))
        coef[-1] = intercept
    return n_active, worst, visits
