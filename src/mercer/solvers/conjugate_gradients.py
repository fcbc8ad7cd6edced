"""Preconditioned conjugate gradients, on many right-hand sides at once."""

import math
from collections.abc import Callable

import numpy as np

from mercer.runtime.arrays import Floats, Indices

Operator = Callable[[Floats], Floats]
"""A symmetric linear map, applied to each row."""

# The method has stalled if this many steps do not halve the residual.
_STALLED_STEPS = 1000


class IterationLimit:
    """A limit on a solve's steps, over all its restarts, which also ends one that stalls."""

    def __init__(self, max_steps: float) -> None:
        self._max_steps = max_steps
        self._steps = 0
        self._best = math.inf
        self._best_step = 0
        self._expected = math.inf
        self._trial_steps = 0

    def require(self, residual: float, trial_steps: int) -> None:
        """Also give up if this many steps leave a larger residual."""
        self._expected = residual
        self._trial_steps = trial_steps

    def allows_step(self, residual: float) -> bool:
        """Count a step that left this residual, and say whether to take another."""
        self._steps += 1
        if residual < self._best / 2:
            self._best = residual
            self._best_step = self._steps
        if self._steps == self._trial_steps and residual > self._expected:
            return False
        return self._steps <= min(self._max_steps, self._best_step + _STALLED_STEPS)


def row_dots(a: Floats, b: Floats) -> Floats:
    """Return the dot product of each pair of rows."""
    return np.einsum("ij,ij->i", a, b)


def row_sizes(rows: Floats) -> Floats:
    """Return a column that scales each row to at most 1, and so into float32's range."""
    return np.abs(rows).max(axis=1, keepdims=True) + 1e-300


def conjugate_gradients(
    apply: Operator,
    precondition: Operator,
    right_sides: Floats,
    tols: Floats,
    keep_going: Callable[[float], bool],
    energy_share: float = 0.0,
    select: Callable[[Indices], None] | None = None,
) -> tuple[Floats, bool]:
    """Solve for each row of ``right_sides`` (n_sides, size), to a residual norm within ``tols``.

    After each step ``keep_going`` gets the largest ratio of residual to tol. Returns the solutions
    and whether all of them converged. Negative curvature is no reason to stop: on an indefinite
    system this is still the Lanczos method, and callers check the true residual.

    A singular preconditioner cannot lower all of the residual. For that, the solve also ends when
    the residual's preconditioned norm has fallen to ``energy_share`` of its first value.

    Operators that differ between rows learn from ``select`` which rows they are about to get.
    """
    solutions = np.zeros_like(right_sides)
    unsolved_rows = (np.linalg.norm(right_sides, axis=1) > tols).nonzero()[0]
    residuals = right_sides[unsolved_rows]
    directions, energies = np.zeros_like(residuals), np.ones(len(unsolved_rows))
    min_energy = 0.0
    while len(unsolved_rows):
        if select is not None:
            select(unsolved_rows)
        preconditioned = precondition(residuals)
        new_energies = row_dots(residuals, preconditioned)
        if min_energy == 0:
            min_energy = energy_share**2 * new_energies.sum()
        if energy_share > 0 and new_energies.sum() <= min_energy:
            break
        directions = preconditioned + (new_energies / energies)[:, None] * directions
        images = apply(directions)
        steps = (new_energies / row_dots(directions, images))[:, None]
        if not np.isfinite(steps).all():
            return solutions, False
        solutions[unsolved_rows] += steps * directions
        residuals -= steps * images
        excess = np.sqrt(row_dots(residuals, residuals)) / tols[unsolved_rows]
        unsolved = excess > 1
        if not keep_going(float(excess.max())) and unsolved.any():
            return solutions, False
        unsolved_rows = unsolved_rows[unsolved]
        energies = new_energies[unsolved]
        residuals = residuals[unsolved]
        directions = directions[unsolved]
    return solutions, True
