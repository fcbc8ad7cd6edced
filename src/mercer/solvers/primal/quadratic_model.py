"""The problem of one proximal Newton step: a quadratic and a penalty, on a working set.

    minimise  gradient . s + s' H s / 2 + penalty(x + s)

Cyclic coordinate descent finds which variables are 0. Where it is slow, a Newton step on the
others, with their signs held, takes care of the conditioning. H is either a matrix, or left as
the data's columns and each row's curvature.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import lapack

from mercer.kernels.designs.row_loops import dot
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.monitor import Monitor
from mercer.solvers.conjugate_gradients import conjugate_gradients
from mercer.solvers.primal.newton import within_limits
from mercer.solvers.primal.penalty import Penalties, coordinate_minimiser

# Columns may be collinear, so each diagonal entry is raised by this share.
_JITTER = 1e-11
_MIN_CURVATURE = 1e-150
_MAX_ROUNDS = 12
_FIRST_CONJUGATE_STEPS = 15
_MAX_CONJUGATE_STEPS = 60
_TRIAL_LENGTHS = 4

ColumnArrays = tuple[Floats, Indices, Indices]
"""A CSC matrix's values, rows and column starts."""


class QuadraticModel(ABC):
    """The problem above, and a point ``x`` of it. The gradient includes the l2 penalty's."""

    def __init__(self, x: Floats, gradient: Floats, penalties: Penalties, squares: Floats) -> None:
        """``squares`` is the diagonal of the loss's Hessian."""
        self.x = x.copy()
        self._penalties = penalties
        self._shifts = penalties.l2 + _JITTER * squares + _MIN_CURVATURE
        self._diagonal = squares + self._shifts
        self._first_energy = float(np.sum(penalties.violations(x, gradient) ** 2 / self._diagonal))

    @abstractmethod
    def _sweep(self, tol: float) -> float:
        """Run some sweeps, and return the last one's energy: its sum of H_jj step_j^2."""

    @abstractmethod
    def _gradient(self, support: Indices) -> Floats:
        """Return the quadratic's gradient at ``x``, for these variables."""

    @abstractmethod
    def _times(self, support: Indices, vector: Floats) -> Floats:
        """Return H times a vector, among these variables."""

    @abstractmethod
    def _solve(self, support: Indices, right_side: Floats, tol: float, monitor: Monitor) -> Floats:
        """Return H^-1 times a vector, to a residual whose energy is within ``tol``."""

    @abstractmethod
    def _account_for(self, support: Indices, step: Floats) -> None:
        """Note that these variables have moved."""

    def minimise(self, share: float, monitor: Monitor) -> None:
        """Move until the violations are about this share of what they were."""
        tol = share**2 * self._first_energy
        for _ in range(_MAX_ROUNDS):
            if self._sweep(tol) <= tol or monitor.limit_reached:
                return
            self._step_on_support(tol, monitor)

    def _step_on_support(self, tol: float, monitor: Monitor) -> None:
        support = np.flatnonzero((self.x != 0) | self._penalties.is_smooth)
        if not len(support):
            return
        x = self.x[support]
        penalties = self._penalties[support]
        gradient = self._gradient(support) + penalties.linear_gradient(x)
        direction = self._solve(support, -gradient, tol, monitor)
        may_cross = (x * direction < 0) & ~penalties.is_smooth
        crossings = np.where(may_cross, -x / direction, math.inf)
        # Variables stop at 0. Up to the first that does, the step is sure to gain.
        first = min(1.0, crossings.min())
        lengths = [length for length in 0.25 ** np.arange(_TRIAL_LENGTHS) if length > first]
        for length in [*lengths, first]:
            step = np.where(crossings <= length, -x, length * direction)
            if step @ (gradient + self._times(support, step) / 2) < 0:
                self.x[support] += step
                self._account_for(support, step)
                return


