"""Ridge fits for every alpha and target, from one eigendecomposition.

With weights S^2, let S K S = V' diag(values) V, less the direction that an intercept absorbs. With
z = V S y and the filter f = alpha / (values + alpha), the weighted residuals of a fit are V' (f z).
Row i's error when it is left out is its residual divided by (f V^2)_i, which is 1 - its leverage.

Rows with fewer columns need only the small matrix X'X. Their V is left with the lengths that X
gives it, so that nothing is divided by a singular value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from mercer.kernels.grams.gram import Gram, SubsetGram
from mercer.runtime.arrays import OVERFLOW, Floats, Indices, Rows, dense
from mercer.runtime.products import shared_product
from mercer.runtime.resources import Resources
from mercer.solvers.ridge.error_path import ErrorPath
from mercer.solvers.ridge.system import RidgeMatrix

# X'X squares the condition number, and serves while that leaves this many times float64's error.
_MAX_CONDITION = 1e8


@dataclass(frozen=True)
class Spectrum:
    """The eigendecomposition for some training rows, all of which have weight."""

    values: Floats
    vectors: Floats
    """V, with a column for each training row."""
    weights: Floats
    has_intercept: bool
    is_complete: bool
    """Whether V is orthonormal, and spans all that an intercept does not."""
    features: Callable[[Indices], Floats]
    """For other rows, the columns that turn z / (values + alpha) into their predictions."""
    resources: Resources

    @classmethod
    def from_kernel(
        cls, gram: Gram, rows: Indices, weights: Floats, has_intercept: bool
    ) -> "Spectrum":
        """Decompose the part of K that belongs to these rows, which have these weights."""
        resources = gram.resources
        resources.take(40 * len(rows) ** 2, f"The eigenvectors of a kernel of {len(rows):,} rows")
        ridge = RidgeMatrix(SubsetGram(gram, rows), weights, 0.0, has_intercept)
        matrix = ridge.weighted_kernel()
        mean_row = np.zeros(len(rows))
        if has_intercept:
            mean_row = matrix @ ridge.scales / weights.sum()
            matrix = ridge.project(ridge.project(matrix).T)
            # The intercept's direction gets the lowest eigenvalue, apart from any that are 0.
            depth = 2 * linalg.norm(matrix.ravel(), check_finite=False) or 1.0
            matrix -= np.outer(depth / weights.sum() * ridge.scales, ridge.scales)
        values, columns = np.linalg.eigh(matrix)
        kept = slice(1 if has_intercept else 0, None)
        vectors = np.ascontiguousarray(columns.T[kept])

        def features(others: Indices) -> Floats:
            cross = gram.block(others, rows) * ridge.scales - mean_row
            return shared_product(vectors, cross.T, resources)

        return cls(values[kept], vectors, weights, has_intercept, True, features, resources)

    @classmethod
    def from_columns(
        cls,
        X: Rows,
        rows: Indices,
        weights: Floats,
        has_intercept: bool,
        min_alpha: float,
        resources: Resources,
    ) -> "Spectrum":
        """Decompose the linear kernel of these rows of X, which outnumber its columns."""
        n_rows, width = len(rows), X.shape[1]
        resources.take(
            32 * width * (n_rows + width), f"The spectrum of {n_rows:,} x {width:,} numbers"
        )
        own = X if n_rows == X.shape[0] else X[rows]
        mean = weights @ own / weights.sum() if has_intercept else np.zeros(width)
        scales = np.sqrt(weights)
        if sparse.issparse(X):
            scaled = sparse.diags_array(scales) @ own
            offset = mean
        else:
            scaled = own - mean
            scaled *= scales[:, None]
            offset = np.zeros(width)
        products = dense(scaled.T @ scaled)
        size = products.trace()
        if not np.isfinite(size):
            raise ValueError(OVERFLOW)
        values, axes = np.linalg.eigh(products - weights.sum() * np.outer(offset, offset))
        if size > _MAX_CONDITION * (max(values[0], 0) + min_alpha):
            centred = dense(scaled) - np.outer(scales, offset)
            left, singular, right = linalg.svd(centred, full_matrices=False)
            # A column that others explain leaves only rounding, which a tiny alpha would fit.
            singular[singular < _rounding(singular) * np.sqrt(width)] = 0
            values, axes, vectors = singular**2, right.T, (left * singular).T
        elif sparse.issparse(X):
            vectors = (scaled @ axes).T
            vectors -= np.outer(offset @ axes, scales)
        else:
            vectors = shared_product(axes.T, scaled.T, resources)

        def features(others: Indices) -> Floats:
            if sparse.issparse(X):
                return (X[others] @ axes - mean @ axes).T
            return ((X[others] - mean) @ axes).T

        return cls(values, vectors, weights, has_intercept, False, features, resources)

    def fitted_to(self, targets: Floats) -> "SpectralFits":
        """Return the fits to targets of shape (n_targets, n_training_rows)."""
        means = np.zeros(len(targets))
        if self.has_intercept:
            means = targets @ self.weights / self.weights.sum()
        sides = targets - means[:, None]
        sides *= np.sqrt(self.weights)
        return SpectralFits(
            self, means, sides, shared_product(sides, self.vectors.T, self.resources)
        )

    def inverses(self, alphas: Floats) -> Floats:
        """Return 1 / (values + alpha) for each alpha, and 0 where rounding is all of that sum."""
        sums = self.values + alphas[:, None]
        if not self.is_complete:
            return np.where(sums > 0, 1 / sums, 0.0)
        is_lost = np.abs(sums) <= _rounding(self.values)
        return np.where(is_lost & (alphas[:, None] == 0), 0.0, 1 / sums)

    @cached_property
    def _squares(self) -> Floats:
        return self.vectors**2

    def one_minus_leverages(self, alphas: Floats) -> Floats:
        """Return 1 - leverage, of shape (n_alphas, n_training_rows)."""
        if self.is_complete:
            return alphas[:, None] * self.inverses(alphas) @ self._squares
        of_intercept = self.weights / self.weights.sum() if self.has_intercept else 0.0
        return 1 - of_intercept - self.inverses(alphas) @ self._squares


def _rounding(values: Floats) -> float:
    """Return about the error of each of a matrix's eigenvalues."""
    return 4 * np.sqrt(len(values)) * np.spacing(np.abs(values).max(initial=0))


