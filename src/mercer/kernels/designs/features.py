"""The features of a block of rows, as the solvers that sum over rows need them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels.designs import row_loops
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.operators import canonical
from mercer.kernels.kernel import Kernel
from mercer.runtime.arrays import (
    Floats,
    Indices,
    Rows,
    aligned_array,
    as_run,
    csr_arrays,
    read_only,
    spans,
)
from mercer.runtime.lapack import add_square, mirror
from mercer.runtime.resources import Resources

_CHUNK_ENTRIES = 2**16
# A strip of kernel values stays in the cache until it is used, and outweighs its Python.
_STRIP_ENTRIES = 2**20
# BLAS needs this many rows in a sum of their products to run at full speed.
_MIN_SUMMED_ROWS = 512


class Features(ABC):
    """A block G of a design matrix, of shape (n_rows, width)."""

    @abstractmethod
    def times(self, coef: Floats) -> Floats:
        """Return ``coef @ G.T``, of shape (n_vectors, n_rows)."""

    @abstractmethod
    def transposed_times(self, values: Floats) -> Floats:
        """Return ``values @ G``, of shape (n_vectors, width)."""

    @abstractmethod
    def subset(self, rows: Indices) -> "Features":
        """Return the features of some of the rows."""

    @abstractmethod
    def products(self, weights: Floats) -> Floats:
        """Return H' diag(weights) H, where H is G with a column of ones appended."""

    def hessian_product(self, coef: Floats, weights: Floats) -> Floats | None:
        """Return H' diag(weights) H times one vector, if one pass over the rows can do that."""
        return None

    def in_float32(self) -> "Features":
        """Return the same features with float32's accuracy, if those are quicker."""
        return self

    def leverages(self) -> Floats | None:
        """Return approximate leverage scores, of shape (n_rows,), or None if they are not cheap."""
        return None

    def columns(self, chosen: Indices) -> "Features":
        """Return some of the features, which are ascending."""
        raise NotImplementedError("Only the data's own columns can be chosen among.")

    def squares(self, weights: Floats) -> Floats:
        """Return diag(G' diag(w) G) for each row w of ``weights``, of shape (n_vectors, width)."""
        raise NotImplementedError("Only a design without whitening may be asked for this.")


