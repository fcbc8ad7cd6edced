"""A fitted kernel machine."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mercer.kernels.gram import OVERFLOW
from mercer.kernels.kernel import Kernel
from mercer.kernels.operators import canonical, gram_operator
from mercer.runtime.arrays import Floats, Indices, Rows, scatter, spans
from mercer.runtime.resources import Resources

_LARGEST_BATCH_BYTES = 2**27


@dataclass(frozen=True)
class KernelModel:
    """score[t](x) = sum_i coef[t, i] K(vectors[i], x) + intercept[t].

    ``support`` gives each vector's row among the ``n_training_rows``. With a precomputed kernel
    those are the columns to read, and ``vectors`` is empty.
    """

    kernel: Kernel
    vectors: Rows
    support: Indices
    coef: Floats
    intercept: Floats
    n_training_rows: int

    def coef_by_row(self) -> Floats:
        """Return the coefficients with a column for every training row."""
        return scatter(self.coef, self.support, self.n_training_rows)

    def scores(self, X: Rows, resources: Resources) -> Floats:
        """Return a row of scores for each row of X, a batch of rows at a time."""
        n_rows, width = X.shape
        scores = np.tile(self.intercept, (n_rows, 1))
        if not len(self.support):
            return scores
        if sparse.issparse(X) and sparse.issparse(self.vectors):
            width = X.nnz / n_rows
        row_bytes = 32 * (width + len(self.coef) + 1)
        room = resources.grant(min(n_rows * row_bytes, _LARGEST_BATCH_BYTES), 0.5)
        for part in spans(n_rows, round(room / row_bytes)):
            batch = X if part.stop - part.start == n_rows else X[part]
            with resources.borrowed():
                scores[part] += self._sums(batch, resources).T
        if not np.isfinite(scores).all():
            raise ValueError(OVERFLOW)
        return scores

    def _sums(self, X: Rows, resources: Resources) -> Floats:
        if self.kernel.name == "precomputed":
            gram, columns = gram_operator(self.kernel, X, resources), self.support
        else:
            gram = gram_operator(self.kernel, canonical(X), resources, self.vectors)
            columns = np.arange(len(self.support))
        return gram.matvec(self.coef, gram.everything, columns)
