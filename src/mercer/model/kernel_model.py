"""A fitted kernel machine."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from mercer.kernels.grams.basis import Basis
from mercer.kernels.grams.operators import canonical
from mercer.kernels.kernel import Kernel
from mercer.model.linear_model import linear_sums
from mercer.model.model import Model
from mercer.model.pair_scores import pair_sums
from mercer.model.pairs import pairs_by_class
from mercer.runtime.arrays import Floats, Indices, Rows, scatter, with_width
from mercer.runtime.resources import Resources

# A product for each class costs as much in overhead as this many multiplications in ``pair_sums``,
_CALL_TERMS = 3e4
# which from this many classes on is quicker for any number of rows.
_MANY_CLASSES = 50


@dataclass(frozen=True)
class KernelModel(Model):
    """score[t](x) = sum_i coef[t, i] K(vectors[i], x) + intercept[t].

    ``support`` gives each vector's row among the ``n_training_rows``. With a precomputed kernel
    those are the columns to read, and ``vectors`` is empty.

    With ``class_sizes`` there is a score for each pair of classes. The vectors are then grouped by
    class, and each has a coefficient against every other class, as in LIBSVM.
    """

    kernel: Kernel
    vectors: Rows
    support: Indices
    n_training_rows: int
    class_sizes: tuple[int, ...] = ()
    normal: Floats | None = None
    """With a linear kernel, each score's weights on the features. Predictions use them."""

    @property
    def width(self) -> int:
        return self.n_training_rows if self.kernel.is_precomputed else self.vectors.shape[1]

    def matched(self, X: Rows) -> tuple[Model, Rows]:
        if self.kernel.is_precomputed and X.shape[1] < self.width:
            raise ValueError(f"The kernel has {X.shape[1]} columns, and needs {self.width}.")
        if X.shape[1] <= self.width or self.kernel.is_linear or self.kernel.is_precomputed:
            return super().matched(X)
        vectors = sparse.csr_array(self.vectors) if X.shape[1] > 2 * self.width else self.vectors
        return replace(self, vectors=with_width(vectors, X.shape[1])), X

    def embedding(self, X: Rows) -> Rows | None:
        return None if self.kernel.is_precomputed else X

    def linear_weights(self) -> Floats:
        if self.kernel.is_precomputed:
            raise AttributeError("A precomputed kernel has no columns to weigh.")
        return self.coef @ self.vectors

    def with_normal(self) -> "KernelModel":
        """Return the model with its ``normal``, if its kernel is linear."""
        if not self.kernel.is_linear:
            return self
        normal = np.zeros((len(self.intercept), self.width))
        for scores, run in self._groups():
            normal[scores] += self.coef[:, run] @ self.vectors[run]
        return replace(self, normal=normal)

    @cached_property
    def _basis(self) -> Basis:
        return self.kernel.basis(self.vectors)

    def _groups(self) -> Iterator[tuple[Indices | slice, slice]]:
        """Yield runs of vectors, each after the scores that its coefficients belong to."""
        if not self.class_sizes:
            yield slice(None), slice(0, len(self.support))
        edges = pairwise(accumulate(self.class_sizes, initial=0))
        for own, (start, stop) in enumerate(edges):
            yield pairs_by_class(len(self.class_sizes))[own], slice(start, stop)

    def coef_by_score(self) -> Floats:
        """Return the coefficients, of shape (n_scores, n_vectors)."""
        coef = np.zeros((len(self.intercept), len(self.support)))
        for scores, run in self._groups():
            coef[scores, run] = self.coef[:, run]
        return coef

    def coef_by_row(self) -> Floats:
        """Return ``coef`` with a column for every training row."""
        return scatter(self.coef, self.support, self.n_training_rows)

    def _working_width(self, X: Rows) -> float:
        stays_sparse = sparse.issparse(X) and sparse.issparse(self.vectors)
        width = X.nnz / X.shape[0] if stays_sparse else X.shape[1]
        if len(self.class_sizes) >= _MANY_CLASSES:
            width += len(self.support)
        return width + self._basis.mapped_width if len(self.support) else width

    def _sums_all_classes_at_once(self, n_rows: int) -> bool:
        n_classes = len(self.class_sizes)
        is_little_work = n_rows * self.coef.size < _CALL_TERMS * n_classes
        return n_classes >= _MANY_CLASSES or (n_classes > 4 and is_little_work)

    def _sums(self, X: Rows, resources: Resources) -> Floats:
        if self.normal is not None:
            return linear_sums(self.normal, X)
        if not len(self.support):
            return np.zeros((len(self.intercept), X.shape[0]))
        if self.kernel.is_precomputed:
            gram, columns = self._basis.gram(X, resources), self.support
        else:
            gram = self._basis.gram(canonical(X), resources)
            columns = np.arange(len(self.support))
        if self._sums_all_classes_at_once(X.shape[0]):
            kernel = gram.block(gram.everything, columns)
            return pair_sums(kernel, self.coef, self.class_sizes, resources)
        sums = np.zeros((len(self.intercept), X.shape[0]))
        for scores, run in self._groups():
            sums[scores] += gram.matvec(self.coef[:, run], gram.everything, columns[run])
        return sums