class MatrixModel(QuadraticModel):
    """The model with H as a matrix, for few variables. It overwrites the loss's Hessian."""

    def __init__(self, x: Floats, gradient: Floats, penalties: Penalties, matrix: Floats) -> None:
        super().__init__(x, gradient, penalties, np.maximum(matrix.diagonal(), 0.0))
        self._matrix = np.ascontiguousarray(matrix)
        np.fill_diagonal(self._matrix, self._diagonal)
        self._gradients = gradient.copy()

    def _sweep(self, tol: float) -> float:
        penalties = self._penalties
        max_sweeps = 20 + len(self.x) // 20  # About what a factorisation costs.
        return _sweep_matrix(
            self._matrix, self._gradients, self.x, penalties.above, penalties.below, tol, max_sweeps
        )

    def _gradient(self, support: Indices) -> Floats:
        return self._gradients[support]

    def _times(self, support: Indices, vector: Floats) -> Floats:
        return self._combined(support, vector)[support]

    def _solve(self, support: Indices, right_side: Floats, tol: float, monitor: Monitor) -> Floats:
        matrix = self._matrix[support][:, support]
        _, solution, failure = lapack.dposv(matrix, right_side, lower=True, overwrite_a=True)
        return np.zeros(len(support)) if failure else solution

    def _account_for(self, support: Indices, step: Floats) -> None:
        self._gradients += self._combined(support, step)

    def _combined(self, support: Indices, vector: Floats) -> Floats:
        return self._matrix @ np.bincount(support, vector, len(self.x))


class ColumnModel(QuadraticModel):
    """The model with H implicit, for many variables. Each is one score's weight on one column.

    A row's Hessian is diag(curvature), or under the softmax loss diag(curvature) (I - 1 p'), where
    the curvature is the row's weight times its probabilities p.
    """

    def __init__(
        self,
        x: Floats,
        gradient: Floats,
        penalties: Penalties,
        columns: ColumnArrays,
        places: Indices,
        curvature: Floats,
        probabilities: Floats | None,
    ) -> None:
        """``places`` has each variable's score and column."""
        self._columns = columns
        self._places = places
        self._curvature = curvature
        self._probabilities = probabilities
        squares = _squares(*columns, places, curvature, probabilities)
        super().__init__(x, gradient, penalties, squares)
        self._conjugate_steps = _FIRST_CONJUGATE_STEPS
        self._first_x = x
        self._first_gradient = gradient
        self._changes = self._no_changes()

    def _no_changes(self) -> Floats:
        """Return each score's change times its curvature; with p, then the mean change."""
        n_scores, n_rows = self._curvature.shape
        return np.zeros((n_scores if self._probabilities is None else n_scores + 1, n_rows))

    def _data(
        self, support: Indices | slice
    ) -> tuple[Floats, Indices, Indices, Indices, Floats, Floats | None]:
        return *self._columns, self._places[support], self._curvature, self._probabilities

    def _sweep(self, tol: float) -> float:
        energy = math.inf
        while True:
            energy_before = energy
            energy = _sweep_columns(
                *self._data(slice(None)),
                self._changes,
                self._first_gradient + self._shifts * (self.x - self._first_x),
                self._diagonal,
                self.x,
                self._penalties.above,
                self._penalties.below,
            )
            if not tol < energy < energy_before / 2:
                return energy

    def _gradient(self, support: Indices) -> Floats:
        own = self._first_gradient + self._shifts * (self.x - self._first_x)
        return own[support] + _collect(*self._data(support), self._changes)

    def _times(self, support: Indices, vector: Floats) -> Floats:
        data = self._data(support)
        changes = self._no_changes()
        _spread(*data, changes, vector)
        return _collect(*data, changes) + self._shifts[support] * vector

    def _solve(self, support: Indices, right_side: Floats, tol: float, monitor: Monitor) -> Floats:
        scales = self._diagonal[support] ** -0.5
        keep_going = within_limits(self._conjugate_steps, monitor)
        self._conjugate_steps = min(2 * self._conjugate_steps, _MAX_CONJUGATE_STEPS)
        solutions, _ = conjugate_gradients(
            apply=lambda vectors: scales * self._times(support, scales * vectors[0])[None],
            precondition=np.asarray,
            right_sides=scales * right_side[None],
            tols=np.array([math.sqrt(tol) / 2]),
            keep_going=keep_going,
        )
        return scales * solutions[0]

    def _account_for(self, support: Indices, step: Floats) -> None:
        _spread(*self._data(support), self._changes, step)


