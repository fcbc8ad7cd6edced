"""The inverse of a low-rank matrix plus a diagonal."""

import numpy as np

from mercer.kernels.factor import PivotedCholesky
from mercer.runtime.arrays import Floats, spans
from mercer.runtime.resources import Resources
from mercer.solvers.cholesky import BlockCholesky

_LEFTOVER_SHARE = 0.2


def weighted_products(rows: Floats, scales: Floats, resources: Resources) -> Floats:
    """Return the lower triangle of H H', where H is ``rows`` with its columns scaled."""
    size, weights = len(rows), scales**2
    products = np.zeros((size, size))
    parts = list(spans(size, 96 if size < 500 else 256))

    def multiply(pair: tuple[slice, slice]) -> None:
        down, across = pair
        for chunk in spans(rows.shape[1], 1024):
            if down == across:
                scaled = rows[down, chunk] * scales[chunk]
                products[down, down] += scaled @ scaled.T
            else:
                products[down, across] += (rows[down, chunk] * weights[chunk]) @ rows[
                    across, chunk
                ].T

    resources.map(multiply, [(a, b) for k, a in enumerate(parts) for b in parts[: k + 1]])
    return products


class Woodbury:
    """Approximates the inverse of S K S + alpha I, for a diagonal S, from a factor of K."""

    def __init__(
        self, factor: PivotedCholesky, scales: Floats, alpha: float, resources: Resources
    ) -> None:
        self._rows, self._resources = factor.rows, resources
        self._chunks = factor.chunks(factor.rank // 2)
        # Some of the diagonal that the factor misses stands in for the rest of K. And the formula
        # cancels the top eigenvalue down to this diagonal, which must outweigh the rounding.
        weights = scales**2
        alpha = max(alpha, 1e-13 * float(weights @ factor.explained))
        self._diagonal = alpha + _LEFTOVER_SHARE * weights * np.maximum(factor.leftover, 0)
        self._scales = scales / self._diagonal
        core = weighted_products(self._rows, scales / np.sqrt(self._diagonal), resources)
        core.flat[:: len(core) + 1] += 1
        self._core = BlockCholesky(len(core), resources)
        self._core.factorise(lambda part: core[part, : part.stop])

    def __call__(self, vectors: Floats) -> Floats:
        scaled, result = vectors * self._scales, vectors / self._diagonal
        shares = self._resources.map(
            lambda part: scaled[:, part] @ self._rows[:, part].T, self._chunks
        )
        inner = self._core.solve(np.sum(shares, axis=0))

        def subtract(part: slice) -> None:
            result[:, part] -= (inner @ self._rows[:, part]) * self._scales[part]

        self._resources.map(subtract, self._chunks)
        return result
