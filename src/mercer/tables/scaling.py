"""Mean imputation and standardisation of columns."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mercer.runtime.arrays import Floats, Rows, dense

_GRID = 2.0**24
# The bulk of a column lies between these quantiles, and its tails beyond one more such width.
_BULK = (0.025, 0.975)
_MIN_TAIL_DEVIATIONS = 4.0
_KNEE = 2.0


@dataclass(frozen=True)
class Scaling:
    """(x - centre) * factor, with ``fill`` for a missing x. A constant column's factor is 0."""

    fill: Floats
    centre: Floats
    factor: Floats
    knee: Floats | None = None
    """Past this size, each column's scaled value grows only as a logarithm. It may be infinite."""

    @classmethod
    def fit(cls, X: Rows, weights: Floats, is_dense: Floats | None = None) -> "Scaling":
        """Return the scaling of the rows that have weight. Its arrays have shape (n_columns,).

        A sparse column is not centred, and its size is its largest value, unless ``is_dense``
        says that it is stored in every row.
        """
        X = X[weights > 0]
        weights = weights[weights > 0]
        if sparse.issparse(X):
            mean = np.zeros(X.shape[1])
            size = dense(abs(_filled(X, mean)).max(axis=0)).ravel()
            if is_dense is not None:
                mean[is_dense], size[is_dense] = _mean_and_std(dense(X[:, is_dense]), weights)
        else:
            mean, size = _mean_and_std(X, weights)
        return cls(mean, mean, np.divide(1, size, out=np.zeros_like(size), where=size > 0))

    def with_short_tails(self, X: Floats, weights: Floats, targets: Floats | None) -> "Scaling":
        """Scale each dense column that has a long tail by its bulk, and compress the tail.

        A column stays as it is if a regression's ``targets`` follow it better so.
        """
        max_deviations = np.fmax.reduce(np.abs(X[weights > 0] - self.centre))
        fill = self.fill.copy()
        factor = self.factor.copy()
        knee = np.full(len(fill), np.inf)
        for column in np.flatnonzero(max_deviations * self.factor > _MIN_TAIL_DEVIATIONS):
            rows = (weights > 0) & ~np.isnan(X[:, column])
            values = X[rows, column]
            shares = weights[rows]
            low, high = np.quantile(values, _BULK, method="inverted_cdf", weights=shares)
            clipped = values.clip(low - (high - low), high + (high - low))
            if high == low or np.array_equal(clipped, values):
                continue
            (mean,), (size,) = _mean_and_std(clipped[:, None], shares)
            if not size:
                continue
            scaled = (values - mean) / size
            if targets is None or _is_more_correlated(
                targets[rows], _compressed(scaled, _KNEE), scaled, shares
            ):
                fill[column] = mean
                factor[column] = 1 / size
                knee[column] = _KNEE
        return self if np.isinf(knee).all() else Scaling(fill, fill, factor, knee)

    def only_filling(self) -> "Scaling":
        """Return a scaling that leaves known cells as they are."""
        return Scaling(self.fill, np.zeros_like(self.fill), np.ones_like(self.fill))

    def uncentred(self) -> "Scaling":
        """Return a scaling that keeps each value's sign."""
        return replace(self, centre=np.zeros_like(self.centre))

    def keeping_flags(self, X: Rows, may_centre: bool) -> "Scaling":
        """Leave the columns of X that hold only 0 and 1 so. Scaled, a rare 1 would be huge."""
        cells = X.data if sparse.issparse(X) else X
        is_other = (cells != 0) & (cells != 1) & ~np.isnan(cells)
        if sparse.issparse(X):
            is_flag = np.bincount(X.indices[is_other], minlength=X.shape[1]) == 0
        else:
            is_flag = ~is_other.any(axis=0)
        # A constant may be a measurement that varies in new rows, unless the rows are all bits.
        if not is_flag.all():
            is_flag &= self.factor > 0
        centre = self.centre if may_centre else np.where(is_flag, 0.0, self.centre)
        return replace(self, centre=centre, factor=np.where(is_flag, 1.0, self.factor))

    def apply(self, X: Rows) -> Rows:
        """Return scaled rows. Sparse ones stay sparse, unless centring would fill their zeros."""
        if sparse.issparse(X) and self._stays_sparse(X):
            X = _filled(X, self.fill)
            X.data = (X.data - self.centre[X.indices]) * self.factor[X.indices]
            return X
        X = dense(X)
        X = (np.where(np.isnan(X), self.fill, X) - self.centre) * self.factor
        if self.knee is not None:
            has_tail = np.isfinite(self.knee)
            X[:, has_tail] = _compressed(X[:, has_tail], self.knee[has_tail])
        return X

    def _stays_sparse(self, X: Rows) -> bool:
        if self.knee is not None:
            return False
        if not self.centre.any():
            return True
        n_stored = np.bincount(X.indices, minlength=X.shape[1])
        return bool(X.has_canonical_format and (n_stored[self.centre != 0] == X.shape[0]).all())

    def for_training(self, X: Rows) -> Rows:
        """Return scaled rows, rounded so that the same data in other units fit identically."""
        X = self.apply(X)
        if (self.factor != 1).any():
            values = X.data if sparse.issparse(X) else X
            values[:] = np.round(values * _GRID) / _GRID
        return X

    def undo(self, X: Floats) -> Floats:
        """Return dense rows, whose tails were not compressed, in their original units."""
        return X / np.where(self.factor > 0, self.factor, np.inf) + self.centre


def total_variance(X: Rows) -> float:
    """Return half the mean squared distance between rows."""
    X = X[:: -(-X.shape[0] // 2000)]
    if sparse.issparse(X):
        return float(X.multiply(X).sum() / X.shape[0] - np.square(X.mean(axis=0)).sum()) or 1.0
    return float(X.var(axis=0).sum()) or 1.0


def _compressed(values: Floats, knee: Floats | float) -> Floats:
    within = np.clip(values, -knee, knee)
    return within + np.sign(values) * np.log1p(np.abs(values - within))


def _is_more_correlated(targets: Floats, first: Floats, second: Floats, weights: Floats) -> bool:
    """Say whether the targets are more correlated with the first column than with the second."""
    columns = np.column_stack([first, second, targets])
    mean, size = _mean_and_std(columns, weights)
    scores = (columns - mean) / np.where(size > 0, size, 1)
    strengths = np.square((weights * scores[:, :2].T) @ scores[:, 2:]).sum(axis=1)
    return bool(strengths[0] > strengths[1])


def _mean_and_std(X: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return each column's mean and standard deviation, over its known cells."""
    is_known = ~np.isnan(X)
    totals = np.maximum(weights @ is_known, 1e-300)
    # Measuring from one of its cells leaves a constant column exactly 0.
    origin = np.nan_to_num(X[is_known.argmax(axis=0), range(X.shape[1])])
    X = np.where(is_known, X - origin, 0)
    unit = np.maximum(np.abs(X).max(axis=0), 1e-300)
    shift = weights @ (X / unit) / totals
    size = unit * np.sqrt(weights @ np.where(is_known, X / unit - shift, 0) ** 2 / totals)
    mean = origin + shift * unit
    size[size <= 1e-14 * np.abs(mean)] = 0
    return mean, size


def _filled(X: Rows, fill: Floats) -> Rows:
    X = X.copy()
    X.data = np.where(np.isnan(X.data), fill[X.indices], X.data)
    return X