@dataclass(frozen=True)
class SpectralFits:
    """The ridge fits of some targets at any alpha: the targets in a spectrum's eigenbasis."""

    spectrum: Spectrum
    means: Floats
    sides: Floats
    """S times each target less its mean."""
    rotated: Floats
    """The z of each target."""

    def left_out(self, alphas: Floats) -> ErrorPath:
        """Return the error on each training row, under a fit to all the others."""
        spectrum = self.spectrum
        inverses = spectrum.inverses(alphas)
        factors = 1 / (spectrum.one_minus_leverages(alphas) * np.sqrt(spectrum.weights))
        if spectrum.is_complete:
            filters = alphas[:, None] * inverses
            return ErrorPath(None, self.rotated, filters, spectrum.vectors, factors)
        return ErrorPath(self.sides, self.rotated, -inverses, spectrum.vectors, factors)

    def held_out(self, alphas: Floats, rows: Indices, targets: Floats) -> ErrorPath:
        """Return the errors on other rows, which have these targets."""
        return ErrorPath(
            base=targets - self.means[:, None],
            rotated=self.rotated,
            filters=-self.spectrum.inverses(alphas),
            basis=self.spectrum.features(rows),
            factors=np.ones((len(alphas), len(rows))),
        )

    def dual_coef(self, alphas: Floats) -> Floats:
        """Return beta (n_targets, n_rows), each target at its own alpha, if ``is_complete``."""
        spectrum = self.spectrum
        distinct, places = np.unique(alphas, return_inverse=True)
        filtered = spectrum.inverses(distinct)[places]
        filtered *= self.rotated
        coef = shared_product(filtered, spectrum.vectors, spectrum.resources)
        coef *= np.sqrt(spectrum.weights)
        return coef
