"""The design matrix of a linear or Nystrom model, which is read in blocks of rows."""

import copy
import math
from abc import ABC, abstractmethod
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from mercer.kernels.designs.factor import PivotedCholesky
from mercer.kernels.designs.features import DenseFeatures, Features, KernelFeatures, SparseFeatures
from mercer.kernels.grams.gram import Gram, SubsetGram
from mercer.kernels.grams.operators import canonical
from mercer.kernels.kernel import Kernel
from mercer.runtime.arrays import Floats, Indices, Rows, as_run, dense, spans
from mercer.runtime.cluster import is_distributed
from mercer.runtime.costs import READ_NS
from mercer.runtime.partitions import sample_rows, take
from mercer.runtime.resources import Resources

_BLOCK_ROWS = 2**15
_BLOCK_ENTRIES = 2**21
_MIN_BLOCK_ENTRIES = 2**17
# A centre that others explain to within this would only add rounding.
_MIN_PIVOT = 1e-10


class Design(ABC):
    """A design matrix of shape (n_rows, width): ``(features - centre) @ whitening``."""

    X: Rows
    width: int
    entries_per_row: float
    entry_ns = READ_NS
    float32_error = math.inf
    """Roughly the error of a row of ``Features.in_float32``, once whitened."""
    is_sparse = False
    is_thread_safe = True
    centre: Floats | None = None
    whitening: Floats | None = None
    centres: Indices
    """The training rows that a Nystrom design's features are kernels of."""

    @abstractmethod
    def features(self, rows: Indices) -> Features:
        """Return the features of these rows, which are ascending."""

    def on(self, X: Rows) -> Self:
        """Return the design of other rows, unwhitened, for its ``features`` and ``parts``."""
        other = copy.copy(self)
        other.X = X
        other.whitening = None
        return other

    def _block_rows(self) -> float:
        return min(_BLOCK_ROWS, _BLOCK_ENTRIES / self.entries_per_row)

    def parts(self, n_rows: int) -> list[slice]:
        """Cut this many rows into blocks, in the same way on any machine."""
        # Each block returns a sum as long as the width, which sparse rows may not outweigh.
        overhead = 8 * self.width if self.is_sparse else 0
        is_small = n_rows * self.entries_per_row < _MIN_BLOCK_ENTRIES + overhead
        n_blocks = 1 if is_small else 2 * math.ceil(n_rows / self._block_rows() / 2)
        return list(spans(n_rows, math.ceil(n_rows / n_blocks)))


def _far_centre(sample: Floats) -> Floats | None:
    """Return the column means, or None if all are near zero relative to their spreads."""
    # A few rows show that most columns are near zero, at little cost if there are very many.
    first = np.asarray(sample[:16], np.float64)
    if (first.max(axis=0) - first.min(axis=0) >= np.abs(first[0]) / 2).all():
        return None
    mean = sample[0] + np.subtract(sample, sample[0], dtype=np.float64).mean(axis=0)
    return mean if (np.abs(mean) > 5 * np.abs(sample - mean).max(axis=0)).any() else None


