"""Rows of data in the forms that the compiled kernels read."""

from functools import cached_property

import numpy as np
from scipy import sparse

from mercer.kernels import tiles
from mercer.kernels.common_values import common_values, less_common_values
from mercer.kernels.formula import Formula
from mercer.runtime.arrays import Floats, Rows, read_only
from mercer.runtime.simd import MAX_LANES

_NO_INDICES = read_only(np.zeros(0, np.int64))
# Distances come from norms on rows this wide, if gamma |x|^2 stays under the bound for the
# float's size: it is the factor by which that form magnifies rounding.
_NORMS_MIN_WIDTH = 14
_NORMS_MAX_EXPONENT = {4: 500.0, 8: 2000.0}


def squared_norms(X: Rows) -> Floats:
    """Return |x|^2 for each row, of shape (n_rows,)."""
    if sparse.issparse(X):
        norms, is_filled = np.zeros(X.shape[0], X.dtype), np.diff(X.indptr) > 0
        norms[is_filled] = np.add.reduceat(X.data**2, X.indptr[:-1][is_filled])
        return norms
    return np.einsum("ij,ij->i", X, X)


class PointSet:
    """Rows made ready for one formula: a C-contiguous array or canonical CSR, of one float type."""

    def __init__(self, X: Rows, formula: Formula) -> None:
        self.rows = X
        self.formula = formula
        self.is_sparse = not isinstance(X, np.ndarray)
        self._arrays: dict[bool, tiles.Points] = {}

    @cached_property
    def norms(self) -> Floats:
        """|x|^2 for each row."""
        return squared_norms(self.rows)

    @cached_property
    def largest_norm(self) -> float:
        """The largest |x|^2."""
        return float(self.norms.max(initial=0))

    @cached_property
    def has_negatives(self) -> bool:
        """Whether any entry is under 0."""
        return bool((self.rows.data if self.is_sparse else self.rows).min(initial=0) < 0)

    @cached_property
    def prefers_norms(self) -> bool:
        """Whether distances to these points are quicker, and accurate enough, from norms."""
        metric, profile, gamma, _, _ = self.formula
        return metric == tiles.TANIMOTO or (
            (metric, profile) == (tiles.SQUARED_DISTANCE, tiles.DECAY)
            and (self.is_sparse or self.rows.shape[1] >= _NORMS_MIN_WIDTH)
            and gamma * self.largest_norm <= _NORMS_MAX_EXPONENT[self.rows.dtype.itemsize]
        )

    @cached_property
    def _common_values(self) -> Floats | None:
        is_gaussian = self.formula[:2] == (tiles.SQUARED_DISTANCE, tiles.DECAY)
        return common_values(self.rows) if is_gaussian and not self.is_sparse else None

    @cached_property
    def sparse_form(self) -> "PointSet | None":
        """The same distances from sparse rows, if that is quicker and as accurate."""
        return self.in_sparse_form(self.rows)

    def in_sparse_form(self, X: Rows) -> "PointSet | None":
        """Return dense rows moved as ``sparse_form`` moves these points, if that suits them too."""
        if self._common_values is None:
            return None
        rows = less_common_values(X, self._common_values)
        points = None if rows is None else PointSet(rows, self.formula)
        return points if points is not None and points.prefers_norms else None

    @cached_property
    def panel_vectors(self) -> int:
        """The largest number of vectors in a panel of these points."""
        width = self.rows.shape[1]
        if self.is_sparse:
            width = min(width, int(np.sort(np.diff(self.rows.indptr))[-MAX_LANES:].sum()))
        return width + 3

    def in_float32(self, others: "PointSet") -> "PointSet":
        """Return a float32 copy, less the mean of ``others`` if only differences matter."""
        X = self.rows
        if self.is_sparse or self.formula.metric not in (tiles.SQUARED_DISTANCE, tiles.MANHATTAN):
            return PointSet(X.astype(np.float32), self.formula)
        centre = np.ones(len(others.rows)) @ others.rows / len(others.rows)
        return PointSet(np.subtract(X, centre, out=np.empty(X.shape, np.float32)), self.formula)

    def arrays(self, with_norms: bool) -> tiles.Points:
        """Return the arguments of ``tiles.sweep``."""
        if with_norms not in self._arrays:
            self._arrays[with_norms] = self._flattened(with_norms)
        return self._arrays[with_norms]

    def _flattened(self, with_norms: bool) -> tiles.Points:
        X = self.rows
        norms = read_only(self.norms if with_norms else np.zeros(0, X.dtype))
        if not self.is_sparse:
            return read_only(X), _NO_INDICES, _NO_INDICES, X.shape[1], norms
        columns, starts = (read_only(a.astype(np.int64, copy=False)) for a in (X.indices, X.indptr))
        return read_only(X.data), columns, starts, X.shape[1], norms
