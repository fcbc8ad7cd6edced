"""The dual of the tube and hinge losses, and a point of it whose residual is known in float64.

minimise  1/2 b'Kb - y'b + epsilon |b|_1   subject to  sum(b) = 0,  lower <= b <= upper
"""

import math
from dataclasses import dataclass

import numpy as np

from mercer.kernels.gram import OVERFLOW, Gram
from mercer.runtime.arrays import Floats
from mercer.solvers import smo_steps


@dataclass(frozen=True)
class BoxProblem:
    """The data of the problem above, but for K."""

    targets: Floats
    lower: Floats
    upper: Floats
    epsilon: float = 0.0


class Iterate:
    """Solvers change ``beta``; ``check`` then measures it, and everything else describes that."""

    def __init__(self, gram: Gram, problem: BoxProblem) -> None:
        self.gram, self.problem = gram, problem
        n_rows = gram.shape[0]
        self.state = np.zeros((n_rows, 3))
        self.state[:, 1], self.state[:, 2] = problem.lower, problem.upper
        self.beta = self.state[:, 0]
        self.checked_beta = np.zeros(n_rows)
        self.residual = problem.targets.copy()
        self.slopes = np.empty((2, n_rows))
        self.check()

    def check(self) -> None:
        """Bring the residual y - Kb and the gap up to date on all rows, with float64 kernels."""
        change = self.beta - self.checked_beta
        moved = change.nonzero()[0]
        if len(moved):
            for rows in (moved, (change == 0).nonzero()[0]):
                self.residual[rows] -= self.gram.matvec(change[None, moved], rows, moved)[0]
            if not np.isfinite(self.residual).all():
                raise ValueError(OVERFLOW)
            self.checked_beta[:] = self.beta
        self._measure_gap()

    def _measure_gap(self) -> None:
        everything, epsilon = self.gram.everything, self.problem.epsilon
        _, self._highest, self._lowest = smo_steps.survey(
            everything, self.residual, self.state, epsilon, math.inf, self.slopes
        )
        self.gap = max(0.0, self._highest - self._lowest)

    def start_from(self, guess: Floats) -> None:
        """Move from zero to a guess, made feasible, unless that raises the objective."""
        problem = self.problem
        guess = np.clip(guess, problem.lower, problem.upper)
        positive, negative = guess[guess > 0].sum(), -guess[guess < 0].sum()
        if min(positive, negative) == 0:
            return
        # Take any excess from the free variables, if they have it, so that the others stay bound.
        heavy = guess > 0 if positive > negative else guess < 0
        free = heavy & (guess > problem.lower) & (guess < problem.upper)
        excess = abs(positive - negative)
        givers = free if abs(guess[free].sum()) > excess else heavy
        guess[givers] *= 1 - excess / abs(guess[givers].sum())
        self.beta[:] = guess
        self.check()
        if self.objective > 0:
            self.beta[:] = self.checked_beta[:] = 0
            self.residual[:] = problem.targets
            self._measure_gap()

    @property
    def rounding(self) -> float:
        """Roughly how much of the gap float64 cannot resolve."""
        lengths = np.sqrt(np.abs(self.gram.diagonal))
        terms = lengths.max() * np.linalg.norm(lengths * self.beta)
        return 4 * math.ulp(1.0) * float(terms + np.abs(self.problem.targets).max())

    @property
    def objective(self) -> float:
        """The value to minimise."""
        smooth = -self.beta @ (self.problem.targets + self.residual) / 2
        return float(smooth + self.problem.epsilon * np.abs(self.beta).sum())

    @property
    def intercept(self) -> float:
        """The mean slope of the free variables, or with none the middle of the optimal range."""
        ups, downs = self.slopes[0], -self.slopes[1]
        free = ups[ups == downs]
        return float(free.mean()) if len(free) else (self._highest + self._lowest) / 2

    @property
    def duality_gap(self) -> float:
        """A bound on how far the objective is above its minimum."""
        problem, errors = self.problem, self.residual - self.intercept
        losses = problem.upper @ np.maximum(errors - problem.epsilon, 0)
        losses += problem.lower @ np.minimum(errors + problem.epsilon, 0)
        return float(losses - self.beta @ errors + problem.epsilon * np.abs(self.beta).sum())