@compiled
def _sweep_matrix(
    matrix: Floats,
    gradients: Floats,
    x: Floats,
    above: Floats,
    below: Floats,
    tol: float,
    max_sweeps: int,
) -> float:
    energy = 0.0
    for _ in range(max_sweeps):
        energy = 0.0
        for j in range(len(x)):
            row = matrix[j]
            moved = coordinate_minimiser(x[j], gradients[j], row[j], above[j], below[j])
            step = moved - x[j]
            if step:
                x[j] = moved
                energy += row[j] * step * step
                for other in range(len(x)):
                    gradients[other] += step * row[other]
        if energy <= tol:
            break
    return energy


@inlined
def _gradient_change(
    values: Floats,
    rows: Indices,
    first: int,
    last: int,
    score: int,
    curvature: Floats,
    probabilities: Floats | None,
    changes: Floats,
) -> float:
    """Return what the changes of the scores add to the gradient of one variable."""
    if probabilities is None:
        return dot(values, rows, first, last, changes[score])
    total = 0.0
    for at in range(np.uint64(first), np.uint64(last)):
        row = np.uint64(rows[at])
        total += values[at] * (changes[score, row] - curvature[score, row] * changes[-1, row])
    return total


@inlined
def _move(
    values: Floats,
    rows: Indices,
    first: int,
    last: int,
    score: int,
    curvature: Floats,
    probabilities: Floats | None,
    changes: Floats,
    step: float,
) -> None:
    own_changes, own_curvature = changes[score], curvature[score]
    for at in range(np.uint64(first), np.uint64(last)):
        row = np.uint64(rows[at])
        own_changes[row] += step * values[at] * own_curvature[row]
        if probabilities is not None:
            changes[-1, row] += step * values[at] * probabilities[score, row]


@compiled
def _squares(
    values: Floats,
    rows: Indices,
    starts: Indices,
    places: Indices,
    curvature: Floats,
    probabilities: Floats | None,
) -> Floats:
    squares = np.zeros(len(places))
    for j in range(len(places)):
        score, column = places[j]
        own_curvature = curvature[score]
        total = 0.0
        for at in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
            row = np.uint64(rows[at])
            share = 1.0 if probabilities is None else 1 - probabilities[score, row]
            total += values[at] * values[at] * own_curvature[row] * share
        squares[j] = total
    return squares


@compiled
def _collect(
    values: Floats,
    rows: Indices,
    starts: Indices,
    places: Indices,
    curvature: Floats,
    probabilities: Floats | None,
    changes: Floats,
) -> Floats:
    gradients = np.zeros(len(places))
    for j in range(len(places)):
        score, column = places[j]
        first, last = starts[column], starts[column + 1]
        gradients[j] = _gradient_change(
            values, rows, first, last, score, curvature, probabilities, changes
        )
    return gradients


@compiled
def _spread(
    values: Floats,
    rows: Indices,
    starts: Indices,
    places: Indices,
    curvature: Floats,
    probabilities: Floats | None,
    changes: Floats,
    steps: Floats,
) -> None:
    for j in range(len(places)):
        score, column = places[j]
        first, last = starts[column], starts[column + 1]
        _move(values, rows, first, last, score, curvature, probabilities, changes, steps[j])


@compiled
def _sweep_columns(
    values: Floats,
    rows: Indices,
    starts: Indices,
    places: Indices,
    curvature: Floats,
    probabilities: Floats | None,
    changes: Floats,
    own_gradients: Floats,
    diagonal: Floats,
    x: Floats,
    above: Floats,
    below: Floats,
) -> float:
    energy = 0.0
    for j in range(len(x)):
        score, column = places[j]
        first, last = starts[column], starts[column + 1]
        gradient_change = _gradient_change(
            values, rows, first, last, score, curvature, probabilities, changes
        )
        moved = coordinate_minimiser(
            x[j], own_gradients[j] + gradient_change, diagonal[j], above[j], below[j]
        )
        step = moved - x[j]
        if step:
            x[j] = moved
            energy += diagonal[j] * step * step
            _move(values, rows, first, last, score, curvature, probabilities, changes, step)
    return energy
