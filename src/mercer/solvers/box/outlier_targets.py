"""A tube's dual when some targets are so far away that float64 cannot hold them beside the others.

Once a variable is at the bound that on its target's side, moving that target further out changes
neither the solution nor the gap. So outliers are clipped, and released only if the model follows.
"""

from dataclasses import replace

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.solvers.box.problem import BoxProblem
from mercer.solvers.box.smo import BlockSMO, Outcome

# Targets are clipped at this many spreads, which real tails do not reach,
_FIRST_LIMIT = 1e4
# and then this many times further each time.
_WIDENING = 1e3


def solve_with_outlier_targets(
    solver: BlockSMO, problem: BoxProblem, spread: float, tol: float, guess: Floats | None
) -> Outcome:
    """Solve a problem whose targets, but for outliers, have this ``spread`` about 0.

    The point's beta, gap and intercept, and the whole report, are those of the problem as given.
    """
    limit = _FIRST_LIMIT * (spread or np.inf)
    if np.abs(problem.targets).max() <= limit:
        return solver.solve(problem, tol, guess)
    while True:
        clipped = problem.targets.clip(-limit, limit)
        point, report = solver.solve(replace(problem, targets=clipped), tol, guess)
        beta, excess = point.checked_beta, problem.targets - clipped
        bounds = np.where(excess > 0, problem.upper, problem.lower)
        if (beta == bounds)[excess != 0].all():
            return point, replace(report, objective=report.objective - float(excess @ beta))
        guess = beta
        limit = limit * _WIDENING if report.converged else np.inf
