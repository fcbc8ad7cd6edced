"""Preconditioned conjugate gradients, on many right-hand sides at once."""

import math
from collections.abc import Callable

import numpy as np

from mercer.runtime.arrays import Floats, Indices

Operator = Callable[[Floats], Floats]
"""A symmetric linear map, applied to each row."""

# The method has stalled if this many steps do not halve the residual.
_STALLED_STEPS = 1000


class Patience:
    """Counts the steps of a solve, over all its restarts, and says when to give up."""

    def __init__(self, most_steps: float) -> None:
        self._most_steps = most_steps
        self._steps = 0
        self._best = math.inf
        self._best_step = 0
        self._expected = math.inf
        self._trial_steps = 0

    def expect(self, residual: float, trial_steps: int) -> None:
        """Also give up if this many steps leave a larger residual."""
        self._expected = residual
        self._trial_steps = trial_steps

    def lasts(self, residual: float) -> bool:
        """Count a step that left this residual, and say whether to take another."""
        self._steps += 1
        if residual < self._best / 2:
            self._best = residual
            self._best_step = self._steps
        if self._steps == self._trial_steps and residual > self._expected:
            return False
        return self._steps <= min(self._most_steps, self._best_step + _STALLED_STEPS)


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
    aims: Floats,
    keep_going: Callable[[float], bool],
    energy_share: float = 0.0,
    select: Callable[[Indices], None] | None = None,
) -> tuple[Floats, bool]:
    """Solve for each row until its residual's norm is within its aim.

    After each step ``keep_going`` gets the largest ratio of residual to aim. Returns the solutions
    and whether all reached their aims. Negative curvature is no reason to stop: on an indefinite
    system this is still the Lanczos method, and callers check the true residual.

    A singular preconditioner cannot lower all of the residual. For that, the solve also ends when
    the residual's preconditioned norm has fallen to ``energy_share`` of its first value.

    Operators that differ between rows learn from ``select`` which rows they are about to get.
    """
    solutions = np.zeros_like(right_sides)
    open_rows = (np.linalg.norm(right_sides, axis=1) > aims).nonzero()[0]
    residuals = right_sides[open_rows]
    directions, energies = np.zeros_like(residuals), np.ones(len(open_rows))
    least_energy = 0.0
    while len(open_rows):
        if select is not None:
            select(open_rows)
        preconditioned = precondition(residuals)
        new_energies = row_dots(residuals, preconditioned)
        if least_energy == 0:
            least_energy = energy_share**2 * new_energies.sum()
        if energy_share > 0 and new_energies.sum() <= least_energy:
            break
        directions = preconditioned + (new_energies / energies)[:, None] * directions
        images = apply(directions)
        steps = (new_energies / row_dots(directions, images))[:, None]
        if not np.isfinite(steps).all():
            return solutions, False
        solutions[open_rows] += steps * directions
        residuals -= steps * images
        excess = np.sqrt(row_dots(residuals, residuals)) / aims[open_rows]
        unsolved = excess > 1
        if not keep_going(float(excess.max())) and unsolved.any():
            return solutions, False
        open_rows = open_rows[unsolved]
        energies = new_energies[unsolved]
        residuals = residuals[unsolved]
        directions = directions[unsolved]
    return solutions, True
