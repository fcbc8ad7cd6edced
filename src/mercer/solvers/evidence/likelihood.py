"""The log marginal likelihood of a kernel's parameters, with A = K + noise and a = A^-1 y:

    value    = -(y'a + log det A + n log 2 pi) / 2,
    gradient = sum((a a' - A^-1) * D_p) / 2,

summed over the targets. The average of the observed and the expected information needs no traces:
it is (D_p a)' A^-1 (D_q a) / 2 (Gilmour, Thompson and Cullis's average information).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mercer.kernels.derivatives import Family
from mercer.kernels.grams.gram import Gram, ShiftedGram
from mercer.runtime.arrays import Floats, Indices, Rows, spans
from mercer.runtime.resources import Resources
from mercer.solvers.cholesky import cholesky_bytes
from mercer.solvers.ridge.factorisation import RidgeFactor
from mercer.solvers.ridge.system import RidgeMatrix

# The information of many targets is estimated from this many of their principal components.
_MAX_PROBES = 4
_ENTRIES_AT_ONCE = 2**16


def noisy_matrix(gram: Gram, noise: Floats, has_intercept: bool = False) -> RidgeMatrix:
    """Return K plus a diagonal with a number for each row, some of which may be 0."""
    ones = np.ones(gram.shape[0])
    if noise.min() == noise.max():
        return RidgeMatrix(gram, ones, float(noise[0]), has_intercept)
    return RidgeMatrix(ShiftedGram(gram, noise), ones, 0.0, has_intercept)


@dataclass(frozen=True)
class MarginalLikelihood:
    """The log marginal likelihood of y (n_targets, n_rows), as a function of theta.

    X is ``canonical``, and ``noise`` (n_rows,) is added to the diagonal of K.
    """

    family: Family
    X: Rows
    y: Floats
    noise: Floats
    resources: Resources

    def subset(self, rows: Indices) -> "MarginalLikelihood":
        """Return the likelihood of some of the rows."""
        return replace(self, X=self.X[rows], y=self.y[:, rows], noise=self.noise[rows])

    def at(self, theta: Floats) -> "Point":
        """Return the likelihood at theta. Its value is minus infinity where A is indefinite."""
        with self.resources.borrowed():
            gram = self.family.kernel(theta).gram(self.X, self.resources)
            try:
                return Point(self, theta, RidgeFactor.from_matrix(noisy_matrix(gram, self.noise)))
            except np.linalg.LinAlgError:
                return Point(self, theta, None)


class Point:
    """The likelihood at one theta. Its derivatives cost twice as much again as its value."""

    def __init__(
        self, likelihood: MarginalLikelihood, theta: Floats, factor: RidgeFactor | None
    ) -> None:
        self.likelihood = likelihood
        self.theta = theta
        self._factor = factor
        self.value = -math.inf
        if factor is not None:
            y = likelihood.y
            self._coef = factor.solve(y)
            constant = factor.cholesky.log_determinant + y.shape[1] * math.log(2 * math.pi)
            value = -float(np.vdot(y, self._coef) + len(y) * constant) / 2
            self.value = value if math.isfinite(value) else -math.inf

    @property
    def exists(self) -> bool:
        """Whether A is positive definite, and the value finite."""
        return self.value > -math.inf

    @property
    def factor(self) -> RidgeFactor:
        """A's factorisation, if the point exists."""
        assert self._factor is not None
        return self._factor

    def release(self) -> None:
        """Free the factor, once the search has left this point behind."""
        self._factor = None

    def _probes(self) -> Floats:
        coef = self._coef
        if len(coef) <= _MAX_PROBES:
            return coef
        _, sizes, directions = np.linalg.svd(coef, full_matrices=False)
        kept = sizes[:_MAX_PROBES]
        scales = kept * np.linalg.norm(sizes) / (np.linalg.norm(kept) or 1)
        return np.ascontiguousarray(directions[:_MAX_PROBES] * scales[:, None])

    @cached_property
    def derivatives(self) -> tuple[Floats, Floats]:
        """The gradient (n_parameters,), and the average information, a square matrix."""
        own, size = self.likelihood, len(self.theta)
        if not self.exists or not size:
            return np.zeros(size), np.zeros((size, size))
        coef, n_rows = self._coef, len(own.noise)
        with own.resources.borrowed():
            own.resources.take(
                8 * n_rows**2 + 2 * cholesky_bytes(n_rows),
                f"The likelihood's gradient on {n_rows:,} rows",
            )
            G = self.factor.trailing_inverse(n_rows)

            def subtract(part: slice) -> None:
                G[part] *= -len(coef)
                G[part] += np.dot(coef[:, part].T, coef)

            own.resources.map(subtract, spans(n_rows, _ENTRIES_AT_ONCE // n_rows))
            totals, images = own.family.contract(
                self.theta, own.X, G, self._probes(), own.resources
            )
        whitened = self.factor.whiten(images.reshape(-1, n_rows)).reshape(size, -1)
        return totals / 2, whitened @ whitened.T / 2
