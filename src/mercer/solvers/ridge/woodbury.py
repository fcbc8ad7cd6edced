"""The inverse of a low-rank matrix plus a diagonal."""

import numpy as np

from mercer.kernels.factor import PivotedCholesky, column_chunks
from mercer.kernels.gram import OVERFLOW
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.runtime.resources import Resources
from mercer.solvers.cholesky import inverse_of
from mercer.solvers.conjugate_gradients import Operator

_LEFTOVER_SHARE = 0.2


def project(rows: Floats, vectors: Floats, resources: Resources) -> Floats:
    """Return ``vectors @ rows.T``, on threads."""
    chunks = column_chunks(rows.shape[1], len(rows) // 2)
    return np.sum(resources.map(lambda part: vectors[:, part] @ rows[:, part].T, chunks), axis=0)


def expand(rows: Floats, vectors: Floats, resources: Resources) -> Floats:
    """Return ``vectors @ rows``, on threads."""
    chunks = column_chunks(rows.shape[1], len(rows) // 2)
    return np.hstack(resources.map(lambda part: vectors @ rows[:, part], chunks))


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


def core_inverse(products: Floats, shift: float, resources: Resources) -> Operator:
    """Overwrite ``weighted_products``, and return its inverse once the diagonal is shifted."""
    products.flat[:: len(products) + 1] += shift
    inverse = inverse_of(products, resources)
    if inverse is None:
        raise ValueError(OVERFLOW)
    return inverse


class Woodbury:
    """Approximates the inverse of S K S + alpha I, for a diagonal S, from a factor of K."""

    def __init__(
        self,
        factor: PivotedCholesky,
        scales: Floats,
        alpha: float,
        resources: Resources,
        points: Indices | None = None,
    ) -> None:
        """With ``points``, K is only their part of the matrix that was factorised."""
        self._resources, self._rows, leftover = resources, factor.rows, factor.leftover
        self._points: Indices | slice = slice(None) if points is None else points
        # Some of the diagonal that the factor misses stands in for the rest of K. And the formula
        # cancels the top eigenvalue down to this diagonal, which must outweigh the rounding.
        weights = scales**2
        alpha = max(alpha, 1e-13 * float(weights @ factor.explained[self._points]))
        self._diagonal = alpha + _LEFTOVER_SHARE * weights * np.maximum(leftover[self._points], 0)
        self._scales, roots = scales / self._diagonal, np.zeros(len(leftover))
        roots[self._points] = scales / np.sqrt(self._diagonal)
        self._core = core_inverse(weighted_products(self._rows, roots, resources), 1.0, resources)

    def __call__(self, vectors: Floats) -> Floats:
        spread = np.zeros((len(vectors), self._rows.shape[1]))
        spread[:, self._points] = vectors * self._scales
        inner = self._core(project(self._rows, spread, self._resources))
        explained = expand(self._rows, inner, self._resources)[:, self._points]
        return vectors / self._diagonal - explained * self._scales
