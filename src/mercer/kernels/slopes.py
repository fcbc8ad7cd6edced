"""Gradients of sum_ij G_ij K(z_i, z_j) by the rows z, without an array of rows x rows x columns."""

import numpy as np

from mercer.kernels import tiles
from mercer.kernels.catalogue import FormulaKernel, Matern
from mercer.runtime.arrays import Floats
from mercer.runtime.jit import compiled
from mercer.runtime.resources import Resources
from mercer.runtime.simd import MAX_LANES, lane_count, load, splat, store

# Differences are multiplied by this and clipped to [-1, 1], which gives their sign.
_SIGN_SCALE = 1e15


@compiled
def _signed_sums(matrix: Floats, columns: Floats, sums: Floats) -> None:
    """sums[j, i] = sum_k matrix[k, i] sign(columns[j, i] - columns[j, k]). Rows are padded."""
    n_rows, padded = matrix.shape
    for at in range(0, padded, lane_count(matrix)):
        # Two columns at a time share each vector of the matrix.
        for first in range(0, len(columns), 2):
            second = min(first + 1, len(columns) - 1)
            first_cells = load(columns, first * padded + at)
            second_cells = load(columns, second * padded + at)
            first_sum = second_sum = splat(matrix, 0.0)
            for row in range(n_rows):
                weights = load(matrix, row * padded + at)
                first_signs = min(max(first_cells - columns[first, row], -1.0), 1.0)
                second_signs = min(max(second_cells - columns[second, row], -1.0), 1.0)
                first_sum = first_sum + weights * first_signs
                second_sum = second_sum + weights * second_signs
            store(sums, first * padded + at, first_sum)
            store(sums, second * padded + at, second_sum)


def _manhattan_gradient(Z: Floats, G: Floats, K: Floats) -> Floats:
    n_rows = len(Z)
    padded = -(-n_rows // MAX_LANES) * MAX_LANES
    products = np.empty((n_rows, padded), G.dtype)
    products[:, n_rows:] = 0
    np.multiply(G, K, out=products[:, :n_rows])
    columns = np.zeros((Z.shape[1], padded), G.dtype)
    columns[:, :n_rows] = Z.T * _SIGN_SCALE
    sums = np.empty_like(columns)
    _signed_sums(products, columns, sums)
    return sums[:, :n_rows].T


def _slope(kernel: FormulaKernel, Z: Floats, K: Floats, resources: Resources) -> float:
    """Overwrite K with its derivative by the squared distance, over the factor that is returned."""
    _, profile, scale, _, order = kernel.formula
    if profile == tiles.DECAY:
        return -scale
    if profile != tiles.MATERN or order < 1:
        raise ValueError(f"{kernel!r} has no gradient by its rows.")
    # A Matern kernel's slope is the one of the next lower order.
    gram = Matern(nu=order - 1, gamma=scale / (4 * (order - 1))).gram(Z, resources)
    gram.fill(K, gram.everything, gram.everything)
    return -scale / (4 * (order - 1))


def row_gradient(
    kernel: FormulaKernel, Z: Floats, G: Floats, K: Floats, resources: Resources
) -> Floats:
    """Return the gradient of sum(G * K) by Z, for a symmetric G. K = kernel(Z) is overwritten.

    Z has passed through the kernel's row maps, and is centred if only differences matter.
    """
    formula = kernel.formula
    rows = Z.astype(G.dtype, copy=False)
    if formula.is_dot_product:
        return 2 * (G @ rows)
    if formula.metric == tiles.MANHATTAN:
        return -2 * formula.scale * _manhattan_gradient(rows, G, K)
    factor = _slope(kernel, Z, K, resources)
    K *= G
    return 4 * factor * ((K @ np.ones(len(K), K.dtype))[:, None] * rows - K @ rows)
