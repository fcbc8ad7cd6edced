"""A start for ridge with no weight under 0, on few rows: Newton's method on the dual.

The weights are max(X'beta, 0), so a step is a ridge fit on the columns that the last one left
positive. Its system has an equation for each row.
"""

import numpy as np
from scipy.linalg import lapack

from mercer.runtime.arrays import Floats

# Full steps usually settle in a few. If they go round in a circle, the best one is still a start.
_MAX_STEPS = 20


def positive_start(X: Floats, target: Floats, weights: Floats, alpha: float) -> Floats:
    """Return coefficients (n_features,) that are often the optimum without an intercept."""
    roots = np.sqrt(weights)
    columns, side = np.multiply(X.T, roots, order="C"), target * roots
    best, best_objective = np.zeros(len(columns)), side @ side
    is_used = columns @ side > 0
    for _ in range(_MAX_STEPS):
        used = columns[is_used]
        _, beta, failure = lapack.dposv(used.T @ used + alpha * np.eye(len(side)), side)
        if failure:
            break
        coef = np.maximum(columns @ beta, 0)
        errors = coef @ columns - side
        objective = errors @ errors + alpha * coef @ coef
        if objective < best_objective:
            best, best_objective = coef, objective
        if np.array_equal(is_used, coef > 0):
            break
        is_used = coef > 0
    return best
