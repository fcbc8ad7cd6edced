"""SMO on a hinge or nu problem whose whole matrix is at hand, with no Python between rounds.

It serves small pairs of classes and the folds of a calibration. It takes the steps of block SMO and
stops by the same rules, and gives up early on a problem that needs block SMO's other remedies.
"""

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.runtime.jit import compiled, inlined
from mercer.solvers.box import stopping
from mercer.solvers.box.smo_steps import level, solve_block, survey

# A problem with more rows than this is quicker in working sets, with shrinking.
LARGEST_BLOCK = 1024
# A round lowers the gap at most this much: float32's slopes are then computed afresh.
_ROUND_REDUCTION = 1e-6
# A round aims this much under the tolerance, so that rounding does not call for another.
_OVERSHOOT = 1.2

_most_steps = inlined(stopping.most_steps)
_nu_aim = inlined(stopping.nu_aim)
_rounding_of = inlined(stopping.rounding_of)
_narrowest_margin = inlined(stopping.narrowest_margin)


@inlined
def _subtract_product(block: Floats, changes: Floats, residual: Floats) -> None:
    for row in range(len(changes)):
        factor, entries = changes[row], block[row]
        if factor:
            for k in range(len(residual)):
                residual[k] -= factor * entries[k]


@compiled
def minimise(
    block: Floats,
    state: Floats,
    residual: Floats,
    changes: Floats,
    boundary: int,
    tol: float,
    max_rounds: np.int64,  # Numba would compile again for each literal int.
    scratch: Floats,
) -> tuple[float, float, float, int]:
    """Solve in place, and return the gap, the intercept, the margin and the number of rounds.

    ``residual`` is that of beta less ``changes``. The margin is 1 unless there are two groups.
    """
    size = len(state)
    members, slopes, extremes = np.arange(size), np.empty((2, size)), np.empty((2, 2))
    max_steps = _most_steps(size)
    rounds = 0
    margin = 1.0
    while True:
        _subtract_product(block, changes, residual)
        gap = survey(members, residual, state, 0.0, boundary, np.inf, slopes, extremes)[2]
        intercept = level(slopes, extremes, boundary, 0)
        if boundary < size:
            margin = (level(slopes, extremes, boundary, 1) - intercept) / 2
            intercept += margin
        aim = _nu_aim(tol, margin)
        if not gap > aim or rounds == max_rounds:
            return max(gap, 0.0), intercept, margin, rounds
        aim = max(aim, gap * _ROUND_REDUCTION) / _OVERSHOOT
        solve_block(
            block,
            members,
            residual,
            state,
            epsilon=0.0,
            boundary=boundary,
            extremes=extremes,
            gap=gap,
            aim=aim,
            max_steps=max_steps,
            scratch=scratch,
            changes=changes,
        )
        rounds += 1


@inlined
def is_finished(
    block: Floats, state: Floats, gap: float, margin: float, tol: float, is_nu: bool
) -> bool:
    """Say whether block SMO would stop here too, and with no complaint."""
    largest_entry = weighted_squares = trace = total_cost = 0.0
    for k in range(len(state)):
        entry = abs(block[k, k])
        largest_entry = max(largest_entry, entry)
        weighted_squares += entry * state[k, 0] ** 2
        trace += entry
        total_cost += state[k, 2] - state[k, 1]
    rounding = _rounding_of(largest_entry, weighted_squares, 0.0 if is_nu else 1.0)
    narrowest = _narrowest_margin(total_cost / len(state), trace / len(state), rounding)
    if is_nu and not margin > max(gap, narrowest):
        return False
    aim = _nu_aim(tol, margin)
    return gap <= aim and rounding <= aim
