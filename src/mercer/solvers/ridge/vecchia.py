"""A sparse inverse factor of A = K + alpha / weights, for kernels that have no low rank.

The rows are put in cells of near neighbours, and the cells in an order that goes from coarse to
fine. Vecchia's approximation conditions each cell only on the earlier rows nearest to it. With L
the Cholesky factor of A on those rows and the cell, and U the cell's rows of L's inverse,

    A^-1 ~ the sum over the cells of U'U.

Nearness is by the kernel's own distance, K(x, x) + K(z, z) - 2 K(x, z), so any kernel will do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels.gram import Gram
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.runtime.costs import VECCHIA_CELL_ROWS, VECCHIA_NEIGHBOURS
from mercer.runtime.lapack import factorise_in_place, substitute
from mercer.solvers.conjugate_gradients import row_sizes
from mercer.solvers.ridge.factorisation import FLOAT32_FLOOR
from mercer.solvers.ridge.system import RidgeMatrix

# Each level of cells multiplies the rows so far by this.
_LEVEL_GROWTH = 3
# Rows are halved along the main axis of their kernel values at this many of them.
_N_LANDMARKS = 24
# A row's distances count relative to that of this nearest of the first cell's rows.
_REFERENCE_RANK = 6
_COLUMNS_PER_BLOCK = 1024
_N_TASKS = 8


def vecchia_bytes(n_rows: int, n_threads: int) -> int:
    """Return the memory that the factor takes, at most."""
    size = VECCHIA_CELL_ROWS + VECCHIA_NEIGHBOURS
    return 8 * size * (n_rows + VECCHIA_NEIGHBOURS + 2 * n_threads * size)


def _split(gram: Gram, rows: Indices, n_cells: int) -> list[Indices]:
    """Cut rows that are in random order into cells of about equal size."""
    if n_cells == 1:
        return [rows]
    values = gram.block(rows[:_N_LANDMARKS], rows)
    values -= values.mean(axis=1, keepdims=True)
    values /= np.abs(values).max() or 1.0
    places = np.linalg.eigh(values @ values.T)[1][:, -1] @ values
    n_low = n_cells // 2
    is_low = np.zeros(len(rows), bool)
    is_low[np.argsort(places)[: len(rows) * n_low // n_cells]] = True
    return _split(gram, rows[is_low], n_low) + _split(gram, rows[~is_low], n_cells - n_low)


def _ordered_cells(gram: Gram) -> list[Indices]:
    """Return a random sample of the rows, and then the cells of larger and larger samples."""
    random = np.random.default_rng(0)
    shuffled = random.permutation(gram.shape[0])
    cells = [shuffled[:VECCHIA_NEIGHBOURS]]
    start = VECCHIA_NEIGHBOURS
    while start < len(shuffled):
        stop = _LEVEL_GROWTH * start
        if stop > 0.75 * len(shuffled):
            stop = len(shuffled)
        level = _split(gram, shuffled[start:stop], -(-(stop - start) // VECCHIA_CELL_ROWS))
        cells += [level[index] for index in random.permutation(len(level))]
        start = stop
    return cells


def _nearest(gram: Gram, cell: Indices, earlier: Indices, dtype: DTypeLike) -> Indices:
    """Return the earlier rows that are nearest to any of a cell's, each by its own standard."""
    if len(earlier) <= VECCHIA_NEIGHBOURS:
        return earlier
    halves = (gram.diagonal / 2).astype(dtype)
    least = 8 * np.spacing(halves.max())
    nearness = np.empty(len(earlier))
    for part in spans(len(earlier), _COLUMNS_PER_BLOCK):
        distances = np.empty((len(cell), part.stop - part.start), dtype)
        gram.fill(distances, cell, earlier[part])
        np.subtract(halves[earlier[part]], distances, out=distances)
        distances += halves[cell, None]
        if not part.start:
            references = np.partition(distances, _REFERENCE_RANK)[:, _REFERENCE_RANK, None]
            factors = 1 / np.maximum(references, least)
        distances *= factors
        nearness[part] = distances.min(axis=0)
    return earlier[np.argpartition(nearness, VECCHIA_NEIGHBOURS)[:VECCHIA_NEIGHBOURS]]


def _cell_factor(
    matrix: RidgeMatrix, dtype: DTypeLike, cell: Indices, earlier: Indices
) -> tuple[Indices, Floats] | None:
    """Return the rows that a cell's U spans, and that U. None if A is indefinite there."""
    gram = matrix.gram
    rows = np.concatenate([_nearest(gram, cell, earlier, dtype), cell])
    lower = np.empty((len(rows), len(rows)), dtype)
    gram.fill(lower, rows, rows)
    if dtype == np.float32:
        lower += np.float32(FLOAT32_FLOOR * gram.diagonal.max())
    lower.flat[:: len(rows) + 1] += matrix.alpha / matrix.weights[rows]
    if not factorise_in_place(lower):
        return None
    inverse = np.eye(len(cell), len(rows), len(rows) - len(cell), dtype)
    substitute(lower, inverse, is_transposed=True)
    return rows, inverse


@dataclass(frozen=True)
class Vecchia:
    """Approximates the inverse of S K S + alpha I."""

    matrix: RidgeMatrix
    factors: list[tuple[Indices, Floats]]

    @classmethod
    def of(
        cls, matrix: RidgeMatrix, dtype: DTypeLike, stopped: Callable[[], object]
    ) -> "Vecchia | None":
        """Return the factor, or None if it is stopped or A is indefinite."""
        gram = matrix.gram
        cells = _ordered_cells(gram)
        order = np.concatenate(cells)
        starts = np.cumsum([0, *map(len, cells)])
        factor_of = partial(_cell_factor, matrix, dtype)

        def factorise(index: int) -> tuple[Indices, Floats] | None:
            return None if stopped() else factor_of(cells[index], order[: starts[index]])

        run = gram.resources.map if gram.is_thread_safe else map
        factors = [each for each in run(factorise, range(len(cells))) if each is not None]
        return cls(matrix, factors) if len(factors) == len(cells) else None

    def __call__(self, vectors: Floats) -> Floats:
        """Apply the inverse to each row."""
        sides = vectors / self.matrix.scales
        sizes = row_sizes(sides)
        sides = (sides / sizes).astype(self.factors[0][1].dtype)

        def share(first: int) -> Floats:
            sums = np.zeros(vectors.shape)
            for rows, inverse in self.factors[first::_N_TASKS]:
                sums[:, rows] += (sides.take(rows, axis=1) @ inverse.T) @ inverse
            return sums

        shares = self.matrix.gram.resources.map(share, range(_N_TASKS))
        return np.sum(shares, axis=0) * sizes / self.matrix.scales
