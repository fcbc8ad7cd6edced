"""Gradients of sum_ij G_ij K(z_i, z_j), without an array of rows x rows x columns."""

import numpy as np

from mercer.kernels import tiles
from mercer.kernels.catalogue import FormulaKernel, Matern
from mercer.runtime.arrays import Floats
from mercer.runtime.jit import compiled
from mercer.runtime.resources import Resources
from mercer.runtime.simd import lane_count, load, magnitude, padded, splat, store, sum_of

# Differences are multiplied by this and clipped to [-1, 1], which gives their sign.
_SIGN_SCALE = 1e15


@compiled
def _signed_sums(matrix: Floats, columns: Floats, sums: Floats) -> None:
    """sums[j, i] = sum_k matrix[k, i] sign(columns[j, i] - columns[j, k]). Rows are padded."""
    n_rows, width = matrix.shape
    for at in range(0, width, lane_count(matrix)):
        # Two columns at a time share each vector of the matrix.
        for first in range(0, len(columns), 2):
            second = min(first + 1, len(columns) - 1)
            first_values = load(columns, first * width + at)
            second_values = load(columns, second * width + at)
            first_sum = second_sum = splat(matrix, 0.0)
            for row in range(n_rows):
                weights = load(matrix, row * width + at)
                first_signs = min(max(first_values - columns[first, row], -1.0), 1.0)
                second_signs = min(max(second_values - columns[second, row], -1.0), 1.0)
                first_sum = first_sum + weights * first_signs
                second_sum = second_sum + weights * second_signs
            store(sums, first * width + at, first_sum)
            store(sums, second * width + at, second_sum)


def _manhattan_gradient(Z: Floats, G: Floats, K: Floats) -> Floats:
    n_rows = len(Z)
    width = padded(n_rows)
    products = K if width == n_rows else np.zeros((n_rows, width), G.dtype)
    np.multiply(G, K, out=products[:, :n_rows])
    columns = np.zeros((Z.shape[1], width), G.dtype)
    columns[:, :n_rows] = Z.T * _SIGN_SCALE
    sums = np.empty_like(columns)
    _signed_sums(products, columns, sums)
    return sums[:, :n_rows].T


@compiled
def column_terms(
    by_metric: Floats,
    G: Floats,
    probe: Floats,
    columns: Floats,
    first_row: int,
    is_squared: bool,
    totals: Floats,
    images: Floats,
) -> None:
    """For a strip of rows, with D_j = by_metric * (column j's term of the metric), write both of

    totals[j, i] = sum_k D_j[i, k] G[i, k]   and   images[j, i] = sum_k D_j[i, k] probe[k].

    ``columns`` is padded to whole vectors. Differences are taken first, so nothing cancels.
    """
    n_columns, width = columns.shape
    weighted, probed = np.zeros(width), np.zeros(width)
    for row in range(len(by_metric)):
        for other in range(by_metric.shape[1]):
            weighted[other] = by_metric[row, other] * G[row, other]
            probed[other] = by_metric[row, other] * probe[other]
        for first in range(0, n_columns, 2):
            second = min(first + 1, n_columns - 1)
            first_value = columns[first, first_row + row]
            second_value = columns[second, first_row + row]
            first_total = second_total = first_image = second_image = splat(columns, 0.0)
            for at in range(0, width, lane_count(columns)):
                first_terms = load(columns, first * width + at) - first_value
                second_terms = load(columns, second * width + at) - second_value
                if is_squared:
                    first_terms = first_terms * first_terms
                    second_terms = second_terms * second_terms
                else:
                    first_terms = magnitude(first_terms)
                    second_terms = magnitude(second_terms)
                weights, probes = load(weighted, at), load(probed, at)
                first_total = first_total + first_terms * weights
                second_total = second_total + second_terms * weights
                first_image = first_image + first_terms * probes
                second_image = second_image + second_terms * probes
            totals[first, row] = sum_of(first_total)
            totals[second, row] = sum_of(second_total)
            images[first, row] = sum_of(first_image)
            images[second, row] = sum_of(second_image)


def lower_matern(kernel: FormulaKernel) -> Matern:
    """Return M, where a Matern kernel's derivative by the squared distance is -M.gamma M."""
    _, profile, scale, _, order = kernel.formula
    if profile != tiles.MATERN or order < 1:
        raise ValueError(f"{kernel!r} has no gradient by its rows.")
    return Matern(nu=order - 1, gamma=scale / (4 * (order - 1)))


def _derivative_by_distance(
    kernel: FormulaKernel, Z: Floats, K: Floats, resources: Resources
) -> float:
    """Overwrite K with its derivative by the squared distance, over the factor that is returned."""
    formula = kernel.formula
    if formula.profile == tiles.DECAY:
        return -formula.scale
    lower = lower_matern(kernel)
    gram = lower.gram(Z, resources)
    gram.fill(K, gram.everything, gram.everything)
    return -lower.gamma


def row_gradient(
    kernel: FormulaKernel, Z: Floats, G: Floats, K: Floats, resources: Resources
) -> Floats:
    """Return the gradient of sum(G * K) by Z, in Z's shape. K = kernel(Z) is overwritten.

    G is symmetric. Z has passed through the row maps, and is centred if only differences matter.
    """
    formula = kernel.formula
    rows = Z.astype(G.dtype, copy=False)
    if formula.is_dot_product:
        return 2 * (G @ rows)
    if formula.metric == tiles.MANHATTAN:
        return -2 * formula.scale * _manhattan_gradient(rows, G, K)
    factor = _derivative_by_distance(kernel, Z, K, resources)
    K *= G
    sums = K @ np.column_stack([rows, np.ones(len(K), K.dtype)])
    return 4 * factor * (sums[:, -1:] * rows - sums[:, :-1])
