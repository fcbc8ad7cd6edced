"""The scores of an ensemble's kernels, which are cheaper than those of a general Gram operator.

A learnt kernel maps a category to indicators, so most of a mapped row is 0. Both of its metrics are
therefore taken as a(x) + b(z) - 2 s(x, z), where s is a sum over x's nonzero entries alone:

    |x - z|_1 = sum(x) + sum(z) - 2 sum(min(x, z))    if z >= 0
    |xM - zM|^2 = |xM|^2 + |zM|^2 - 2 x . zMM'
"""

from collections.abc import Sequence

import numpy as np

from mercer.kernels import tiles
from mercer.kernels.column_maps import Mixing
from mercer.kernels.points import squared_norms
from mercer.kernels.terms import Term
from mercer.runtime.arrays import Floats, Indices, aligned_array
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.simd import VECTOR_BYTES, lane_count, load, splat, store, sum_of

_LANES = VECTOR_BYTES // 8
_TILE_ROWS = 16
_ONE = np.uint64(1)
_FLOOR = -330.0
"""Kernel values under 2 to this power are 0, since denormal products are slow."""

_Entries = tuple[Indices, Floats, Indices]
"""Some rows' entries, as offsets in a panel and values, and where each row's start."""


@inlined
def _entries(X: Floats, lanes: int) -> _Entries:
    """List the entries that are not 0. A 0 is added where a row's count would be odd."""
    offsets, values = np.empty(X.size + len(X) + 1, np.int64), np.empty(X.size + len(X) + 1)
    starts, count = np.zeros(len(X) + 1, np.int64), 0
    for row in range(len(X)):
        for column in range(X.shape[1]):
            offsets[count], values[count] = column * lanes, X[row, column]
            count += X[row, column] != 0
        offsets[count], values[count] = 0, 0.0
        count += count & 1
        starts[row + 1] = count
    return offsets, values, starts


@compiled
def _add_sums(
    formula: tiles.Formula, X: Floats, norms: Floats, panels: Floats, tile: Floats, sums: Floats
) -> None:
    """Add the scores of X's rows to ``sums``. ``norms`` are their a(x).

    A panel has a vector of some z for each column, one of b(z), and one for each score's weights.
    It stays in the cache while all rows pass.
    """
    width, lanes = X.shape[1], lane_count(panels)
    offsets, values, starts = _entries(X, lanes)
    for panel in range(0, panels.size, panels.shape[1]):
        for first in range(0, len(X), _TILE_ROWS):
            count = min(_TILE_ROWS, len(X) - first)
            for row in range(first, first + count):
                # With two sums, no term waits for the one before.
                even = odd = splat(tile, 0.0)
                at, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
                while formula[0] == tiles.MANHATTAN and at < stop:
                    even = even + min(load(panels, panel + offsets[at]), values[at])
                    odd = odd + min(load(panels, panel + offsets[at + _ONE]), values[at + _ONE])
                    at += _ONE + _ONE
                while at < stop:
                    even = even + load(panels, panel + offsets[at]) * values[at]
                    odd = odd + load(panels, panel + offsets[at + _ONE]) * values[at + _ONE]
                    at += _ONE + _ONE
                metric = load(panels, panel + width * lanes) + norms[row] - (even + odd) * 2.0
                store(tile, (row - first) * lanes, max(metric, 0.0))
            tiles.apply_profile(formula, _FLOOR, tile, count)
            for score in range(len(sums)):
                weights = load(panels, panel + (width + 1 + score) * lanes)
                for row in range(count):
                    sums[score, np.uint64(first + row)] += sum_of(load(tile, row * lanes) * weights)


def _panels(columns: Floats) -> Floats:
    """Return each ``_LANES`` rows transposed and flat. Rows of zeros fill the last."""
    padded = np.pad(columns, ((0, -len(columns) % _LANES), (0, 0)))
    panels = aligned_array(padded.size, np.float64).reshape(-1, padded.shape[1], _LANES)
    panels[:] = padded.reshape(-1, _LANES, padded.shape[1]).mT
    return panels.reshape(len(panels), -1)


def is_expandable(term: Term) -> bool:
    """Say whether a term is one linear, Manhattan or Euclidean kernel, as learnt ones are."""
    if len(term.factors) != 1 or term.is_white:
        return False
    formula = term.factors[0].kernel.formula
    return formula.is_dot_product or formula.metric in (tiles.MANHATTAN, tiles.SQUARED_DISTANCE)


class _TermExpansion:
    def __init__(self, term: Term, Z: Floats, coef: Floats) -> None:
        (factor,), coef = term.factors, term.weight * coef
        metric, profile, scale, offset, order = factor.kernel.formula
        # Other types would be compiled anew, and a named tuple is slow for Numba to recognise.
        self._formula = (metric, profile, float(scale), float(offset), float(order))
        self._maps, self._mixing = factor.maps, None
        last = factor.maps[-1] if factor.maps else None
        if metric == tiles.SQUARED_DISTANCE and isinstance(last, Mixing):
            self._maps, self._mixing = factor.maps[:-1], last.matrix
        Z = self._mapped(Z)
        self._slopes = coef @ Z if metric == tiles.DOT else None
        if self._slopes is None:
            self._corner = Z.min(axis=0)
            Z = Z - self._corner
            columns = Z if self._mixing is None else Z @ self._mixing @ self._mixing.T
            self._panels = _panels(np.column_stack([columns, self._norms(Z), coef.T]))

    def _mapped(self, X: Floats) -> Floats:
        for row_map in self._maps:
            X = row_map(X)
        return X

    def _norms(self, X: Floats) -> Floats:
        if self._formula[0] == tiles.MANHATTAN:
            return X.sum(axis=1)
        return squared_norms(X if self._mixing is None else X @ self._mixing)

    def add_to(self, sums: Floats, X: Floats, tile: Floats) -> None:
        X = self._mapped(X)
        if self._slopes is not None:
            sums += self._slopes @ X.T
        else:
            X = np.subtract(X, self._corner, order="C")
            _add_sums(self._formula, X, self._norms(X), self._panels, tile, sums)


class KernelExpansion:
    """score[t](x) = sum_i coef[t, i] K(Z[i], x), for a K whose terms are ``is_expandable``."""

    def __init__(self, terms: Sequence[Term], Z: Floats, coef: Floats) -> None:
        self._terms = [_TermExpansion(term, Z, coef) for term in terms]
        self._n_scores = len(coef)

    def __call__(self, X: Floats) -> Floats:
        """Return the scores of dense rows, of shape (n_scores, n_rows), on the calling thread."""
        sums = np.zeros((self._n_scores, len(X)))
        tile = aligned_array(_TILE_ROWS * _LANES, np.float64)
        for term in self._terms:
            term.add_to(sums, X, tile)
        return sums
