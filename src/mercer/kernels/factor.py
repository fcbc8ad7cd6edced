"""A low-rank factor K ~ G'G, by blocked randomly pivoted Cholesky."""

import numpy as np
from scipy.linalg import lapack

from mercer.kernels.gram import Gram
from mercer.runtime.arrays import Floats, spans

# What is left of the diagonal is rounding below the first share of its top, and proves that K is
# indefinite below minus the second.
_NEGLIGIBLE, _NEGATIVE = 1e-13, 1e-6
_CHUNK_ENTRIES = 2**19


class PivotedCholesky:
    """Grows G a block of rows at a time. Pivots are drawn where the weighted error is largest."""

    def __init__(self, gram: Gram, weights: Floats, max_rank: int) -> None:
        self._gram, self._weights = gram, weights
        self._storage = np.empty((max_rank, gram.shape[0]))
        self._random = np.random.default_rng(0)
        self._top = np.abs(gram.diagonal).max()
        self.leftover = gram.diagonal.copy()
        """The diagonal of K - G'G."""
        self.error = float(weights @ np.abs(self.leftover))
        """An estimate of the largest eigenvalue of the weighted K - G'G."""
        self.rank = 0
        self.can_grow = max_rank > 0

    @property
    def rows(self) -> Floats:
        """G, with a column for each point."""
        return self._storage[: self.rank]

    @property
    def explained(self) -> Floats:
        """The diagonal of G'G."""
        return self._gram.diagonal - self.leftover

    def chunks(self, height: int) -> list[slice]:
        """Cut the points into tasks, for work on this many rows of G."""
        n_points = self._storage.shape[1]
        n_chunks = 2 * -(-n_points * max(1, height) // (2 * _CHUNK_ENTRIES))
        return list(spans(n_points, max(512, -(-n_points // n_chunks))))

    def grow(self, n_pivots: int) -> None:
        """Add up to this many rows."""
        gram, old = self._gram, self.rows
        chances = self._weights * self.leftover * (self.leftover > _NEGLIGIBLE * self._top)
        n_pivots = min(n_pivots, len(self._storage) - self.rank, int(np.count_nonzero(chances)))
        self.can_grow = False
        if not n_pivots:
            return
        draws = chances / self._random.exponential(size=len(chances))
        pivots = np.argpartition(-draws, n_pivots - 1)[:n_pivots]

        # Drop the pivots that the others explain: they would only magnify rounding.
        known = old[:, pivots]
        core = gram.block(pivots, pivots) - known.T @ known
        smallest = max(1e-4 * np.median(core.diagonal()), _NEGLIGIBLE * self._top)
        triangle, order, n_kept, _ = lapack.dpstrf(core, tol=smallest, lower=True)
        if not n_kept:
            return
        kept = order[:n_kept] - 1
        inverse = np.tril(lapack.dtrtri(triangle[:n_kept, :n_kept], lower=True)[0])
        known = known[:, kept].T
        new = self._storage[self.rank : self.rank + n_kept]
        gram.fill(new, pivots[kept], gram.everything)
        leftover = self.leftover.copy()

        def finish(part: slice) -> Floats:
            new[:, part] = inverse @ (new[:, part] - known @ old[:, part])
            leftover[part] -= np.einsum("ij,ij->j", new[:, part], new[:, part])
            latest = new[-max(1, n_kept // 4) :, part]
            return (latest * self._weights[part]) @ latest.T

        overlaps = gram.resources.map(finish, self.chunks(4 * n_kept))
        if not leftover.min() > -_NEGATIVE * self._top:
            return
        self.leftover, self.rank = leftover, self.rank + n_kept
        self.can_grow = self.rank < len(self._storage)
        # The last rows found were about as strong as the strongest that remain.
        strongest = np.linalg.eigvalsh(np.sum(overlaps, axis=0))[-1]
        self.error = float(min(strongest, self._weights @ np.abs(leftover)))