class LinearDesign(Design):
    """The data's own columns: an array of any float type, memory-mapped too, or CSR."""

    def __init__(self, X: Rows, may_centre: bool, resources: Resources) -> None:
        self.is_sparse = sparse.issparse(X)
        self.width = X.shape[1]
        self.X = canonical(X) if self.is_sparse else X
        self.entries_per_row = max(1.0, X.size / X.shape[0])
        if self.is_sparse:
            self.entry_ns = 3 * READ_NS
            return
        # Columns far from zero would cancel against the intercept in every product.
        sample = take(X, np.arange(0, len(X), -(-len(X) // 128)))
        self.centre = _far_centre(sample) if may_centre else None
        self._keeps_copies = not is_distributed(X) and (
            (self.centre is None and X.dtype == np.float64 and X.flags.forc)
            or resources.fits(8 * X.size, 0.6)
        )

    def _block_rows(self) -> float:
        if self.is_sparse:  # Each block returns a sum as long as the width.
            return max(_BLOCK_ROWS, 16 * self.width / self.entries_per_row)
        return super()._block_rows()

    def load(self, rows: Indices) -> Rows:
        """Return these rows in float64, less any ``centre``."""
        X = self.X
        run = as_run(rows)
        if self.is_sparse and isinstance(run, slice):
            starts = X.indptr[run.start : run.stop + 1]
            entries = slice(starts[0], starts[-1])
            block = sparse.csr_array((len(rows), self.width))
            # The constructor would copy these views.
            block.data = X.data[entries]
            block.indices = X.indices[entries]
            block.indptr = starts - starts[0]
            return block
        if self.is_sparse:
            return X[run]
        block = np.asarray(X[run], np.float64)
        if self.centre is not None:
            return block - self.centre
        return block if X.flags.forc else np.ascontiguousarray(block)

    def features(self, rows: Indices) -> Features:
        if self.is_sparse:
            return SparseFeatures(self.load(rows))
        if self._keeps_copies:
            return DenseFeatures.from_matrix(self.load(rows))
        return DenseFeatures(partial(self.load, rows))


class FactorDesign(Design):
    """The columns of a low-rank factor."""

    def __init__(self, factor: PivotedCholesky) -> None:
        self._matrix = factor.rows.T
        self.width = factor.rank
        self.entries_per_row = max(1, factor.rank)

    def features(self, rows: Indices) -> Features:
        return DenseFeatures.from_matrix(self._matrix[as_run(rows)])


class NystromDesign(Design):
    """Kernel values at a few centres, whitened so that the penalty is the squared length.

    The centres are the pivots of a randomly pivoted Cholesky factorisation of a sample, so each is
    drawn where the earlier ones explain least.
    """

    def __init__(
        self,
        kernel: Kernel,
        X: Rows,
        weights: Floats,
        n_centres: int,
        random: np.random.RandomState,
        resources: Resources,
    ) -> None:
        self._kernel = kernel
        self.X = X
        self._resources = resources
        self.is_thread_safe = not kernel.is_function
        purpose = f"A model with n_centers={n_centres:,}"
        resources.take(8 * n_centres**2 * (5 + 3 * resources.n_threads), purpose)
        with resources.borrowed():
            room = resources.grant(8 * n_centres * (4 * n_centres + 4000), 0.5) / (8 * n_centres)
            candidates = sample_rows(weights, max(int(room), 2 * n_centres), random)
            resources.take(8 * n_centres * len(candidates), purpose)
        gram = self.sample_gram = self._gram(candidates)
        factor = PivotedCholesky(
            gram, take(weights, candidates), 1.0, n_centres, random.randint(2**31), _MIN_PIVOT
        )
        pivots, upper = factor.pivot_triangle()
        if factor.is_indefinite or not len(pivots):
            raise ValueError(
                f"n_centers needs a positive semi-definite kernel that is not zero, and "
                f"kernel={kernel!r} is not one on these rows. Use n_centers=None."
            )
        self.centres = candidates[pivots]
        self._centre_rows = None if kernel.is_precomputed else canonical(take(X, self.centres))
        # LAPACK takes the transpose without a copy.
        self.whitening = lapack.dtrtri(upper.T, lower=True, overwrite_c=True)[0].T
        self.width = len(pivots)
        self.entries_per_row = len(pivots)
        self.mean_square = float(gram.diagonal.mean())
        """Of a row's features, nearly."""
        self.entry_ns = gram.entry_ns
        if gram.float32_speedup > 1:
            magnification = math.sqrt(np.einsum("ij,ij->j", self.whitening, self.whitening).max())
            self.float32_error = gram.float32_error * np.abs(gram.diagonal).max() * magnification

    def on(self, X: Rows) -> Self:
        other = super().on(X)
        vars(other).pop("sample_gram", None)
        return other

    def _gram(self, rows: Indices) -> Gram:
        if self._kernel.is_precomputed:
            return SubsetGram(self._kernel.gram(self.X, self._resources), rows)
        return self._kernel.gram(canonical(take(self.X, rows)), self._resources)

    def _block_rows(self) -> float:
        max_copied_rows = _BLOCK_ENTRIES / 8 / max(1, self.X.size / self.X.shape[0])
        return min(_BLOCK_ROWS, 16 * _BLOCK_ENTRIES / self.entry_ns / self.width, max_copied_rows)

    def features(self, rows: Indices) -> Features:
        if self._centre_rows is None:
            return DenseFeatures(lambda: dense(self.X[np.ix_(rows, self.centres)]).astype(float))
        return KernelFeatures(self._kernel, self.X, rows, self._centre_rows, self._resources)
