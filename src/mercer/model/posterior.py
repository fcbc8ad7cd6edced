"""A kernel model's uncertainty: the covariance of the Gaussian process whose mean it is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mercer.kernels.grams.gram import Gram, SubsetGram
from mercer.kernels.grams.operators import canonical
from mercer.model.kernel_model import KernelModel
from mercer.model.model import row_batches
from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.resources import Resources
from mercer.solvers.evidence.likelihood import noisy_matrix
from mercer.solvers.ridge.factorisation import RidgeFactor


@dataclass(frozen=True, eq=False)
class Posterior(ABC):
    """A posterior covariance. Target t's kernel and noise are scaled by ``amplitudes[t]``."""

    amplitudes: Floats

    @abstractmethod
    def _explained(
        self, model: KernelModel, cross: Gram, resources: Resources
    ) -> list[tuple[Floats, Floats]]:
        """Return, for all targets or for each, U and V: the covariance is K - U U' + V V'."""

    def variances(self, model: KernelModel, X: Rows, resources: Resources) -> Floats:
        """Return the variances, of shape (n_rows, n_targets)."""
        variances = np.empty((X.shape[0], len(self.amplitudes)))
        basis = model.kernel.basis(model.vectors, keeps_tiny_values=False)
        row_bytes = 32 * (len(model.support) + X.shape[1])
        for part in row_batches(X.shape[0], row_bytes, resources, 0.25):
            rows = canonical(X[part])
            with resources.borrowed():
                priors = model.kernel.gram(rows, resources).diagonal
                pairs = self._explained(model, basis.gram(rows, resources), resources)
            columns = [
                priors - np.einsum("ij,ij->i", less, less) + np.einsum("ij,ij->i", more, more)
                for less, more in pairs
            ]
            variances[part] = np.transpose(columns)
        return np.maximum(variances, 0) * self.amplitudes

    def covariances(self, model: KernelModel, X: Rows, resources: Resources) -> Floats:
        """Return the covariances, of shape (n_rows, n_rows, n_targets)."""
        rows = canonical(X)
        with resources.borrowed():
            resources.take(
                8 * rows.shape[0] ** 2 * (2 + 2 * len(self.amplitudes)),
                f"The covariance of {rows.shape[0]:,} rows",
            )
            own = model.kernel.gram(rows, resources)
            priors = own.block(own.everything, own.everything)
            cross = model.kernel.basis(model.vectors, keeps_tiny_values=False).gram(rows, resources)
            pairs = self._explained(model, cross, resources)
        covariances = np.dstack([priors - less @ less.T + more @ more.T for less, more in pairs])
        diagonal = own.everything, own.everything
        covariances[diagonal] = np.maximum(covariances[diagonal], 0)
        return covariances * self.amplitudes


@dataclass(frozen=True, eq=False)
class ExactPosterior(Posterior):
    """K - k' A^-1 k, plus the intercept's variance. A is factorised when first needed."""

    noise: Floats
    """A row for all targets or for each, with one number or one for each of the model's vectors.
    A vector with infinite noise was not fitted."""
    has_intercept: bool

    @cached_property
    def _factors(self) -> list[RidgeFactor]:
        return []

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_factors"}

    def keep(self, factor: RidgeFactor) -> None:
        """Take the fit's own factor, for noise that all targets share."""
        self._factors[:] = [factor]

    def _fitted_rows(self, model: KernelModel) -> Indices:
        return np.flatnonzero(np.broadcast_to(np.isfinite(self.noise[0]), len(model.support)))

    def factors(self, model: KernelModel, resources: Resources) -> list[RidgeFactor]:
        """Return the factor of A, for each row of ``noise``."""
        if not self._factors:
            gram, rows = model.kernel.gram(model.vectors, resources), self._fitted_rows(model)
            noise = np.broadcast_to(self.noise, (len(self.noise), gram.shape[0]))[:, rows]
            if len(rows) < gram.shape[0]:
                gram = SubsetGram(gram, rows)
            self._factors[:] = [
                RidgeFactor.from_matrix(noisy_matrix(gram, own, self.has_intercept))
                for own in noise
            ]
        return self._factors

    def _explained(
        self, model: KernelModel, cross: Gram, resources: Resources
    ) -> list[tuple[Floats, Floats]]:
        block = cross.block(cross.everything, self._fitted_rows(model))
        return [
            (factor.whiten(block), factor.intercept_deviations(block)[:, None])
            for factor in self.factors(model, resources)
        ]


@dataclass(frozen=True, eq=False)
class CentresPosterior(Posterior):
    """The projected process: what the centres do not span keeps its prior variance."""

    whitening: Floats
    """From the kernel at the centres to features whose weights have a standard normal prior."""
    root: Floats
    """From those features to rows whose dot products are their posterior covariance."""

    def _explained(
        self, model: KernelModel, cross: Gram, resources: Resources
    ) -> list[tuple[Floats, Floats]]:
        features = cross.block(cross.everything, np.arange(cross.shape[1])) @ self.whitening
        return [(features, features @ self.root)]


@dataclass(frozen=True, eq=False)
class Evidence:
    """A Gaussian process's fitted kernel, and the data of its marginal likelihood."""

    kernel: Any
    """An object of the kind that the user gave."""
    log_likelihood: float
    X: Rows | None
    """None if the rows are the model's vectors."""
    y: Floats
    """A row for each target, after any normalisation."""
    noise: Floats
    jitter: float
    """What ``noise`` includes because the matrix was singular without it."""
