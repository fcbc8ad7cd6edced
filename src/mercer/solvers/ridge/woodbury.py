"""The inverse of a low-rank matrix plus a diagonal."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from mercer.kernels.designs.factor import PivotedCholesky, column_chunks
from mercer.runtime.arrays import OVERFLOW, Floats, Indices, spans
from mercer.runtime.lapack import add_square, subtract_product
from mercer.runtime.resources import Resources
from mercer.solvers.cholesky import inverse_of
from mercer.solvers.conjugate_gradients import Operator

# This share of the diagonal that the factor misses stands in for the rest of K.
_LEFTOVER_SHARE = 0.2
# Float64 loses an alpha under this share of the trace.
_ROUNDING_SHARE = 1e-13
_N_SUMS = 4
_POINTS_AT_ONCE = 512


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
    size, n_points = rows.shape
    if n_points >= 2 * _N_SUMS * size and resources.fits(8 * _N_SUMS * size**2, 0.1):
        return _products_by_points(rows, scales, resources)
    products, negated_weights = np.zeros((size, size)), -(scales**2)

    def fill(strip: slice) -> None:
        for chunk in spans(n_points, _POINTS_AT_ONCE):
            weighted = rows[strip, chunk] * negated_weights[chunk]
            above = rows[: strip.stop, chunk]
            subtract_product(products[strip, : strip.stop], weighted, above, is_transposed=True)

    resources.map(fill, list(spans(size, 96 if size < 1000 else 192))[::-1])
    return products


def _products_by_points(rows: Floats, scales: Floats, resources: Resources) -> Floats:
    """Give each task a sum of its own, which is quicker where those are small."""
    size, n_points = rows.shape

    def total(part: slice) -> Floats:
        products = np.zeros((size, size))
        for chunk in spans(part.stop, _POINTS_AT_ONCE, part.start):
            add_square(products, rows[:, chunk] * scales[chunk], 1.0)
        return products

    return reduce(np.add, resources.map(total, spans(n_points, -(-n_points // _N_SUMS))))


class Woodbury:
    """Approximates the inverse of S K S + alpha I, for a diagonal S, from a factor K ~ G'G.

    With H = G S, and a diagonal D that stands for alpha and for what the factor misses,

        (H'H + c D)^-1 = (D^-1 - D^-1 H' (c I + H D^-1 H')^-1 H D^-1) / c,

    so many alphas, as multiples c of the smallest, share the costly product H D^-1 H'.
    """

    def __init__(
        self,
        factor: PivotedCholesky,
        scales: Floats,
        alphas: Floats | float,
        resources: Resources,
        points: Indices | None = None,
    ) -> None:
        """With ``points``, K is only their part of the matrix that was factorised."""
        self._resources = resources
        self._rows = factor.rows
        self._points: Indices | slice = slice(None) if points is None else points
        weights = scales**2
        # The formula cancels the top eigenvalue down to D, which must outweigh the rounding.
        trace = float(weights @ factor.explained[self._points])
        alphas = np.maximum(np.atleast_1d(alphas), _ROUNDING_SHARE * trace)
        self._multiples = alphas / alphas.min()
        self._diagonal = np.full(len(scales), alphas.min())
        if len(alphas) == 1:
            leftover = np.maximum(factor.residual[self._points], 0)
            self._diagonal += _LEFTOVER_SHARE * weights * leftover
        self._scales = scales / self._diagonal
        roots = np.zeros(self._rows.shape[1])
        roots[self._points] = scales / np.sqrt(self._diagonal)
        products = weighted_products(self._rows, roots, resources)
        self._cores = [self._core(products.copy(), shift) for shift in self._multiples[:-1]]
        self._cores.append(self._core(products, self._multiples[-1]))

    def _core(self, products: Floats, shift: float) -> Operator:
        products.flat[:: len(products) + 1] += shift
        inverse = inverse_of(products, self._resources)
        if inverse is None:
            raise ValueError(OVERFLOW)
        return inverse

    def __call__(self, vectors: Floats, chosen: Sequence[int] = (0,)) -> Floats:
        """Apply the inverse to each row. They come in equal groups, one for each chosen alpha."""
        spread = np.zeros((len(vectors), self._rows.shape[1]))
        spread[:, self._points] = vectors * self._scales
        groups = np.split(project(self._rows, spread, self._resources), len(chosen))
        inner = [self._cores[index](group) for index, group in zip(chosen, groups, strict=True)]
        explained = expand(self._rows, np.concatenate(inner), self._resources)[:, self._points]
        multiples = self._multiples.take(chosen).repeat(len(vectors) // len(chosen))
        return (vectors / self._diagonal - explained * self._scales) / multiples[:, None]
