"""Chooses the Gram operator for a kernel and its data."""

import numpy as np
from scipy import sparse

from mercer.kernels import tiles
from mercer.kernels.callable_gram import CallableGram
from mercer.kernels.compiled_gram import CompiledGram, LinearGram
from mercer.kernels.gram import Gram
from mercer.kernels.kernel import Kernel
from mercer.kernels.points import PointSet, unit_rows
from mercer.kernels.stored_gram import MatrixGram
from mercer.runtime.arrays import Rows
from mercer.runtime.resources import Resources

# Sparse distances lose this factor of float64's precision, gamma |x|^2, to cancellation.
_SPARSE_MAX_EXPONENT = 1e7
_SPARSE_MAX_WIDTH = 2**20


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


def _dense(X: Rows, resources: Resources, purpose: str) -> Rows:
    if sparse.issparse(X):
        resources.take(8 * X.shape[0] * X.shape[1], purpose)
        return X.toarray()
    return X


def _without_empty_columns(sides: list[Rows]) -> list[Rows]:
    used = np.unique(np.concatenate([[0], *(X.indices for X in sides)]))
    return [
        sparse.csr_array((X.data, used.searchsorted(X.indices), X.indptr), (X.shape[0], len(used)))
        for X in sides
    ]


def gram_operator(
    kernel: Kernel, X: Rows, resources: Resources, columns: PointSet | None = None
) -> Gram:
    """Return K(X, X), or K(X, columns), whose points keep what is learnt of them between calls.

    Rows are ``canonical``. A precomputed X is the matrix itself.
    """
    Z = None if columns is None else columns.rows
    if kernel.name == "precomputed":
        return MatrixGram(_dense(X, resources, "A sparse precomputed kernel"), resources)
    if kernel.function is not None:
        return CallableGram(kernel.function, X, X if Z is None else Z, resources)

    metric, _, scale, _, _ = kernel.formula
    if metric == tiles.CHI_SQUARED and X.min() < 0:
        raise ValueError(f"Negative values in data: kernel={kernel.name!r} needs features >= 0.")
    sides, known = [X] if Z is None else [X, Z], columns or PointSet(X, kernel)
    if sparse.issparse(sides[-1]):
        sides[0] = X if sparse.issparse(X) else sparse.csr_array(X)
        if X.shape[1] > _SPARSE_MAX_WIDTH:
            sides = _without_empty_columns(sides)
        if metric == tiles.SQUARED_DISTANCE and (
            scale * known.norms.max(initial=0) > _SPARSE_MAX_EXPONENT
        ):
            purpose = "Measuring distances between sparse rows with unscaled, very large values"
            sides = [_dense(side, resources, purpose) for side in sides]
    else:
        sides[0] = _dense(X, resources, "Predicting from sparse rows")
    if kernel.name == "cosine":
        sides = [canonical(unit_rows(side)) for side in sides]
    points = [known if side is known.rows else PointSet(side, kernel) for side in sides]
    if kernel.name in ("linear", "cosine") and (Z is not None or X.size < X.shape[0] ** 2):
        return LinearGram(points[0], points[-1], resources)
    return CompiledGram(points[0], points[-1], resources)
