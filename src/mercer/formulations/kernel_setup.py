"""From training rows to a Gram operator, and from a solution back to a model."""

from dataclasses import dataclass, replace

import numpy as np

from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import TrainingSet
from mercer.kernels.grams.gram import Gram, SubsetGram
from mercer.kernels.grams.operators import canonical, dense_if_small
from mercer.kernels.grams.stored_gram import stored
from mercer.kernels.kernel import Kernel
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Indices, Rows, scatter
from mercer.runtime.partitions import take
from mercer.runtime.products import shared_product
from mercer.solvers.report import Solution


def identity_advice(kernel: Kernel, gram: Gram) -> list[str]:
    """Return a warning, in a list, if a sample shows that K is nearly the identity."""
    n_rows = gram.shape[0]
    if not kernel.decays or n_rows < 10:
        return []
    sample = np.arange(0, n_rows, -(-n_rows // 32))
    similarities = gram.matvec(np.ones((1, n_rows)), sample, gram.everything) - 1
    if np.count_nonzero(similarities < 0.01) <= 0.75 * len(sample):
        return []
    if kernel.named_parameters:
        setting, remedy = f"gamma={kernel.named_parameters['gamma']:.3g}", "lower gamma"
    else:
        setting, remedy = f"kernel={kernel!r}", "widen the kernel"
    return [
        f"At {setting} the rows are so far apart that the kernel matrix is nearly the identity, "
        "and the model will predict a constant for new rows. Scale the features "
        f"(with StandardScaler, say), or {remedy}."
    ]


def kernel_model(
    kernel: Kernel,
    X: Rows,
    support: Indices,
    coef: Floats,
    intercept: Floats,
    class_sizes: tuple[int, ...] = (),
    normal: Floats | None = None,
) -> KernelModel:
    """Return the model whose vectors are these training rows."""
    vectors = np.empty((0, 0)) if kernel.is_precomputed else canonical(take(X, support))
    model = KernelModel(coef, intercept, kernel, vectors, support, X.shape[0], class_sizes, normal)
    return model.with_normal() if normal is None else model


@dataclass(frozen=True)
class KernelSetup:
    """An exact fit's kernel, and its Gram operator on the rows that have weight."""

    kernel: Kernel
    X: Rows
    kept: Indices
    gram: Gram

    @classmethod
    def from_training(cls, training: TrainingSet, kernel: Kernel) -> "KernelSetup":
        """Return the setup, and advise if the kernel does not suit the rows."""
        is_matrix = kernel.is_precomputed
        X = training.X if is_matrix else canonical(training.X)
        kept = training.weights.nonzero()[0]
        rows = X if is_matrix or len(kept) == X.shape[0] else X[kept]
        if not (is_matrix or kernel.is_function):
            rows = dense_if_small(rows)
        gram = kernel.gram(rows, training.resources)
        if len(kept) < gram.shape[0]:
            gram = SubsetGram(gram, kept)
        if not training.monitor.is_trial:
            training.advice += identity_advice(kernel, gram)
        return cls(kernel, X, kept, gram)

    def stored(self, may_be_float32: bool = False) -> "KernelSetup":
        """Return a setup for many problems, which stores a costly matrix if there is room."""
        return replace(self, gram=stored(self.gram, may_be_float32))

    def linear_fitter(
        self, training: TrainingSet, tol: float, has_intercept: bool = True
    ) -> PrimalFitter | None:
        """Return a fitter on the data's own columns, if that is the same problem made smaller."""
        if not self.kernel.is_linear or len(self.kept) <= self.X.shape[1]:
            return None
        return PrimalFitter.linear(replace(training, X=self.X), tol, has_intercept)

    def model(
        self, solution: Solution, is_sparse: bool, normal: Floats | None = None
    ) -> KernelModel:
        """Return the model, with only its support vectors if ``is_sparse``.

        A ``normal`` that was solved for directly is more accurate than the sum over the vectors.
        """
        n_rows = self.X.shape[0]
        coef = solution.coef
        if len(self.kept) < n_rows:
            coef = scatter(coef, self.kept, n_rows)
        support = np.arange(n_rows)
        if is_sparse:
            support = np.flatnonzero(coef.any(axis=0))
            coef = coef.take(support, axis=1)
        elif normal is None and self.kernel.is_linear and isinstance(self.X, np.ndarray):
            normal = shared_product(coef, self.X, self.gram.resources)
        coef = np.ascontiguousarray(coef)
        return kernel_model(self.kernel, self.X, support, coef, solution.intercept, normal=normal)
