"""A low-rank factor K ~ G'G, by blocked randomly pivoted Cholesky."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from mercer.kernels.grams.gram import Gram
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.runtime.costs import FLOP_NS

# The residual diagonal is rounding under this fraction of K's largest entry.
_NEGLIGIBLE = 1e-13
# Under minus this fraction, it proves that K is indefinite.
_NEGATIVE = 1e-6
# The entries of G in one task: about what a core's cache holds.
_CHUNK_ENTRIES = 2**19


def column_chunks(n_points: int, height: int) -> list[slice]:
    """Cut the points into tasks, for work on this many rows of G."""
    n_chunks = 2 * -(-n_points * max(1, height) // (2 * _CHUNK_ENTRIES))
    return list(spans(n_points, max(512, -(-n_points // n_chunks))))


class _PivotBlock(NamedTuple):
    """New pivots, each one's column of G so far, and the factor of the residual among them."""

    pivots: Indices
    known: Floats
    lower: Floats


class PivotedCholesky:
    """The factor G, grown by blocks of rows. Pivots are drawn by their weighted residuals."""

    def __init__(
        self,
        gram: Gram,
        weights: Floats,
        share: float,
        max_rank: float | None = None,
        seed: int = 0,
        negligible: float = _NEGLIGIBLE,
    ) -> None:
        """G, with a square matrix of its rank, may take a ``share`` of the free memory."""
        n_rows = gram.shape[0]
        max_rank = n_rows / 2 if max_rank is None else min(max_rank, n_rows)
        room = gram.resources.grant(8 * max_rank * (n_rows + max_rank), share) / 8
        max_rank = round(math.sqrt(n_rows**2 / 4 + room) - n_rows / 2)
        self._gram = gram
        self._weights = weights
        self._storage = np.empty((max_rank, gram.shape[0]))
        self._random = np.random.default_rng(seed)
        self._top = np.abs(gram.diagonal).max()
        self._floor = negligible * self._top
        self.residual = gram.diagonal.copy()
        """The diagonal of K - G'G."""
        self.error = self.residual_trace
        """An estimate of the largest eigenvalue of the weighted K - G'G."""
        self.rank = 0
        self.is_indefinite = bool(self.residual.min() < 0)
        self.pivots = np.zeros(0, np.int64)
        self.can_grow = max_rank > 0

    @property
    def rows(self) -> Floats:
        """G, of shape (rank, n_points)."""
        return self._storage[: self.rank]

    @property
    def explained(self) -> Floats:
        """The diagonal of G'G."""
        return self._gram.diagonal - self.residual

    @property
    def residual_trace(self) -> float:
        """The trace of the weighted K - G'G."""
        return float(self._weights @ np.abs(self.residual))

    @property
    def cost_ns(self) -> float:
        """Roughly the nanoseconds that building G has taken."""
        entry_ns = 1.5 * self.rank * FLOP_NS + self._gram.entry_ns + 2
        return self._gram.shape[0] * self.rank * entry_ns

    @property
    def is_exact(self) -> bool:
        """Whether only rounding is left of K."""
        return bool(np.abs(self.residual).max() <= 10 * self._floor)

    def grow_while(self, is_worthwhile: Callable[[], bool], error_aim: float = -math.inf) -> None:
        """Grow until the error meets its target, memory runs out, or it is not worthwhile."""
        while self.can_grow and self.error > error_aim and is_worthwhile():
            self.grow()

    def grow(self) -> None:
        """Add a block of rows."""
        self._add(self._draw(self._block_size))

    def pivot_triangle(self) -> tuple[Indices, Floats]:
        """Grow as far as there is room. Return the pivots, and their columns of G: a triangle.

        The last block is the costliest and is needed only at the pivots, so G is left without it.
        """
        while self.can_grow:
            room = len(self._storage) - self.rank
            is_last = self.rank > 0 and room < 1.5 * self._block_size
            block = self._draw(room if is_last else self._block_size)
            if is_last and block is not None and len(block.pivots) == room:
                pivots = np.append(self.pivots, block.pivots)
                upper = np.zeros((len(pivots), len(pivots)))
                upper[: self.rank, : self.rank] = self._own_triangle()
                upper[: self.rank, self.rank :] = block.known.T
                upper[self.rank :, self.rank :] = block.lower.T
                return pivots, upper
            self._add(block)
        return self.pivots, self._own_triangle()

    def _own_triangle(self) -> Floats:
        return np.triu(self.rows.take(self.pivots, axis=1))

    @property
    def _block_size(self) -> int:
        return min(max(48, self.rank // 4), 256)

    def _draw(self, n_pivots: int) -> _PivotBlock | None:
        """Return up to this many new pivots, or None if there are none."""
        probabilities = np.where(self.residual > self._floor, self._weights * self.residual, 0)
        n_pivots = min(
            n_pivots, len(self._storage) - self.rank, int(np.count_nonzero(probabilities))
        )
        if not n_pivots:
            return None
        draws = probabilities / self._random.exponential(size=len(probabilities))
        pivots = np.argpartition(-draws, n_pivots - 1)[:n_pivots]

        # Drop the pivots that the others explain: they would only magnify rounding.
        known = self.rows[:, pivots]
        core = self._gram.block(pivots, pivots) - known.T @ known
        smallest = max(1e-4 * np.median(core.diagonal()), self._floor)
        triangle, order, n_kept, _ = lapack.dpstrf(core, tol=smallest, lower=True)
        if not n_kept:
            return None
        kept = order[:n_kept] - 1
        return _PivotBlock(pivots[kept], known[:, kept].T, np.tril(triangle[:n_kept, :n_kept]))

    def _add(self, block: _PivotBlock | None) -> None:
        self.can_grow = False
        if block is None:
            return
        gram, old = self._gram, self.rows
        pivots, known, lower = block
        n_kept = len(pivots)
        inverse = lapack.dtrtri(lower, lower=True)[0]
        new = self._storage[self.rank : self.rank + n_kept]
        gram.fill(new, pivots, gram.everything)
        residual = self.residual.copy()

        def finish(part: slice) -> Floats:
            new[:, part] = inverse @ (new[:, part] - known @ old[:, part])
            residual[part] -= np.einsum("ij,ij->j", new[:, part], new[:, part])
            latest = new[-max(1, n_kept // 4) :, part]
            return (latest * self._weights[part]) @ latest.T

        overlaps = gram.resources.map(finish, column_chunks(gram.shape[0], 4 * n_kept))
        self.is_indefinite = not residual.min() > -_NEGATIVE * self._top
        if self.is_indefinite:
            return
        self.residual = residual
        self.rank += n_kept
        self.pivots = np.append(self.pivots, pivots)
        self.can_grow = self.rank < len(self._storage)
        # The last rows found were about as strong as the strongest that remain.
        strongest = np.linalg.eigvalsh(np.sum(overlaps, axis=0))[-1]
        self.error = min(float(strongest), self.residual_trace)