def _dense_products(matrix: Floats, weights: Floats) -> Floats:
    width = matrix.shape[1]
    total = np.zeros((width + 1, width + 1))
    roots = np.sqrt(weights)
    is_plain = weights[0] == 1 and bool((weights == 1).all())
    for part in spans(len(weights), max(_CHUNK_ENTRIES // max(1, width), 2 * width)):
        scaled = matrix[part] if is_plain else matrix[part] * roots[part, None]
        total[:-1, :-1] += scaled.T @ scaled
        total[-1, :-1] += roots[part] @ scaled
    total[:-1, -1] = total[-1, :-1]
    total[-1, -1] = roots @ roots
    return total


class DenseFeatures(Features):
    """Float64 rows, which ``load`` may read anew each time if they are too many to keep."""

    def __init__(self, load: Callable[[], Floats]) -> None:
        self._load = load

    @classmethod
    def from_matrix(cls, matrix: Floats) -> "DenseFeatures":
        """Return the features of rows that are in memory."""
        return cls(lambda: matrix)

    def times(self, coef: Floats) -> Floats:
        return coef @ self._load().T

    def transposed_times(self, values: Floats) -> Floats:
        return values @ self._load()

    def subset(self, rows: Indices) -> Features:
        matrix = self._load()
        if len(rows) * matrix.shape[1] <= 4 * _CHUNK_ENTRIES:
            return DenseFeatures.from_matrix(matrix[rows])
        return DenseFeatures(lambda: self._load()[rows])

    def columns(self, chosen: Indices) -> Features:
        return DenseFeatures.from_matrix(self._load().take(chosen, axis=1))

    def products(self, weights: Floats) -> Floats:
        return _dense_products(self._load(), weights)

    def squares(self, weights: Floats) -> Floats:
        return weights @ self._load() ** 2


class SparseFeatures(Features):
    """Canonical CSR rows."""

    def __init__(self, matrix: Rows) -> None:
        self._matrix = matrix
        self._arrays = csr_arrays(matrix)

    @cached_property
    def _transposed(self) -> Rows:
        return self._matrix.T

    def times(self, coef: Floats) -> Floats:
        if len(coef) > 1:
            return np.ascontiguousarray((self._matrix @ coef.T).T)
        scores = np.empty((1, self._matrix.shape[0]))
        row_loops.multiply(*self._arrays, np.ascontiguousarray(coef[0]), scores[0])
        return scores

    def transposed_times(self, values: Floats) -> Floats:
        if len(values) > 1:
            return (self._transposed @ values.T).T
        sums = np.zeros((1, self._matrix.shape[1]))
        row_loops.combine(*self._arrays, np.ascontiguousarray(values[0]), sums[0])
        return sums

    def subset(self, rows: Indices) -> Features:
        return SparseFeatures(self._matrix[rows])

    def columns(self, chosen: Indices) -> Features:
        return SparseFeatures(self._matrix[:, chosen])

    def products(self, weights: Floats) -> Floats:
        lower = np.zeros((self._matrix.shape[1] + 1,) * 2)
        row_loops.add_products(*self._arrays, weights, lower)
        return lower

    def squares(self, weights: Floats) -> Floats:
        sums = np.zeros((len(weights), self._matrix.shape[1]))
        for factors, own_sums in zip(weights, sums, strict=True):
            row_loops.combine_squares(*self._arrays, np.ascontiguousarray(factors), own_sums)
        return sums


class KernelFeatures(Features):
    """The kernel between some rows of X and the centres. It is computed anew for every use."""

    def __init__(
        self, kernel: Kernel, X: Rows, rows: Indices, centres: Rows, resources: Resources
    ) -> None:
        self._kernel = kernel
        self._X = X
        self._rows = rows
        self._centres = centres
        self._resources = resources
        self._columns = np.arange(centres.shape[0])
        self._dtype: DTypeLike = np.float64

    def in_float32(self) -> Features:
        single = copy.copy(self)
        single._dtype = np.float32
        return single

    def leverages(self) -> Floats | None:
        if not self._kernel.decays:
            return None
        neighbours = self._X[self._rows[:: -(-len(self._rows) // 256)]]
        similarities = KernelFeatures(
            self._kernel, self._X, self._rows, canonical(neighbours), self._resources
        )
        density = similarities.times(np.ones((1, neighbours.shape[0])))[0]
        leverages = (density + 0.01 * density.mean()) ** -1.5
        return leverages / leverages.mean()

    def _gram(self, is_transposed: bool = False) -> Gram:
        X = canonical(self._X[as_run(self._rows)])
        Z = self._centres
        if is_transposed:
            X, Z = Z, X
        basis = self._kernel.basis(Z, keeps_tiny_values=False)
        return basis.gram(X, self._resources.for_one_task())

    def times(self, coef: Floats) -> Floats:
        gram = self._gram()
        return gram.matvec(coef, gram.everything, self._columns, self._dtype)

    def transposed_times(self, values: Floats) -> Floats:
        gram = self._gram(is_transposed=True)
        return gram.matvec(values, self._columns, np.arange(len(self._rows)), self._dtype)

    def hessian_product(self, coef: Floats, weights: Floats) -> Floats:
        gram = self._gram()
        width = len(self._columns)
        unit = weights.max() or 1.0  # For float32's range.
        weights = weights / unit
        coef = coef.astype(self._dtype)
        height = max(1, _STRIP_ENTRIES // width)
        space = aligned_array(min(height, len(weights)) * width, self._dtype).reshape(-1, width)
        sums = np.zeros(width + 1)
        for part in spans(len(weights), height):
            strip = space[: part.stop - part.start]
            gram.fill(strip, gram.everything[part], self._columns)
            row_loops.dense_hessian_product(read_only(strip), weights[part], coef, sums)
        return sums * unit

    def subset(self, rows: Indices) -> Features:
        return KernelFeatures(
            self._kernel, self._X, self._rows[rows], self._centres, self._resources
        )

    def products(self, weights: Floats) -> Floats:
        gram = self._gram(is_transposed=True)
        size = len(self._columns) + 1
        lower = np.zeros((size, size))
        height = max(_MIN_SUMMED_ROWS, _CHUNK_ENTRIES // size)
        space = np.empty(size * min(height, len(weights)))
        rows = np.arange(len(weights))
        for part in spans(len(rows), height):
            block = space[: size * len(rows[part])].reshape(size, -1)
            gram.fill(block[:-1], self._columns, rows[part])
            block[-1] = 1
            block *= np.sqrt(weights[part])
            add_square(lower, block, 1.0)
        mirror(lower.T)
        return lower
