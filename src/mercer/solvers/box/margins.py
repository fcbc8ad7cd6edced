"""How far each variable of a ``BoxProblem`` is from reaching a bound, or from leaving one."""

import math

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.solvers.box.problem import BoxProblem

# Beta has settled once the rows about to leave a bound are this share of those inside.
_SETTLED_SHARE = 0.3


class Margins:
    """The margins at some beta, whose errors are y - f(x). With a tube, 0 counts as a bound."""

    def __init__(self, problem: BoxProblem, beta: Floats, errors: Floats) -> None:
        epsilon = problem.epsilon
        highest = np.where(beta >= problem.upper, np.inf, np.where(beta < 0, -epsilon, epsilon))
        lowest = np.where(beta <= problem.lower, -np.inf, np.where(beta > 0, epsilon, -epsilon))
        self.is_inside = highest == lowest
        self.bound_multipliers = np.clip(errors, lowest, highest)
        """The nearest errors at which beta would be optimal."""
        self.dual = np.minimum(highest - errors, errors - lowest)
        """How far the error may change. It is negative where beta should move."""
        self.primal = np.minimum(problem.upper - beta, beta - problem.lower)
        """How far beta may change."""
        if epsilon:
            self.primal = np.minimum(self.primal, np.abs(beta))

    @property
    def n_near(self) -> int:
        """How many rows at a bound are as near to leaving it as the others are to their optimum."""
        errors = self.dual[self.is_inside]
        noise = math.sqrt(errors @ errors / max(1, len(errors)))
        return int(np.count_nonzero(self.dual[~self.is_inside] < 3 * noise))

    @property
    def is_settled(self) -> bool:
        """Whether most of the rows that are inside their bounds are likely to stay there."""
        return bool(self.n_near < _SETTLED_SHARE * self.is_inside.sum())
