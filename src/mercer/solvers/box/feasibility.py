"""Making a guess feasible. ``state`` has a row (beta, lower, upper) for every variable."""

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined


@inlined
def _excess(state: Floats, total: float) -> tuple[float, float]:
    """Return sum(beta) - total by Kahan's summation, and sum |beta|."""
    excess = -total
    lost = size = 0.0
    for row in range(len(state)):
        term = state[row, 0] - lost
        new_excess = excess + term
        lost = (new_excess - excess) - term
        excess = new_excess
        size += abs(state[row, 0])
    return excess, size


@compiled
def set_sum(state: Floats, total: float, order: Indices) -> None:
    """Reach the sum by moving few variables, in this order, each as far as zero or its bound."""
    excess, size = _excess(state, total)
    if abs(excess) <= 1e-15 * size:
        return
    for row in order:
        beta, lower, upper = state[row, 0], state[row, 1], state[row, 2]
        bound = lower if excess > 0 else upper
        stop = 0.0 if beta * np.sign(excess) > 0 else bound
        if abs(beta - stop) >= abs(excess):
            state[row, 0] = min(max(beta - _excess(state, total)[0], lower), upper)
            return
        state[row, 0] = stop
        excess -= beta - stop


@compiled
def snap(state: Floats) -> None:
    """Move the variables that are within rounding of a bound, or of zero, onto it.

    Such a variable would count as free, and would pin an intercept that could be anywhere in a
    range to that range's end.
    """
    size = 0.0
    for row in range(len(state)):
        size += abs(state[row, 0])
    for row in range(len(state)):
        near = min(1e-14 * size, 1e-9 * (state[row, 2] - state[row, 1]))
        for stop in (0.0, state[row, 1], state[row, 2]):
            if abs(state[row, 0] - stop) <= near:
                state[row, 0] = stop


@inlined
def _clip(state: Floats, factor: float) -> None:
    for row in range(len(state)):
        state[row, 0] = min(max(state[row, 0] * factor, state[row, 1]), state[row, 2])


@inlined
def balance(state: Floats) -> None:
    """Make a hinge's beta feasible, by shrinking coefficients of the heavier class."""
    _clip(state, 1.0)
    sign = np.sign(_excess(state, 0.0)[0])
    heavier, count = np.empty(len(state), np.int64), 0
    for row in range(len(state)):
        if state[row, 0] * sign > 0:
            heavier[count] = row
            count += 1
    set_sum(state, 0.0, heavier[:count])


@inlined
def scale_to(state: Floats, total: float) -> None:
    """Give one class's coefficients this sum: by scaling a guess, and then by filling bounds."""
    present = _excess(state, 0.0)[0]
    _clip(state, total / present if present else 0.0)
    set_sum(state, total, np.arange(len(state)))
