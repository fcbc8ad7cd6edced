"""Compiled loops over rows. Unsigned indices spare Numba a test for negative ones."""

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.simd import lane_count, load, splat, sum_of

# Sums in float32 are kept this short, for their rounding.
_RUN_ROWS = 32


@inlined
def dot(values: Floats, columns: Indices, first: int, last: int, coef: Floats) -> float:
    """Return a row times ``coef``, in two sums, so that no addition waits for the one before."""
    # With a branch for an odd last entry, Numba would count references to the arrays in each call.
    one = other = 0.0
    for at in range(np.uint64(first), np.uint64(last)):
        one, other = other + values[at] * coef[np.uint64(columns[at])], one
    return one + other


@inlined
def add_row(
    values: Floats, columns: Indices, first: int, last: int, factor: float, sums: Floats
) -> None:
    """Add a multiple of a row to ``sums``."""
    for at in range(np.uint64(first), np.uint64(last)):
        sums[np.uint64(columns[at])] += factor * values[at]


@inlined
def dense_dot(values: Floats, first: int, last: int, coef: Floats) -> float:
    """As ``dot``, for a row that has every column."""
    width, lanes = last - first, lane_count(coef)
    total = splat(coef, 0.0)
    for at in range(0, width - lanes + 1, lanes):
        total = total + load(values, first + at) * load(coef, at)
    rest = 0.0
    for at in range(width - width % lanes, width):
        rest += values[np.uint64(first + at)] * coef[np.uint64(at)]
    return rest + sum_of(total)


@inlined
def add_dense_row(values: Floats, first: int, last: int, factor: float, sums: Floats) -> None:
    """As ``add_row``, for a row that has every column."""
    for at in range(last - first):
        sums[at] += factor * values[np.uint64(first + at)]


@compiled
def squared_lengths(values: Floats, starts: Indices) -> Floats:
    """Return |x|^2 for each row."""
    lengths = np.empty(len(starts) - 1)
    for row in range(len(lengths)):
        one = other = 0.0
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            one, other = other + values[at] * values[at], one
        lengths[row] = one + other
    return lengths


@compiled
def multiply(
    values: Floats, columns: Indices, starts: Indices, coef: Floats, scores: Floats
) -> None:
    """Write each row times ``coef``."""
    for row in range(len(scores)):
        scores[row] = dot(values, columns, starts[row], starts[row + 1], coef)


@compiled
def combine(
    values: Floats, columns: Indices, starts: Indices, factors: Floats, sums: Floats
) -> None:
    """Add a multiple of each row. With a margin loss, most multiples are 0."""
    for row in range(len(factors)):
        if factors[row]:
            add_row(values, columns, starts[row], starts[row + 1], factors[row], sums)


@compiled
def combine_squares(
    values: Floats, columns: Indices, starts: Indices, factors: Floats, sums: Floats
) -> None:
    """Add a multiple of the squares of each row's entries."""
    for row in range(len(factors)):
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            sums[np.uint64(columns[at])] += factors[row] * values[at] * values[at]


@compiled
def dense_hessian_product(values: Floats, weights: Floats, coef: Floats, sums: Floats) -> None:
    """Add each row, with a 1 appended, times its weighted score. Only ``sums`` must be float64."""
    width = len(coef) - 1
    run_sums = np.zeros_like(coef)
    for start in range(0, len(weights), _RUN_ROWS):
        for row in range(start, min(start + _RUN_ROWS, len(weights))):
            first, last = row * width, (row + 1) * width
            factor = weights[row] * (dense_dot(values, first, last, coef) + coef[-1])
            add_dense_row(values, first, last, coef.dtype.type(factor), run_sums)
            sums[-1] += factor
        for column in range(width):
            sums[column] += run_sums[column]
            run_sums[column] = 0


@compiled
def add_products(
    values: Floats, columns: Indices, starts: Indices, weights: Floats, lower: Floats
) -> None:
    """Add the weighted outer product of each row, with a 1 appended, to a symmetric matrix."""
    for row in range(len(weights)):
        if not weights[row]:
            continue
        lower[-1, -1] += weights[row]
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, scaled = np.uint64(columns[at]), weights[row] * values[at]
            lower[-1, column] += scaled
            for other in range(np.uint64(starts[row]), at + np.uint64(1)):
                lower[column, np.uint64(columns[other])] += scaled * values[other]
    for first in range(len(lower)):
        for second in range(first):
            lower[second, first] = lower[first, second]
