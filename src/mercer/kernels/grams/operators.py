"""Chooses the Gram operator for a formula and its data."""

import numpy as np
from scipy import sparse

from mercer.kernels import tiles
from mercer.kernels.grams.compiled_gram import CompiledGram, LinearGram
from mercer.kernels.grams.gram import Gram
from mercer.kernels.points import PointSet
from mercer.runtime.arrays import OVERFLOW, Rows
from mercer.runtime.resources import Resources

# Sparse distances lose this factor of float64's precision, gamma |x|^2, to cancellation.
_SPARSE_MAX_EXPONENT = 1e7
_SPARSE_MAX_WIDTH = 2**20
# With fewer rows on either side, looking for a sparse form costs more than it saves.
_MIN_ROWS_TO_SPARSIFY = 700
# Sparse rows are no quicker if they are this few and narrow, or if they are half full.
_TINY_ROWS, _TINY_ENTRIES = 500, 2**15
_MAX_SMALL_ENTRIES = 2**20


def canonical(X: Rows) -> Rows:
    """Return float64 rows: C-contiguous, or CSR with sorted, distinct, non-zero entries."""
    if not sparse.issparse(X):
        return np.ascontiguousarray(X, np.float64)
    X = X.tocsr().astype(np.float64, copy=False)
    if not (X.has_canonical_format and X.data.all()):
        X = X.copy()
        X.sum_duplicates()
        X.eliminate_zeros()
    return X


def densified(X: Rows, resources: Resources, purpose: str) -> Rows:
    """Return the rows as an array, if there is room for one."""
    if sparse.issparse(X):
        resources.take(8 * X.shape[0] * X.shape[1], purpose)
        return X.toarray()
    return X


def dense_if_small(X: Rows) -> Rows:
    """Return small ``canonical`` rows as an array, unless sparse ones are quicker.

    Dense and sparse tiles round differently, and so lead SMO to different points within ``tol``.
    With one form for both, small data give the same model however they are stored.
    """
    n_rows, width = X.shape
    if not sparse.issparse(X) or n_rows * width > _MAX_SMALL_ENTRIES:
        return X
    is_tiny = n_rows <= _TINY_ROWS and n_rows * width <= _TINY_ENTRIES
    return X.toarray() if is_tiny or 2 * X.nnz >= n_rows * width else X


def _without_empty_columns(sides: list[Rows]) -> list[Rows]:
    used = np.unique(np.concatenate([[0], *(X.indices for X in sides)]))
    return [
        sparse.csr_array((X.data, used.searchsorted(X.indices), X.indptr), (X.shape[0], len(used)))
        for X in sides
    ]


def _check_domain(points: PointSet) -> None:
    metric = points.formula.metric
    if metric == tiles.CHI_SQUARED and points.has_negatives:
        raise ValueError("Negative values in data: a chi-squared kernel needs features >= 0.")
    if metric == tiles.TANIMOTO and not points.largest_norm < 1e300:
        raise ValueError(OVERFLOW)


def tiled_gram(
    X: Rows | None, columns: PointSet, resources: Resources, keeps_tiny_values: bool
) -> Gram:
    """Return the formula between ``canonical`` rows and ``columns``; without X, among those."""
    formula, Z = columns.formula, columns.rows
    sides = [Z] if X is None else [X, Z]
    if columns.is_sparse:
        if not sparse.issparse(sides[0]):
            sides[0] = sparse.csr_array(X)
        if Z.shape[1] > _SPARSE_MAX_WIDTH:
            sides = _without_empty_columns(sides)
        is_distance = formula.metric == tiles.SQUARED_DISTANCE
        if is_distance and formula.steepness * columns.largest_norm > _SPARSE_MAX_EXPONENT:
            purpose = "Measuring distances between sparse rows with unscaled, very large values"
            sides = [densified(side, resources, purpose) for side in sides]
    else:
        sides[0] = densified(sides[0], resources, "Predicting from sparse rows")
    points = [columns if side is Z else PointSet(side, formula) for side in sides]
    for side in points:
        _check_domain(side)
    if min(side.shape[0] for side in sides) >= _MIN_ROWS_TO_SPARSIFY and columns.sparse_form:
        rows = columns.sparse_form if X is None else columns.in_sparse_form(sides[0])
        points = points if rows is None else [rows, columns.sparse_form]
    if formula.is_dot_product and (X is not None or Z.size < Z.shape[0] ** 2):
        return LinearGram(points[0], points[-1], resources, keeps_tiny_values)
    return CompiledGram(points[0], points[-1], resources, keeps_tiny_values)
