"""The errors of ridge fits on some rows, for many alphas and many targets.

Each alpha costs a product of the targets with all eigenvectors. But over a narrow band of
eigenvalues, the filters of all alphas are combinations of three or four. So those few are applied,
band by band, and every alpha's errors are sums of the results.
"""

from dataclasses import dataclass

import numpy as np

from mercer.runtime.arrays import Floats, spans
from mercer.runtime.resources import Resources

# Bands are worth their set-up from this many multiplications, of at least this many eigenvectors.
_MIN_BANDED_WORK = 2e9
_MIN_BANDED = 512
_BAND_WIDTH = 192
# Each filter is kept to this share of its value.
_FILTER_ERROR = 1e-5
# Float32 is used only for errors that are not differences, and factors within this range.
_FLOAT32_RANGE = 1e8
_TARGETS_PER_TILE = 64
_ENTRIES_PER_TILE = 2**15


@dataclass(frozen=True)
class _Band:
    """A range of eigenvalues, over which the filters are the low-rank ``mixtures @ shapes``."""

    part: slice
    mixtures: Floats
    shapes: Floats

    @classmethod
    def fit(cls, filters: Floats, part: slice) -> "_Band":
        """Return the band of lowest rank that keeps each filter's entries to a relative error."""
        own = filters[:, part]
        sizes = np.abs(own).max(axis=1, keepdims=True) + 1e-300
        left, singular, right = np.linalg.svd(own / sizes, full_matrices=False)
        mixtures = sizes * left * singular
        for rank in range(1, len(singular)):
            missed = own - mixtures[:, :rank] @ right[:rank]
            if (np.abs(missed) <= _FILTER_ERROR * np.abs(own)).all():
                return cls(part, mixtures[:, :rank], right[:rank])
        return cls(part, np.diag(sizes[:, 0]), own / sizes)


@dataclass(frozen=True)
class ErrorPath:
    """The errors y - f(x) at many alphas, in factored form.

    At alpha a they are (base + (rotated * filters[a]) @ basis) * factors[a].
    """

    base: Floats | None
    """Of shape (n_targets, n_rows). None is 0."""
    rotated: Floats
    filters: Floats
    basis: Floats
    factors: Floats

    def errors(self, targets: slice = slice(None), rows: slice = slice(None)) -> Floats:
        """Return the errors, of shape (alphas, targets, rows)."""
        filtered = self.filters[:, None] * self.rotated[targets]
        n_alphas, n_targets, size = filtered.shape
        sums = filtered.reshape(n_alphas * n_targets, size) @ self.basis[:, rows]
        sums = sums.reshape(n_alphas, n_targets, -1)
        if self.base is not None:
            sums += self.base[targets, rows]
        sums *= self.factors[:, None, rows]
        return sums

    def squared_errors(self, weights: Floats, resources: Resources) -> Floats:
        """Return the weighted sums of squares, of shape (alphas, targets).

        Those of a large problem are good to about five digits.
        """
        n_targets, size = self.rotated.shape
        work = len(self.filters) * n_targets * self.basis.size
        if work > _MIN_BANDED_WORK and size >= _MIN_BANDED:
            return self._by_bands(weights, resources)
        height = min(n_targets, _TARGETS_PER_TILE)
        row_parts = list(spans(len(weights), max(size, _ENTRIES_PER_TILE // height)))

        def total(tile: tuple[slice, slice]) -> Floats:
            return np.square(self.errors(*tile)) @ weights[tile[1]]

        tiles = [(targets, rows) for targets in spans(n_targets, height) for rows in row_parts]
        totals = resources.map(total, tiles)
        return np.hstack([np.sum(totals[run], axis=0) for run in spans(len(tiles), len(row_parts))])

    def _by_bands(self, weights: Floats, resources: Resources) -> Floats:
        bands = [_Band.fit(self.filters, part) for part in spans(len(self.basis), _BAND_WIDTH)]
        mixtures = np.hstack([band.mixtures for band in bands])
        dtype: type = np.float64
        units = np.ones((len(mixtures), 1))
        if self.base is None and self.factors.max() < _FLOAT32_RANGE * self.factors.min():
            dtype = np.float32
            units = np.abs(mixtures).max(axis=1, keepdims=True)
        mixtures = (mixtures / units).astype(dtype)
        row_weights = (self.factors * units) ** 2 * weights
        row_parts = list(spans(len(weights), _ENTRIES_PER_TILE // _TARGETS_PER_TILE))
        panels: list[Floats] = [self.basis[:, rows].astype(dtype) for rows in row_parts]

        def total(targets: slice) -> Floats:
            sizes = np.abs(self.rotated[targets]).max(axis=1, keepdims=True)
            sizes[sizes == 0] = 1
            rotated = self.rotated[targets] / sizes
            lefts: list[Floats] = [
                (band.shapes[:, None] * rotated[:, band.part])
                .astype(dtype)
                .reshape(-1, band.shapes.shape[1])
                for band in bands
            ]
            height = sum(map(len, lefts))
            space: Floats = np.empty(height * panels[0].shape[1], dtype)
            totals = np.zeros((len(mixtures), len(rotated)))
            for rows, panel in zip(row_parts, panels, strict=True):
                products = space[: height * panel.shape[1]].reshape(height, -1)
                top = 0
                for band, left in zip(bands, lefts, strict=True):
                    np.matmul(left, panel[band.part], out=products[top : top + len(left)])
                    top += len(left)
                sums = mixtures @ products.reshape(mixtures.shape[1], -1)
                sums = sums.reshape(len(mixtures), len(rotated), -1)
                if self.base is not None:
                    sums += self.base[targets, rows] / sizes
                totals += np.vecdot(np.square(sums, out=sums), row_weights[:, None, rows])
            return totals * sizes.T**2

        return np.hstack(resources.map(total, spans(len(self.rotated), _TARGETS_PER_TILE)))
