"""Compiled steps of the additive model. Each sums the rows into a term's bins, and works there.

A term's bins form groups of ``len(basis)``. Each group has its own coefficients of the basis,
which are normal with mean 0 and one prior variance.
"""

import math

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined

_LOG_VARIANCES = (-12.0, 4.0)


@inlined
def _sum_by_bin(bins: Indices, rows: Floats, sums: Floats) -> None:
    sums[:] = 0
    for row in range(len(bins)):
        sums[bins[row], 0] += rows[row, 0]
        sums[bins[row], 1] += rows[row, 1]


@compiled
def evidence_gain(bins: Indices, n_bins: int, basis: Floats, rows: Floats) -> tuple[float, float]:
    """Return what a new term would add to the log evidence at best, and at which prior variance.

    ``rows`` has shape (n_rows, 2): each row's gradient and curvature. The basis is taken as
    orthogonal under those curvatures.
    """
    sums, squares = np.empty((n_bins, 2)), np.zeros(n_bins)
    _sum_by_bin(bins, rows, sums)
    for row in range(len(bins)):
        squares[bins[row]] += rows[row, 0] ** 2
    return gain_of_sums(sums, squares, basis)


@compiled
def gain_of_sums(sums: Floats, squares: Floats, basis: Floats) -> tuple[float, float]:
    """Return ``evidence_gain``, given each bin's sum of the rows and of their squared gradients."""
    n_bins, (size, width) = len(sums), basis.shape
    gradients, curvatures = np.zeros(n_bins // size * width), np.zeros(n_bins // size * width)
    spreads, count = np.zeros(len(gradients)), 0
    for first in range(0, n_bins, size):
        for place in range(size):
            gradient, curvature = sums[first + place, 0], sums[first + place, 1]
            for k in range(width):
                gradients[count + k] += gradient * basis[place, k]
                curvatures[count + k] += curvature * basis[place, k] ** 2
                spreads[count + k] += squares[first + place] * basis[place, k] ** 2
        count += width if curvatures[count] > 0 else 0
    # Where the rows scatter more than the likelihood says, as a lone outlier does, go by that.
    for k in range(count):
        gradients[k] *= math.sqrt(curvatures[k] / max(curvatures[k], spreads[k], 1e-300))
    best_gain = best_variance = 0.0
    for log_variance in range(int(_LOG_VARIANCES[0]), int(_LOG_VARIANCES[1])):
        variance, gain, determinant = math.exp(log_variance), 0.0, 1.0
        for k in range(count):
            factor = 1 + variance * curvatures[k]
            gain += variance * gradients[k] ** 2 / factor
            determinant *= factor
            if determinant > 1e200:
                gain, determinant = gain - math.log(determinant), 1.0
        gain = (gain - math.log(determinant)) / 2
        if gain > best_gain:
            best_gain, best_variance = gain, variance
    return best_gain, best_variance


@inlined
def _invert_factor(matrix: Floats, inverse: Floats) -> None:
    """Set ``inverse`` to L^-1, where L L' is the matrix. Only its upper triangle is read."""
    width = len(matrix)
    inverse[:] = 0
    for j in range(width):
        inverse[j, j] = 1.0
    for j in range(width):
        scale = 1 / math.sqrt(max(matrix[j, j], 1e-300))
        pivot_row, own = matrix[j], inverse[j]
        for k in range(width):
            pivot_row[k] *= scale
            own[k] *= scale
        for i in range(j + 1, width):
            factor, row, other = pivot_row[i], matrix[i], inverse[i]
            for k in range(width):
                row[k] -= factor * pivot_row[k]
                other[k] -= factor * own[k]


@compiled
def newton_step(
    bins: Indices,
    basis: Floats,
    coef: Floats,
    variance: float,
    max_step: float,
    rows: Floats,
    scores: Floats,
) -> tuple[float, float, float]:
    """Improve one term's ``coef``, of shape (n_groups, width), and update ``rows`` and ``scores``.

    Return the coefficients' sum of squares, their degrees of freedom, and the largest move.
    """
    size, width = basis.shape
    sums, moves = np.empty((len(coef) * size, 2)), np.zeros(len(coef) * size)
    _sum_by_bin(bins, rows, sums)
    matrix, inverse = np.empty((width, width)), np.empty((width, width))
    gradient, step = np.empty(width), np.empty(width)
    squares = freedom = moved = 0.0
    for group in range(len(coef) if size == 1 else 0):  # Each bin has a free value.
        precision = sums[group, 1] + 1 / variance
        move = min(
            max((sums[group, 0] - coef[group, 0] / variance) / precision, -max_step), max_step
        )
        moves[group] = move
        coef[group, 0] += move
        squares += coef[group, 0] ** 2
        freedom += sums[group, 1] / precision
        moved = max(moved, abs(move))
    for group in range(len(coef) if size > 1 else 0):
        own, first = coef[group], group * size
        matrix[:] = 0
        for k in range(width):
            matrix[k, k] = 1 / variance
            gradient[k] = -own[k] / variance
        for place in range(size):
            values, curvature = basis[place], sums[first + place, 1]
            for j in range(width if curvature > 0 else 0):
                gradient[j] += sums[first + place, 0] * values[j]
                factor, row = curvature * values[j], matrix[j]
                for k in range(width):
                    row[k] += factor * values[k]
        _invert_factor(matrix, inverse)
        step[:] = 0
        freedom += width
        for j in range(width):
            image = 0.0
            for k in range(j + 1):
                image += inverse[j, k] * gradient[k]
                freedom -= inverse[j, k] ** 2 / variance
            for k in range(j + 1):
                step[k] += image * inverse[j, k]
        largest = 0.0
        for place in range(size):
            for k in range(width):
                moves[first + place] += basis[place, k] * step[k]
            if sums[first + place, 1] > 0:
                largest = max(largest, abs(moves[first + place]))
        share = max_step / max(largest, max_step)
        moved = max(moved, share * largest)
        for place in range(size):
            moves[first + place] *= share
        for k in range(width):
            own[k] += step[k] * share
            squares += own[k] ** 2
    for row in range(len(bins)):
        scores[row] += moves[bins[row]]
        rows[row, 0] -= moves[bins[row]] * rows[row, 1]
    return squares, freedom, moved
