"""The dual of the tube and hinge losses, and a point of it whose residual is known.

minimise  1/2 b'Kb - y'b + epsilon |b|_1   subject to  sum(b) = constant,  lower <= b <= upper
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels.grams.gram import Gram
from mercer.runtime.arrays import OVERFLOW, Floats, Indices
from mercer.solvers.box import smo_steps
from mercer.solvers.box.feasibility import set_sum, snap
from mercer.solvers.box.stopping import rounding_of


@dataclass(frozen=True)
class BoxProblem:
    """The data of the problem above, but for K. Each array has shape (n_rows,).

    With two ``sums``, the variables that can be positive come first and have the first sum.
    """

    targets: Floats
    lower: Floats
    upper: Floats
    epsilon: float = 0.0
    sums: tuple[float, ...] = (0.0,)

    @classmethod
    def hinge(cls, signs: Floats, weights: Floats) -> "BoxProblem":
        """Return the dual of the hinge loss, for labels of -1 and +1."""
        return cls(signs, np.minimum(signs * weights, 0), np.maximum(signs * weights, 0))


class Iterate:
    """A feasible point. Solvers change ``beta``; all else describes it as of the last ``check``."""

    def __init__(
        self,
        gram: Gram,
        problem: BoxProblem,
        guess: Floats | None = None,
        check_dtype: DTypeLike = np.float64,
    ) -> None:
        n_rows = gram.shape[0]
        self.gram = gram
        self.problem = problem
        self.boundary = n_rows if len(problem.sums) == 1 else int(np.count_nonzero(problem.upper))
        self.check_dtype = check_dtype
        self.checked_beta = np.zeros(n_rows)
        self.residual = problem.targets.copy()
        self.gradients = np.empty((2, n_rows))
        self.extremes = np.empty((2, 2))
        if guess is not None:
            # Without a residual to go by, the smallest coefficients are the first to give way.
            self._start(guess, np.where(guess == 0, np.nan, guess))
        else:
            self._start(self.checked_beta, self._rough_residual() if any(problem.sums) else None)
        if guess is not None and not any(problem.sums) and self.objective > 0:
            self.checked_beta[:] = 0
            self.residual[:] = problem.targets
            self._start(self.checked_beta, None)

    def _groups(self) -> Iterator[tuple[float, slice]]:
        parts = slice(self.boundary), slice(self.boundary, None)
        return zip(self.problem.sums, parts, strict=False)

    def _rough_residual(self) -> Floats:
        """Return what ranks the rows for a first guess: the target, or an even beta's residual."""
        problem, everything = self.problem, self.gram.everything
        if problem.targets.any():
            return problem.targets
        sample = everything[:: -(-len(everything) // 256)].copy()
        spread = (problem.upper + problem.lower)[sample]
        for side in (spread > 0, spread < 0):
            spread[side] /= np.abs(spread[side]).sum()
        return -self.gram.matvec(spread[None], everything, sample)[0]

    def _start(self, beta: Floats, residual: Floats | None) -> None:
        """Move to ``beta``, made feasible by changing the rows that ``residual`` favours least."""
        problem = self.problem
        self.state = np.empty((len(beta), 3))
        self.state[:, 1] = problem.lower
        self.state[:, 2] = problem.upper
        self.beta = self.state[:, 0]
        self.beta[:] = np.minimum(np.maximum(beta, problem.lower), problem.upper)
        if residual is not None:
            for total, part in self._groups():
                sign = math.copysign(1, self.beta[part].sum() - total)
                set_sum(self.state[part], float(total), np.argsort(sign * residual[part]))
            snap(self.state)
        self.check()

    def move_to(self, beta: Floats) -> None:
        """Move to a point that is feasible but for rounding, and check it."""
        is_free = (beta != 0) & (beta > self.problem.lower) & (beta < self.problem.upper)
        self._start(beta, np.where(is_free, 0, np.nan))

    def without(self, rows: Indices, check_dtype: DTypeLike) -> "Iterate":
        """Return a nearby point of the problem in which these rows have no weight."""
        other = copy.copy(self)
        lower, upper = self.problem.lower.copy(), self.problem.upper.copy()
        lower[rows] = upper[rows] = 0
        other.problem = replace(self.problem, lower=lower, upper=upper)
        other.check_dtype = check_dtype
        other.checked_beta = self.checked_beta.copy()
        other.residual = self.residual.copy()
        other.gradients = self.gradients.copy()
        other.extremes = self.extremes.copy()
        other._start(self.beta, self.residual)
        return other

    def rescaled(self, problem: BoxProblem, divisor: float) -> "Iterate":
        """Return beta / divisor as a point of another problem, at no cost in kernels."""
        other = copy.copy(self)
        other.problem = problem
        other.boundary = len(self.beta)
        other.checked_beta = self.checked_beta / divisor
        other.residual = problem.targets + (self.residual - self.problem.targets) / divisor
        other._start(other.checked_beta, None)
        return other

    def check(self) -> None:
        """Bring the residual y - Kb and the gap up to date on all rows."""
        change = self.beta - self.checked_beta
        moved = change.nonzero()[0]
        if len(moved):
            everything = self.gram.everything
            saves_by_symmetry = 4 * len(moved) > len(everything)
            for rows in (moved, (change == 0).nonzero()[0]) if saves_by_symmetry else (everything,):
                product = self.gram.matvec(change[None, moved], rows, moved, self.check_dtype)
                self.residual[rows] -= product[0]
            if not np.isfinite(self.residual).all():
                raise ValueError(OVERFLOW)
            self.checked_beta[:] = self.beta
        *_, gap = self.scan_gradients(
            self.gram.everything, self.residual, shrinking_margin=math.inf
        )
        self.gap = max(0.0, gap)

    def scan_gradients(
        self, active: Indices, residual: Floats, shrinking_margin: float
    ) -> tuple[int, int, float]:
        """Run ``smo_steps.scan_gradients`` on these rows, into ``gradients`` and ``extremes``."""
        return smo_steps.scan_gradients(
            active,
            residual,
            self.state,
            self.problem.epsilon,
            self.boundary,
            shrinking_margin,
            self.gradients,
            self.extremes,
        )

    @property
    def rounding(self) -> float:
        """Roughly how much of the gap float64 cannot resolve."""
        sizes = np.abs(self.gram.diagonal)
        largest_target = np.abs(self.problem.targets).max()
        return float(rounding_of(sizes.max(), float(sizes @ self.beta**2), largest_target))

    @property
    def objective(self) -> float:
        """The value to minimise."""
        smooth = -self.checked_beta @ (self.problem.targets + self.residual) / 2
        return float(smooth + self.problem.epsilon * np.abs(self.checked_beta).sum())

    @property
    def multipliers(self) -> list[float]:
        """Each sum's multiplier."""
        groups = range(len(self.problem.sums))
        return [
            smo_steps.multiplier(self.gradients, self.extremes, self.boundary, each)
            for each in groups
        ]

    @property
    def groups(self) -> Floats:
        """The indicators of each sum's variables, of shape (n_sums, n_rows)."""
        is_first = self.gram.everything < self.boundary
        return np.array([is_first, ~is_first][: len(self.problem.sums)], float)

    @property
    def row_multipliers(self) -> Floats:
        """The multiplier of the sum that each variable is in."""
        multipliers = self.multipliers
        return np.where(self.gram.everything < self.boundary, multipliers[0], multipliers[-1])

    @property
    def intercept(self) -> float:
        """The model's constant."""
        return sum(self.multipliers) / len(self.problem.sums)

    @property
    def scores(self) -> Floats:
        """The model's value on each row."""
        return self.problem.targets - self.residual + self.intercept

    @property
    def duality_gap(self) -> float:
        """A bound on how far the objective is above its minimum."""
        problem = self.problem
        errors = self.residual - self.row_multipliers
        losses = problem.upper @ np.maximum(errors - problem.epsilon, 0)
        losses += problem.lower @ np.minimum(errors + problem.epsilon, 0)
        return float(losses - self.beta @ errors + problem.epsilon * np.abs(self.beta).sum())
