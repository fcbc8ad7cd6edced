"""Dual coordinate descent for Crammer and Singer's loss (Keerthi and others, 2008).

A step finds one row's best distribution p over the classes. Classes far from a row's top score
are shrunk, and so is a row with one class left. A free intercept is recentred after each epoch,
as in ``CoordinateDescent``.
"""

import math

import numpy as np
from scipy import sparse

from mercer.kernels.designs.row_loops import add_dense_row, add_row, dense_dot, dot
from mercer.kernels.points import squared_norms
from mercer.runtime.arrays import Floats, Indices, Rows, csr_arrays, read_only
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.monitor import Monitor
from mercer.runtime.simd import prefetch
from mercer.solvers.primal.class_hinge import project_on_simplex
from mercer.solvers.primal.coordinate_descent import constant_square, shuffle

# Rows over this share of the worst violation get a turn in every epoch, and all rows in so many.
_URGENT_SHARE = 0.1
_MAX_SKIPPED_EPOCHS = 40
_ENTRIES_PER_CALL = 5e7


class ClassDescent:
    """The descent's state. ``coef`` (n_classes, n_features + 1) is the rows combined by beta."""

    def __init__(
        self,
        X: Rows,
        targets: Floats,
        weights: Floats,
        intercept_penalty: float | None,
        max_passes: float,
    ) -> None:
        n_rows, width = X.shape
        if sparse.issparse(X):
            self._rows: tuple[Floats, Indices | None, Indices] = csr_arrays(X)
        else:
            self._rows = read_only(X), None, np.arange(n_rows + 1) * width
        self._targets = targets
        self._codes = targets.argmax(axis=0)
        self._weights = weights
        norms = squared_norms(X)
        self._recentres = intercept_penalty == 0
        self._constant = constant_square(norms, intercept_penalty)
        self._curvatures = np.maximum((norms + self._constant) * weights, 1e-150)
        self._probabilities = targets.T.copy()
        self._sums = np.zeros(len(targets))
        self.coef = np.zeros((len(targets), width + 1))
        self._order = np.arange(n_rows)
        self._classes: Indices = np.tile(np.arange(len(targets), dtype=np.int32), (n_rows, 1))
        self._seed = np.ones(1, np.uint64)
        self._visits_left = max_passes * targets.size
        self._visits_per_call = _ENTRIES_PER_CALL / (X.size / n_rows + 10)
        self._margin = math.inf
        self._turns = np.ones((n_rows, 2), np.float32)

    @property
    def beta(self) -> Floats:
        """The dual point, of shape (n_classes, n_rows)."""
        return (self._targets - self._probabilities.T) * self._weights

    @property
    def is_stuck(self) -> bool:
        """Whether its passes over all rows and classes are spent."""
        return self._visits_left <= 0

    def descend(self, violation: float, monitor: Monitor) -> None:
        """Run epochs until no row's gradients differ by over ``violation``."""
        n_active = len(self._order)
        n_classes = np.full(n_active, len(self.coef))
        worst = self._margin
        self._turns[:, 0] = 1
        self._margin = 5 * violation
        while worst > violation and not self.is_stuck and not monitor.limit_reached:
            n_active, worst, visits = _epochs(
                *self._rows,
                self._codes,
                self._weights,
                self._curvatures,
                self._probabilities,
                self._sums,
                self.coef,
                self._order,
                self._classes,
                n_classes,
                self._turns,
                self._seed,
                self._constant,
                self._recentres,
                n_active,
                worst,
                violation,
                math.ceil(min(self._visits_per_call, self._visits_left)),
            )
            self._visits_left -= visits
            monitor.advance(worst)


@inlined
def _put_resting_first(order: Indices, count: int, turns: Floats, worst: float) -> int:
    """Return how many of the first rows sit this epoch out.

    A row's ``turns`` are a credit and its last violation, by which the credit grows. So the few
    rows that hold convergence back are visited far more often than the rest.
    """
    rate = 1 / (_URGENT_SHARE * worst)
    n_resting = 0
    for place in range(count):
        row = order[place]
        turns[row, 0] += 1 / _MAX_SKIPPED_EPOCHS + rate * turns[row, 1]
        if turns[row, 0] < 1:
            order[place], order[n_resting] = order[n_resting], row
            n_resting += 1
        else:
            turns[row, 0] = 0
    return n_resting


@compiled
def _epochs(
    values: Floats,
    columns: Indices | None,
    starts: Indices,
    codes: Indices,
    weights: Floats,
    curvatures: Floats,
    probabilities: Floats,
    sums: Floats,
    coef: Floats,
    order: Indices,
    classes: Indices,
    n_classes: Indices,
    turns: Floats,
    seed: Floats,
    constant: float,
    recentres: bool,
    n_active: int,
    worst: float,
    tol: float,
    budget: int,
) -> tuple[int, float, int]:
    """Run epochs, and return the new ``n_active``, the worst violation and the visits made.

    Each row's active classes are the first ``n_classes`` of its ``classes``.
    """
    visits = 0
    augmented = np.empty(len(coef))
    while worst > tol and visits < budget:
        n_resting = _put_resting_first(order, n_active, turns, worst)
        shuffle(order[n_resting:], n_active - n_resting, seed)
        margin = 0.3 * worst
        worst = 0.25 * worst if n_resting else 0.0
        kept = n_resting
        for place in range(n_resting, n_active):
            soon = order[min(place + 2, n_active - 1)]
            prefetch(probabilities, soon * len(coef))
            prefetch(classes, soon * len(coef))
            for at in range(starts[soon], min(starts[soon + 1], starts[soon] + 64), 8):
                prefetch(values, at)
                if columns is not None:
                    prefetch(columns, at)

            row = order[place]
            first, last = starts[row], starts[row + 1]
            highest, lowest_held = -np.inf, np.inf
            for at in range(n_classes[row]):
                k = classes[row, at]
                if columns is None:
                    score = dense_dot(values, first, last, coef[k])
                else:
                    score = dot(values, columns, first, last, coef[k])
                augmented[at] = score + coef[k, -1] + (0.0 if k == codes[row] else 1.0)
                highest = max(highest, augmented[at])
                if probabilities[row, k] > 0:
                    lowest_held = min(lowest_held, augmented[at])
            visits += n_classes[row] + 1

            count = 0
            for at in range(n_classes[row]):
                k = classes[row, at]
                if augmented[at] >= lowest_held - margin:
                    classes[row, at], classes[row, count] = classes[row, count], k
                    augmented[count] = (
                        probabilities[row, k] + (augmented[at] - highest) / curvatures[row]
                    )
                    count += 1
            n_classes[row] = count
            if count > 1:
                order[place], order[kept] = order[kept], row
                kept += 1
            turns[row, 1] = highest - lowest_held
            if highest <= lowest_held:
                continue
            worst = max(worst, highest - lowest_held)

            project_on_simplex(augmented, count)
            for at in range(count):
                k = classes[row, at]
                change = weights[row] * (probabilities[row, k] - augmented[at])
                if not change:
                    continue
                probabilities[row, k] = augmented[at]
                if columns is None:
                    add_dense_row(values, first, last, change, coef[k])
                else:
                    add_row(values, columns, first, last, change, coef[k])
                coef[k, -1] += constant * change
                sums[k] += change
        visits += n_active // 8 + 1
        n_active = kept
        if recentres:
            for k in range(len(coef)):
                coef[k, -1] += constant * sums[k]
                worst = max(worst, abs(constant * sums[k]))
    return n_active, worst, visits
